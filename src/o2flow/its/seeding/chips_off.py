"""Where the conditions' dead maps have chips off, as a map in z and azimuth for the searches (kernels/coverage.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.errors import UserError
from o2flow.its.records import FIRST_COLUMN_Z, FIRST_ROW_X, Conditions, Records

_MAP = dtype_of("its::ChipsOff")
# Around a chip, as a share of its radius. A search knows only roughly where its track crosses a layer.
_MARGIN_ACROSS, _MARGIN_ALONG = 0.01, 0.005
_CORNERS = np.array([[x, 0, z, 1] for x in (FIRST_ROW_X, -FIRST_ROW_X) for z in (FIRST_COLUMN_Z, -FIRST_COLUMN_Z)]).T


def chips_off_at(conditions: Conditions, orbit: int) -> Records:
    """In rising order."""
    chips = conditions.time_dead_map.chips_at(orbit) if conditions.time_dead_map else np.zeros(0, np.uint16)
    if conditions.dead_map:
        chips = np.union1d(chips, conditions.dead_map.whole_chips)
    if len(chips) and chips[-1] >= len(conditions.chips):
        raise UserError(f"the dead map has chip {chips[-1]} off, but the geometry has {len(conditions.chips)} chips")
    return chips


class ChipsOffMap:
    def __init__(self, backend: Backend, model: np.void) -> None:
        self._backend, self._layers = backend, model["layers"][: model["n_layers"]]
        self.on_device, self._chips = backend.pool.take_lasting(1, _MAP), np.zeros(0, np.uint16)
        backend.clear(self.on_device)

    def show(self, chips: Records, geometry: Records) -> None:
        """It is drawn anew only when they change."""
        if np.array_equal(chips, self._chips):
            return
        drawn = np.zeros(1, _MAP)
        _, _, rows, column_bytes = drawn["off"].shape
        columns, numbers = 8 * column_bytes, np.searchsorted(self._layers["first_chip"], chips, "right") - 1
        layers, (x, y, z) = self._layers[numbers], (geometry["to_global"][chips] @ _CORNERS).transpose(1, 2, 0)

        points = x + 1j * y
        turns = (np.angle(points[0]) + np.angle(points * points[0].conj())) / (2 * np.pi)  # No chip wraps round.
        across, along = _MARGIN_ACROSS / (2 * np.pi), _MARGIN_ALONG * layers["radius"]
        left, right = np.rint(np.array([turns.min(axis=0) - across, turns.max(axis=0) + across]) * columns).astype(int)
        ends = np.array([z.min(axis=0) - along, z.max(axis=0) + along]) - layers["z_min"]
        low, high = np.rint(ends / (layers["z_max"] - layers["z_min"]) * rows).clip(0, rows).astype(int)

        is_off = np.zeros((len(self._layers), rows, 2, columns), bool)  # Two turns.
        unrolled = is_off.reshape(-1, rows, 2 * columns)
        boxes = np.transpose([numbers, low, high, left % columns, right - left])
        for number, first_row, end_row, first_column, width in boxes.tolist():
            unrolled[number, first_row:end_row, first_column : first_column + width] = True
        drawn["off"][0, : len(is_off)] = np.packbits(is_off[:, :, 0] | is_off[:, :, 1], axis=2, bitorder="little")
        drawn["layers"] = np.bitwise_or.reduce(1 << numbers)
        self._backend.upload_into(self.on_device, drawn)
        self._chips = chips
