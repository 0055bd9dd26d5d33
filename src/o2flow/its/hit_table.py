"""The index table of the hits that are no noise, and that no track has taken yet (kernels/hit_table.h)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, sort_by_key
from o2flow.its.clustering.decoding import SpacePoints

GRIDS_PER_FRAME = constant("its::kGridsPerFrame")
_HIT, _SOURCE = dtype_of("its::Hit"), dtype_of("its::Source")


class DeadMaps(NamedTuple):
    """Members of the struct HitTable."""

    coverages: Array
    chips_off: Array


class HitTable:
    def __init__(
        self,
        backend: Backend,
        model: np.void,
        decoded: SpacePoints,
        dead_maps: DeadMaps,
        pairs_from: int | None = None,
        multi_pixel: Array | None = None,
    ) -> None:
        """With `pairs_from`, 0 or 1, the table's frames are pairs of readout frames, of which one begins there.

        `multi_pixel` gets, by frame and layer, the hits that are no single pixels.
        """
        self._backend, self._n_layers, self.dead_maps = backend, int(model["n_layers"]), dead_maps
        self._kernels = kernels = backend.kernels("its")
        offset, shift = (0, 0) if pairs_from is None else (pairs_from, 1)
        self._grouping = grouping = {"offset": offset, "shift": shift}
        self.frames, self.capacity = (decoded.frames + offset + shift) >> shift, decoded.points.size
        self._frame_starts = self.grouped(decoded.frame_starts)
        self._grids = backend.empty(self.frames * GRIDS_PER_FRAME, dtype_of("its::Grid"))
        multi_pixel = multi_pixel or backend.empty(self.frames * self._n_layers, np.int32)
        columns, self._spare = self._new_columns(), self._new_columns()
        self._hits, self.sources, self.is_free = columns

        points, bin_of_point = (decoded.points, decoded.is_noise), self._spare[2]  # Unused until hits are dropped.
        kernels.lay_out_grids(self.frames, *points, self._frame_starts, model, self._grids, multi_pixel)
        kernels.find_bins(decoded.count, *points, grouping, self._grids, model, bin_of_point)
        order, self._bins = sort_by_key(backend, bin_of_point, decoded.count, self.capacity + multi_pixel.size)
        self.count = Count(self._bins[-1:], self.capacity)
        kernels.fill_table(self.count, decoded.points, grouping, order, self.count.value, model, *columns)

    @property
    def view(self) -> dict[str, Array]:
        """The struct HitTable."""
        index = {"bins": self._bins, "grids": self._grids, "frame_starts": self._frame_starts}
        return {"hits": self._hits, "sources": self.sources, **index, **self.dead_maps._asdict()}

    def grouped(self, frame_starts: Array) -> Array:
        """Where the table's frames start in a list, given where the readout frames do."""
        if not self._grouping["shift"]:
            return frame_starts
        starts = self._backend.empty(self.frames + 1, np.int32)
        self._kernels.group_starts(starts.size, self._grouping, frame_starts, starts)
        return starts

    def hit_counts(self) -> NDArray[np.int32]:
        """[frame, layer]. It waits for the device."""
        with self._backend.pool.level():
            counts = self._backend.empty(self.frames * self._n_layers, np.int32)
            self._kernels.count_hits(counts.size, self.view, self._n_layers, counts)
            return self._backend.download(counts).reshape(self.frames, self._n_layers)

    def use_up_frames(self, is_masked: NDArray[np.bool_]) -> None:
        with self._backend.pool.level():
            self._kernels.mask_frames(self.count, self.sources, self._backend.upload(is_masked), self.is_free)

    def use_up_all_but(self, other: "HitTable") -> None:
        """Only the clusters that the other table still has stay free."""
        with self._backend.pool.level():
            flags = self._backend.zeros(self.capacity, np.uint8)
            self._kernels.flag_clusters(other.count, other.sources, flags)
            self._kernels.keep_flagged_clusters(self.count, self.sources, flags, self.is_free)

    def drop_used_hits(self) -> None:
        """Later searches then meet fewer hits, and measure the density of the free ones."""
        places = self.is_free
        with self._backend.pool.level():
            exclusive_scan(self._backend, places, self.count)
        self._kernels.keep_free_hits(self.count, self.view, places, *self._spare)
        self._kernels.move_bins(self._bins.size, places, self._bins)  # The last is the count.
        (self._hits, self.sources, self.is_free), self._spare = self._spare, (self._hits, self.sources, self.is_free)

    def _new_columns(self) -> tuple[Array, Array, Array]:
        empty, room = self._backend.empty, self.capacity
        return empty(room, _HIT), empty(room, _SOURCE), empty(room + 1, np.int32)
