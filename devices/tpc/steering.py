"""What the keys and the conditions say about decoding one timeframe."""

from functools import lru_cache

from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.io.conditions.run_record import parse_run_record
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.decoder import Steering
from o2flow.tpc.codec.header import Header
from o2flow.tpc.files.condition_files import last_time_bin, parse_encoding_field, parse_sync_signal
from o2flow.tpc.settings import Settings


class SteeringSource:
    """It asks only for the objects that the timeframe needs, and parses each once."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._condition, self._settings = context.condition, settings

    def of(self, timing: Timing, header: Header) -> Steering:
        def is_lacking(name: str) -> bool:
            values = {getattr(conditions, name) for conditions in (header.conditions, self._settings.conditions)}
            return header.tracks > 0 and values == {NOT_RECORDED}

        cut, bz, last_bin = self._settings.time_bin_cut, float(NOT_RECORDED), NOT_RECORDED
        if not cut and (content := self._condition("tpc_sync_signal", timing)):
            cut = _signal(content).cut_of(timing.tf_counter)
        if is_lacking("bz") and (content := self._condition("tpc_field", timing)):
            bz = _field(content)
        if is_lacking("max_time_bin") and (content := self._condition("tpc_run", timing)):
            last_bin = _last_bin(content)
        return Steering(cut, Conditions(bz, last_bin))


_signal = lru_cache(1)(parse_sync_signal)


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
