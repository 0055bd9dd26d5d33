"""What the two vertex files share: an entry for each timeframe, and a branch for each number of a table's row."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.provenance import Provenance
from o2flow.io.root.reading import find_branch
from o2flow.io.root.tree_file import TIMING_BRANCHES, TreeFile, timing_branches
from o2flow.io.root.vector_reader import Columns, ListReader
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.table import Table

TREE_NAME = "o2sim"
_DROPPED, _REASON = "Dropped", "reason"


class Collection(NamedTuple):
    """`columns` are the names of the branches behind NAME_, by member. Those of an array end in its index."""

    name: str
    dtype: np.dtype[Any]
    columns: Mapping[str, str]
    small: tuple[str, ...] = ()  # Members that are stored in a byte.

    def views(self, rows: Table) -> Columns:
        views: Columns = {}
        for member in self.dtype.names or ():
            name, values = self.columns.get(member, member), rows[member]
            views |= {name: values} if values.ndim == 1 else {f"{name}{at}": each for at, each in enumerate(values.T)}
        return views

    def stored(self, rows: Table) -> Columns:
        return self.views(rows) | {self.columns.get(each, each): rows[each].astype(np.uint8) for each in self.small}


class CollectionReader:
    def __init__(self, tree: Any, collection: Collection) -> None:
        self._collection, names = collection, collection.views(Table.empty(0, collection.dtype))
        self._lists = {name: ListReader(find_branch(tree, f"{collection.name}_{name}")) for name in names}

    def read(self, entry: int) -> Table:
        values = {name: lists[entry] for name, lists in self._lists.items()}
        rows = Table.empty(len(next(iter(values.values()))), self._collection.dtype)
        for name, view in self._collection.views(rows).items():
            if values[name].shape != view.shape or not np.can_cast(values[name].dtype, view.dtype):
                raise FormatError(f"{self._collection.name}_{name} does not have {len(rows)} values of {view.dtype}")
            view[:] = values[name]
        return rows


def _drop_branches(why: str | None) -> Branches:
    return {_DROPPED: Lists.of({_REASON: np.frombuffer((why or "").encode(errors="replace"), np.uint8)})}


class VertexWriter(RootWriter):
    """O2's layout has O2's classes besides the columns, since those have no place for most of the results."""

    def __init__(self, path: str | Path, own_format: Format, provenance: Provenance, root_layout: str) -> None:
        self._has_classes = RootLayout(root_layout) == RootLayout.O2
        super().__init__(Path(path), own_format, provenance)

    def close(self) -> None:
        try:
            if not self._is_closed and TREE_NAME not in self._trees:
                self.declare(TREE_NAME, {**timing_branches(0, 0, 0), **_drop_branches(None), **self._blank()})
        finally:
            super().close()

    def _add(self, entry: Any, make_branches: Callable[[], Branches]) -> None:
        try:
            branches = make_branches()
        except FormatError as error:
            raise UserError(f"cannot write timeframe {entry.tf_counter} to {self._path}: {error}") from error
        timing = timing_branches(entry.tf_counter, entry.first_orbit, entry.run_number)
        self.extend(TREE_NAME, {**timing, **_drop_branches(entry.why_dropped), **branches})

    @abstractmethod
    def _blank(self) -> Branches: ...


class VertexFile(TreeFile):
    def _find_branches(self, tree: Any) -> None:
        if TIMING_BRANCHES[0] not in tree:
            raise FormatError("o2flow did not write it. O2's own vertex files lack the DCAs and fits that it needs")
        self._timings = np.stack([find_branch(tree, name).array(library="np") for name in TIMING_BRANCHES], axis=1)
        name = f"{_DROPPED}_{_REASON}"  # A track file marks its frames instead.
        self._reasons = ListReader(find_branch(tree, name)) if name in tree else None

    @staticmethod
    def _check(check: Callable[..., None], *arguments: Any) -> None:
        """What it refuses is the file's fault."""
        try:
            check(*arguments)
        except UserError as error:
            raise FormatError(str(error)) from error

    def _timing(self, entry: int) -> tuple[int, int, int]:
        tf_counter, first_orbit, run_number = map(int, self._timings[entry])
        return tf_counter, first_orbit, run_number

    def _why_dropped(self, entry: int) -> str | None:
        return None if self._reasons is None else self._reasons[entry].tobytes().decode(errors="replace") or None
