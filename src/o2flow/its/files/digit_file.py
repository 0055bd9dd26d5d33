"""itsdigits.root: O2's file, and the simulator's, which has the same leaf names as plain branches.

With staggered readout, each layer has branches of its own, whose names end in _0 to _6.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import uproot
from numpy.typing import NDArray

from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_list_branch, view_list
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.writer import Lists, RootWriter
from o2flow.its.clustering.digits import DIGIT, MAX_DIGITS, Digits
from o2flow.its.labels import ClusterLabels, encode_labels, parse_flat_labels, parse_labels
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, FRAME, MAX_FRAMES, Records
from o2flow.messages.table import Rows, Table

DIGIT_FILE_NAME = "itsdigits.root"
DIGIT_FORMAT = Format("its-digits", 1)

_TREE = "o2sim"
_DIGITS, _FRAMES, _LABELS = "ITSDigit", "ITSDigitROF", "ITSDigitMCTruth"
# Our field, then O2's member and its stored type.
_Members = Mapping[str, tuple[str, str]]
_DIGIT_MEMBERS = {"chip": ("mChipIndex", "u2"), "row": ("mRow", "u2"), "column": ("mCol", "u2")}
_FRAME_MEMBERS = {
    "orbit": ("mBCData.orbit", "u4"),
    "bc": ("mBCData.bc", "u2"),
    "first": ("mROFEntry.mFirstEntry", "i4"),
    "count": ("mROFEntry.mEntries", "i4"),
}
_LABEL_PARTS = [f"part{number}" for number in range(1, 11)]
_RAW_BYTES = uproot.AsJagged(uproot.AsDtype("u1"))


@dataclass(frozen=True)
class _Branches:
    """Of the whole detector, or of one layer."""

    suffix: str
    chips: range
    digits: Mapping[str, Any]
    frames: Mapping[str, Any]
    labels: list[Any]  # One branch, the ten parts of an IOMCTruthContainerView, or none.


class DigitFile(TreeFile):
    """Reads timeframe by timeframe, from any number of threads. What it returns is on the sensors, and in order."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, DIGIT_FORMAT, _TREE)

    def _find_branches(self, tree: Any) -> None:
        starts = np.cumsum([0, *(layer.chips for layer in load_detector().layers)]).tolist()
        if f"{_FRAMES}_0.mBCData.bc" in tree:
            chips = {f"_{layer}": range(*starts[layer : layer + 2]) for layer in range(len(starts) - 1)}
        else:
            chips = {"": range(starts[-1])}
        has_labels = any(_LABELS + suffix in tree for suffix in chips)
        self._sets = [
            _Branches(
                suffix,
                its_chips,
                _find_members(tree, _DIGITS + suffix, _DIGIT_MEMBERS),
                _find_members(tree, _FRAMES + suffix, _FRAME_MEMBERS),
                _find_labels(tree, _LABELS + suffix) if has_labels else [],
            )
            for suffix, its_chips in chips.items()
        ]

    @property
    def has_labels(self) -> bool:
        return bool(self._sets[0].labels)

    def read(self, entry: int) -> Digits:
        with self._reading(entry):
            parts = [_read_digits(branches, entry) for branches in self._sets]
            if len(parts) == 1:
                return parts[0]
            digits, frames = Table.joined([part.digits for part in parts]), [part.frames for part in parts]
            _check_size(len(digits), sum(map(len, frames)))
            for part, first in zip(parts, np.cumsum([0, *(len(part.digits) for part in parts)]), strict=False):
                part.frames["first"] += first
            return Digits(digits, np.concatenate(frames), np.cumsum([0, *map(len, frames)], dtype=np.int32))

    def read_labels(self, entry: int, digit_count: int | None = None) -> ClusterLabels:
        """Without the number of the entry's digits, they are read and counted."""
        with self._reading(entry):
            if not self.has_labels:
                raise FormatError(f"it has no MC labels (branch {_LABELS!r})")
            if len(self._sets) == 1:
                return _read_labels(self._sets[0], entry, digit_count)
            parts = [_read_labels(branches, entry, None) for branches in self._sets]
            counts = np.concatenate([np.zeros(1, np.uint32), *(np.diff(part.first) for part in parts)])
            return ClusterLabels(np.cumsum(counts, dtype=np.uint32), np.concatenate([part.labels for part in parts]))


def _find_members(tree: Any, name: str, members: _Members) -> dict[str, Any]:
    return {field: find_list_branch(tree, f"{name}.{member}", dtype) for field, (member, dtype) in members.items()}


def _find_labels(tree: Any, name: str) -> list[Any]:
    if f"{name}/{_LABEL_PARTS[0]}" in tree:
        return [find_branch(tree, f"{name}/{part}") for part in _LABEL_PARTS]
    return [find_branch(tree, name)]


