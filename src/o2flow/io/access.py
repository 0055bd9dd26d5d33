"""Reading and writing any file, with errors that name it and the cause."""

import stat
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from o2flow.errors import FormatError, UserError


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Turns whatever goes wrong while parsing into one message that names the source."""
    try:
        with explained():
            yield
    except FormatError as error:
        raise UserError(f"cannot read {name}: {error}") from error


@contextmanager
def explained() -> Iterator[None]:
    """uproot and its decompressors raise nearly every type on damaged bytes."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise FormatError(_cause(error)) from error


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    detail = textwrap.shorten(str(error), 120, placeholder=" …")
    return f"it is damaged ({detail or type(error).__name__})"


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def open_regular_file(path: Path) -> BufferedReader:
    """Opening a named pipe would wait for ever, so look first."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise FormatError("it is a directory" if stat.S_ISDIR(mode) else "it is not a regular file")
    return path.open("rb")
