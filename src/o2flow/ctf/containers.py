"""The branches in which O2 stores a detector's header, metadata and blocks, in a CTF and in a dictionary alike."""

import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.ctf.blocks import (
    EMPTY_BLOCK,
    KNOWN_MEMBERS,
    Coder,
    Members,
    Metadata,
    Refusal,
    is_of_old_coder,
    parse_metadata,
)
from o2flow.ctf.branch_entries import BranchEntries
from o2flow.ctf.encoded import DictionaryStamp, Encoded, Layout
from o2flow.errors import FormatError
from o2flow.io.numbers import converted
from o2flow.io.root.layouts import NUMBER_TYPES, Member
from o2flow.io.root.stored_file import StoredFile
from o2flow.io.root.stored_streamers import layouts_in
from o2flow.io.root.stored_tree import Branch, StoredTree

STAMP_FIELDS = {"dictTimeStamp": "u4", "majorVersion": "u1", "minorVersion": "u1"}  # as DictionaryStamp has them
METADATA_CLASS = "o2::ctf::Metadata"

_METADATA_BRANCH = re.compile(r"(\w+)_wrapper\.mMetadata\[(\d+)\]")


def numbers_of(branch: Branch) -> NDArray[Any]:
    """One for each entry."""
    stored, dtype, length = branch.numbers()
    if length != 1:
        raise FormatError(f"branch {branch.name} has {length} numbers in each entry, and not one")
    return np.frombuffer(stored, dtype).astype(dtype[1:])


def block_counters(record: Metadata) -> dict[str, int]:
    """The members of O2's Block, but for its payload."""
    parts = {"nDict": record.table_words, "nData": record.data_words, "nLiterals": record.literal_words}
    return {**parts, "nStored": record.words}


