"""The files that select parts of a run: O2's IR frames (ranges of bunch crossings), and text lists of time spans."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.numbers import converted
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.layouts import stored_layouts
from o2flow.io.root.objects import Streamed
from o2flow.io.root.reading import find_branch, root_directory
from o2flow.io.text_files import checked_lines, open_text
from o2flow.its.frames import BC_PER_ORBIT

IR_FRAME = np.dtype([("first", "i8"), ("last", "i8")])  # in bunch crossings since the orbit reset; both belong to it

_IR_FRAME_CLASS, _BRANCH, _RANGES_TREE = "o2::dataformats::IRFrame", "IRFrames", "O2bcranges"
_LEAST_TIME_MS = 1_514_761_200_000  # O2 takes a number up to this one for an orbit.
_MAX_LINES, _MAX_CHARACTERS = 1_000_000, 100_000_000
_WORD = re.compile(r'"([^"]*)"|([^\s,;]+)')
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error in place of the run
_NUMBER = re.compile(r"(?![1-9]\d{0,2}\.000$)(\d{1,15})(\.0*)?", re.ASCII)  # 550.000 may have a thousands point.

Frames = NDArray[Any]


class IrFrames:
    """They may come in any order, and overlap."""

    def __init__(self, first: NDArray[Any], last: NDArray[Any]) -> None:
        if (wrong := np.flatnonzero(last < first)).size:
            raise FormatError(f"range {wrong[0]} ends at bunch crossing {last[wrong[0]]}, before it begins")
        order = np.argsort(first, kind="stable")
        self._first, self._last = first[order], last[order]
        self._reach = np.maximum.accumulate(self._last)

    def __len__(self) -> int:
        return len(self._first)

    def within(self, first_orbit: int, orbits: int) -> Frames:
        """Those that have a bunch crossing in these orbits."""
        start, end = first_orbit * BC_PER_ORBIT, (first_orbit + orbits) * BC_PER_ORBIT
        near = slice(np.searchsorted(self._reach, start), np.searchsorted(self._first, end))
        frames = np.empty(len(self._first[near]), IR_FRAME)
        frames["first"], frames["last"] = self._first[near], self._last[near]
        return frames[frames["last"] >= start]


def read_ir_frames(path: Path) -> IrFrames:
    """From a vector, from a tree with the branch IRFrames, or from the BC ranges in each folder of an AO2D file."""
    with root_directory(path) as directory:
        classes, parts = directory.classnames(recursive=False, cycle=False), []
        for name, class_name in classes.items():
            if class_name == f"vector<{_IR_FRAME_CLASS}>":
                return IrFrames(*_from_vector(directory, name))
            if class_name == "TTree" and _BRANCH in directory[name]:
                return IrFrames(*(_from_branches(directory[name], end) for end in ("mMin", "mMax")))
            if class_name.startswith("TDirectory") and _RANGES_TREE in directory[name]:
                tree = directory[name][_RANGES_TREE]
                parts.append([_column(tree, end) for end in ("fBCstart", "fBCend")])
        if not parts:
            raise FormatError(
                f"it has no vector of IR frames, no tree with a branch {_BRANCH}, and no folder with a tree "
                f"{_RANGES_TREE} (it holds: {', '.join(classes) or 'nothing'})"
            )
        return IrFrames(*np.concatenate(parts, axis=1))


def _column(tree: Any, name: str) -> NDArray[Any]:
    return converted(name, find_branch(tree, name).array(library="np"), "i8")


def _from_branches(tree: Any, end: str) -> NDArray[Any]:
    def flat(member: str) -> NDArray[Any]:
        lists = find_branch(tree, f"{_BRANCH}.{end}.{member}").array(library="np")
        return np.concatenate([np.zeros(0, np.int64), *lists], dtype=np.int64)

    return np.asarray(flat("orbit") * BC_PER_ORBIT + flat("bc"))


def _from_vector(directory: Any, name: str) -> NDArray[Any]:
    content = Cursor(memoryview(directory.key(name).get_uncompressed_chunk_cursor()[0].raw_data), name)
    layouts, ranges = list(stored_layouts(directory.file)), []
    for _ in range(content.integer(4)):
        frame = Streamed(content.sized(_IR_FRAME_CLASS), _IR_FRAME_CLASS, layouts)
        ends = frame.object("mMin"), frame.object("mMax")
        ranges.append([end.number("orbit") * BC_PER_ORBIT + end.number("bc") for end in ends])
    content.finish()
    return np.array(ranges, np.int64).reshape(-1, 2).T


@dataclass(frozen=True)
class TimeSpans:
    by_run: dict[int, list[tuple[int, int]]]
    are_times: bool  # in ms since 1970, and else orbits
    skipped_lines: list[int]  # titles, ahead of the first span


def read_time_spans(path: Path) -> TimeSpans:
    """Each line has a run, and the first and last orbit or time of a span. What follows them is a comment."""
    by_run: dict[int, list[tuple[int, int]]] = defaultdict(list)
    units, skipped = set(), []
    with reading(path), open_regular_file(path) as stream, open_text(stream) as text:
        for number, line in enumerate(checked_lines(text, _MAX_LINES, _MAX_CHARACTERS), 1):
            words = [word for found in _WORD.findall(line) if (word := "".join(found).strip())]
            if not words or _COMMENT.match(words[0]):
                continue
            if not by_run and not words[0][0].isdigit() and not all(map(_NUMBER.fullmatch, words[1:3] or [""])):
                skipped.append(number)
                continue
            run, first, last = _span(number, words)
            units |= {first > _LEAST_TIME_MS, last > _LEAST_TIME_MS}
            if len(units) > 1:
                raise FormatError(f"line {number} mixes orbits with times in ms, and a file may have only one of them")
            by_run[run].append((first, last))
        if not by_run and len(skipped) > 1:
            raise FormatError("no line has three whole numbers: a run, and the first and last orbit or time in ms")
    return TimeSpans(dict(by_run), True in units, skipped)


def _span(number: int, words: list[str]) -> list[int]:
    found = list(filter(None, map(_NUMBER.fullmatch, words[:3])))
    lengths = [len(word) for word in words[:4] if word.isdigit()]
    has_digit_groups = len(lengths) == 4 and any(one <= 3 == other for one, other in pairwise(lengths))
    if len(found) < 3 or has_digit_groups:
        raise FormatError(
            f"line {number} must begin with a run, and the first and last orbit or time in ms, "
            f"as three whole numbers without separators, but has '{' '.join(words[:4]):.80}'"
        )
    run, first, last = (int(each[1]) for each in found)
    if first > last:
        raise FormatError(f"line {number} has a span from {first} back to {last}")
    if 2**32 <= last <= _LEAST_TIME_MS:
        raise FormatError(f"line {number} has {last}, which is too large for an orbit and too small for a time in ms")
    return [run, first, last]
