"""A user's space points, in any order: checked, given their layers and errors, and sorted into timeframes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.configs.detector import MAX_RESOLUTION, MIN_RESOLUTION
from o2flow.configs.loader import Detector
from o2flow.errors import UserError
from o2flow.its.records import FRAME, MAX_CLUSTERS, MAX_FRAMES, SPACE_POINT, Points, Records, with_ranges
from o2flow.messages.arrays import given_array

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_LARGEST_NUMBER = 2**53  # of a frame, if it comes as a float; above it, neighbours are confused
_ROUNDING = 1e-6  # relative: a few steps of float32


class PointError(UserError):
    """Some points are bad. Whoever knows where they came from can name a better place than the index."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def __str__(self) -> str:
        return f"point {self.index}: {self.problem}"


@dataclass(frozen=True)
class SortedTimeframe:
    number: int
    points: Points
    indices: Integers  # per point: the user's index
    frame_numbers: Integers  # per frame that has points: the user's number


@dataclass(frozen=True)
class LoosePoints:
    points: Records  # SPACE_POINT, without frames
    frame: Integers
    timeframe: Integers

    def timeframes(self) -> Iterator[SortedTimeframe]:
        """Sorted by position too, since the tracker breaks ties by order."""
        order = np.lexsort((*(self.points[name] for name in ("x", "y", "z")), self.frame, self.timeframe))
        numbers, starts = np.unique(self.timeframe[order], return_index=True)
        for number, (start, end) in zip(numbers.tolist(), itertools.pairwise([*starts, len(order)]), strict=True):
            yield self._sorted(number, order[start:end])

    def _sorted(self, number: int, indices: Integers) -> SortedTimeframe:
        points, given = self.points[indices], self.frame[indices]
        # A gap in the numbers shrinks to one empty frame, so that only true neighbours are neighbours.
        steps = np.minimum(np.diff(given.view(np.uint64)), 2)  # unsigned, so that no difference overflows
        points["frame"] = np.append(0, np.cumsum(steps))
        if points["frame"][-1] >= MAX_FRAMES:
            raise UserError(
                f"timeframe {number} has more than {MAX_FRAMES:,} frames, counting each gap in their numbers as one: "
                "split it into several timeframes"
            )
        counts = np.bincount(points["frame"])
        frames = with_ranges(np.zeros(len(counts), FRAME), counts)
        frame_numbers = given[frames["first"]]
        # They have no time, but the random mask tells frames apart by it.
        frames["orbit"], frames["bc"] = frame_numbers % 2**32, number % 2**16
        return SortedTimeframe(number, Points(points, frames), indices, frame_numbers)


def check_points(detector: Detector, columns: dict[str, ArrayLike | None]) -> LoosePoints:
    """The columns are track_points' arrays by name, None where not given."""
    arrays = _arrays(columns)
    x, y, z = (arrays[name].astype(np.float64) for name in ("x", "y", "z"))
    layer = _layers(detector, np.hypot(x, y), z)
    given = _whole_numbers("layer", arrays["layer"]) if "layer" in arrays else layer
    if (bad := given != layer).any():
        raise _refusal(
            bad, f"layer is {given[bad][0]}, but its radius is that of layer {layer[bad][0]}, counted from 0"
        )

    points = np.zeros(len(x), SPACE_POINT)
    points["x"], points["y"], points["z"], points["layer"] = x, y, z, layer
    points["alpha"] = np.arctan2(points["y"], points["x"])
    resolutions = np.array([(each.resolution_y, each.resolution_z) for each in detector.layers]).T
    for field, name, default in zip(("variance_y", "variance_z"), ("sigma_rphi", "sigma_z"), resolutions, strict=True):
        points[field] = (_errors(name, arrays[name]) if name in arrays else default[layer]) ** 2
    frame, timeframe = (
        _whole_numbers(name, arrays.get(name, np.zeros(len(x), int))) for name in ("frame", "timeframe")
    )
    return LoosePoints(points, frame, timeframe)


def _arrays(columns: dict[str, ArrayLike | None]) -> dict[str, Records]:
    arrays = {
        name: _array(name, values) for name, values in columns.items() if values is not None or name in ("x", "y", "z")
    }
    for name, values in arrays.items():
        if len(values) != len(arrays["x"]):
            raise UserError(f"{name} has {len(values):,} values, but x has {len(arrays['x']):,}")
        if (bad := ~np.isfinite(values)).any():
            raise _refusal(bad, f"{name} is {'NaN or missing' if np.isnan(values[bad][0]) else 'infinite'}")
    return arrays


def _array(name: str, values: ArrayLike | None) -> Records:
    array = given_array(name, values)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise UserError(f"{name} must be a 1-D array of numbers, not of {array.dtype} with shape {array.shape}")
    if len(array) > MAX_CLUSTERS:
        raise UserError(f"{name} has {len(array):,} values, and the limit is {MAX_CLUSTERS:,}")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise _refusal(np.asarray(values.mask), f"{name} is masked")
    return array


def _refusal(bad: NDArray[np.bool_], problem: str) -> PointError:
    """The problem is that of the first bad point."""
    others = int(bad.sum()) - 1
    return PointError(
        int(bad.argmax()), problem + f" ({others:,} more of the {len(bad):,} points fail this too)" * (others > 0)
    )


def _layers(detector: Detector, radius: Floats, z: Floats) -> Integers:
    radii, half_thickness, half_length = np.array(
        [(each.radius, each.half_thickness, each.half_length) for each in detector.layers]
    ).T
    middle_of_gaps = ((radii + half_thickness)[:-1] + (radii - half_thickness)[1:]) / 2
    layer = np.searchsorted(middle_of_gaps, radius)
    if (bad := np.abs(radius - radii[layer]) > (half_thickness + _ROUNDING * radii)[layer]).any():
        nearest = layer[bad][0]
        raise _refusal(
            bad,
            f"its radius of {radius[bad][0]:.6g} cm fits no layer of {detector.name}; "
            f"the nearest is layer {nearest}, at {radii[nearest]:g} ± {half_thickness[nearest]:g} cm",
        )
    # A measured point may lie a little beyond the end of its sensor.
    if (bad := np.abs(z) > (half_length + half_thickness)[layer]).any():
        own = layer[bad][0]
        raise _refusal(
            bad,
            f"its z of {z[bad][0]:.6g} cm is beyond layer {own} of {detector.name}, "
            f"which ends at ±{half_length[own]:g} cm",
        )
    return layer


def _whole_numbers(name: str, values: Records) -> Integers:
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        bad = (values % 1 != 0) | (np.abs(values) >= _LARGEST_NUMBER)
    else:
        bad = values > np.iinfo(np.int64).max
    if bad.any():
        raise _refusal(bad, f"{name} is {values[bad][0]}, which is too large or no whole number")
    return values.astype(np.int64)


def _errors(name: str, values: Records) -> Floats:
    sigma = values.astype(np.float64)
    if (bad := (sigma < MIN_RESOLUTION * (1 - _ROUNDING)) | (sigma > MAX_RESOLUTION)).any():
        raise _refusal(
            bad, f"{name} is {sigma[bad][0]:g}, and must be from {MIN_RESOLUTION:g} to {MAX_RESOLUTION:g} cm"
        )
    return sigma
