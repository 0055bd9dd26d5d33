"""What a Pb-Pb timeframe costs each built-in device, roughly. Only the ratios matter, and they change no result."""

from typing import NamedTuple

from o2flow.barrel.settings import Step
from o2flow.compute.launches import MOST_IN_FLIGHT
from o2flow.devices.barrel.specs import TPC_THREAD_KEYS, TRACKER_THREAD_KEYS
from o2flow.devices.barrel.vertexing_specs import STAGES, THREADS, steps_of
from o2flow.devices.common.options import BACKENDS, GPU_DEVICE
from o2flow.devices.its.clustering_specs import NOISE_MAP
from o2flow.devices.tpc.specs import LONG_COLUMNS
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.planning.plan import Plan
from o2flow.tpc.keys import DEVICE_KEY


class Load(NamedTuple):
    core_ms: float = 0
    gpu_ms: float = 0  # in place of that
    holds: int = 3  # timeframes on a GPU
    serial_ms: float = 0  # that no further core shortens
    cores_per_lane: float = 1  # that its threads keep busy
    lane_gigabytes: float = 0.2  # with its messages
    threads: tuple[str, ...] = ()  # the option or the keys that set them


_TRACKER = Load(2000, 4, MOST_IN_FLIGHT, cores_per_lane=4, lane_gigabytes=1, threads=TRACKER_THREAD_KEYS)
_TPC_CODEC = Load(2200, 20, cores_per_lane=16, lane_gigabytes=5, threads=TPC_THREAD_KEYS)
_TPC_TRACKER = Load(100_000, 200, holds=1, cores_per_lane=64, lane_gigabytes=12, threads=TPC_THREAD_KEYS)
_STEPS = {
    Step.COLLISIONS: Load(50, 0.5, holds=1, cores_per_lane=4, threads=(THREADS.name,)),
    Step.V0S: Load(120, 0.8, holds=1, cores_per_lane=4, threads=(THREADS.name,)),
    Step.AOD: Load(20, 0.1, holds=1, cores_per_lane=2, threads=(THREADS.name,)),
}

# By stable name, without its -flat.
_LOADS = {
    "its-entropy-decoder": Load(22, threads=("decoder-threads",)),
    "its-entropy-encoder": Load(45, cores_per_lane=2, threads=("encoder-threads",)),
    "its-clusterer": Load(500, 2, cores_per_lane=8, lane_gigabytes=0.7, threads=("nthreads",)),
    "its-tracker": _TRACKER,
    "its-gpu-tracker": _TRACKER,
    **{stage.built_in[0]: _STEPS[steps_of(stage)[0]] for stage in STAGES},
    "tpc-entropy-decoder": Load(620, cores_per_lane=4.8, lane_gigabytes=2, threads=("decoder-threads",)),
    "tpc-entropy-encoder": Load(1200, cores_per_lane=6, lane_gigabytes=3, threads=("encoder-threads",)),
    "tpc-cluster-decoder": _TPC_CODEC,
    "tpc-cluster-encoder": _TPC_CODEC,
    **dict.fromkeys(("tpc-tracker", "tpc-tracker-decoding", "tpc-tracker-encoding"), _TPC_TRACKER),
    **dict.fromkeys(("its-qc", "its-qc-without-tpc"), Load(serial_ms=6)),
    "aod-writer": Load(serial_ms=6),
    "tpc-track-writer": Load(serial_ms=60),
    "tpc-native-cluster-writer": Load(serial_ms=90),
    "tpc-compcluster-writer": Load(serial_ms=90),
}
_MASKING_CORE_MS, _SHORT_COLUMNS_CORE_MS = 400, 20


def load_of(device: DeviceSpec) -> Load | None:
    """None for a device that runs as it is declared, such as a user's."""
    if not (load := _own_load(device)) or device.built_in in [stage.built_in for stage in STAGES]:
        return load
    parts = [load, *(_STEPS[step] for step in steps_of(device))]
    return load._replace(core_ms=sum(each.core_ms for each in parts), gpu_ms=sum(each.gpu_ms for each in parts))


def _own_load(device: DeviceSpec) -> Load | None:
    """Without the stages that the planner has moved into it."""
    name, *arguments = [word.removesuffix("-flat") for word in device.built_in] or [""]
    if name == "gpu-reconstruction":
        hosted = [_LOADS[each] for each in arguments]
        core_ms, gpu_ms = sum(each.core_ms for each in hosted), sum(each.gpu_ms for each in hosted)
        largest = _TPC_TRACKER if _TPC_TRACKER in hosted else _TPC_CODEC
        return largest._replace(core_ms=core_ms, gpu_ms=gpu_ms, threads=TPC_THREAD_KEYS + TRACKER_THREAD_KEYS)
    if NOISE_MAP in device.conditions:
        return _LOADS[name]._replace(core_ms=_MASKING_CORE_MS, cores_per_lane=8) if name in _LOADS else None
    if name == "tpc-entropy-decoder" and LONG_COLUMNS[0] in device.outputs:
        return Load(_SHORT_COLUMNS_CORE_MS)
    return _LOADS.get(name)


def gpu_platform(plan: Plan, device: DeviceSpec) -> str | None:
    """None on the CPU."""
    options, key_values = plan.configuration.device_options[device.name], plan.configuration.key_values
    if GPU_DEVICE.name not in options:
        return None
    by_key = key_values.get(DEVICE_KEY, "cpu") if DEVICE_KEY.startswith(device.key_prefixes) else "cpu"
    platform = BACKENDS.get(str(options[GPU_DEVICE.name] or by_key).lower())
    return None if platform == "cpu" else platform
