"""The one writer of ROOT files. Threads compress and write the baskets."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.access import writing
from o2flow.io.formats import CUT_KEY, Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.branches import Branch, Lists, Numbers, Value
from o2flow.io.root.class_branches import Objects, Vectors
from o2flow.io.root.compression import Compression
from o2flow.io.root.flat_trees import Filled, FlatTree, write_directory
from o2flow.io.root.layouts import Layout, Layouts, plain_name
from o2flow.io.root.pieces import Piece, raw_piece
from o2flow.io.root.records import RecordFile, key_length, key_names
from o2flow.io.root.root_classes import ROOT_CLASSES
from o2flow.io.root.streamers import streamers_of
from o2flow.io.root.streaming import Instance, Stream
from o2flow.io.root.tree import Tree, write_baskets
from o2flow.io.root.tree_file import OpenFile

__all__ = ["Branches", "Compression", "Lists", "Objects", "RootWriter", "Vectors"]

Branches = Mapping[str, NDArray[Any] | Value]

_TEXT_TITLE = "Collectable string class"


class RootWriter(OpenFile):
    """A new file. 'folder/name' lies in a directory. A failed write is reported by a later call, or by `close`."""

    def __init__(
        self,
        path: Path,
        file_format: Format | None,
        provenance: Provenance = VERSION_ONLY,
        compression: Compression = Compression.LZ4,
    ) -> None:
        self._path, self._compression = path, compression
        self.why_cut: str | None = None  # for `close` to record
        self._trees: dict[str, tuple[Tree, dict[str, tuple[Hashable, list[Branch]]]]] = {}
        self._classes: dict[tuple[str, int], Layout] = {}
        self._flat_trees: set[FlatTree] = set()
        self._is_closed = False
        with self._writing():
            self._file = RecordFile(path)
        for key, text in file_format.labels(provenance).items() if file_format else ():
            self.store_text(key, text)

    def declare(self, tree_name: str, example: Branches, separator: str = "_", title: str = "") -> None:
        """Makes a tree with these branches and no entries. A collection's columns are named with the separator."""
        folder, _, name = tree_name.rpartition("/")
        values = _values(example)
        with self._writing():
            made = {key: value.branches(key, separator) for key, value in values.items()}
            directory = self._file.directory(folder)
        tops = [branch for own in made.values() for branch in own]
        tree = Tree(name, title, tops, directory.place)
        fed = {key: [each for top in own for each in top.walk() if each.content] for key, own in made.items()}
        self._trees[tree_name] = tree, {key: (value.kind(), fed[key]) for key, value in values.items()}
        self._describe([each for value in values.values() for each in value.classes()])

    def extend(self, tree_name: str, branches: Branches, separator: str = "_") -> None:
        """Adds entries, and keeps no reference to them. A tree that is not declared gets their layout."""
        if tree_name not in self._trees:
            self.declare(tree_name, branches, separator)
        (tree, declared), values = self._trees[tree_name], _values(branches)
        with self._writing():
            entries = _checked_entries(values, {key: kind for key, (kind, _) in declared.items()})
            contents = [each.content(values[key]) for key, (_, fed) in declared.items() for each in fed if each.content]
            write_baskets(self._file, tree.take(contents, entries), self._compression)

    def store(self, key: str, class_name: str, value: Any, layouts: Layouts = (), title: str = "") -> None:
        """Adds an object, given as streaming.py says or as its finished bytes, and the streamers of its classes."""
        folder, _, name = key.rpartition("/")
        names = key_names(class_name, name, title)
        stream = Stream([*layouts, *ROOT_CLASSES], key_length(names))
        with self._writing():
            directory = self._file.directory(folder)
            if not isinstance(value, bytes):
                stream.object(class_name, value)
            pieces = [raw_piece(value)] if isinstance(value, bytes) else stream.pieces()
            directory.keys[name] = self._add_record(names, pieces, directory.place)
        self._describe(layouts if isinstance(value, bytes) else list(stream.used.values()))

    def store_text(self, key: str, text: str) -> None:
        self.store(key, "TObjString", {"fString": text}, title=_TEXT_TITLE)

    def store_map(self, key: str, texts: Mapping[str, str]) -> None:
        self.store(key, "TMap", [Instance("TObjString", {"fString": text}) for pair in texts.items() for text in pair])

    def store_trees(self, folder: str, trees: Sequence[Filled]) -> None:
        """Adds a whole directory at the top, and keeps no reference to its values."""
        with self._writing():
            write_directory(self._file, folder, trees, self._compression)
        for tree, _, _ in trees:
            if tree not in self._flat_trees:
                self._flat_trees.add(tree)
                self._describe(tree.classes)

    def finish_tree(self, tree_name: str) -> None:
        """Frees its memory. `close` does this for the rest."""
        tree, _ = self._trees.pop(tree_name)
        with self._writing():
            write_baskets(self._file, tree.release(), self._compression)
        self.store(tree_name, "TTree", tree.record(self._compression), title=tree.title)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with self._writing(), closing(self._file.disk):
            for name in list(self._trees):
                self.finish_tree(name)
            if self.why_cut:
                self.store_text(CUT_KEY, self.why_cut)
            names, place = key_names("TList", "StreamerInfo", "Doubly linked list"), self._file.disk.end
            stream, classes = Stream(ROOT_CLASSES, key_length(names)), list(self._classes.values())
            stream.object("TList", streamers_of(classes, [*classes, *ROOT_CLASSES]))
            self._add_record(names, stream.pieces(), self._file.directory("").place)
            self._file.finish(place)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with writing(self._path):
                yield
        except FormatError as error:
            raise UserError(f"cannot write {self._path}: {error}") from error

    def _describe(self, classes: Layouts) -> None:
        self._classes = {(plain_name(each.name), each.version): each for each in classes} | self._classes

    def _add_record(self, names: bytes, pieces: list[Piece], directory_place: int) -> bytes:
        """Descriptions repeat themselves, so they are compressed also where baskets are not."""
        return self._file.add(names, pieces, directory_place, Compression.ZSTD)


def _values(branches: Branches) -> dict[str, Value]:
    return {name: Numbers(value) if isinstance(value, np.ndarray) else value for name, value in branches.items()}


def _checked_entries(values: Mapping[str, Value], kinds: Mapping[str, Hashable]) -> int:
    found = {name: value.kind() for name, value in values.items()}
    if found != kinds:
        name = min(name for name, _ in found.items() ^ kinds.items())
        raise FormatError(f"these entries differ from the first ones in the branch {name}")
    if len(lengths := {len(value) for value in values.values()}) != 1:
        raise FormatError(f"its branches get different numbers of entries: {sorted(lengths)}")
    return lengths.pop()
