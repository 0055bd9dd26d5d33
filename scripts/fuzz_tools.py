"""What the files fuzz_*_targets.py are written with: the decorator `target`, and seeded ways to spoil an input."""

import copy
import io
import re
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.io.root.reading import check_whole_root
from o2flow.messages.table import Table

Trial = Callable[[Random], object]
Target = Callable[[Path], Trial]

TARGETS: dict[str, Target] = {}

_WORDS = ("", " ", "-1", "0", "1e999", "nan", "9" * 30, "9" * 5000, "0x10", "1_0", "²", "é", "\0", "\n", "\r", "\ufeff")
_SIGNS = "\"'[]{}=;,:./\\*#%@!-+\t"
_VALUES = (None, True, -1, 0, 2**31, 2**63, 1.5, float("nan"), "", "x", "\0", "\ud800", [], {}, [[]], [None], {"": 0})


def target(prepare: Target) -> Target:
    """`prepare` makes a sound input in the empty folder that it gets. It returns the trial, which spoils a copy of
    that input with its `Random`, and hands it to o2flow. ROOT files that it writes are not compressed."""
    if TARGETS.setdefault(prepare.__name__, prepare) is not prepare:
        raise ValueError(f"two targets are named {prepare.__name__}")
    return prepare


def unsealed(path: Path) -> bytes:
    """A file's content. A ROOT file loses its checksums, as O2's have none, so that damage reaches the parser."""
    content = path.read_bytes()
    return content[: check_whole_root(io.BytesIO(content))] if content.startswith(b"root\0") else content


def file_trial(path: Path, read: Callable[[Path], object], spoil: Callable[[Random, Any], Any] | None = None) -> Trial:
    """For a reader of one file, which must take that file as it is."""
    path.write_bytes(sound := unsealed(path))
    read(path)

    def trial(rng: Random) -> None:
        path.write_bytes((spoil or spoilt_bytes)(rng, sound))
        read(path)

    return trial


def _changes(rng: Random) -> range:
    return range(rng.choice((1, 1, 1, 2, 4, 16)))


def _odd_integer(rng: Random, near: int, bits: int) -> int:
    power = 1 << rng.randrange(bits + 1)
    choices = (0, 1, -1, near + 1, near - 1, near ^ power, power, power - 1, rng.getrandbits(bits))
    return rng.choice(choices) % (1 << bits)


def spoilt_bytes(rng: Random, sound: bytes) -> bytes:
    """Mostly of the same length, since a file's offsets would refuse all others at once."""
    content = bytearray(sound)
    for _ in _changes(rng):
        place, other = (rng.randrange(len(content) + 1) for _ in range(2))
        size, kind = rng.choice((1, 1, 2, 4, 4, 8)), rng.random()
        if kind < 0.85:
            old, order = content[place : place + size], rng.choice(("big", "little"))
            new = _odd_integer(rng, int.from_bytes(old, order), 8 * len(old))
            content[place : place + size] = new.to_bytes(len(old), order)
        elif kind < 0.92:
            piece = content[other : other + 8 * size]
            content[place : place + len(piece)] = piece
        elif kind < 0.97:
            content[place : place + rng.choice((0, size))] = rng.randbytes(rng.choice((0, size)))
        else:
            del content[place:]
    return bytes(content)


def spoilt_text(rng: Random, sound: bytes) -> bytes:
    """Words and signs are replaced, doubled or dropped."""
    words = re.findall(r"\w+|\W", sound.decode())
    for _ in _changes(rng):
        place = rng.randrange(len(words))
        near = "".join(words[place : place + 20])
        words[place] = rng.choice((rng.choice(_WORDS), rng.choice(_SIGNS), rng.choice(words), near, near.upper()))
    content = "".join(words).encode()
    return spoilt_bytes(rng, content) if rng.random() < 0.1 else content


def spoilt_tree(rng: Random, sound: Any) -> Any:
    """Of nested lists and dicts, as JSON and msgpack give them. The result is as well-formed, but of a wrong shape."""
    root = [copy.deepcopy(sound)]
    for _ in _changes(rng):
        places: list[tuple[Any, Any]] = [(root, 0)]
        for parent, key in places:
            if isinstance(node := parent[key], dict | list):
                places += [(node, inner) for inner in (node if isinstance(node, dict) else range(len(node)))]
        (parent, key), (other, its_key) = rng.choice(places), rng.choice(places)
        if parent is not root and rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(other[its_key] if rng.random() < 0.3 else rng.choice(_VALUES))
    return root[0]


def spoilt_array(rng: Random, sound: NDArray[Any] | Table) -> Any:
    """A copy of an array, of records or of a table, with odd values, or with rows lost, doubled or swapped."""
    values = np.array(sound)
    for _ in _changes(rng):
        if not values.size:
            break
        row, other, kind = rng.randrange(len(values)), rng.randrange(len(values)), rng.random()
        if kind < 0.8:
            cell = values[row : row + 1]
            while cell.dtype.names:
                cell = cell[rng.choice(cell.dtype.names)]
            bits, index = cell.view(f"u{cell.itemsize}"), tuple(map(rng.randrange, cell.shape))
            bits[index] = _odd_integer(rng, int(bits[index]), 8 * cell.itemsize)
        elif kind < 0.9:
            values[[row, other]] = values[[other, row]]
        else:
            values = np.concatenate([values[:row], values[rng.choice((row + 1, other, len(values))) :]])
    return Table.of(values) if isinstance(sound, Table) else values


def spoilt_fields(rng: Random, sound: Any) -> Any:
    """A copy of a dataclass, such as `Clusters`, in which one array is spoilt."""
    name = rng.choice([name for name, value in vars(sound).items() if isinstance(value, np.ndarray | Table)])
    spoilt = copy.copy(sound)
    object.__setattr__(spoilt, name, spoilt_array(rng, getattr(sound, name)))
    return spoilt
