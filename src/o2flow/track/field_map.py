"""Reads O2's maps of the solenoid, Common/maps/sol5k.txt and sol2k.txt. Their licence keeps them out of o2flow.

Apart from empty lines and comments, each cell has a line `ring slice quadrant 20`, and one of terms for Bx, By and Bz.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import constant
from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading

_CELLS, _TERMS = (constant("track::kMapRings"), constant("track::kMapSlices"), 4), constant("track::kMapTerms")
CENTRAL_BZ = (0, _CELLS[1] // 2, 2, 2, 0)  # The constant term in the cell that has the origin.
_MOST_BYTES = 10_000_000  # O2's have 430 kB.
_LARGEST_TERM = 1e6


def read_map(path: Path) -> NDArray[np.float32]:
    """[ring, slice, quadrant, component, term]"""
    with reading(path), open_regular_file(path) as stream:
        return parse_map(stream.read(_MOST_BYTES + 1))


def parse_map(content: bytes) -> NDArray[np.float32]:
    if len(content) > _MOST_BYTES:
        raise FormatError(f"it has more than {_MOST_BYTES:,} bytes, and so is no field map")
    numbered = enumerate(map(bytes.split, content.splitlines()), 1)
    lines = [(number, words) for number, words in numbered if words and not words[0].startswith(b"#")]
    cells, is_given = np.zeros((*_CELLS, 3, _TERMS), np.float32), np.zeros(_CELLS, bool)
    for first in range(0, len(lines), 4):
        (number, words), *components = lines[first : first + 4]
        cell = _cell(number, words)
        if is_given[cell]:
            raise FormatError(f"line {number} begins the cell {cell} for a second time")
        if len(components) < 3:
            raise FormatError(f"it ends inside the cell that line {number} begins")
        cells[cell], is_given[cell] = [_terms(*line) for line in components], True
    if missing := np.argwhere(~is_given).tolist():
        raise FormatError(f"it lacks {len(missing)} of the {is_given.size} cells, such as {tuple(missing[0])}")
    return cells


def _cell(number: int, words: list[bytes]) -> tuple[int, ...]:
    if len(words) == 4 and all(word.isdigit() and len(word) < 9 for word in words):
        *cell, terms = map(int, words)
        if terms == _TERMS and np.less(cell, _CELLS).all():
            return tuple(cell)
    rings, slices, _ = _CELLS
    raise FormatError(
        f"line {number} must begin a cell: ring (below {rings}), slice (below {slices}), quadrant (below 4), {_TERMS}"
    )


def _terms(number: int, words: list[bytes]) -> list[float]:
    try:
        terms = list(map(float, words))
    except ValueError:
        raise FormatError(f"line {number} has a word that is no number") from None
    if len(terms) != _TERMS:
        raise FormatError(f"line {number} has {len(terms)} terms, not {_TERMS}")
    if not all(abs(term) < _LARGEST_TERM for term in terms):
        raise FormatError(f"line {number} has a term that is not finite, or beyond ±{_LARGEST_TERM:g}")
    return terms
