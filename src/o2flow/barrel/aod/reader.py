"""Reads the tables of any AO2D.root of Run 3 as they are stored, one directory at a time."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.schema import AOD_FORMAT, FRAME_PREFIX, META_DATA, unversioned
from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.cut_files import warn_if_cut
from o2flow.io.formats import CUT_KEY, FORMAT_KEY
from o2flow.io.root.flat_trees import COUNTER_SUFFIX
from o2flow.io.root.reading import open_stored
from o2flow.io.root.stored_file import StoredFile
from o2flow.io.root.stored_tree import StoredTree
from o2flow.io.root.tree_file import OpenFile


class AodFile(OpenFile):
    """`frames` are the names of its directories, in the order in which they lie in the file.

    A table is named without its version, such as O2track_iu or O2trackextra, and the file's latest version is read.
    Indices are not checked.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path), ExitStack() as resources:
            self._file = file = open_stored(resources.enter_context(open_regular_file(self.path)))
            self.is_ours = (stored := file.text(FORMAT_KEY)) is not None
            if self.is_ours:
                AOD_FORMAT.check(stored)
            warn_if_cut(self.path, file.text(CUT_KEY))
            keys = sorted(file.keys.values(), key=lambda key: key.place)
            self.frames = [key.name for key in keys if re.fullmatch(rf"{FRAME_PREFIX}\d+", key.name, re.ASCII)]
            if not self.frames and META_DATA not in file.keys:
                raise FormatError(f"it is no AO2D file (it holds: {', '.join(file.keys) or 'nothing'})")
            self.meta_data = file.texts(META_DATA)
            self._resources = resources.pop_all()
        self._latest: tuple[str, StoredFile, dict[str, str]] | None = None

    def tables(self, frame: str) -> dict[str, str]:
        """Each with the name of its tree."""
        with reading(f"{frame} of {self.path}"):
            return self._directory(frame)[1]

    def branches(self, frame: str, table: str) -> list[str]:
        with reading(f"{frame} of {self.path}"):
            return list(self._tree(frame, table).branches)

    def rows(self, frame: str, table: str) -> int:
        with reading(f"{frame} of {self.path}"):
            return int(self._tree(frame, table).entries)

    def read(self, frame: str, table: str, branches: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """All its branches, or these. A list NAME has all values in one array, and counts them in NAME_size."""
        with reading(f"{frame} of {self.path}"):
            tree = self._tree(frame, table)
            return {name: _column(tree, name) for name in (tree.branches if branches is None else branches)}

    def _directory(self, frame: str) -> tuple[StoredFile, dict[str, str]]:
        if not self._latest or self._latest[0] != frame:
            directory = self._file.directory(frame)
            latest = {unversioned(name): name for name in sorted(directory.keys) if directory.class_of(name) == "TTree"}
            if own := latest.get("O2flowtimeframe"):
                _check_joins(StoredTree(directory, own))
            self._latest = frame, directory, latest
        return self._latest[1:]

    def _tree(self, frame: str, table: str) -> StoredTree:
        directory, trees = self._directory(frame)
        if table not in trees:
            raise FormatError(f"it has no table {table} (it has: {', '.join(trees) or 'none'})")
        return StoredTree(directory, trees[table])


def _check_joins(timeframes: StoredTree) -> None:
    """O2's merger shifts the indices of the directories that it joins, and hadd does not."""
    if timeframes.entries > 1 and (np.diff(_column(timeframes, "fIndexBCs")) <= 0).any():
        raise FormatError("hadd has joined several directories of this name, which spoils their indices")


def _column(tree: StoredTree, name: str) -> NDArray[Any]:
    branch, listed = tree.branch(name), None
    if branch.entries != tree.entries:
        raise FormatError(f"{tree.name}.{name} does not have the {tree.entries} rows of its table")
    if name + COUNTER_SUFFIX in tree.branches:
        counts = _column(tree, name + COUNTER_SUFFIX)
        if counts.dtype.kind not in "iu" or counts.min(initial=0) < 0:
            raise FormatError(f"{tree.name}.{name}{COUNTER_SUFFIX} holds no counts")
        listed = int(counts.sum())
    stored, kind, length = branch.numbers(listed)
    values = np.frombuffer(stored, kind).astype(kind[1:])
    return values.reshape(-1, length) if length > 1 else values
