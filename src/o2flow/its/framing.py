"""Gives the tracker only the good frames, with their clusters one behind the other, and undoes that in its results."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.its.frames import BC_PER_ORBIT, Readout, are_in_step, frame_times, stray_frames
from o2flow.its.records import Clusters, Reconstruction, Records, with_ranges
from o2flow.its.report import Report
from o2flow.messages.table import Table

_LONGEST_STEP = 1.5  # In frame lengths, from a frame to one that follows it.
_FEWEST_STEPS_TO_DOUBT = 10

# gather_clusters, with the clusters, patterns and dictionary already given.
Gather = Callable[[Records, Records], tuple[Table, NDArray[np.uint8]]]


def check_ranges(frames: Records, clusters: int, what: str = "clusters") -> None:
    first, count = frames["first"].astype(np.int64), frames["count"]
    if (is_wrong := (count < 0) | (count > 0) & ((first < 0) | (first + count > clusters))).any():
        frame = is_wrong.argmax()
        raise UserError(
            f"readout frame {frame} claims {count[frame]} {what} from number {first[frame]} on, "
            f"but the timeframe has {clusters}"
        )


def overlapping_frames(frames: Records) -> NDArray[np.intp]:
    """Pairs that claim the same rows; the first row of the second is one of them. The ranges must be checked."""
    listing = np.flatnonzero(frames["count"])
    listing = listing[np.argsort(frames["first"][listing], kind="stable")]
    first, count = frames["first"][listing].astype(np.int64), frames["count"][listing]
    pairs: NDArray[np.intp] = np.stack([listing[:-1], listing[1:]], axis=1)[(first + count)[:-1] > first[1:]]
    return pairs


def clusters_in_no_frame(clusters: Clusters) -> int:
    """Stray frames may claim the same clusters as others."""
    frames = np.sort(clusters.frames[clusters.frames["count"] > 0], order="first")
    reached = np.maximum.accumulate(np.append(0, frames["first"] + frames["count"]))
    return int(np.maximum(np.append(frames["first"], len(clusters.compact)) - reached, 0).sum())


def _starts_of(frames: Records) -> Records:
    starts = np.zeros(len(frames) + 1, np.int64)
    frames["count"].cumsum(out=starts[1:])
    return starts


def _are_in_order(frames: Records, starts: Records, steps: Records, first_orbit: int | None) -> bool:
    """A quick look that spares nearly all timeframes the search for faults."""
    if len(frames) < 2 or frames["orbit"][0] < (first_orbit or 0):
        return False
    is_odd = (frames["first"] != starts[:-1]) | (frames["count"] < 0) | (frames["bc"] >= BC_PER_ORBIT)
    return not np.count_nonzero(is_odd) and are_in_step(steps)


class Framing:
    def __init__(
        self, given: Clusters, first_orbit: int | None, readout: Readout, marks_gaps: bool, gather: Gather
    ) -> None:
        """With `marks_gaps`, an empty frame stands in each gap of time, so that no track or vertex crosses it."""
        self._given = frames = given.frames
        self.starts, times = _starts_of(frames), frame_times(frames)
        steps = times[1:] - times[:-1]
        is_in_order = self.starts[-1] == len(given.compact) and _are_in_order(frames, self.starts, steps, first_orbit)
        if not is_in_order:
            check_ranges(frames, len(given.compact))
        self._flags = np.zeros(len(frames), np.uint8) if is_in_order else stray_frames(frames, first_orbit)
        self._origins = (self._flags == 0).nonzero()[0]  # Of each frame that is tracked; -1 for a gap.
        if len(self._origins) < len(frames):
            frames = frames[self._origins]
            steps = np.diff(times := frame_times(frames))
        self._length = readout.frame_length(frames, steps=steps)
        self._is_at_odds = bool(len(steps) >= _FEWEST_STEPS_TO_DOUBT and self._length.bc not in steps and times.any())
        self.follows = np.zeros(len(frames), bool)
        self.follows[1:] = steps < math.ceil(_LONGEST_STEP * self._length.bc)

        self._is_gathered = False
        if not is_in_order:
            self._firsts, self._ends = self._stretches(frames)
            self._sizes = self._ends - self._firsts
            self._is_gathered = len(self._sizes) > 1 or self._sizes.sum() < len(given.compact)
        self._in_no_frame = clusters_in_no_frame(given) if self._is_gathered else 0
        self.clusters = Clusters(*gather(self._firsts, self._ends), frames) if self._is_gathered else given
        if marks_gaps and len(gaps := np.flatnonzero(~self.follows)[1:]):
            self._origins, self.follows = np.insert(self._origins, gaps, -1), np.insert(self.follows, gaps, False)
            frames = np.insert(frames, gaps, np.zeros(1, frames.dtype))
        self._is_renumbered = frames is not self._given
        if self._is_gathered or self._is_renumbered:
            self.clusters = replace(self.clusters, frames=with_ranges(frames, frames["count"]))
            self.starts = _starts_of(frames)
        self.starts = self.starts.astype(np.int32)

    @property
    def plain_length(self) -> int | None:
        """The frames' length, if they are tracked just as they were given."""
        return None if self._is_renumbered else self._length.bc

    def given_numbers(self, clusters: Records) -> Records:
        """Of tracked clusters, where -1 stays."""
        if not self._is_gathered:
            return clusters
        starts = np.cumsum(self._sizes) - self._sizes
        shifts = np.repeat(np.append(self._firsts - starts, 0).astype(np.int32), np.append(self._sizes, 1))
        numbers: Records = clusters + shifts[clusters]
        return numbers

    def restored(self, result: Reconstruction, report: Report) -> tuple[Reconstruction, Report]:
        """In terms of the given frames and clusters. The arrays change in place, since they may be messages already."""
        if self._is_gathered:
            for numbers in (result.track_clusters, report.contributors["cluster"]):
                numbers[...] = self.given_numbers(numbers)
        if self._is_renumbered:
            for table in (result.tracks, result.vertices, report.noise):
                table["frame"] = np.append(self._origins, -1)[table["frame"]]
            report = replace(report, frame_flags=self._flags | self._by_given_frame(report.frame_flags))
            result = replace(
                result,
                track_frames=with_ranges(self._given, self._by_given_frame(result.track_frames["count"])),
                vertex_frames=with_ranges(self._given, self._by_given_frame(result.vertex_frames["count"])),
            )
        return result, replace(
            report, frame_length=self._length, doubts_frame_length=self._is_at_odds, in_no_frame=self._in_no_frame
        )

    def _by_given_frame(self, values: Records) -> Records:
        spread = np.zeros(len(self._given) + 1, values.dtype)  # The last takes the gaps.
        spread[self._origins] = values
        return spread[:-1]

    def _stretches(self, frames: Records) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The firsts and ends of the frames' clusters, as few as can be."""
        filled = np.flatnonzero(frames["count"])
        firsts = frames["first"][filled].astype(np.int64)
        ends = firsts + frames["count"][filled]
        if not (breaks := firsts[1:] != ends[:-1]).any():
            return firsts[:1], ends[-1:]
        for pair in overlapping_frames(frames):
            one, other = sorted(self._origins[pair])
            raise UserError(f"the readout frames {one} and {other} both claim cluster {frames['first'][pair[1]]}")
        return firsts[np.append(True, breaks)], ends[np.append(breaks, True)]
