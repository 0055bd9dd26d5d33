"""numpy's .npz archives."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from o2flow.errors import FormatError
from o2flow.files.formats import FORMAT_KEY, Format


@contextmanager
def open_npz(stream: BinaryIO, own_format: Format) -> Iterator[Any]:
    """An archive without a format version is taken to be another program's."""
    if not zipfile.is_zipfile(stream):
        raise FormatError("it is not a complete .npz file")
    stream.seek(0)
    with np.load(stream) as archive:
        if FORMAT_KEY in archive:
            own_format.check(str(archive[FORMAT_KEY]))
        yield archive
