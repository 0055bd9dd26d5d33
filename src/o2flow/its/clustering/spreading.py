"""Stored clusters as digits, for those who want to see them. The clusterer has no need of this."""

import numpy as np

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.its.clustering.digits import DIGIT, MAX_DIGITS, DictionaryShapes, Digits
from o2flow.its.clustering.patches import InputRoom, Patches, checked, index_dictionary
from o2flow.its.records import Clusters, with_ranges
from o2flow.messages.table import Table


class Spreader:
    def __init__(self, shapes: DictionaryShapes) -> None:
        self._backend = CpuBackend()
        self._outlines = index_dictionary(self._backend, shapes)

    def digits_of(self, clusters: Clusters) -> Digits:
        """Every frame keeps its record. A pixel that two clusters of a frame have gives one digit."""
        backend, kernels = self._backend, self._backend.kernels("its")
        clusters = checked(clusters)
        with backend.pool.level():
            patches = Patches(backend, clusters, self._outlines, InputRoom())
            patches.fill()
            patches.verify()
            counts = np.zeros(patches.size + 1, np.int32)
            kernels.count_patch_pixels(patches.size, patches.patches, patches.pixels, backend.lend(counts[1:]))
            if (starts := np.cumsum(counts, dtype=np.int64))[-1] > MAX_DIGITS:
                raise UserError(f"the timeframe has {starts[-1]} pixels; the limit is {MAX_DIGITS}")
            keys = np.empty(starts[-1], np.uint64)
            places = backend.lend(starts), backend.stand_in(keys)
            kernels.list_patch_pixels(patches.size, patches.patches, patches.pixels, *places)
        keys.sort()
        keys = keys[np.diff(keys, append=np.uint64(2**64 - 1)) != 0]
        digits = Table.empty(len(keys), DIGIT)
        digits["chip"], digits["column"], digits["row"] = keys >> 19 & 0xFFFF, keys >> 9 & 1023, keys & 511
        bounds = np.searchsorted(keys, np.arange(len(clusters.frames) + 1, dtype=np.uint64) << 35)
        return Digits(digits, with_ranges(clusters.frames, np.diff(bounds)), clusters.layer_starts)
