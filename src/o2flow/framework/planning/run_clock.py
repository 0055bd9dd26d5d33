"""The HBFUtils keys, which place the timeframes of a file in a run and in time."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from o2flow.errors import UserError, did_you_mean
from o2flow.messages.headers import NO_TIME, Timing

KEY_PREFIX = "HBFUtils."
ORBIT_US = 3564 * 10 / 400.789  # bunch crossings, each ten periods of the LHC's 400.789 MHz

_FIELDS_AND_BITS = {
    "HBFUtils.startTime": ("start_time", 63),
    "HBFUtils.orbitFirst": ("orbit_at_start", 32),
    "HBFUtils.orbitFirstSampled": ("first_sampled_orbit", 32),
    "HBFUtils.nHBFPerTF": ("orbits_per_timeframe", 32),
    "HBFUtils.runNumber": ("run_number", 32),
}


@dataclass(frozen=True)
class RunClock:
    start_time: int = NO_TIME  # ms since the epoch
    orbit_at_start: int = 0
    first_sampled_orbit: int = 0
    orbits_per_timeframe: int = 128
    run_number: int = 0

    def nominal_orbit(self, entry: int) -> int:
        """Where a timeframe starts whose data does not tell."""
        first = max(self.first_sampled_orbit, self.orbit_at_start)
        return (first + entry * self.orbits_per_timeframe) % 2**32

    def timing(self, tf_counter: int, first_orbit: int) -> Timing:
        elapsed = math.ceil((first_orbit - self.orbit_at_start) * ORBIT_US / 1000)
        creation = NO_TIME if self.start_time == NO_TIME else self.start_time + elapsed
        return Timing(tf_counter, first_orbit, self.run_number, creation)

    def with_time(self, timing: Timing) -> Timing:
        """Data that brings a time keeps it."""
        if timing.creation != NO_TIME or self.start_time == NO_TIME:
            return timing
        return timing._replace(creation=self.timing(timing.tf_counter, timing.first_orbit).creation)


def make_run_clock(key_values: Mapping[str, str]) -> RunClock:
    keys = [key for key in key_values if key.startswith(KEY_PREFIX)]
    return RunClock(**dict(_field(key, key_values[key]) for key in keys))


def _field(key: str, text: str) -> tuple[str, int]:
    if key not in _FIELDS_AND_BITS:
        raise UserError(f"Inexistant ConfigurableParam key: {key}.{did_you_mean(key, _FIELDS_AND_BITS)}")
    name, bits = _FIELDS_AND_BITS[key]
    whole = re.fullmatch(r"0*(\d{1,19})(\.0*)?", text)  # programs that write JSON may add a point
    if not whole or int(whole[1]) >= 2**bits:
        raise UserError(f"{key} must be a whole number from 0 to {2**bits - 1}, not '{text}'")
    if name == "start_time" and 10**9 <= int(whole[1]) < 10**10:  # as seconds, between 2001 and 2286
        raise UserError(f"{key} is in ms, so {text} lies in 1970. If it is meant in seconds, append 000")
    return name, int(whole[1])
