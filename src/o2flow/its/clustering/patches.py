"""Brings digits or stored clusters to the device as patches (patches.h), and refuses damaged ones."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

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


@dataclass(frozen=True)
class Patches:
    source: Clusters | Digits
    patches: Array  # In order of frame and chip.
    frame_starts: Array  # With one entry for the end.
    pixels: dict[str, Any]  # struct PatchPixels
    check: Array
    patterns_needed: Array

    def verify(self, backend: Backend) -> None:
        """Waits for the device. Bad input gives harmless patches, so this can come last."""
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


def load_patches(backend: Backend, source: Clusters | Digits, outlines: dict[str, Array]) -> Patches:
    """Those of its rows that a frame lists."""
    kernels, rows = backend.kernels("its"), rows_of(source)
    starts = np.concatenate([[0], np.cumsum(source.frames["count"])]).astype(np.int32)
    stream = backend.to_host(source.patterns) if isinstance(source, Clusters) else np.zeros(0, np.uint8)
    pattern_starts, walked = walk_patterns(stream)
    sources = {"frame_starts": backend.upload(starts), "firsts": backend.upload(source.frames["first"])}
    patches, check, needed = backend.empty(starts[-1], _PATCH), backend.upload(walked), backend.zeros(1, np.int32)
    pixels = {"outlines": outlines, "stream": backend.lend(stream)}
    with backend.pool.level():
        inputs = (patches.size, table := rows.rebased().moved(backend.lend), sources, ITS_CHIPS)
        if isinstance(source, Digits):
            kernels.patch_digits(*inputs, patches, check)
        else:
            numbers = backend.empty(len(rows) + 1, np.int32)
            kernels.flag_patterns(len(rows), table, outlines, numbers)
            exclusive_scan(backend, numbers, len(rows), needed)
            kernels.patch_clusters(*inputs, pixels, numbers, backend.lend(pattern_starts), patches, check)
    unsorted = Count(member_of(check, "frames_to_sort"), len(source.frames))
    kernels.sort_frames_patches(unsorted, sources["frame_starts"], patches)
    return Patches(source, patches, sources["frame_starts"], pixels, check, needed)


def walk_patterns(stream: NDArray[np.uint8]) -> tuple[NDArray[np.int32], Records]:
    """Where each begins, and a struct PatchCheck that says how the stream ends."""
    host, starts, check = host_backend(), np.empty(stream.size // 2 + 1, np.int32), np.zeros(1, _CHECK)
    host.kernels("its").walk_patterns(1, host.lend(stream), host.stand_in(starts), host.stand_in(check))
    return starts[: check["decoding"]["patterns_given"][0]], check


def checked(source: Source, first_orbit: int | None = None) -> Source:
    """Fit for load_patches. Where frames claim the same rows, the stray ones among them are emptied."""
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
