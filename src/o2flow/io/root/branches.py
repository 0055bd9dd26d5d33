"""What a tree's branches are, and what one call adds to them. Here are the plain ones: numbers and lists of numbers."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.root.layouts import Layout
from o2flow.io.root.pieces import Piece, piece_of
from o2flow.io.root.root_classes import LEAVES

Columns = Mapping[str, NDArray[Any]]

NO_BUFFER_MAP = 1 << 22  # in a branch's bits: its entries hold no pointers to objects

_COUNT = np.dtype(">i4")


class Content(NamedTuple):
    """Some entries of one branch."""

    pieces: list[Piece]
    sizes: Sequence[int] | None = None  # of each entry in bytes, unless the branch has entries of one size
    maximum: int = 0  # of a branch that counts for others


@dataclass(eq=False)
class Branch:
    """`members` are those of its TBranch or TBranchElement that do not change as it fills, and so is `leaf`."""

    class_name: str
    members: dict[str, Any]
    leaf_class: str = ""
    leaf: dict[str, Any] = field(default_factory=dict)
    content: Callable[[Any], Content] | None = None  # from the caller's value; None if it only holds other branches
    has_sizes: bool = False
    counter: "Branch | None" = None
    children: list["Branch"] = field(default_factory=list)

    def walk(self) -> Iterator["Branch"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Value(Protocol):
    """What a caller gives under one name."""

    def __len__(self) -> int:
        """Its entries."""

    def kind(self) -> Hashable:
        """Equal for values that go into the same branches."""

    def branches(self, name: str, separator: str) -> list[Branch]: ...

    def classes(self) -> list[Layout]:
        """Those that a file must describe."""


@dataclass(frozen=True)
class Numbers:
    """A number, or an array of fixed shape, in each entry."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def kind(self) -> Hashable:
        return self.values.dtype.str[1:], self.values.shape[1:]

    def branches(self, name: str, separator: str) -> list[Branch]:
        stored = self.values.dtype.newbyteorder(">")
        return [plain_branch(name, stored, self.values.shape[1:], lambda own: Content([piece_of(own.values, stored)]))]

    def classes(self) -> list[Layout]:
        return []


@dataclass(frozen=True)
class Counted:
    """counts[i] rows in entry i."""

    counts: ArrayLike

    def __len__(self) -> int:
        return len(self._counts)

    @cached_property
    def _counts(self) -> list[int]:
        return np.asarray(self.counts, np.int64).ravel().tolist()

    @cached_property
    def rows(self) -> int:
        return sum(self._counts)

    def count_content(self) -> Content:
        return Content([piece_of(np.array(self._counts, np.int64), _COUNT)], maximum=max(self._counts, default=0))

    def rows_content(self, name: str, piece: Piece) -> Content:
        _, _, rows, row_bytes = piece
        if rows != self.rows:
            raise FormatError(f"{name} has {rows} values for {self.rows} rows")
        counts = self._counts
        return Content([piece], [rows * row_bytes] if len(counts) == 1 else [count * row_bytes for count in counts])


@dataclass(frozen=True)
class Lists(Counted):
    """Several columns make a collection, which shares one counter. Its name may end in the separator already."""

    values: NDArray[Any] | Columns

    @classmethod
    def of(cls, columns: Columns) -> Self:
        """One entry."""
        return cls([len(next(iter(columns.values())))], columns)

    def kind(self) -> Hashable:
        return tuple([(name, each.dtype.kind, each.itemsize, each.ndim) for name, each in self._columns.items()])

    def branches(self, name: str, separator: str) -> list[Branch]:
        name = name.removesuffix(separator)
        counter = counter_branch(f"n{name}", Lists.count_content)

        def column_branch(column: str, stored: np.dtype[Any]) -> Branch:
            full_name = f"{name}{separator}{column}" if column else name

            def content(own: Lists) -> Content:
                return own.rows_content(full_name, piece_of(own._columns[column], stored))

            return plain_branch(full_name, stored, self._columns[column].shape[1:], content, counter)

        return [
            counter,
            *(column_branch(each, values.dtype.newbyteorder(">")) for each, values in self._columns.items()),
        ]

    def classes(self) -> list[Layout]:
        return []

    @cached_property
    def _columns(self) -> Columns:
        return {"": self.values} if isinstance(self.values, np.ndarray) else self.values


def leaf_members(name: str, title: str, dtype: np.dtype[Any] | None, length: int) -> dict[str, Any]:
    """`dtype` is None for an object."""
    number = {"fLenType": dtype.itemsize if dtype else 0, "fIsUnsigned": bool(dtype and dtype.kind == "u")}
    return {"fName": name, "fTitle": title, "fLen": length, "fOffset": 0, "fIsRange": False, **number}


def counter_branch(name: str, content: Callable[[Any], Content] | None) -> Branch:
    counter = plain_branch(name, _COUNT, (), content)
    counter.leaf["fIsRange"] = True
    return counter


def plain_branch(
    name: str,
    stored: np.dtype[Any],
    shape: tuple[int, ...],
    content: Callable[[Any], Content] | None,
    counter: Branch | None = None,
) -> Branch:
    if (signed := stored.str[1:].replace("u", "i")) not in LEAVES:
        raise FormatError(f"{name} has the type {stored}, which no leaf of ROOT holds")
    letter = LEAVES[signed][0]
    title = name + "".join(f"[{each}]" for each in ([counter.members["fName"]] if counter else []) + list(shape))
    code = letter.lower() if stored.kind == "u" else letter
    members = {"fName": name, "fTitle": f"{title}/{code}", "fBits": NO_BUFFER_MAP, "fSplitLevel": 0, "fOffset": 0}
    leaf = leaf_members(name, title, stored, math.prod(shape))
    return Branch("TBranch", members, f"TLeaf{letter}", leaf, content, counter is not None, counter)
