"""Propagation and the Kalman filter, on arrays of states (kernels/arrays.h)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of, enumerators
from o2flow.errors import UserError
from o2flow.io.numbers import converted
from o2flow.messages.arrays import given_array, on_host
from o2flow.track.field import Field
from o2flow.track.material import shell_records
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, TRACK_STATE, TrackFailure, hypothesis_named

Records = NDArray[Any]

_VECTOR, _POINT = dtype_of("track::VectorOf<float>"), dtype_of("track::PointOf<float>")
_MEASURED, _APPROACH = dtype_of("track::MeasuredOf<float>"), dtype_of("track::ApproachOf<float>")
_PLANE, _RADIUS = np.dtype([("x", "f4"), ("alpha", "f4")]), np.dtype([("radius", "f4")])
_QUALITY = dtype_of("track::FitQuality")
_DIAGONAL = {15: [0, 2, 5, 9, 14], 6: [0, 2, 5]}
_RANGES = {"alpha": (-4 * np.pi, 4 * np.pi), "snp": (-1, 1)}  # The kernels' sine takes two turns.
_RANGES |= dict.fromkeys(("radius", "variance_y", "variance_z"), (0, np.inf))
_NO_BENDING = 1e-30  # 1/cm for 1/GeV
_BYTES_AT_ONCE = 2**26  # Of input. It bounds the back end's memory, and the kernels' indices.


@dataclass(frozen=True)
class Result:
    """A row for each row given. One that has failed is all NaN, and fails as BAD_INPUT in a further call."""

    values: Records
    failures: NDArray[np.int32]  # TrackFailure; NONE is 0.

    @property
    def counts(self) -> dict[TrackFailure, int]:
        """Of the failures that have occurred."""
        return {TrackFailure(why): int(count) for why, count in enumerate(np.bincount(self.failures)) if why and count}


class _Rows(NamedTuple):
    """Records of floats as [row, (point,) float], since CuPy has no records."""

    floats: Any
    dtype: np.dtype[Any]

    def member(self, name: str) -> Any:
        dtype, offset = self.dtype.fields[name][:2]  # type: ignore[index]
        return self.floats[..., slice(offset // 4, (offset + dtype.itemsize) // 4) if dtype.shape else offset // 4]

    def members(self) -> list["_Rows"]:
        return [_Rows(self.member(name), self.dtype[name]) for name in self.dtype.names or ()]

    def is_valid(self) -> Any:
        is_valid = (abs(self.floats) < np.inf).all(axis=-1)
        for name in self.dtype.names or ():
            values = self.member(name)
            if name == "cov":
                is_valid &= (values[:, _DIAGONAL[values.shape[1]]] >= 0).all(axis=1)
            elif name in _RANGES:
                is_valid &= (values > _RANGES[name][0]) & (values < _RANGES[name][1])
        return is_valid


def field_on_device(backend: Backend, field: Field) -> dict[str, Any]:
    """A lasting track::Field."""
    return vars(field) | {
        "form": enumerators("track::FieldForm").index(field.form),
        "cells": backend.upload_lasting(field.cells.ravel().view(dtype_of("track::CubicOf<float>"))),
    }


class Propagator:
    """api/propagator.py describes the arguments."""

    def __init__(self, backend: Backend, field: Field, particle: str, material: ArrayLike) -> None:
        if not isinstance(field, Field):
            raise UserError(f"the field must be a Field, such as Field.uniform(5), not {field!r}")
        self._backend, self._kernels = backend, backend.kernels("track")
        self._field = field_on_device(backend, field)
        bending = CURVATURE_PER_Q2PT_AND_KG * field.central
        self._propagator = {
            "field": self._field,
            "shells": backend.upload_lasting(shell_records(material)),
            "particle": hypothesis_named(particle).record,
            "curvature_per_q2pt": bending if abs(bending) > _NO_BENDING else _NO_BENDING,
        }

    def field_at(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Result:
        """The values are the field's components x, y and z, in kG."""
        places = _rows("the places", {"x": x, "y": y, "z": z}, _VECTOR, self._backend.library_for(x, y, z))

        def launch(rows: int, places: Any, values: Any, failures: Any) -> None:
            self._kernels.look_up_field(rows, self._field, places, values, failures)

        return self._run(launch, [places], [_VECTOR], places.is_valid())

    def to_plane(self, states: Any, x: ArrayLike, alpha: ArrayLike | None = None) -> Result:
        """Forward or backward to the plane at `x` of the frame turned by `alpha`, by default each state's own."""
        states = self._states(states)
        alpha = states.member("alpha") if alpha is None else alpha
        planes = self._targets("the planes", {"x": x, "alpha": alpha}, _PLANE, states)
        return self._move("propagate_to_planes", states, planes.is_valid(), planes.members())

    def to_radius(self, states: Any, radius: ArrayLike) -> Result:
        """Forward or backward to where each track crosses that cylinder outward. There, x is the radius and y is 0."""
        states = self._states(states)
        radii = self._targets("the radii", {"radius": radius}, _RADIUS, states)
        return self._move("propagate_to_radii", states, radii.is_valid(), radii.members())

    def to_point(self, states: Any, x: ArrayLike, y: ArrayLike, z: ArrayLike, cov: ArrayLike = (0,) * 6) -> Result:
        """To the closest approach, seen along z, to a point whose covariance is (xx, yx, yy, zx, zy, zz).

        There, alpha is the track's direction. The values also have dca_xy, which is positive if the track passes to the
        left, dca_z, and their covariance dca_cov, from the errors of both track and point.
        """
        states = self._states(states)
        points = self._targets("the points", {"x": x, "y": y, "z": z, "cov": cov}, _POINT, states)
        return self._move("propagate_to_points", states, points.is_valid(), [points], also=[_APPROACH])

    def fit(self, states: Any, points: Any, max_chi2: float = np.inf) -> Result:
        """A Kalman filter that starts from the states, takes in each track's points in order, and ends on the last.

        points: by name, alpha, x, y, z, variance_y and variance_z, in the frame turned by alpha, as [track, point].
            All but y may also be [point], [track, 1] or one value. A point whose y is NaN is skipped.
        max_chi2: a track fails if one point adds more. The values also have chi2, the sum over the points.
        """
        if not (isinstance(max_chi2, int | float | np.number) and max_chi2 > 0):
            raise UserError(f"max_chi2 must be a number above 0, not {max_chi2!r}")
        states = self._states(states)
        library, tracks = self._backend.library_for(states.floats), len(states.floats)
        shape = _column("the points", points, "y", library).shape
        if len(shape) != 2 or shape[0] != tracks:
            raise UserError(f"y of the points must have a row for each of {tracks} tracks, not the shape {shape}")
        points = _rows("the points", points, _MEASURED, library, shape)
        is_sound = (points.is_valid() | library.isnan(points.member("y"))).all(axis=1)
        numbers = shape[1], min(float(max_chi2), 1e38)
        return self._move("fit_states", states, is_sound, [points], numbers, also=[_QUALITY])

    def _states(self, states: Any) -> _Rows:
        """If they lie on the back end's GPU, they and their targets are checked and joined there."""
        library = self._backend.library_for(*(_given("the states", states, name) for name in TRACK_STATE.names or ()))
        return _rows("the states", states, TRACK_STATE, library)

    def _targets(self, name: str, columns: Any, dtype: np.dtype[Any], states: _Rows) -> _Rows:
        return _rows(name, columns, dtype, self._backend.library_for(states.floats), states.floats.shape[:1])

    def _move(
        self,
        kernel: str,
        states: _Rows,
        is_sound: NDArray[np.bool_],
        targets: list[_Rows],
        numbers: Sequence[float] = (),
        also: Sequence[np.dtype[Any]] = (),
    ) -> Result:
        def launch(rows: int, starts: Any, *arrays: Any) -> None:
            ends, *others, failures = arrays[len(targets) :]
            batch = {"propagator": self._propagator, "starts": starts, "ends": ends, "failures": failures}
            getattr(self._kernels, kernel)(rows, batch, *arrays[: len(targets)], *numbers, *others)

        return self._run(launch, [states, *targets], [TRACK_STATE, *also], is_sound & states.is_valid())

    def _run(self, launch: Any, inputs: list[_Rows], outputs: list[np.dtype[Any]], is_sound: Records) -> Result:
        """launch(rows, *inputs, *outputs, failures). All outputs are records of floats, which are joined."""
        backend, failures = self._backend, (~on_host(is_sound) * TrackFailure["BAD_INPUT"]).astype(np.int32)
        dtype = np.dtype([(name, output[name]) for output in outputs for name in output.names or ()])
        floats = np.empty((len(failures), dtype.itemsize // 4), np.float32)
        most = _BYTES_AT_ONCE // (1 + sum(one.floats[:1].nbytes for one in inputs)) + 1
        for first in range(0, len(failures), most):
            part, rows = slice(first, first + most), min(most, len(failures) - first)
            with backend.pool.level():
                given = [backend.lend(one.floats[part].ravel()).view(one.dtype) for one in inputs]
                made = [backend.empty(rows, one) for one in outputs]
                reasons = backend.upload(failures[part])
                launch(rows, *given, *made, reasons)
                floats[part] = np.hstack([backend.download(one.view(np.float32)).reshape(rows, -1) for one in made])
                failures[part] = backend.download(reasons)
        floats[failures != 0] = np.nan
        return Result(floats.view(dtype)[:, 0], failures)


def _rows(name: str, columns: Any, dtype: np.dtype[Any], library: Any, shape: tuple[int, ...] | None = None) -> _Rows:
    """Without a shape, as many as the longest column has."""
    arrays = {member: _column(name, columns, member, library) for member in dtype.names or ()}
    longest = max((len(array) for member, array in arrays.items() if array.ndim > dtype[member].ndim), default=1)
    shape = shape or (longest,)
    rows = _Rows(library.empty((*shape, dtype.itemsize // 4), np.float32), dtype)
    for member, array in arrays.items():
        wanted, own = rows.member(member).shape, dtype[member].shape
        allowed = [wanted[first:] for first in range(len(shape) + 1)] + [(shape[0], 1, *own)] * (len(shape) > 1)
        if array.shape not in allowed:
            raise UserError(f"{member} of {name} must have the shape {wanted}, not {array.shape}")
        rows.member(member)[...] = array
    return rows


def _given(name: str, columns: Any, member: str) -> Any:
    try:
        return columns[member]
    except (LookupError, TypeError, ValueError):
        raise UserError(f"{name} have no column {member}") from None


def _column(name: str, columns: Any, member: str, library: Any) -> NDArray[np.float32]:
    if np.ma.is_masked(values := _given(name, columns, member)):
        raise UserError(f"{member} of {name} has masked values")
    return converted(f"{member} of {name}", given_array(f"{member} of {name}", values, library), np.float32)
