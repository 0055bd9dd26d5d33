"""A snapshot file holds O2's object, or our own format under the same path.

Ours exists because uproot cannot write O2's classes. It is a TTree under the key of O2's object.
"""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import reading, writing
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_tree, open_root, stored_format
from o2flow.io.root.writer import RootWriter

_OBJECT_KEY = "ccdb_object"


@dataclass(frozen=True)
class Kind:
    path: str
    dtype: np.dtype[Any]
    own_format: Format
    o2_class: str
    decode_o2: Callable[..., NDArray[Any]]  # from the object's bytes, and the file's streamers if it needs them
    needs_streamers: bool = False

    def file_in(self, directory: Path) -> Path:
        return directory / self.path / "snapshot.root"

    def reading(self) -> AbstractContextManager[None]:
        return reading(f"the conditions object {self.path}")

    def parse(self, content: bytes) -> NDArray[Any]:
        with open_root(io.BytesIO(content)) as directory:
            if (stored := stored_format(directory)) is None:
                streamers = [directory.file.streamers] if self.needs_streamers else []
                records = self.decode_o2(_o2_object(directory, self.o2_class), *streamers)
            else:
                self.own_format.check(stored)
                records = _read_table(find_tree(directory, _OBJECT_KEY), self.dtype)
        for field in self.dtype.names or ():
            if not np.isfinite(records[field]).all():
                raise FormatError(f"it has a value of {field} that is not finite")
        return records

    def write(self, directory: Path, rows: Any, provenance: Provenance = VERSION_ONLY) -> None:
        """In our format, from records or a list of tuples."""
        path, records = self.file_in(directory), np.asarray(rows, self.dtype)
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        with RootWriter(path, self.own_format, provenance) as file:
            file.extend(_OBJECT_KEY, {field: np.ascontiguousarray(records[field]) for field in self.dtype.names or ()})


def _o2_object(directory: Any, class_name: str) -> memoryview:
    if _OBJECT_KEY not in directory:
        raise FormatError(f"it has no key {_OBJECT_KEY!r}")
    key = directory.key(_OBJECT_KEY)
    if key.fClassName != class_name:
        raise FormatError(f"it holds a {key.fClassName}, and a {class_name} is needed")
    return memoryview(key.get_uncompressed_chunk_cursor()[0].raw_data)


def _read_table(tree: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    columns = {field: find_branch(tree, field).array(library="np") for field in dtype.names or ()}
    records = np.empty(min(map(len, columns.values())), dtype)
    for field, column in columns.items():
        if column.shape != records[field].shape or column.dtype != records[field].dtype:
            raise FormatError(f"branch {field!r} has the wrong type or length")
        records[field] = column
    return records
