"""The options that the devices of several subjects have."""

from pathlib import Path

from o2flow.framework.declaring.specs import OptionSpec

BACKENDS = {"1": "cpu", "2": "cuda", "3": "hip", "cpu": "cpu", "cuda": "cuda", "hip": "hip"}
GPU_DEVICE = OptionSpec(
    "gpu-device", "text", "Where to compute: 1 or cpu (the default), 2 or cuda, 3 or hip.", choices=tuple(BACKENDS)
)

# framework/runtime/replay.py carries them out.
REPLAY_OPTIONS = (
    OptionSpec("max-tf", "integer", "Stop after this many timeframes; -1 for all.", -1, minimum=-1),
    OptionSpec("loop", "integer", "Passes over the input after the first; -1 for no end.", 0, minimum=-1),
    OptionSpec("delay", "number", "Seconds between timeframes.", 0.0, minimum=0, aliases=("--reader-delay",)),
)

INPUT_DIR, OUTPUT_DIR = (
    OptionSpec(name, "text", "The file's directory; none is the working one.", "none")
    for name in ("input-dir", "output-dir")
)


def in_directory(directory: str, name: str) -> Path:
    return Path(name) if directory == "none" else Path(directory, name)
