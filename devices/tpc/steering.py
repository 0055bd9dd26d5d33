"""What the keys and the conditions say about decoding or encoding one timeframe."""

from functools import lru_cache

from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.io.conditions.run_record import parse_run_record
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.conditions import MAX_TIME_BIN, NOT_RECORDED, Conditions
from o2flow.tpc.codec.decoder import Steering
from o2flow.tpc.codec.header import Header
from o2flow.tpc.files.condition_files import last_time_bin, parse_encoding_field, parse_sync_signal
from o2flow.tpc.settings import Settings
from o2flow.track.field_object import FIELD


class SteeringSource:
    """It asks only for the objects that the timeframe needs, and parses each once."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._condition, self._clock, self._settings = context.condition, context.clock, settings

    def of(self, timing: Timing, header: Header) -> Steering:
        def is_lacking(name: str) -> bool:
            return header.tracks > 0 and self._is_lacking(name, header.conditions)

        cut, bz, last_bin = self._settings.time_bin_cut, float(NOT_RECORDED), NOT_RECORDED
        if not cut and (content := self._condition("tpc_sync_signal", timing)):
            cut = _signal(content).cut_of(timing.tf_counter)
        if is_lacking("bz") and (content := self._condition("tpc_field", timing)):
            bz = _field(content)
        if is_lacking("max_time_bin") and (content := self._condition("tpc_run", timing)):
            last_bin = _last_bin(content)
        return Steering(cut, Conditions(bz, last_bin))

    def for_encoding(self, timing: Timing, recorded: Conditions, central_bz: float) -> Conditions:
        """For clusters with tracks. O2 decodes them only with the very values that it derives from the run."""
        bz, last_bin = central_bz, last_time_bin(self._clock.orbits_per_timeframe)
        if self._is_lacking("bz", recorded) and (content := self._condition("tpc_field", timing)):
            bz = bz if _has_no_current(content) else _field(content)
        if self._is_lacking("max_time_bin", recorded) and (content := self._condition("tpc_run", timing)):
            last_bin = _last_bin(content)
        return recorded.completed_by(self._settings.conditions, True, Conditions(bz, min(last_bin, MAX_TIME_BIN)))

    def _is_lacking(self, name: str, recorded: Conditions) -> bool:
        return {getattr(conditions, name) for conditions in (recorded, self._settings.conditions)} == {NOT_RECORDED}


_signal, _has_no_current = lru_cache(1)(parse_sync_signal), lru_cache(1)(FIELD.is_table)


@lru_cache(1)
def _field(content: bytes) -> float:
    bz = parse_encoding_field(content)
    log.info("The TPC's data does not record its solenoidBz, so it is %.8g kG, from the magnet's current", bz)
    return bz


@lru_cache(1)
def _last_bin(content: bytes) -> int:
    last_bin = last_time_bin(orbits := parse_run_record(content).orbits_per_timeframe)
    log.info("The TPC's data does not record its maxTimeBin, so it is %d, from the run's %d orbits", last_bin, orbits)
    return last_bin
