"""Checksums of each timeframe of a CTF file. docs/reference/files.md defines them.

They cover what the branches hold and not where it lies, and have a tree of their own, which O2 never opens. So they
hold on a server, and in a file that ROOT's hadd has joined.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Literal

import numpy as np

from o2flow.ctf.blocks import Words
from o2flow.ctf.containers import numbers_of
from o2flow.ctf.detectors import DECODED
from o2flow.errors import FormatError
from o2flow.io.root.seal import checksum_of
from o2flow.io.root.stored_tree import StoredTree

CHECKSUM_TREE, HEADER = "o2flow_checksums", "CTFHeader"
CHECKSUM_BRANCHES = (HEADER, *(f"{detector}_{part}" for detector in DECODED for part in ("wrapper", "words")))

_PIECE_WORDS = 1 << 20  # so that threads share them

Coverage = Literal["all", "none", "incomplete"]
Members = Mapping[str, int | float | bytes]  # by the name of their branch


def checksum_of_members(members: Members) -> int:
    texts = {name: value.hex() if isinstance(value, bytes) else repr(value) for name, value in members.items()}
    return checksum_of("".join(f"{name}={texts[name]}\n" for name in sorted(texts)).encode())


def pieces_of(words: Words) -> list[slice]:
    """Of their bytes. Each has a checksum of its own."""
    step = _PIECE_WORDS * words.itemsize
    return [slice(first, min(first + step, words.nbytes)) for first in range(0, words.nbytes, step)]


def checksum_of_pieces(checksums: Iterable[int]) -> int:
    return checksum_of(b"".join(each.to_bytes(8) for each in checksums))


def checksum_of_words(words: Words, threads: Executor) -> int:
    pieces = [words.view(np.uint8).data[piece] for piece in pieces_of(words)]
    return checksum_of_pieces((threads.map if pieces[1:] else map)(checksum_of, pieces))


class StoredChecksums:
    def __init__(self, tree: StoredTree) -> None:
        self._stored = {name: numbers_of(tree.branch(name)) for name in CHECKSUM_BRANCHES}

    def check(self, branch: str, entry: int, found: int, subject: str) -> None:
        if found != int(self._stored[branch][entry]):
            raise FormatError(f"it is damaged (the checksum of its {subject} does not match)")
