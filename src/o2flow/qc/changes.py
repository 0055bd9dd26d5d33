"""Finds the part of a run that differs most from the rest, among all that its stretches can form."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.qc.trend import Columns

_SIGMAS = 5.5  # Some thousands of parts are tried.
_NEARBY_SECONDS = 600  # The luminosity of a fill falls too, but hardly in this time.
_SHARE_SPREAD = 0.1  # from frame to frame, of the tracks with a cluster on a layer
_FEWEST_FRAMES, FEWEST_VERTICES = 10, 3

Floats = NDArray[Any]
Mask = NDArray[np.bool_]


class Change(NamedTuple):
    first: int  # of the stretches
    last: int
    inside: float
    outside: float


class Ratio(NamedTuple):
    """The sums, by stretch, of two numbers that each frame or vertex has, and of their products."""

    entries: Floats
    above: Floats
    below: Floats
    above_above: Floats
    above_below: Floats
    below_below: Floats

    def over(self, parts: Mask) -> "Ratio":
        return Ratio(*(np.array(self) @ parts.T))

    @property
    def value(self) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self.above / self.below)

    def scatter(self, around: Floats) -> Floats:
        """The sum of the squares by which the entries miss that ratio."""
        return np.asarray(
            np.maximum(self.above_above - 2 * around * self.above_below + around**2 * self.below_below, 0)
        )

    @property
    def error(self) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.sqrt(self.scatter(self.value) / (1 - 1 / self.entries)) / self.below)


def mean_of(entries: Floats, sums: Floats, squares: Floats) -> Ratio:
    return Ratio(entries, sums, entries, squares, sums, entries)


def tracks_per_frame(sums: Columns) -> Ratio:
    return mean_of(sums["frames"], sums["tracks"], sums["tracks_tracks"])


def tracks_per_cluster(sums: Columns) -> Ratio:
    names = "frames", "tracks", "clusters", "tracks_tracks", "tracks_clusters", "clusters_clusters"
    return Ratio(*(sums[name] for name in names))


def layer_share(sums: Columns, layer: int) -> Ratio:
    """A frame's tracks count as one entry, since all those of a collision far along the beam miss the inner layers."""
    hits, squares = sums[f"layer{layer}"], sums["tracks_tracks"]
    share = hits / np.maximum(sums["tracks"], 1)
    return Ratio(
        sums["frames"], hits, sums["tracks"], (share**2 + _SHARE_SPREAD**2) * squares, share * squares, squares
    )


def tpc_tracks_per_timeframe(sums: Columns) -> Ratio:
    return mean_of(sums["tpc_timeframes"], sums["tpc_tracks"], sums["tpc_tracks_tracks"])


def tpc_share_on_tracks(sums: Columns) -> Ratio:
    names = "timeframes", "used", "clusters", "used_used", "used_clusters", "clusters_clusters"
    return Ratio(*(sums[f"tpc_{name}"] for name in names))


def beam_position(sums: Columns, axis: str) -> Ratio:
    return mean_of(sums["beam_vertices"], sums[axis], sums[f"{axis}_{axis}"])


@np.errstate(all="ignore")
def find_drop(sums: Columns, ratio: Ratio, to_share: float) -> Change | None:
    """Where the ratio is below that share of what it is nearby, in the same run."""
    first, last, is_inside = _parts(sums)
    seconds, place = sums["seconds"], np.arange(len(sums["seconds"]))
    reach = max(_NEARBY_SECONDS, 1.5 * sums["width"].max(initial=0))
    is_near = (seconds > seconds[first, None] - reach) & (seconds < seconds[last, None] + reach)
    is_near &= ~is_inside & (sums["run"] == sums["run"][first, None])
    # A drop that lasts longer than that shows against one side only.
    is_outside = np.concatenate([is_near, is_near & (place < first[:, None]), is_near & (place > last[:, None])])
    first, last, is_inside = np.tile(first, 3), np.tile(last, 3), np.tile(is_inside, (3, 1))
    inside, outside, both = ratio.over(is_inside), ratio.over(is_outside), ratio.over(is_inside | is_outside)
    # A few central collisions make all the difference, and a part that has none of them does not know its own spread.
    per_entry = both.scatter(both.value) / both.below
    variance = sum(np.maximum(per_entry / each.below, each.error**2) for each in (inside, outside))
    sigmas = (outside.value - inside.value) / np.sqrt(variance)
    is_drop = (inside.value < to_share * outside.value) & (
        np.minimum(inside.entries, outside.entries) >= _FEWEST_FRAMES
    )
    is_drop &= (seconds[last] - seconds[first] <= reach) & (sums["run"][first] == sums["run"][last])
    return _clearest(first, last, inside, outside, np.where(is_drop, sigmas, 0))


@np.errstate(all="ignore")
def find_move(sums: Columns, mean: Ratio, least: float) -> Change | None:
    """Where the mean is at least so far from that of the rest of its run. No entry is known better than that."""
    first, last, is_inside = _parts(sums)
    inside, outside = mean.over(is_inside), mean.over(~is_inside & (sums["run"] == sums["run"][first, None]))
    spread = (inside.scatter(inside.value) + outside.scatter(outside.value)) / (inside.entries + outside.entries - 2)
    distance = np.abs(inside.value - outside.value)
    sigmas = distance / np.sqrt(np.maximum(spread, least**2) * (1 / inside.entries + 1 / outside.entries))
    is_move = (distance >= least) & (np.minimum(inside.entries, outside.entries) >= FEWEST_VERTICES)
    is_move &= (first > 0) & (sums["run"][first] == sums["run"][last])  # The beginning is what it has moved from.
    return _clearest(first, last, inside, outside, np.where(is_move, sigmas, 0))


def _parts(sums: Columns) -> tuple[NDArray[np.intp], NDArray[np.intp], Mask]:
    place = np.arange(len(sums["timeframes"]))
    first, last = np.triu_indices(len(place))
    return first, last, (place >= first[:, None]) & (place <= last[:, None])


def _clearest(first: Floats, last: Floats, inside: Ratio, outside: Ratio, sigmas: Floats) -> Change | None:
    if not (sigmas >= _SIGMAS).any():
        return None
    best = np.nanargmax(sigmas)
    return Change(int(first[best]), int(last[best]), inside.value[best], outside.value[best])