class Containers:
    """A container has its detector's name, or `ITS_0` to `ITS_6` for staggered layers. It counts its own entries."""

    def __init__(self, tree: StoredTree, descriptor: int | None = None) -> None:
        """`descriptor` is that of the file, if it is local."""
        self.branches, self._tree_name = tree.branches, tree.name
        self.numbers = cache(lambda name: numbers_of(tree.branch(name)))
        self._entries = cache(lambda name: BranchEntries(tree.branch(name), descriptor))
        self._metadata_versions = cache(lambda: _metadata_versions(tree.file))
        found = filter(None, map(_METADATA_BRANCH.fullmatch, self.branches))
        self._slots = {each[1]: int(each[2]) for each in found}
        self.names_of, self._wrapper_branches = cache(self._find_names), cache(self._find_wrapper_branches)
        self._streamed_metadata = lru_cache(len(self._slots))(self._read_metadata)

    def _find_names(self, detector: str) -> list[str]:
        return sorted(name for name in self._slots if name.partition("_")[0] == detector) or [detector]

    def checked_names(self, layout: Layout) -> list[str]:
        names, layers = self.names_of(layout.detector), [f"{layout.detector}_{each}" for each in range(layout.layers)]
        if names != [layout.detector] and (names != layers or layout.layers == 1):
            raise Refusal(f"it is split into {', '.join(names)}, which is no split that o2flow knows")
        return names

    def number(self, branch: str, dtype: str, entry: int, default: Any = None) -> Any:
        if default is not None and branch not in self.branches:
            return default
        if entry >= len(values := self.numbers(branch)):
            raise FormatError(f"branch {branch} has {len(values)} entries, and lacks number {entry}")
        if values.dtype == dtype:
            return values.item(entry)
        return converted(branch, values[entry : entry + 1], dtype).item()

    def field(self, name: str, field: str, dtype: str, entry: int, default: Any = None) -> Any:
        return self.number(f"{name}_wrapper.mHeader.{field}", dtype, entry, default)

    def stamp(self, name: str, entry: int) -> DictionaryStamp:
        if not (seconds := self.field(name, "dictTimeStamp", "u4", entry)):
            return DictionaryStamp()
        return DictionaryStamp(
            seconds, *(self.field(name, f"{part}Version", "u1", entry) for part in ("major", "minor"))
        )

    def metadata(self, name: str, entry: int) -> list[Metadata]:
        return parse_metadata(self._streamed_metadata(name, entry), self._metadata_versions())

    def wrapper_members(self, name: str, entry: int) -> dict[str, Any]:
        """As they are stored, by the name of their branch."""
        members = {key: self.numbers(key).item(entry) for key in self._wrapper_branches(name)}
        return members | {f"{name}_wrapper.mMetadata": self._streamed_metadata(name, entry)}

    def _find_wrapper_branches(self, name: str) -> list[str]:
        """Those that hold numbers."""
        return [
            key
            for key, branch in self.branches.items()
            if key.startswith(f"{name}_wrapper.") and not branch.parts and not _METADATA_BRANCH.fullmatch(key)
        ]

    def check_block_counters(self, name: str, metadata: list[Metadata], entry: int) -> None:
        """Only O2's reader needs them."""
        for slot, record in enumerate(metadata):
            for counter, wanted in block_counters(record).items():
                if (found := self.number(branch := f"{name}_block.{slot}.{counter}", "i4", entry)) != wanted:
                    raise FormatError(f"{branch} is {found}, but its metadata announces {wanted}")

    def payloads(self, name: str, slot: int) -> BranchEntries:
        return self._entries(f"{name}_block.{slot}.payload")

    def count_slots(self, name: str, layout: Layout) -> int:
        if name not in self._slots:
            raise FormatError(f"the tree {self._tree_name!r} has no branch {name}_wrapper.mMetadata")
        if (slots := self._slots[name]) not in (len(layout.columns), layout.older_slots or None):
            raise Refusal(f"it has {slots} columns, and o2flow knows the meaning of {len(layout.columns)}")
        return slots

    def checked_metadata(self, name: str, layout: Layout, entry: int) -> list[Metadata]:
        """The slots that an older file lacks are empty."""
        lacking = len(layout.columns) - self.count_slots(name, layout)
        layout.check(metadata := self.metadata(name, entry) + [Metadata()] * lacking)
        return metadata

    def describe(self, name: str, layout: Layout, entry: int) -> Encoded:
        """Without its words."""
        coder, metadata = self._coder(name, entry), self.checked_metadata(name, layout, entry)
        stored = len(self.names_of(layout.detector))
        if (announced := self.field(name, "maxStreams", "u4", entry, stored)) != stored:
            raise Refusal(f"header: maxStreams is {announced}, but the file has branches for {stored}")
        fields = {
            field: self.field(name, field, dtype, entry, layout.defaults.get(field))
            for field, dtype in layout.fields.items()
        }
        return Encoded(layout, fields, metadata, EMPTY_BLOCK.words, coder=coder, stamp=self.stamp(name, entry))

    def _coder(self, name: str, entry: int) -> Coder:
        major, minor = (
            self.number(f"{name}_wrapper.mANSHeader.{part}Version", "u1", entry) for part in ("major", "minor")
        )
        if (major, minor) == Coder.ANS_1_0.version:
            return Coder.ANS_1_0
        if (major, minor) != Coder.ANS_0_1.version:
            raise Refusal(f"columns have ANS version {major}.{minor}, and o2flow reads 0.1 and 1.0")
        is_old = is_of_old_coder(self._streamed_metadata(name, entry), self._metadata_versions())
        return Coder.OLD_ANS_0_1 if is_old else Coder.ANS_0_1

    def _read_metadata(self, name: str, entry: int) -> bytes:
        return self._entries(f"{name}_wrapper.mMetadata[{self._slots.get(name, '')}]").read(entry)


def _metadata_versions(file: StoredFile) -> dict[int, Members]:
    layouts = layouts_in(file, METADATA_CLASS)
    return {each.version: dict(map(_member, each.members)) for each in layouts} or dict(KNOWN_MEMBERS)


def _member(member: Member) -> tuple[str, str]:
    if member.length or member.type not in NUMBER_TYPES or NUMBER_TYPES[member.type].kind == "f":
        raise Refusal(f"metadata has the member {member.name}, which is no whole number")
    return member.name, NUMBER_TYPES[member.type].str
