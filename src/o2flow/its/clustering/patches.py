"""Brings digits or stored clusters to the device as patches (patches.h), and refuses damaged ones."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.cpu import host_backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan
from o2flow.errors import FormatError, UserError
from o2flow.its.clustering.decoding import check_decoding
from o2flow.its.clustering.digits import DictionaryShapes, Digits, check_digit_counts
from o2flow.its.clustering.inputs import check_size
from o2flow.its.clustering.settings import LAYERS
from o2flow.its.frames import stray_frames
from o2flow.its.framing import check_ranges, overlapping_frames
from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    ITS_CHIPS,
    NO_TOPOLOGY,
    Clusters,
    Records,
)
from o2flow.messages.table import Table

NO_SHAPES = DictionaryShapes(np.zeros(0, np.uint8), np.zeros(0, np.int32))

_CHECK, _PATCH = dtype_of("its::PatchCheck"), dtype_of("its::Patch")
_MOST_SPAN = constant("its::kMostClusterSpan")
Source = TypeVar("Source", bound=Clusters | Digits)


def index_dictionary(backend: Backend, shapes: DictionaryShapes, is_used: bool = True) -> dict[str, Array]:
    """Struct Outlines, in lasting memory. Without `is_used`, new clusters get no pattern ID."""
    starts = _pattern_starts(shapes)
    outlines = {
        "patterns": shapes.patterns,
        "entries": np.zeros(len(starts), dtype_of("its::Outline")),
        "slots": np.zeros(1 << constant("its::kDictionarySlotBits"), np.uint16),
        "of_group": np.zeros(constant("its::kDictionaryGroups"), np.uint16),
    }
    lasting = {name: backend.upload_lasting(values) for name, values in outlines.items()}
    with backend.pool.level():
        listed = backend.upload(starts), backend.upload(shapes.groups)
        backend.kernels("its").index_dictionary(1, *listed, int(is_used), lasting)
        backend.wait()
    return lasting


def _pattern_starts(shapes: DictionaryShapes) -> NDArray[np.int32]:
    stream, starts, end = shapes.patterns.tobytes(), [], 0
    if len(shapes.groups) > NO_TOPOLOGY:
        raise FormatError(f"the cluster dictionary has {len(shapes.groups)} entries; the most is {NO_TOPOLOGY}")
    for entry, group in enumerate(shapes.groups.tolist()):
        rows, columns = stream[end : end + 2].ljust(2, b"\0")
        starts.append(end)
        end += 2 + (rows * columns + 7) // 8
        has_pixels = int.from_bytes(stream[starts[-1] + 2 : end]) >> -(rows * columns) % 8
        if end > len(stream) or (group < 0 and (not has_pixels or max(rows, columns) > _MOST_SPAN)):
            raise FormatError(f"entry {entry} of the cluster dictionary has a cut, empty or huge pattern")
    return np.array(starts, np.int32)


class InputRoom(NamedTuple):
    """Timeframes that fit the same room land at the same addresses. 0 stands for just enough."""

    rows: int = 0
    frames: int = 0
    pattern_bytes: int = 0


class Patches:
    """Those of the source's rows that a frame lists."""

    def __init__(
        self, backend: Backend, source: Clusters | Digits, outlines: dict[str, Array], room: InputRoom
    ) -> None:
        """Uploads the source. Empty frames fill the room."""
        self.source, self._backend, rows, frames = source, backend, rows_of(source), len(source.frames)
        stream = backend.to_host(source.patterns) if isinstance(source, Clusters) else np.zeros(0, np.uint8)
        pattern_starts, walked = walk_patterns(stream)
        self.check, self._pattern_starts = (
            backend.upload(walked),
            backend.lend_in_room(pattern_starts, -(-room.pattern_bytes // 2)),
        )
        self.pixels: dict[str, Any] = {
            "outlines": outlines,
            "stream": backend.lend_in_room(stream, room.pattern_bytes),
        }  # struct PatchPixels
        self._rows = backend.empty_table(room.rows, rows.dtype) if room.rows else rows.rebased().moved(backend.lend)
        for name in rows.dtype.names or () if room.rows else ():
            backend.upload_into(self._rows[name][: len(rows)], rows[name])

        numbers = np.zeros((2, max(frames, room.frames) + 2), np.int32)
        numbers[0, 2 : frames + 2], numbers[1, :2] = source.frames["count"], (len(rows), 0)
        numbers[0], numbers[1, 2 : frames + 2] = numbers[0].cumsum(), source.frames["first"]
        there, second = backend.upload(numbers.ravel()), numbers.shape[1]
        self.frame_starts, self._firsts = there[1:second], there[second + 2 :]  # The first has an entry for the end.
        self._row_count, self.patterns_needed = (
            Count(there[second : second + 1], len(self._rows)),
            there[second + 1 : second + 2],
        )
        self.size = int(numbers[0, -1])
        self.patches = backend.empty(max(self.size, room.rows), _PATCH)  # In order of frame and chip.
        self.count = Count(self.frame_starts[-1:], self.patches.size)

    def fill(self) -> None:
        backend, kernels = self._backend, self._backend.kernels("its")
        inputs = (self.count, self._rows, {"frame_starts": self.frame_starts, "firsts": self._firsts}, ITS_CHIPS)
        if isinstance(self.source, Digits):
            kernels.patch_digits(*inputs, self.patches, self.check)
        else:
            with backend.pool.level():
                numbers = backend.empty(len(self._rows) + 1, np.int32)
                kernels.flag_patterns(self._row_count, self._rows, self.pixels["outlines"], numbers)
                located = (
                    numbers,
                    exclusive_scan(backend, numbers, self._row_count, self.patterns_needed),
                    self._pattern_starts,
                )
                kernels.patch_clusters(*inputs, self.pixels, *located, self.patches, self.check)
        unsorted = Count(member_of(self.check, "frames_to_sort"), self._firsts.size)
        kernels.sort_frames_patches(unsorted, self.frame_starts, self.patches)

    def verify(self) -> None:
        """Waits for the device. Bad input gives harmless patches, so this can come last."""
        backend = self._backend
        needed, check = backend.fetch(self.patterns_needed), backend.download(self.check)[0]
        if isinstance(self.source, Clusters):
            sizes = (self.source.patterns.size, ITS_CHIPS, self.pixels["outlines"]["entries"].size)
            check_decoding(backend, self.source.compact, check["decoding"], needed[0], *sizes)
        if (index := check["last_off_chip"] - 1) >= 0:
            raise UserError(
                f"cluster {index} reaches past the edge of its chip: it is damaged, or the dictionary is not its own"
                if isinstance(self.source, Clusters)
                else f"digit {index} lies outside the {ITS_CHIPS} chips of {CHIP_ROWS} rows and {CHIP_COLUMNS} columns"
            )


def rows_of(source: Clusters | Digits) -> Table:
    return source.compact if isinstance(source, Clusters) else source.digits


def walk_patterns(stream: NDArray[np.uint8]) -> tuple[NDArray[np.int32], Records]:
    """Where each begins, and a struct PatchCheck that says how the stream ends."""
    host, starts, check = host_backend(), np.empty(stream.size // 2 + 1, np.int32), np.zeros(1, _CHECK)
    host.kernels("its").walk_patterns(1, host.lend(stream), host.stand_in(starts), host.stand_in(check))
    return starts[: check["decoding"]["patterns_given"][0]], check


def checked(source: Source, first_orbit: int | None = None) -> Source:
    """Fit for Patches. Where frames claim the same rows, the stray ones among them are emptied."""
    rows, frames = len(rows_of(source)), source.frames
    what = "clusters" if isinstance(source, Clusters) else "digits"
    if isinstance(source, Clusters):
        check_size(source)
    else:
        check_digit_counts(rows, len(frames))
    check_ranges(frames, rows, what)
    if (starts := source.layer_starts) is not None and not (
        len(starts) == LAYERS + 1 and (starts[0], starts[-1]) == (0, len(frames)) and np.diff(starts).min() >= 0
    ):
        raise UserError(f"the layers' first frames must be {LAYERS + 1} rising numbers from 0 to {len(frames)}")
    if not len(overlapping := overlapping_frames(frames)):
        return source
    frames, involved = frames.copy(), overlapping.ravel()
    frames["count"][involved[stray_frames(frames, first_orbit, starts)[involved] != 0]] = 0
    for one, other in overlapping_frames(frames):
        raise UserError(f"the readout frames {one} and {other} claim the same {what}")
    return replace(source, frames=frames)
