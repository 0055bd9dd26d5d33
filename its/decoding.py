"""Compact clusters to space points, on the device (kernels/decode.h)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan
from o2flow.errors import UserError
from o2flow.its.records import SPACE_POINT, Clusters, Conditions

# Kernels count in int32.
MAX_CLUSTERS, MAX_PATTERN_BYTES, MAX_FRAMES = 200_000_000, 2**30, 1_000_000

_CHECK = np.dtype(
    [(name, "i4") for name in ("last_bad_chip", "last_bad_topology", "last_empty_pattern")]
    + [(name, "i4") for name in ("patterns_needed", "patterns_given", "stream_end")]
)


@dataclass(frozen=True)
class SpacePoints:
    points: Array  # SPACE_POINT, in the order of the input
    frame_starts: Array  # With one entry for the end.

    @property
    def frames(self) -> int:
        return self.frame_starts.size - 1


class Decoder:
    def __init__(self, backend: Backend, conditions: Conditions, model: np.void) -> None:
        self._backend, self._kernels, self._model = backend, backend.kernels("its"), model
        self._chips = backend.upload_lasting(conditions.chips)
        self._dictionary = backend.upload_lasting(conditions.dictionary)

    def decode(self, clusters: Clusters) -> tuple[SpacePoints, Array]:
        """The points, and what `verify` needs. Bad clusters give harmless points, so that check can wait."""
        _check_sizes(clusters)
        backend, count = self._backend, len(clusters.compact)
        decoded = SpacePoints(backend.empty(count, SPACE_POINT), backend.upload(_frame_starts(clusters)))
        check = backend.zeros(1, _CHECK)
        with backend.pool.level():
            compact = backend.upload(clusters.compact)
            patterns = self._locate_patterns(compact, backend.upload(clusters.patterns), check)
            detector = (self._dictionary, self._chips, self._model)
            self._kernels.decode_clusters(
                count, compact, patterns, decoded.frame_starts, *detector, decoded.points, check
            )
        return decoded, check

    def _locate_patterns(self, compact: Array, stream: Array, check: Array) -> tuple[Array, Array, Array]:
        backend, kernels = self._backend, self._kernels
        number_of_cluster = backend.empty(compact.size + 1, np.int32)
        kernels.flag_patterns(compact.size, compact, self._dictionary, number_of_cluster)
        needed = exclusive_scan(backend, number_of_cluster, compact.size)
        chunk_size = math.isqrt(stream.size) + 1  # Balances the walk inside a chunk with the one across all.
        chunks = -(-stream.size // chunk_size)
        leaps, entries = (backend.empty(size, kernels.record("Leap")) for size in (stream.size, chunks))
        starts = backend.empty(compact.size, np.int32)
        kernels.measure_leaps(chunks, stream, chunk_size, leaps)
        kernels.follow_leaps(1, leaps, chunk_size, needed, entries, check)
        kernels.list_patterns(chunks, stream, chunk_size, entries, starts)
        return stream, number_of_cluster, starts

    def verify(self, clusters: Clusters, check: Array) -> None:
        found = self._backend.download(check)[0]
        if (index := found["last_bad_chip"] - 1) >= 0:
            chip = clusters.compact["chip"][index]
            raise UserError(f"cluster {index} has chip number {chip}, but the geometry has {self._chips.size} chips")
        if (index := found["last_bad_topology"] - 1) >= 0:
            pattern_id, entries = clusters.compact["data"][index] >> 19 & 2047, self._dictionary.size
            raise UserError(f"cluster {index} has pattern ID {pattern_id}, but the dictionary has {entries} entries")
        cut = found["stream_end"] != len(clusters.patterns)
        if cut or found["patterns_given"] != found["patterns_needed"]:
            raise UserError(
                f"the clusters need {found['patterns_needed']} patterns, but the pattern stream holds "
                f"{found['patterns_given'] - cut}{' and a cut one' * bool(cut)}: "
                "the cluster dictionary is not the one that they were made with, or the stream is damaged"
            )
        if (index := found["last_empty_pattern"] - 1) >= 0:
            raise UserError(f"cluster {index} has a pattern without a pixel")


def _check_sizes(clusters: Clusters) -> None:
    for what, size, limit in (
        ("clusters", len(clusters.compact), MAX_CLUSTERS),
        ("bytes of patterns", len(clusters.patterns), MAX_PATTERN_BYTES),
        ("readout frames", len(clusters.frames), MAX_FRAMES),
    ):
        if size > limit:
            raise UserError(f"the timeframe has {size} {what}; the limit is {limit}")


def _frame_starts(clusters: Clusters) -> NDArray[np.int32]:
    first, count = clusters.frames["first"], clusters.frames["count"]
    starts = np.concatenate([[0], np.cumsum(count, dtype=np.int64)])
    if (wrong := np.flatnonzero((count < 0) | ((count > 0) & (first != starts[:-1])))).size:
        frame = wrong[0]
        raise UserError(
            f"readout frame {frame} claims {count[frame]} clusters from number {first[frame]} on, "
            f"but the frames before it end at {starts[frame]}"
        )
    if starts[-1] != len(clusters.compact):
        raise UserError(f"the readout frames hold {starts[-1]} clusters, but the timeframe has {len(clusters.compact)}")
    return starts.astype(np.int32)
