"""itsdigits.root: O2's file, and the simulator's, which has the same leaf names as plain branches.

With staggered readout, each layer has branches of its own, whose names end in _0 to _6.
"""

import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.labels import ClusterLabels, encode_labels, join_labels
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.label_branch import LabelBranch
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.writer import Lists, RootWriter
from o2flow.its.clustering.digits import DIGIT, Digits, check_digit_counts
from o2flow.its.files.collections import (
    EVENT_MEMBERS,
    FRAME_MEMBERS,
    Collection,
    EventFrames,
    as_lists,
    layer_suffixes,
    members_of,
)
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, FRAME, Records
from o2flow.its.staggered import join_frames, labels_of, split_layers
from o2flow.messages.table import Table

DIGIT_FILE_NAME = "itsdigits.root"
DIGIT_FORMAT = Format("its-digits", 1)

_TREE = "o2sim"
_DIGITS, _FRAMES, _LABELS, _EVENTS = "ITSDigit", "ITSDigitROF", "ITSDigitMCTruth", "ITSDigitMC2ROF"
_DIGIT_MEMBERS = members_of("o2::itsmft::Digit", chip="mChipIndex", row="mRow", column="mCol")


class DigitFile(TreeFile):
    """Reads timeframe by timeframe, from any number of threads. What it returns is on the sensors, and in order."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, DIGIT_FORMAT, _TREE)

    def _find_branches(self, tree: Any) -> None:
        suffixes = layer_suffixes(tree, _FRAMES)
        starts = np.cumsum([0, *(layer.chips for layer in load_detector().layers)]).tolist()
        chips = [range(*pair) for pair in itertools.pairwise(starts)] if len(suffixes) > 1 else [range(starts[-1])]
        has_labels = any(_LABELS + suffix in tree for suffix in suffixes)
        self._parts = [_Part(tree, *each, has_labels) for each in zip(suffixes, chips, strict=True)]
        self.has_labels, self._events = has_labels, EventFrames(tree, _EVENTS)

    def read(self, entry: int) -> Digits:
        with self._reading(entry):
            digits, frames = zip(*(part.read(entry) for part in self._parts), strict=True)
            check_digit_counts(sum(map(len, digits)), sum(map(len, frames)))
            if len(digits) == 1:
                return Digits(digits[0], frames[0])
            return Digits(Table.joined(digits), *join_frames(frames, list(map(len, digits))))

    def read_labels(self, entry: int, digit_count: int | None = None) -> ClusterLabels:
        """Without the number of the entry's digits, they are read and counted."""
        with self._reading(entry):
            if not self.has_labels:
                raise FormatError(f"it has no MC labels (branch {_LABELS!r})")
            if len(self._parts) == 1:
                return self._parts[0].read_labels(entry, digit_count)
            return join_labels([part.read_labels(entry, None) for part in self._parts])

    def read_event_frames(self, entry: int) -> Records | None:
        with self._reading(entry):
            return self._events.read(entry)


class _Part:
    """The branches of the whole detector, or of one layer."""

    def __init__(self, tree: Any, suffix: str, chips: range, has_labels: bool) -> None:
        self._chips = chips
        self._digits = Collection(tree, _DIGITS + suffix, _DIGIT_MEMBERS)
        self._frames = Collection(tree, _FRAMES + suffix, FRAME_MEMBERS)
        self._labels = LabelBranch(tree, _LABELS + suffix) if has_labels else None

    def read(self, entry: int) -> tuple[Table, Records]:
        digits = self._digits.read(entry, partial(Table.empty, dtype=DIGIT))
        frames = self._frames.read(entry, partial(np.empty, dtype=FRAME))
        _check_ranges(self._frames.name, frames, len(digits))
        _check_pixels(self._digits.name, digits, self._chips)
        _check_order(self._digits.name, digits, frames)
        return digits, frames

    def read_labels(self, entry: int, digit_count: int | None) -> ClusterLabels:
        assert self._labels
        labels = self._labels.read(entry)
        if digit_count is None:
            digit_count = self._digits.length(entry, "chip")
        if (labelled := len(labels.first) - 1) != digit_count:
            raise FormatError(f"{self._digits.name} has {digit_count} digits, but MC labels for {labelled}")
        return labels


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


class DigitWriter(RootWriter):
    """Writes one entry per call. Either all entries have labels, or none, and so it is with staggered layers."""

    def __init__(self, path: str | Path, provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(Path(path), DIGIT_FORMAT, provenance)

    def write(self, digits: Digits, labels: ClusterLabels | None = None, events: Records | None = None) -> None:
        parts = {"": (slice(0, len(digits.digits)), digits.frames)}
        if digits.layer_starts is not None:
            layers = split_layers(digits.digits["chip"], digits.frames, digits.layer_starts)
            parts = {f"_{number}": layer for number, layer in enumerate(layers)}
        branches = {} if events is None else {_EVENTS: as_lists(events, EVENT_MEMBERS)}
        for suffix, (rows, frames) in parts.items():
            branches[_DIGITS + suffix] = as_lists(digits.digits[rows], _DIGIT_MEMBERS)
            branches[_FRAMES + suffix] = as_lists(frames, FRAME_MEMBERS)
            if labels is not None:
                encoded = np.frombuffer(encode_labels(labels_of(labels, rows)), np.uint8)
                branches[_LABELS + suffix] = Lists([len(encoded)], encoded)
        self.extend(_TREE, branches, separator=".")
