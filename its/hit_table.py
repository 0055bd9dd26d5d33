"""The index table of the hits that no track has taken yet (kernels/hit_table.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, sort_by_key
from o2flow.its.decoding import SpacePoints

GRIDS_PER_FRAME = 16


class HitTable:
    def __init__(self, backend: Backend, model: np.void, decoded: SpacePoints) -> None:
        self._backend = backend
        self._kernels = kernels = backend.kernels("its")
        self.frames, self.capacity = decoded.frames, decoded.points.size
        self.count: int | Count = self.capacity
        self._grids = backend.empty(self.frames * GRIDS_PER_FRAME, kernels.record("Grid"))
        self._current, self._spare = self._new_columns(), self._new_columns()

        bin_of_point = self._spare[2]  # Unused until the first hits are dropped.
        kernels.lay_out_grids(self.frames, decoded.points, decoded.frame_starts, model, self._grids)
        kernels.find_bins(self.count, decoded.points, self._grids, model, bin_of_point)
        bins = self.capacity + self.frames * int(model["n_layers"])
        order, self._bins = sort_by_key(backend, bin_of_point, self.count, bins)
        kernels.fill_table(self.count, decoded.points, order, model, *self._current)

    @property
    def view(self) -> tuple[Array, ...]:
        """The struct HitTable."""
        hits, sources, _ = self._current
        return hits, sources, self._bins, self._grids

    @property
    def is_free(self) -> Array:
        return self._current[2]

    def drop_used_hits(self) -> None:
        """Later searches then meet fewer hits, and measure the density of the free ones."""
        places = self.is_free
        remaining = Count(exclusive_scan(self._backend, places, self.count), self.capacity)
        self._kernels.keep_free_hits(self.count, self.view, places, *self._spare)
        self._kernels.move_bins(self._bins.size, places, self._bins)
        self._current, self._spare, self.count = self._spare, self._current, remaining

    def _new_columns(self) -> tuple[Array, Array, Array]:
        empty, record = self._backend.empty, self._kernels.record
        return (
            empty(self.capacity, record("Hit")),
            empty(self.capacity, record("Source")),
            empty(self.capacity + 1, "i4"),
        )
