"""--gpu-device, with O2's numbers and with names."""

from o2flow.framework.declaring.specs import OptionSpec

BACKENDS = {"1": "cpu", "2": "cuda", "3": "hip", "cpu": "cpu", "cuda": "cuda", "hip": "hip"}
GPU_DEVICE = OptionSpec(
    "gpu-device", "text", "Where to compute: 1 or cpu (the default), 2 or cuda, 3 or hip.", choices=tuple(BACKENDS)
)
