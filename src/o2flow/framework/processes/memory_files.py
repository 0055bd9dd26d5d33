"""Files that lie in memory and have no path, so that they end with the last process that holds them."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_MFD_CLOEXEC = 1
_LABEL_CHARACTERS = 60  # a memfd's name has at most 249 bytes
_libc = ctypes.CDLL(None, use_errno=True)


def create_memory_file(label: str) -> int:
    """A Python that was built against an old C library, as conda-forge's is, has no os.memfd_create."""
    file: int = _libc.memfd_create(os.fsencode(label[:_LABEL_CHARACTERS]), _MFD_CLOEXEC)
    if file < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return file


@contextmanager
def as_stdin(text: str) -> Iterator[TextIO]:
    """Unlike a pipe, it holds any length before the child reads."""
    with os.fdopen(create_memory_file("stdin"), "w+") as file:
        file.write(text)
        file.seek(0)
        yield file
