"""Compact clusters to space points, on the device (decode.h)."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import list_flagged
from o2flow.errors import UserError
from o2flow.its.records import SPACE_POINT, Conditions, Records, cluster_fields
from o2flow.messages.table import Table

LEAST_SHARE = 1_000_000  # Of clusters. Asking for a smaller one takes the host longer than its overlap saves.
_CHECK = dtype_of("its::DecodeCheck")


@dataclass(frozen=True)
class SpacePoints:
    points: Array  # SPACE_POINT, in the order of the input. There may be room for more.
    frame_starts: Array  # With one entry for the end.
    is_noise: Array  # By point.

    @property
    def frames(self) -> int:
        return self.frame_starts.size - 1

    @property
    def count(self) -> Count:
        return Count(self.frame_starts[-1:], self.points.size)


class Decoded(NamedTuple):
    points: SpacePoints
    clusters: Table  # On the device, with as much room as the points.
    findings: Array  # For `verify`: one struct DecodeCheck, and then the number of patterns needed.


class Decoder:
    def __init__(self, backend: Backend, conditions: Conditions, model: np.void) -> None:
        self._backend, self._kernels, self.model = backend, backend.kernels("its"), model
        self.dictionary, self.chips = conditions.dictionary, len(conditions.chips)
        self.sensors = {name: backend.upload_lasting(getattr(conditions, name)) for name in ("dictionary", "chips")}

    def decode(self, compact: Table, patterns: NDArray[np.uint8], frame_starts: Records, room: int) -> Decoded:
        """One stream finds the patterns, while the others each upload and decode a share of the clusters."""
        backend, kernels, count = self._backend, self._kernels, len(compact)
        clusters = backend.empty_table(room := max(count, room), compact.dtype)
        decoded = SpacePoints(backend.empty(room, SPACE_POINT), backend.upload(frame_starts), backend.empty(room, "u1"))
        findings = backend.zeros(_CHECK.itemsize // 4 + 1, np.int32)
        streams = min(backend.streams, 1 + count // LEAST_SHARE)
        shares = max(streams - 1, 1)
        found, needed = findings[:-1].view(_CHECK), findings[-1:]
        bounds = [count * share // shares for share in range(shares + 1)]
        columns = [(clusters[name], compact[name]) for name in compact.dtype.names or ()]
        with backend.pool.level():
            needs_pattern = backend.empty(count + 1, np.int32)
            outputs = (decoded.points, needs_pattern, found)
            with backend.side_by_side(streams) as on_stream:
                stream, starts = _locate_patterns(backend, patterns, count, found)
                for number, (first, end) in enumerate(itertools.pairwise(bounds), 1):
                    with on_stream(number):
                        for target, source in columns:
                            backend.upload_into(target[first:end], source[first:end])
                        detector = (self.sensors, self.model)
                        kernels.decode_clusters(end - first, first, clusters, decoded.frame_starts, *detector, *outputs)
            with_pattern, _ = list_flagged(backend, needs_pattern, count, needed)
            located = {"stream": stream, "starts": starts, "clusters": with_pattern, "needed": needed}
            kernels.apply_patterns(Count(needed, starts.size), located, clusters, self.sensors, decoded.points, found)
        return Decoded(decoded, clusters, findings)

    def verify(
        self, compact: Table, pattern_bytes: int, first_cluster: int, renumber: Callable[[Any], Any], findings: Records
    ) -> None:
        """Bad clusters give harmless points, so their check can wait until the device is idle."""
        found, sizes = findings[:-1].view(_CHECK)[0], (pattern_bytes, self.chips, len(self.dictionary))
        check_decoding(self._backend, compact, found, findings[-1], *sizes, first_cluster, renumber)


def _locate_patterns(backend: Backend, patterns: NDArray[np.uint8], clusters: int, found: Array) -> tuple[Array, Array]:
    """The stream on the device, and where each pattern begins in it. `found` is a DecodeCheck."""
    kernels, stream = backend.kernels("its"), backend.lend(patterns)
    chunk_size = math.isqrt(stream.size) + 1  # Balances the walk inside a chunk with the one across all.
    chunks = -(-stream.size // chunk_size)
    leaps, entries = (backend.empty(size, dtype_of("its::Leap")) for size in (stream.size, chunks))
    starts = backend.empty(min(clusters, stream.size // 2), np.int32)
    kernels.measure_leaps(chunks, stream, chunk_size, leaps)
    kernels.follow_leaps(1, leaps, chunk_size, entries, found)
    kernels.list_patterns(chunks, stream, chunk_size, entries, starts)
    return stream, starts


def check_decoding(
    backend: Backend,
    compact: Table,
    found: np.void,
    needed: int,
    pattern_bytes: int,
    chips: int,
    dictionary_entries: int,
    first_cluster: int = 0,
    renumber: Callable[[Any], Any] = int,
) -> None:
    """Refuses what a DecodeCheck has noted. The user knows cluster i as renumber(first_cluster + i)."""

    def value(column: str, index: int) -> Any:
        return backend.to_host(compact[column][index : index + 1])[0]

    if (index := found["last_bad_chip"] - 1) >= 0:
        raise UserError(
            f"cluster {renumber(first_cluster + index)} has chip number {value('chip', index)}, "
            f"but the geometry has {chips} chips"
        )
    if (index := found["last_bad_topology"] - 1) >= 0:
        _, _, pattern_id = cluster_fields(value("data", index))
        raise UserError(
            f"cluster {renumber(first_cluster + index)} has pattern ID {pattern_id}, "
            f"but the dictionary has {dictionary_entries} entries"
        )
    cut = found["stream_end"] != pattern_bytes
    if cut or found["patterns_given"] != needed:
        which = f" from number {renumber(first_cluster)} on" if first_cluster else ""
        raise UserError(
            f"the clusters{which} need {needed} patterns, "
            f"but the pattern stream holds {found['patterns_given'] - cut}{' and a cut one' * bool(cut)}: "
            "the cluster dictionary is not the one that they were made with, or the stream is damaged"
        )
    if (index := found["last_empty_pattern"] - 1) >= 0:
        raise UserError(f"cluster {renumber(first_cluster + index)} has a pattern without a pixel")
