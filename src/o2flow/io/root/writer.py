"""New ROOT files of plain columns. Baskets are compressed in parallel, and written while the caller goes on."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward
import numpy as np
import uproot
from numpy.typing import ArrayLike, NDArray
from uproot.writing._cascade import RawStreamerInfo

from o2flow.errors import UserError
from o2flow.io.access import writing
from o2flow.io.formats import CUT_KEY, Format
from o2flow.io.page_cache import PageRecycler
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.baskets import BasketMemory, Columns
from o2flow.io.root.layouts import Layout, streamer_bytes
from o2flow.io.root.seal import SealingFile
from o2flow.io.root.tree_appender import MAX_BASKET_BYTES, TreeAppender
from o2flow.io.root.tree_file import OpenFile

FAST_COMPRESSION = uproot.LZ4(1)
_WRITES_IN_FLIGHT = 2  # one goes to the disk while the next is gathered and compressed


@dataclass(frozen=True)
class Lists:
    """A branch with counts[i] values in entry i. Several columns make a collection, which shares one counter."""

    counts: ArrayLike
    values: NDArray[Any] | Columns


Branches = Mapping[str, NDArray[Any] | Lists]


class RootWriter(OpenFile):
    """A new file with a format version. A failed write is reported by a later `extend`, or by `close`."""

    def __init__(
        self,
        path: Path,
        file_format: Format,
        provenance: Provenance = VERSION_ONLY,
        compression: Any = FAST_COMPRESSION,
    ) -> None:
        self._path = path
        with writing(path):
            self._stream = SealingFile(path)
            self._directory = uproot.recreate(self._stream, compression=compression)
            self._directory.update(file_format.labels(provenance))
        self.why_cut: str | None = None  # for `close` to record
        self._trees: dict[str, TreeAppender] = {}
        self._disk = ThreadPoolExecutor(1, "disk")
        self._recycler = PageRecycler(self._stream)
        self._writes: deque[Future[None]] = deque()
        self._memories = deque(BasketMemory() for _ in range(_WRITES_IN_FLIGHT))

    def declare(self, tree_name: str, example: Branches, separator: str = "_") -> None:
        """Makes a tree with these branches and no entries. A collection's columns are named with the separator."""
        with writing(self._path):
            self._await_writes(0)
            types = {name: _entry_type(branch) for name, branch in example.items()}
            tree = self._directory.mktree(tree_name, types, field_name=lambda *names: separator.join(names))
            self._trees[tree_name] = TreeAppender(tree, tree_name)

    def extend(self, tree_name: str, branches: Branches, separator: str = "_") -> None:
        """Adds entries, and keeps no reference to them. A tree that is not declared gets their layout."""
        if tree_name not in self._trees:
            self.declare(tree_name, branches, separator)
        plain, collections = {}, []
        for name, branch in branches.items():
            if isinstance(branch, Lists):
                plain[f"n{name}"] = counts = np.asarray(branch.counts, np.int32)
                offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
                collections.append((offsets, self._columns(name, branch, separator)))
            else:
                plain[name] = branch
        with writing(self._path):
            self._await_writes(_WRITES_IN_FLIGHT - 1)
        self._memories.rotate()
        write = self._trees[tree_name].prepare(plain, self._memories[0].fill(collections))
        self._writes.append(self._disk.submit(write))
        self._recycler.advance()

    def store(self, key: str, class_name: str, data: bytes, layouts: Iterable[Layout]) -> None:
        """Adds an object from the bytes that ROOT would stream it to, and the streamers of its classes."""
        with writing(self._path):
            self._await_writes(0)
            file = self._directory.file
            file.update_streamers(
                [RawStreamerInfo(None, streamer_bytes(each), each.name, each.version or 1) for each in layouts]
            )
            packed = uproot.compression.compress(data, file.compression)
            self._directory._cascading.add_object(file.sink, class_name, key, "", packed, len(data))

    def close(self) -> None:
        with writing(self._path), self._stream, self._directory, self._recycler, self._disk:
            self._await_writes(0)
            for tree in self._trees.values():
                tree.finish()
            if self.why_cut:
                self._directory[CUT_KEY] = self.why_cut

    def _await_writes(self, most_left: int) -> None:
        while len(self._writes) > most_left or (self._writes and self._writes[0].done()):
            self._writes.popleft().result()

    def _columns(self, name: str, lists: Lists, separator: str) -> Columns:
        columns = (
            {name: lists.values}
            if isinstance(lists.values, np.ndarray)
            else {f"{name}{separator}{column}": values for column, values in lists.values.items()}
        )
        length = int(np.sum(lists.counts))
        for branch, values in columns.items():
            if values.shape != (length,):
                raise UserError(f"cannot write {self._path}: {branch} has {values.size} values for {length} rows")
            if values.nbytes > MAX_BASKET_BYTES:
                raise UserError(f"cannot write {self._path}: {branch} exceeds the 2 GiB that ROOT allows an entry")
        return columns


def _entry_type(branch: NDArray[Any] | Lists) -> Any:
    if not isinstance(branch, Lists):
        return awkward.type(branch).content
    if isinstance(branch.values, np.ndarray):
        return awkward.types.ListType(_entry_type(branch.values))
    columns = branch.values
    return awkward.types.ListType(
        awkward.types.RecordType([_entry_type(columns[name][:0]) for name in columns], list(columns))
    )
