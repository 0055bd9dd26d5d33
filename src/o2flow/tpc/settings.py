"""Everything that steers the TPC's codec and tracker, from O2's keys. Commands wait for it, so it has no numpy."""

from collections.abc import Mapping
from dataclasses import dataclass

from o2flow.compute.launches import DEFAULT_STREAMS, MAX_STREAMS
from o2flow.configs.keys import Keys, key_table
from o2flow.errors import UserError
from o2flow.machine import MAX_THREADS, all_cores
from o2flow.tpc.codec.conditions import MAX_FIELD, MAX_TIME_BIN, NOT_RECORDED, Conditions
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.keys import (
    CUT_KEY,
    DEVICE_KEY,
    DROP_KEY,
    FIELD_KEY,
    HOST_THREADS_KEY,
    MAX_Q2PT_KEY,
    MIN_CLUSTERS_KEY,
    MODES_KEY,
    NOMINAL_BZ,
    NUMBER_KEY,
    OLD_TIME_KEY,
    PID_KEY,
    POOL_KEY,
    STREAMS_KEY,
    THREADS_KEY,
    TIME_KEY,
    TRACKING_KEYS,
    TRUNCATION_KEYS,
    UNIFORM_FIELD_KEY,
)
from o2flow.tpc.tracking.tuning import Tuning

_TABLE = "tpc_keys"
_WEAKEST_SCALED_BZ = 0.1  # kG


@dataclass(frozen=True)
class Settings:
    backend: str
    gpu_number: int | None
    threads: int
    streams: int
    memory_limit: int | None
    conditions: Conditions
    time_bin_cut: int | None  # Of every timeframe.
    modes: int
    ignored_keys: tuple[str, ...]  # by the codec


@dataclass(frozen=True)
class TrackingSettings:
    min_clusters: int | None
    max_nominal_q2pt: float  # 0 for no cut
    identifies: bool
    truncation: tuple[int, int]
    has_uniform_field: bool
    drops_failed_timeframes: bool

    def tuning(self, bz: float) -> Tuning:
        """O2's cut is on the curvature, so its pT follows the field."""
        scale = abs(bz) / NOMINAL_BZ if abs(bz) > _WEAKEST_SCALED_BZ else 1
        min_pt = scale / self.max_nominal_q2pt if self.max_nominal_q2pt else None
        particle = None if self.identifies else "pion"
        return Tuning(min_clusters=self.min_clusters, min_pt=min_pt, particle=particle, truncation=self.truncation)


def tracking_settings(key_values: Mapping[str, str]) -> TrackingSettings:
    key_table(_TABLE).check_for_tracking(key_values)
    keys = Keys(key_values)
    min_clusters = keys.integer(MIN_CLUSTERS_KEY, -1, -1, 1000)
    low, high = (keys.integer(*each, 0, 128) for each in zip(TRUNCATION_KEYS, Tuning.truncation, strict=True))
    if low >= high:
        raise UserError(f"{' must be below '.join(TRUNCATION_KEYS)}, but they are {low} and {high}")
    return TrackingSettings(
        min_clusters=min_clusters if min_clusters >= 0 else None,
        max_nominal_q2pt=keys.positive(MAX_Q2PT_KEY),
        identifies=keys.flag(PID_KEY, True),
        truncation=(low, high),
        has_uniform_field=keys.flag(UNIFORM_FIELD_KEY),
        drops_failed_timeframes=keys.flag(DROP_KEY),
    )


def make_settings(backend: str | None, key_values: Mapping[str, str]) -> Settings:
    """Without a back end, GPU_global.deviceType chooses; without that too, it is the CPU."""
    of_tracker = [key for key in key_values if key in {*TRACKING_KEYS, *key_table(_TABLE).refused_in_tracking}]
    keys = Keys({key: value for key, value in key_values.items() if key not in of_tracker})
    device_type = keys.choice(DEVICE_KEY, ("CPU", "CUDA", "HIP"))
    if backend and device_type and backend != device_type.lower():
        raise UserError(f"--gpu-device asks for {backend}, but {DEVICE_KEY} for {device_type}")
    # In O2, -1 threads are all, a pool of 0 or 1 bytes grows as needed, and a negative last time bin is automatic.
    threads = keys.integer(HOST_THREADS_KEY, keys.integer(THREADS_KEY, -1, -1, MAX_THREADS), -1, MAX_THREADS)
    gpu_number = keys.integer(NUMBER_KEY, -1, -2, 1023)  # -1 is automatic, and -2 by lane
    pool_size = keys.integer(POOL_KEY, 0, 0, 2**64)
    old_last_bin = keys.integer(OLD_TIME_KEY, -1, -2, MAX_TIME_BIN)
    max_time_bin = keys.integer(TIME_KEY, old_last_bin, -2, MAX_TIME_BIN)
    if OLD_TIME_KEY in keys and max_time_bin != old_last_bin:
        raise UserError(f"{TIME_KEY} and {OLD_TIME_KEY} are two names of one key, but differ")
    bz = keys.number(FIELD_KEY, NOT_RECORDED, -MAX_FIELD, MAX_FIELD)
    return Settings(
        backend=backend or (device_type or "CPU").lower(),
        gpu_number=gpu_number if gpu_number >= 0 else None,
        threads=threads if threads > 0 else all_cores(),
        streams=keys.integer(STREAMS_KEY, DEFAULT_STREAMS, 1, MAX_STREAMS),
        memory_limit=pool_size if pool_size > 1 else None,
        conditions=Conditions(bz, max_time_bin if max_time_bin >= 0 else NOT_RECORDED),
        time_bin_cut=max(keys.integer(CUT_KEY, 0, -1, 2**31 - 1), 0) or None,
        modes=keys.integer(MODES_KEY, Modes.LOSSLESS, 0, Modes.ALL),
        ignored_keys=(*of_tracker, *keys.check_unread(_TABLE)),  # Last, when every supported key has been asked for.
    )