def _read_digits(branches: _Branches, entry: int) -> Digits:
    digit_name, frame_name = _DIGITS + branches.suffix, _FRAMES + branches.suffix
    digit_columns, frame_columns = _view(digit_name, branches.digits, entry), _view(frame_name, branches.frames, entry)
    _check_size(len(digit_columns["chip"]), len(frame_columns["orbit"]))
    digits, frames = Table.empty(len(digit_columns["chip"]), DIGIT), np.empty(len(frame_columns["orbit"]), FRAME)
    for rows, columns in (digits, digit_columns), (frames, frame_columns):
        for field, column in columns.items():
            rows[field] = column
    _check_ranges(frame_name, frames, len(digits))
    _check_pixels(digit_name, digits, branches.chips)
    _check_order(digit_name, digits, frames)
    return Digits(digits, frames)


def _view(name: str, branches: Mapping[str, Any], entry: int) -> dict[str, NDArray[Any]]:
    columns = {field: view_list(branch, entry) for field, branch in branches.items()}
    if len(lengths := sorted({len(column) for column in columns.values()})) > 1:
        raise FormatError(f"the branches of {name} disagree on their length: {lengths}")
    return columns


def _check_size(digits: int, frames: int) -> None:
    for what, size, limit in ("digits", digits, MAX_DIGITS), ("readout frames", frames, MAX_FRAMES):
        if size > limit:
            raise FormatError(f"it has {size} {what}; the limit is {limit}")


def _check_ranges(name: str, frames: Records, digits: int) -> None:
    """Digits may lie in no frame, but not in two."""
    filled = np.flatnonzero(frames["count"])
    first, count = frames["first"][filled].astype(np.int64), frames["count"][filled]
    earlier_ends = np.append(0, first + count)[:-1]
    if (wrong := np.flatnonzero((count < 0) | (first < earlier_ends) | (first + count > digits))).size:
        at = wrong[0]
        raise FormatError(
            f"frame {filled[at]} of {name} claims {count[at]} digits from number {first[at]} on, "
            f"but the frames before it end at {earlier_ends[at]}, and the digits at {digits}"
        )


def _check_pixels(name: str, digits: Table, chips: range) -> None:
    for field, valid in ("chip", chips), ("row", range(CHIP_ROWS)), ("column", range(CHIP_COLUMNS)):
        values = digits[field]
        if len(values) and not (int(values.min()) in valid and int(values.max()) in valid):
            at = np.argmax((values < valid.start) | (values >= valid.stop))
            raise FormatError(
                f"digit {at} of {name} has {field} {values[at]}, but the {field}s are {valid.start} to {valid[-1]}"
            )


def _check_order(name: str, digits: Table, frames: Records) -> None:
    chip, pixel = digits["chip"], digits["column"].astype(np.uint32) * CHIP_ROWS + digits["row"]
    steps_back = 1 + np.flatnonzero((chip[1:] < chip[:-1]) | ((chip[1:] == chip[:-1]) & (pixel[1:] <= pixel[:-1])))
    filled = np.flatnonzero(frames["count"])
    first, count = frames["first"][filled], frames["count"][filled]
    after_first = np.searchsorted(steps_back, first, "right")
    if (wrong := np.flatnonzero(after_first < np.searchsorted(steps_back, first + count))).size:
        at = steps_back[after_first[wrong[0]]]
        place = f"chip {chip[at]}, column {digits['column'][at]}, row {digits['row'][at]}"
        raise FormatError(
            f"digit {at} of {name} ({place}) comes twice or too late in frame {filled[wrong[0]]}; "
            "a frame's digits must be in order of chip, column and row"
        )


def _read_labels(branches: _Branches, entry: int, digits: int | None) -> ClusterLabels:
    parts = [view_list(branch, entry, _RAW_BYTES) for branch in branches.labels]
    if len(parts) == 1:
        labels = parse_labels(parts[0].data)
    else:  # Each part begins with ROOT's mark of a pointer that is set.
        labels = parse_flat_labels(b"".join(part[1:].data for part in parts))
    if digits is None:
        digits = len(view_list(branches.digits["chip"], entry))
    if (labelled := len(labels.first) - 1) != digits:
        raise FormatError(f"{_DIGITS}{branches.suffix} has {digits} digits, but there are MC labels for {labelled}")
    return labels


class DigitWriter(RootWriter):
    """Writes one entry per call. Either all entries have labels, or none."""

    def __init__(self, path: str | Path, provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(Path(path), DIGIT_FORMAT, provenance)

    def write(self, digits: Digits, labels: ClusterLabels | None = None) -> None:
        branches = {
            _DIGITS: _collection(digits.digits, _DIGIT_MEMBERS),
            _FRAMES: _collection(digits.frames, _FRAME_MEMBERS),
        }
        if labels is not None:
            encoded = np.frombuffer(encode_labels(labels), np.uint8)
            branches[_LABELS] = Lists([len(encoded)], encoded)
        self.extend(_TREE, branches, separator=".")


def _collection(rows: Rows, members: _Members) -> Lists:
    columns = {member: rows[field].astype(dtype, copy=False) for field, (member, dtype) in members.items()}
    return Lists([len(rows)], columns)
