"""numpy's .npz archives."""

import os
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

from o2flow.errors import FormatError
from o2flow.io.formats import FORMAT_KEY, Format

_END_RECORD = struct.Struct("<4s6xH10x")  # of a zip file without a comment: its magic, and the number of members


class _Archive(NpzFile):
    zip: zipfile.ZipFile

    def __getitem__(self, name: str) -> Any:
        """A member's CRC is checked only at its end, which a damaged shape would keep numpy from."""
        with self.zip.open(f"{name}.npy") as member:
            values = np.lib.format.read_array(member)
            if member.read(1):
                raise FormatError(f"it is damaged ({name} is longer than its shape says)")
        return values


@contextmanager
def open_npz(stream: BinaryIO, own_format: Format | None = None) -> Iterator[Any]:
    """An archive without a format version is taken to be another program's."""
    if not zipfile.is_zipfile(stream):
        raise FormatError("it is not a complete .npz file")
    stream.seek(-_END_RECORD.size, os.SEEK_END)
    magic, listed = _END_RECORD.unpack(stream.read())
    with _Archive(stream) as archive:
        # The zip's directory has no checksum, and a member that it has lost would pass for an optional one.
        if magic == b"PK\5\6" and listed != len(archive):
            raise FormatError(f"it is damaged (its directory has {len(archive)} of {listed} members)")
        for member in archive.zip.infolist():
            archive.zip.open(member).close()  # compares its name with that in its own header
        if own_format and FORMAT_KEY in archive:
            own_format.check(str(archive[FORMAT_KEY]))
        yield archive
