"""The time at which a timeframe's conditions are looked up: that of its first orbit, counted from the orbit reset.

The creation time is stamped when the data is stored. It serves to find the reset, and stands in if the two disagree.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.conditions.manifest import RunSpan, read_manifest
from o2flow.framework.conditions.settings import FILE_SCHEME
from o2flow.framework.log import log
from o2flow.framework.planning.run_clock import ORBIT_US
from o2flow.messages.headers import NO_TIME, Timing


class OrbitClock:
    def __init__(self, find_reset: Callable[[int], bytes | None], url: str, tolerance: int) -> None:
        """`url` is where `find_reset` looks."""
        self._find_reset, self._url, self._tolerance = find_reset, url, tolerance
        self._has_warned = False

    def time_of(self, timing: Timing) -> int:
        reset = self.orbit_reset(timing)
        return timing.creation if reset is None else _time_of_orbit(reset, timing.first_orbit)

    def orbit_reset(self, timing: Timing) -> int | None:
        """In µs. None if there is none that fits the timeframe."""
        if self._tolerance < 0:
            return None
        if timing.creation == NO_TIME:
            return self._reset_without_time(timing)
        if (content := self._find_reset(timing.creation)) is None:
            return None
        reset = _parsed(content, self._url)
        if abs((time := _time_of_orbit(reset, timing.first_orbit)) - timing.creation) <= self._tolerance:
            return reset
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Orbit %d was at %d by the orbit reset, over %d ms from its timeframe's creation time %d. "
                "Such timeframes get the conditions of their creation time.",
                *(timing.first_orbit, time, self._tolerance, timing.creation),
            )
        return None

    def _reset_without_time(self, timing: Timing) -> int | None:
        """A folder of `o2flow snapshot` knows its runs, and the orbit may fall into only one of them."""
        fitting = {
            span.orbit_reset
            for span in self._runs
            if span.orbit_reset is not None
            and timing.run_number in (0, span.run)
            and span.start <= _time_of_orbit(span.orbit_reset, timing.first_orbit) < span.end
        }
        return fitting.pop() if len(fitting) == 1 else None

    @cached_property
    def _runs(self) -> list[RunSpan]:
        is_folder = self._url.startswith(FILE_SCHEME)
        return read_manifest(Path(self._url.removeprefix(FILE_SCHEME))).runs if is_folder else []


def _time_of_orbit(reset: int, orbit: int) -> int:
    return math.ceil((reset + orbit * ORBIT_US) / 1000)


@lru_cache(maxsize=8)
def _parsed(content: bytes, url: str) -> int:
    from o2flow.io.conditions.orbit_reset import parse_orbit_reset  # it imports uproot, which is slow

    try:
        return parse_orbit_reset(content)
    except UserError as error:
        raise UserError(f"{url}: {error}") from None
