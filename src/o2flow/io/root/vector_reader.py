"""Branches that hold a vector of numbers or of objects for each entry, read as columns."""

import bisect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.layouts import BASE, NUMBER_TYPES, Layout, Layouts, Member, named, stored_layouts, vector_element
from o2flow.io.root.objects import BY_MEMBER, find_layout
from o2flow.io.root.reading import find_branch, find_list_branch, raw_bytes

Columns = dict[str, NDArray[Any]]


class ListReader:
    """A branch's lists of numbers by entry, in either byte order. Any number of threads may read."""

    def __init__(self, branch: Any, interpretation: Any = None) -> None:
        self._branch, self._interpretation, self._borders = branch, interpretation, branch.entry_offsets
        self._latest: tuple[int, Any] = -1, None  # small entries share a basket, which is unpacked only once

    def __getitem__(self, entry: int) -> NDArray[Any]:
        number = bisect.bisect_right(self._borders, entry) - 1
        start, stop = self._borders[number : number + 2]
        if stop - start == 1:
            return self._view_alone(number)
        if (latest := self._latest)[0] != number:
            self._latest = latest = number, self._branch.array(self._interpretation, start, stop, library="np")
        return np.asarray(latest[1][entry - start])

    def _view_alone(self, number: int) -> NDArray[Any]:
        """The only entry of this basket, without a copy, and so in the file's byte order."""
        branch, basket = self._branch, self._branch.basket(number)
        lists = (self._interpretation or branch.interpretation).basket_array(
            basket.data, basket.byte_offsets, basket, branch, branch.context, basket.member("fKeylen"), None, {}
        )
        if len(lists) != 1:
            raise FormatError(f"it is damaged (a basket of {branch.name!r} has {len(lists)} entries, not 1)")
        return np.asarray(lists[0])


class _InWholeObjects:
    """A number in a member that ROOT does not split, such as a track's PID."""

    def __init__(self, branch: Any, path: str) -> None:
        self._name, self._path, self._bytes = (
            branch.name,
            ".".join(path.split(".")[-2:]),
            ListReader(branch, raw_bytes()),
        )
        self._layouts = list(stored_layouts(branch.file))
        self._member = named(branch.member("fClassName"), self._layouts).members[branch.member("fID")]

    def __getitem__(self, entry: int) -> NDArray[Any]:
        if not len(stored := self._bytes[entry]):
            return stored
        content, count = Cursor(stored.data, self._name), len(stored) // (4 + int.from_bytes(stored[1:4]))
        return dict(_by_object(content, self._member, self._layouts, count))[self._path]


class VectorReader:
    """Members of the objects in a vector, split or not. Plain branches with the names of its parts will do too.

    `types` has those that are wanted, by their paths as `member_types` gives them. One that is `optional` is left out
    where the file's version of the class lacks it.
    """

    def __init__(self, tree: Any, name: str, types: Mapping[str, DTypeLike], optional: Collection[str] = ()) -> None:
        self._name, self._optional = name, optional
        self._types = {path: np.dtype(dtype).newbyteorder(">") for path, dtype in types.items()}
        self._parts: dict[str, ListReader | _InWholeObjects] = {}
        if name in tree and not tree[name].branches:
            branch = find_branch(tree, name)
            if not (element := vector_element(str(branch.member("fClassName", none_if_missing=True)))):
                raise FormatError(f"branch {name!r} holds {branch.typename}, not a vector of objects")
            self._whole, self._element = ListReader(branch, raw_bytes()), element
            self._layouts = list(stored_layouts(tree.file))
            return
        for path, dtype in self._types.items():
            part = "".join([name, ".", path, *(f"[{length}]" for length in dtype.shape)])
            if part not in tree and "." in path and (owner := part.rpartition(".")[0]) in tree:
                self._parts[path] = _InWholeObjects(find_branch(tree, owner), path)
            elif path not in optional or part in tree:
                self._parts[path] = ListReader(find_list_branch(tree, part, dtype.newbyteorder("=")))

    def member(self, entry: int, path: str) -> NDArray[Any]:
        return self._parts[path][entry] if self._parts else self.read(entry)[path]

    def read(self, entry: int) -> Columns:
        """Views of the file's baskets, in either byte order."""
        if not self._parts:
            return self._chosen(unsplit_columns(self._whole[entry].data, self._element, self._layouts))
        columns = {path: part[entry] for path, part in self._parts.items()}
        if len(lengths := sorted({len(column) for column in columns.values()})) > 1:
            raise FormatError(f"the branches of {self._name} disagree on their length: {lengths}")
        return columns

    def _chosen(self, stored: Columns | None) -> Columns:
        if stored is None:
            return {path: np.zeros(0, dtype) for path, dtype in self._types.items()}
        for path, dtype in self._types.items():
            if path not in stored and path not in self._optional:
                raise FormatError(f"the objects in {self._name} have no member {path}")
            if path in stored and (kind := np.dtype((stored[path].dtype, stored[path].shape[1:]))) != dtype:
                raise FormatError(f"{self._name}.{path} holds {kind}, not {dtype}")
        return {path: stored[path] for path in self._types if path in stored}


