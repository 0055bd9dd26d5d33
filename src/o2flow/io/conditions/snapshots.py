"""A snapshot file holds one conditions object: O2's, or a table of ours under the same key.

The tables serve the objects of which o2flow knows only a part, such as the geometry.
"""

import io
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import reading, writing
from o2flow.io.formats import FORMAT_KEY, Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import Layout, Layouts
from o2flow.io.root.objects import Streamed, read_object
from o2flow.io.root.reading import open_stored
from o2flow.io.root.stored_file import StoredFile
from o2flow.io.root.stored_streamers import layouts_in
from o2flow.io.root.stored_tree import StoredTree
from o2flow.io.root.streaming import object_bytes
from o2flow.io.root.writer import RootWriter

_OBJECT_KEY = "ccdb_object"


@dataclass(frozen=True)
class Kind:
    """`layouts` serve for writing, and for the classes that ROOT has left out of a file's streamers."""

    path: str
    own_format: Format
    o2_class: str
    layouts: tuple[Layout, ...] = ()

    def file_in(self, directory: Path) -> Path:
        return directory / self.path / "snapshot.root"

    def reading(self) -> AbstractContextManager[None]:
        return reading(f"the conditions object {self.path}")

    def object_in(self, content: bytes) -> Streamed:
        data, layouts = self.bytes_in(content)
        return read_object(data, self.o2_class, layouts)

    def bytes_in(self, content: bytes) -> tuple[memoryview, Layouts]:
        return self._o2_object(self._open(content))

    def tree_in(self, content: bytes) -> StoredTree:
        """For an object that O2 stores as a tree, with a branch for each member."""
        return StoredTree(self._open(content), _OBJECT_KEY)

    def is_table(self, content: bytes) -> bool:
        return _has_own_table(self._open(content))

    def write_tree(self, directory: Path, branches: Mapping[str, Any], provenance: Provenance = VERSION_ONLY) -> None:
        with self._writer(directory, provenance) as file:
            file.extend(_OBJECT_KEY, branches)

    def write_object(self, directory: Path, members: Mapping[str, Any], provenance: Provenance) -> None:
        self.write_bytes(directory, object_bytes(self.o2_class, members, self.layouts), provenance)

    def write_bytes(self, directory: Path, data: bytes, provenance: Provenance) -> None:
        with self._writer(directory, provenance) as file:
            file.store(_OBJECT_KEY, self.o2_class, data, self.layouts)

    def _open(self, content: bytes) -> StoredFile:
        file = open_stored(io.BytesIO(content))
        earlier = [f"{self.own_format.name} {version}" for version in range(1, self.own_format.version)]
        if (stored := file.text(FORMAT_KEY)) is not None and stored not in earlier:
            self.own_format.check(stored)
        return file

    def _o2_object(self, file: StoredFile) -> tuple[memoryview, Layouts]:
        if not (class_name := file.class_of(_OBJECT_KEY)):
            raise FormatError(f"it has no key {_OBJECT_KEY!r}")
        if class_name.replace("Long64_t", "long") != self.o2_class:
            raise FormatError(f"it holds a {class_name}, and a {self.o2_class} is needed")
        return memoryview(file.record(_OBJECT_KEY).content), [*layouts_in(file), *self.layouts]

    def _writer(self, directory: Path, provenance: Provenance) -> RootWriter:
        path = self.file_in(directory)
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        return RootWriter(path, self.own_format, provenance)


@dataclass(frozen=True, kw_only=True)
class TableKind(Kind):
    """An object that is read into records, and written as a table."""

    dtype: np.dtype[Any]
    decode_o2: Callable[[memoryview, Layouts], NDArray[Any]]

    def parse(self, content: bytes) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):  # widening a signalling NaN warns
            if _has_own_table(file := self._open(content)):
                records = _read_table(StoredTree(file, _OBJECT_KEY), self.dtype)
            else:
                records = self.decode_o2(*self._o2_object(file))
        for field in self.dtype.names or ():
            if not np.isfinite(records[field]).all():
                raise FormatError(f"it has a value of {field} that is not finite")
        return records

    def write(self, directory: Path, rows: Any, provenance: Provenance = VERSION_ONLY) -> None:
        """From records or a list of tuples."""
        records = np.asarray(rows, self.dtype)
        columns = {field: np.ascontiguousarray(records[field]) for field in self.dtype.names or ()}
        self.write_tree(directory, columns, provenance)


def _has_own_table(file: StoredFile) -> bool:
    return FORMAT_KEY in file.keys and file.class_of(_OBJECT_KEY) == "TTree"


def _read_table(tree: StoredTree, dtype: np.dtype[Any]) -> NDArray[Any]:
    columns = {field: tree.branch(field).numbers() for field in dtype.names or ()}
    for field, (stored, kind, _) in columns.items():
        if np.dtype(kind) != dtype[field].base.newbyteorder(">") or len(stored) != tree.entries * dtype[field].itemsize:
            raise FormatError(f"branch {field!r} has the wrong type or length")
    records = np.empty(tree.entries, dtype)
    for field, (stored, kind, _) in columns.items():
        records[field] = np.frombuffer(stored, kind).reshape(records[field].shape)
    return records
