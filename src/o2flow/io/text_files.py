"""Text as users save it: in UTF-8 or UTF-16, with any line ends, and compressed if its name says so."""

import bz2
import gzip
import io
import json
import lzma
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from o2flow.errors import FormatError

MAX_LINE_LENGTH = 1 << 16
DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(stream: BinaryIO, errors: str = "replace") -> TextIO:
    """`stream` is a file at its start."""
    decompress = DECOMPRESSORS.get(Path(stream.name).suffix.lower())
    content = decompress(stream) if decompress else stream
    encoding = json.detect_encoding(content.peek(4)[:4])  # type: ignore[union-attr]
    return io.TextIOWrapper(content, encoding, errors)


def checked_lines(text: TextIO, max_lines: int, max_characters: int) -> Iterator[str]:
    """A quick first pass refuses what is too large, before anything is parsed."""
    lines = characters = 0
    for piece in iter(partial(text.read, 1 << 20), ""):
        if "\0" in piece:
            raise FormatError(f"it is no text in UTF-8 or UTF-16, nor named as compressed ({', '.join(DECOMPRESSORS)})")
        if (lines := lines + piece.count("\n")) > max_lines:
            raise FormatError(f"it has more than the limit of {max_lines:,} lines: split it")
        if (characters := characters + len(piece)) > max_characters:
            raise FormatError(f"it has more than the limit of {max_characters:,} characters: split it")
        if "\n" not in piece:  # the end, or a line that the second pass refuses
            break
    text.seek(0)
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise FormatError(f"line {number} has more than {MAX_LINE_LENGTH:,} characters")
        yield line
