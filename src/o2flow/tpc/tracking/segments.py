"""The segments of a timeframe, their tracks and their hits, on the device (segments.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array
from o2flow.tpc.tracking.records import TRACK

ITEMS_PER_TRACK: int = constant("tpc::kItemsPerTrack")

_SPARE = 1.25  # Joining and splitting seldom add more.


class Segments:
    """The caller fills in the first so many. Kernels add more, which `take_added` then gives room."""

    def __init__(self, backend: Backend, segments: int, hits: int) -> None:
        self._backend, self.size, self._hit_count = backend, 0, 0
        # Joining adds at most one for two, and splitting two for one.
        self.list = backend.empty(3 * segments + segments // 2, dtype_of("tpc::Segment"))
        self.tracks = backend.empty(int(_SPARE * segments), TRACK)
        self.addresses = backend.empty(int(_SPARE * hits), np.int32)
        self.totals = backend.upload(np.array([(segments, hits, 0, 0, 0)], dtype_of("tpc::Totals")))

    def take_added(self) -> tuple[range, range]:
        """The segments since the last call, and the places of their hits."""
        segments, hits = self._backend.download(self.totals)[0].item()[:2]
        added = range(self.size, segments), range(self._hit_count, hits)
        self.tracks = self._grown(self.tracks, segments)
        self.addresses = self._grown(self.addresses, hits)
        self.size, self._hit_count = segments, hits
        return added

    def _grown(self, array: Array, size: int) -> Array:
        if size <= array.size:
            return array
        grown = self._backend.empty(size, array.dtype)
        self._backend.upload_into(grown[: array.size], array)
        return grown