def unsplit_columns(data: bytes | memoryview, class_name: str, layouts: Layouts) -> Columns | None:
    """Of one streamed vector, or None if it is empty. Its class may hold numbers, their arrays, and other such."""
    whole = Cursor(data, f"a vector of {class_name}")
    content = whole.sized(whole.name)
    whole.finish()
    layout = find_layout(content, class_name, layouts) if content.integer(2) & BY_MEMBER else None
    columns = None
    if count := content.integer(4):
        if layout:
            columns = dict(_by_member(content, layout, layouts, count))
        else:
            columns = dict(_by_object(content, Member(class_name, BASE), layouts, count))
    content.finish()
    return columns


def _by_member(content: Cursor, layout: Layout, layouts: Layouts, count: int) -> Iterator[tuple[str, NDArray[Any]]]:
    for member in layout.members:
        if member.type == BASE:  # it has no version here
            yield from _by_member(content, named(member.name, layouts), layouts, count)
        else:
            yield from _by_object(content, member, layouts, count)


def _by_object(content: Cursor, member: Member, layouts: Layouts, count: int) -> Iterator[tuple[str, NDArray[Any]]]:
    """So many values in a row. The first shows where their numbers lie, and all must have its sizes and versions."""
    first = Cursor(content.rest, content.name)
    numbers = list(_numbers(first, member, layouts, 0))
    size = len(content.rest) - len(first.rest)
    rows, is_header = content.array("u1", count * size).reshape(count, size), np.ones(size, bool)
    for _, start, dtype in numbers:
        is_header[start : start + dtype.itemsize] = False
    if (rows[:, is_header] != rows[0, is_header]).any():
        raise FormatError(f"the objects in {content.name} differ in the size or version of {member.name}")
    for path, start, dtype in numbers:
        yield path, rows[:, start : start + dtype.itemsize].view(dtype.base).reshape(count, *dtype.shape)


def _numbers(content: Cursor, member: Member, layouts: Layouts, start: int) -> Iterator[tuple[str, int, np.dtype[Any]]]:
    """Steps over one value that begins at `start`, and gives the path, place and type of each number in it."""
    if dtype := NUMBER_TYPES.get(member.type):
        dtype = np.dtype((dtype, (member.length,) if member.length else ()))
        content.take(dtype.itemsize)
        yield member.name, start, dtype
        return
    class_name, prefix = (member.name, "") if member.type == BASE else (member.type, f"{member.name}.")
    end = start + len(content.rest)
    block = content.sized(class_name)
    end -= len(content.rest)
    for part in find_layout(block, class_name, layouts).members:
        for path, place, dtype in _numbers(block, part, layouts, end - len(block.rest)):
            yield prefix + path, place, dtype
    block.finish()
