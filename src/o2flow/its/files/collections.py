"""O2's vectors of objects in its ITS files, as our records. The column layout has a plain branch for each member."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from o2flow.errors import FormatError
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.layouts import member_types
from o2flow.io.root.vector_reader import VectorReader
from o2flow.io.root.writer import Lists, Vectors
from o2flow.its.records import EVENT_FRAMES, ITS_LAYERS, Records
from o2flow.messages.table import Rows

# Our field, then O2's member and its type.
Members = Mapping[str, tuple[str, DTypeLike]]


def members_of(class_name: str, **paths: str) -> Members:
    types = member_types(class_name, O2_CLASSES)
    return {field: (path, types[path].newbyteorder("=")) for field, path in paths.items()}


_FRAME, _EVENT = "o2::itsmft::ROFRecord", "o2::itsmft::MC2ROFRecord"
FRAME_MEMBERS = members_of(
    _FRAME, orbit="mBCData.orbit", bc="mBCData.bc", first="mROFEntry.mFirstEntry", count="mROFEntry.mEntries"
)
EVENT_MEMBERS = members_of(_EVENT, event="eventRecordID", first_frame="rofRecordID", min_rof="minROF", max_rof="maxROF")


class Collection:
    def __init__(self, tree: Any, name: str, members: Members) -> None:
        self.name, self._members = name, members
        self._vectors = VectorReader(tree, name, dict(members.values()))

    def length(self, entry: int, field: str) -> int:
        """It reads just that field."""
        return len(self._vectors.member(entry, self._members[field][0]))

    def read(self, entry: int, make_rows: Callable[[int], Any]) -> Any:
        columns = self._vectors.read(entry)
        rows = make_rows(len(next(iter(columns.values()))))
        for field, (member, _) in self._members.items():
            rows[field] = columns[member]
        return rows


class EventFrames:
    """The MC2ROF records, which not every file with MC labels has."""

    def __init__(self, tree: Any, name: str) -> None:
        self._records = Collection(tree, name, EVENT_MEMBERS) if _has(tree, name, EVENT_MEMBERS) else None

    def read(self, entry: int) -> Records | None:
        return self._records.read(entry, partial(np.empty, dtype=EVENT_FRAMES)) if self._records else None


def as_lists(rows: Rows, members: Members) -> Lists:
    """One entry of the column layout."""
    columns = {member: rows[field].astype(dtype, copy=False) for field, (member, dtype) in members.items()}
    return Lists([len(rows)], columns)


def as_vector(class_name: str, rows: Rows, members: Members, **others: Any) -> Vectors:
    """One entry of O2's layout. `others` are the members that the rows lack."""
    columns = {member: rows[field] for field, (member, _) in members.items()}
    return Vectors(class_name, [len(rows)], columns | others, O2_CLASSES)


def number_vector(element: str, values: Records) -> Vectors:
    return Vectors(element, [len(values)], values)


def frame_vector(frames: Records, bits: Records | int = 0) -> Vectors:
    check_fit("the bunch crossing of a frame", frames["bc"], 16)
    return as_vector(_FRAME, frames, FRAME_MEMBERS, mROFrame=np.arange(len(frames)), mBits=bits)


def event_vector(records: Records) -> Vectors:
    return as_vector(_EVENT, records, EVENT_MEMBERS)


def check_fit(what: str, values: Records, bits: int) -> None:
    for value in int(values.min(initial=0)), int(values.max(initial=0)):
        if not 0 <= value < 2**bits:
            raise FormatError(f"{what} is {value}, and O2's classes hold 0 to {2**bits - 1}")


def layer_suffixes(tree: Any, frames_name: str) -> list[str]:
    """What the names of the branches end in: _0 to _6 if the readout is staggered, and else nothing."""
    return [f"_{layer}" for layer in range(ITS_LAYERS)] if _has(tree, f"{frames_name}_0", FRAME_MEMBERS) else [""]


def _has(tree: Any, name: str, members: Members) -> bool:
    return name in tree or any(f"{name}.{member}" in tree for member, _ in members.values())
