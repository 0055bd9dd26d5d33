"""The times of a timeframe's readout frames: which of them can be believed, and how long a frame is."""

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.its.records import FrameFlag, Records
from o2flow.its.settings import BC_PER_ORBIT as BC_PER_ORBIT

LONGEST_TIMEFRAME = 256 * BC_PER_ORBIT
DEFAULT_FRAME_LENGTH = BC_PER_ORBIT // 4  # As in O2.

_LENGTHS = [length for length in range(1, BC_PER_ORBIT + 1) if BC_PER_ORBIT % length == 0]
_LEAST_SHARE_IN_STEP = 0.9  # Of the frames. The others may have a damaged time.

Times = NDArray[np.int64]


def frame_times(frames: Records) -> Times:
    """The starts, in bunch crossings."""
    times: Times = frames["orbit"].astype(np.int64) * BC_PER_ORBIT + frames["bc"]
    return times


def stray_frames(
    frames: Records, first_orbit: int | None = None, layer_starts: Records | None = None
) -> NDArray[np.uint8]:
    """A FrameFlag for each frame. The times of those without one rise, within each layer if they are staggered.

    Of several frames in a row with the same time, the fullest is the good one. If every frame starts at 0, as in data
    that brings no times, none is stray.
    """
    if layer_starts is not None:
        return np.concatenate([stray_frames(frames[a:b], first_orbit) for a, b in itertools.pairwise(layer_starts)])
    times, flags = frame_times(frames), np.zeros(len(frames), np.uint8)
    if not times.any():
        return flags
    is_early = frames["orbit"] < (first_orbit or 0)
    is_early &= 2 * np.count_nonzero(is_early) <= len(frames)  # Otherwise it is the first orbit that is wrong.
    good = np.flatnonzero((frames["bc"] < BC_PER_ORBIT) & ~is_early)
    if not are_in_step(np.diff(times[good])):
        good = good[~_are_far_off(times[good])]
        good = good[_fullest_of_each_run(times[good], frames["count"][good])]
        good = good[_longest_rise(times[good].tolist())]
    if len(good) < len(frames):
        is_copy = np.isin(times, times[good]) & (frames["bc"] < BC_PER_ORBIT)
        flags[:] = np.where(is_copy, FrameFlag.REPEATED, FrameFlag.IMPOSSIBLE_TIME)
        flags[good] = 0
    return flags


def first_good_orbit(frames: Records, layer_starts: Records | None = None) -> int | None:
    """Where a timeframe starts that has no header to tell."""
    orbits = frames["orbit"][stray_frames(frames, None, layer_starts) == 0]
    return int(orbits.min()) if len(orbits) else None


def frame_length(frames: Records, steps: Times | None = None) -> int | None:
    """In bunch crossings: the longest of which nearly all steps from frame to frame are multiples."""
    steps = np.diff(frame_times(frames)[stray_frames(frames) == 0]) if steps is None else steps
    if not np.count_nonzero(steps):
        return None
    if steps[0] <= BC_PER_ORBIT and not np.count_nonzero(steps != steps[0]):
        return int(steps[0])
    if (
        (least := int(steps.min())) in _LENGTHS
        and 2 * np.count_nonzero(steps == least) > len(steps)
        and not np.count_nonzero(steps % least)
    ):
        return least  # Some frames are missing.
    steps, counts = np.unique(steps, return_counts=True)
    usual, least = int(steps[counts.argmax()]), _LEAST_SHARE_IN_STEP * counts.sum()
    lengths = [*_LENGTHS, usual] if usual <= BC_PER_ORBIT else _LENGTHS
    return max(length for length in lengths if counts[steps % length == 0].sum() >= least)


class FrameLength(NamedTuple):
    bc: int
    source: str  # For the log, after "from".


@dataclass(frozen=True)
class Readout:
    """Members of O2's ITSAlpideParam: those that settings.readout_keys has read, and those of the conditions."""

    given: Mapping[str, int] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)

    def frame_length(self, frames: Records, layer: int | None = None, steps: Times | None = None) -> FrameLength:
        """Of these frames, which are one layer's if the readout is staggered. `steps` are those between good ones."""
        if stated := self.stated_length(layer):
            return stated
        if measured := frame_length(frames, steps):
            return FrameLength(measured, "the data")
        return FrameLength(DEFAULT_FRAME_LENGTH, "the default")

    def stated_length(self, layer: int | None = None) -> FrameLength | None:
        key, conditions = "the key ITSAlpideParam.", "the conditions (ITS/Config/AlpideParam)"
        if layer is not None:  # As in O2, a layer's own length counts unless it is 0.
            name, stored = f"roFrameLayerLengthInBC[{layer}]", self.stored.get("roFrameLayerLengthInBC", ())
            if length := self.given.get(name, int(stored[layer]) if layer < len(stored) else 0):
                return FrameLength(length, key + name if name in self.given else conditions)
        name = "roFrameLengthInBC"
        if length := self.given.get(name, int(self.stored.get(name, 0))):
            return FrameLength(length, key + name if name in self.given else conditions)
        return None


def are_in_step(steps: Times) -> bool:
    return not np.count_nonzero((steps <= 0) | (steps > LONGEST_TIMEFRAME))


def _are_far_off(times: Times) -> NDArray[np.bool_]:
    """More than any timeframe's length from a group of at least twice as many."""
    distinct, places = np.unique(times, return_inverse=True)
    groups = np.cumsum(np.diff(distinct, prepend=distinct[0]) > LONGEST_TIMEFRAME)
    sizes = np.bincount(groups)
    return np.asarray(2 * sizes[groups[places]] <= sizes.max())


def _fullest_of_each_run(times: Times, counts: Records) -> NDArray[np.intp]:
    begins_run = np.diff(times, prepend=-1) != 0
    order: NDArray[np.intp] = np.lexsort((-counts.astype(np.int64), np.cumsum(begins_run)))
    return order.compress(begins_run)


def _longest_rise(times: list[int]) -> list[int]:
    """The places of as many times as can be in rising order; where there is a choice, the earlier places."""
    heads: list[int] = []  # For each length, minus the latest time at which a rise of that length begins.
    lengths = [0] * len(times)
    for place in reversed(range(len(times))):
        rank = bisect.bisect_left(heads, -times[place])
        heads[rank : rank + 1], lengths[place] = [-times[place]], rank + 1
    kept: list[int] = []
    for place, time in enumerate(times):
        if lengths[place] == len(heads) - len(kept) and (not kept or time > times[kept[-1]]):
            kept.append(place)
    return kept
