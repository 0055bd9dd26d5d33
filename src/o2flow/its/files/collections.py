"""O2's vectors of objects, which its ITS files hold as one branch for each member."""

from collections.abc import Callable, Mapping
from typing import Any

import uproot

from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError
from o2flow.io.root.reading import find_list_branch, view_list
from o2flow.io.root.writer import Lists
from o2flow.messages.table import Rows

# Our field, then O2's member and its stored type.
Members = Mapping[str, tuple[str, str]]

FRAME_MEMBERS = {
    "orbit": ("mBCData.orbit", "u4"),
    "bc": ("mBCData.bc", "u2"),
    "first": ("mROFEntry.mFirstEntry", "i4"),
    "count": ("mROFEntry.mEntries", "i4"),
}
RAW_BYTES = uproot.AsJagged(uproot.AsDtype("u1"))


class Collection:
    def __init__(self, tree: Any, name: str, members: Members) -> None:
        self.name = name
        self._branches = {
            field: find_list_branch(tree, f"{name}.{member}", dtype) for field, (member, dtype) in members.items()
        }

    def length(self, entry: int, field: str) -> int:
        """It reads just that field."""
        return len(view_list(self._branches[field], entry))

    def read(self, entry: int, make_rows: Callable[[int], Any]) -> Any:
        columns = {field: view_list(branch, entry) for field, branch in self._branches.items()}
        if len(lengths := sorted({len(column) for column in columns.values()})) > 1:
            raise FormatError(f"the branches of {self.name} disagree on their length: {lengths}")
        rows = make_rows(lengths[0])
        for field, column in columns.items():
            rows[field] = column
        return rows


def as_lists(rows: Rows, members: Members) -> Lists:
    """One entry of such a collection."""
    columns = {member: rows[field].astype(dtype, copy=False) for field, (member, dtype) in members.items()}
    return Lists([len(rows)], columns)


def layer_suffixes(tree: Any, frames_name: str) -> list[str]:
    """What the names of the branches end in: _0 to _6 if the readout is staggered, and else nothing."""
    if f"{frames_name}_0.{FRAME_MEMBERS['bc'][0]}" not in tree:
        return [""]
    return [f"_{layer}" for layer in range(len(load_detector().layers))]
