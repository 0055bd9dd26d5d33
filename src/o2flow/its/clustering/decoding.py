"""Compact clusters to space points, on the device (decode.h)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.slices import Room
from o2flow.errors import UserError
from o2flow.its.marks import Marks
from o2flow.its.records import COLUMN_PITCH, NO_TOPOLOGY, ROW_PITCH, SPACE_POINT, Conditions, Records, cluster_fields
from o2flow.messages.table import Table

_CHECK, _LEAP = dtype_of("its::DecodeCheck"), dtype_of("its::Leap")
_FINDINGS = _CHECK.itemsize // 4 + 1
_CLUSTERS_PER_PATTERN_BYTE = 4  # With O2's dictionary they are about 9.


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


class Uploaded(NamedTuple):
    """Some frames on the device, and the room for what comes of them."""

    points: SpacePoints
    clusters: Table  # With as much room as the points.
    stream: Array  # There may be room for more.
    stream_size: Array
    own_frames: Count  # Without the empty ones that fill the room.
    follows: Array  # By frame, or empty.
    findings: Array  # For `verify`: one struct DecodeCheck, and then the number of patterns needed.


class Decoder:
    def __init__(self, backend: Backend, conditions: Conditions, model: np.void) -> None:
        self._backend, self._kernels, self.model = backend, backend.kernels("its"), model
        self.dictionary, self.chips = conditions.dictionary, len(conditions.chips)
        self.dictionary_on_device = backend.upload_lasting(conditions.dictionary)
        tables = {"meanings": _meanings(conditions.dictionary), "chips": _sensors(conditions.chips, model)}
        self._sensors = {name: backend.upload_lasting(table) for name, table in tables.items()}

    def upload(
        self, compact: Table, patterns: NDArray[np.uint8], frame_starts: Records, follows: Records, room: Room
    ) -> Uploaded:
        """Timeframes that fit the same room land at the same addresses, and their own sizes lie on the device."""
        backend, count, frames = self._backend, len(compact), len(frame_starts) - 1
        clusters = backend.empty_table(most := max(count, room.clusters), compact.dtype)
        for name in compact.dtype.names or ():
            backend.upload_into(clusters[name][:count], compact[name])
        stream_room = room.clusters and max(
            room.clusters // _CLUSTERS_PER_PATTERN_BYTE, 1 << patterns.size.bit_length()
        )
        stream = backend.lend_in_room(patterns, stream_room)

        # One copy takes all that is small.
        most_frames, first = max(frames, room.frames), _FINDINGS + 2
        end = first + most_frames + 1
        numbers = np.zeros(end + most_frames // 4 + 1, np.int32)
        numbers[:2], numbers[first : first + frames] = (patterns.size, frames), frame_starts[:-1]
        numbers[first + frames : end] = count
        numbers[end:].view(np.uint8)[: len(follows)] = follows
        there = backend.upload(numbers)
        points = SpacePoints(backend.empty(most, SPACE_POINT), there[first:end], backend.empty(most, np.uint8))
        own_frames, follows_there = Count(there[1:2], most_frames), there[end:].view(np.uint8)
        follows_there = follows_there[: most_frames if len(follows) else 0]
        return Uploaded(points, clusters, stream, there[:1], own_frames, follows_there, there[2:first])

    def decode(self, uploaded: Uploaded) -> None:
        """One stream finds the patterns, while another decodes the clusters."""
        backend, kernels, decoded = self._backend, self._kernels, uploaded.points
        found, needed = uploaded.findings[:-1].view(_CHECK), uploaded.findings[-1:]
        size = uploaded.stream.size
        chunk_size = 3 * math.isqrt(size) + 1  # Balances the walk inside a chunk with the slower one across all.
        stream = {"room": uploaded.stream, "size": uploaded.stream_size, "chunk_size": chunk_size}
        chunks = -(-size // chunk_size)
        with backend.pool.level():
            leaps, entries = backend.empty(size, _LEAP), backend.empty(chunks, _LEAP)
            starts = backend.empty(min(decoded.points.size, size // 2), np.int32)
            with_pattern = Marks(backend, decoded.points.size)
            with backend.side_by_side(2) as on_stream:
                with on_stream(1):
                    kernels.measure_leaps(chunks, stream, leaps)
                    kernels.follow_leaps(1, stream, leaps, entries, found)
                    kernels.list_patterns(chunks, stream, entries, starts)
                inputs = (uploaded.clusters, decoded.frame_starts, self._sensors)
                kernels.decode_clusters(decoded.count, *inputs, decoded.points, with_pattern, found)
            with_pattern.count(needed)
            located = (stream, starts, with_pattern, uploaded.clusters)
            kernels.apply_patterns(with_pattern.words.size, *located, self._sensors, decoded.points, found)

    def verify(
        self, compact: Table, pattern_bytes: int, first_cluster: int, renumber: Callable[[Any], Any], findings: Records
    ) -> None:
        """Bad clusters give harmless points, so their check can wait until the device is idle."""
        found, sizes = findings[:-1].view(_CHECK)[0], (pattern_bytes, self.chips, len(self.dictionary))
        check_decoding(self._backend, compact, found, findings[-1], *sizes, first_cluster, renumber)


def _meanings(dictionary: Records) -> Records:
    meanings, listed = np.zeros(NO_TOPOLOGY + 1, dtype_of("its::Meaning")), dictionary[:NO_TOPOLOGY]
    meanings["variance_x"], meanings["variance_z"] = np.square(np.array([ROW_PITCH, COLUMN_PITCH], np.float32) / 2)
    for name in ("x", "z", "variance_x", "variance_z", "pixels"):
        meanings[name][: len(listed)] = listed[name]
    meanings["has_pattern"][: len(listed)], meanings["has_pattern"][NO_TOPOLOGY] = listed["is_group"] != 0, 1
    meanings["is_unknown"][len(listed) : NO_TOPOLOGY] = 1
    return meanings


def _sensors(chips: Records, model: np.void) -> Records:
    sensors, first_chips = np.zeros(len(chips), dtype_of("its::Sensor")), model["layers"]["first_chip"]
    sensors["across"], _, sensors["along"], sensors["centre"] = chips["to_global"].transpose(2, 0, 1)
    sensors["alpha"] = chips["alpha"]
    sensors["layer"] = first_chips[1 : model["n_layers"]].searchsorted(np.arange(len(chips)), "right")
    return sensors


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
