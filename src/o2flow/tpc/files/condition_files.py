"""The conditions objects that the TPC's decoder takes: the time-bin cut, and what old data does not record."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import layout
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.keys import FIELD_KEY, SYNC_SIGNAL_PATH
from o2flow.track.field_object import FIELD

_SIGNAL = layout("o2::tpc::AltroSyncSignal", 1, "int periodTF; int timebin")
SYNC_SIGNAL = Kind(SYNC_SIGNAL_PATH, Format("tpc-sync-signal", 1), _SIGNAL.name, (_SIGNAL,))

_NOMINAL_FIELD, _NOMINAL_CURRENT = np.float32(5.00668), np.float32(30_000)
_BC_PER_ORBIT, _BC_PER_TIME_BIN = 3564, 8


class SyncSignal(NamedTuple):
    """It synchronises the front end once in so many timeframes, and spoils their clusters from this time bin on."""

    period: int
    time_bin: int

    def cut_of(self, tf_counter: int) -> int | None:
        is_hit = 0 < self.period < tf_counter and tf_counter % self.period == 1
        return self.time_bin if is_hit and self.time_bin > 0 else None


def parse_sync_signal(content: bytes) -> SyncSignal:
    with SYNC_SIGNAL.reading():
        stored = SYNC_SIGNAL.object_in(content)
        period, time_bin = stored.number("periodTF"), stored.number("timebin")
        if not isinstance(period, int) or not isinstance(time_bin, int):
            raise FormatError("its periodTF and timebin must be whole numbers")
        return SyncSignal(period, time_bin)


def write_sync_signal(directory: Path, signal: SyncSignal, provenance: Provenance = VERSION_ONLY) -> None:
    SYNC_SIGNAL.write_object(directory, {"periodTF": signal.period, "timebin": signal.time_bin}, provenance)


def parse_encoding_field(content: bytes) -> float:
    """In kG, to the bit as O2 took it for encoding while its data did not record it. It is not the true field."""
    with FIELD.reading():
        if FIELD.is_table(content):
            raise FormatError(f"it lacks the magnet's current, which the TPC needs: give the key {FIELD_KEY}")
        current = FIELD.object_in(content).number("mL3Current")
        if not math.isfinite(current):
            raise FormatError("its current is not finite")
        return encoding_field(current)


def encoding_field(current: float) -> float:
    return Conditions(bz=float(_NOMINAL_FIELD / _NOMINAL_CURRENT) * current).bz


def last_time_bin(orbits_per_timeframe: int) -> int:
    return (orbits_per_timeframe * _BC_PER_ORBIT + 2 * _BC_PER_TIME_BIN - 2) // _BC_PER_TIME_BIN
