"""One stored column: O2's metadata record, and the words that it describes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError

WORD = np.dtype(">u4")

Words = NDArray[np.uint32]


class Refusal(UserError):
    """Data that may well be sound, but that this run cannot decode. It is never skipped as damage."""


class Coder(IntEnum):
    """What has written the blocks. Messages hold these numbers."""

    ANS_1_0 = 0
    ANS_0_1 = 1
    OLD_ANS_0_1 = 2  # O2's until September 2023

    @property
    def version(self) -> tuple[int, int]:
        return (1, 0) if self == Coder.ANS_1_0 else (0, 1)

    @property
    def state_bits(self) -> int:
        """A state below 2^this takes another word."""
        return 20 if self == Coder.ANS_1_0 else 31

    @property
    def most_bits(self) -> int:
        """Of a slot."""
        return 20 if self == Coder.ANS_1_0 else 26


class Storage(IntEnum):
    """O2's `opt`."""

    RANS = 0
    ROOT_COMPRESSED = 1
    PLAIN = 2
    EMPTY = 3
    PACKED = 4


class Metadata(NamedTuple):
    """O2's members, in their stored order."""

    streams: int = 0
    length: int = 0
    literals: int = 0
    value_bytes: int = 0
    coder: int = 0
    state_bits: int = 0
    bits: int = 0  # of a slot, or of a packed value
    opt: int = Storage.EMPTY
    min: int = 0
    max: int = 0
    literal_offset: int = 0
    literal_bits: int = 0
    table_words: int = 0
    data_words: int = 0
    literal_words: int = 0

    @property
    def storage(self) -> Storage:
        return Storage(self.opt & 0xFF)

    @property
    def words(self) -> int:
        return self.table_words + self.data_words + self.literal_words

    @property
    def needs_dictionary(self) -> bool:
        return self.storage == Storage.RANS and self.length > 0 and not self.table_words

    def check(self) -> None:
        """The properties need this."""
        if self.opt & 0xFF > max(Storage):
            raise FormatError(f"its opt is {self.opt & 0xFF}, which is no known way to store a column")
        if (least := min(self.table_words, self.data_words, self.literal_words)) < 0:
            raise FormatError(f"its metadata has a negative number of words, {least}")


# O2's names for the members of Metadata, and their types.
_MEMBERS = {"nStreams": "u1", "messageLength": ">u8", "nLiterals": ">u8", "messageWordSize": "u1", "coderType": "u1"}
_MEMBERS |= {"streamSize": "u1", "probabilityBits": "u1", "opt": ">i4", "min": ">i4", "max": ">i4"}
_MEMBERS |= {"literalsPackingOffset": ">i4", "literalsPackingWidth": "u1"}
_MEMBERS |= {"nDictWords": ">i4", "nDataWords": ">i4", "nLiteralWords": ">i4"}
_FIELDS = dict(zip(_MEMBERS, Metadata._fields, strict=True))
_LATER_MEMBERS = {"nStreams", "literalsPackingOffset", "literalsPackingWidth"}  # The old coder lacks them.
_BYTE_COUNT_FLAG = 0x40000000

Members = Mapping[str, str]
# By class version, for what has no streamers: messages, and o2flow's own files.
KNOWN_MEMBERS: Mapping[int, Members] = {
    2: {name: dtype for name, dtype in _MEMBERS.items() if name not in _LATER_MEMBERS},
    3: _MEMBERS,
}


class Block(NamedTuple):
    metadata: Metadata
    words: Words  # the table, the data and the literals, big-endian as in the file

    def parts(self) -> list[Words]:
        return split_words(self.words, [self.metadata.table_words, self.metadata.data_words])


EMPTY_BLOCK = Block(Metadata(), np.zeros(0, WORD))


def split_words(words: Words, counts: Sequence[int]) -> list[Words]:
    """A part of each length, and then the rest. It takes a tenth of np.split's time."""
    return [words[first:end] for first, end in pairwise([0, *accumulate(counts), None])]


@lru_cache(8)
def _record_of(*members: tuple[str, str]) -> np.dtype[np.void]:
    return np.dtype([("size", ">u4"), ("version", ">u2"), ("members", list(members))])


def _members_of(stored: bytes, versions: Mapping[int, Members]) -> Members:
    if (version := int.from_bytes(stored[4:6])) not in versions:
        raise FormatError(f"metadata has class version {version}, which no streamer describes")
    if lacking := [name for name in KNOWN_MEMBERS[2] if name not in versions[version]]:
        raise Refusal(f"metadata of class version {version} has no {lacking[0]}, as all CTFs since November 2021 have")
    return versions[version]


def is_of_old_coder(stored: bytes, versions: Mapping[int, Members]) -> bool:
    return "nStreams" not in _members_of(stored, versions)


def parse_metadata(stored: bytes, versions: Mapping[int, Members] = KNOWN_MEMBERS) -> list[Metadata]:
    """From the records as ROOT streams them."""
    members = _members_of(stored, versions)
    record, names = _record_of(*members.items()), [name for name in members if name in _FIELDS]
    if len(stored) % record.itemsize:
        raise FormatError(f"metadata has {len(stored)} bytes, which are no records of {record.itemsize} each")
    fields, rows = [_FIELDS[name] for name in names], np.frombuffer(stored, record)["members"][names].tolist()
    return [Metadata(**dict(zip(fields, row, strict=True))) for row in rows]


def stream_metadata(records: Sequence[Metadata], version: int = 3) -> bytes:
    members = KNOWN_MEMBERS[version]
    record, rows = _record_of(*members.items()), map(attrgetter(*(_FIELDS[name] for name in members)), records)
    return np.array([(_BYTE_COUNT_FLAG | record.itemsize - 4, version, row) for row in rows], record).tobytes()


@contextmanager
def naming(place: str, separator: str = ": ", only: type[UserError] | None = None) -> Iterator[None]:
    """Puts the place ahead of what is wrong there: of damage and of refusals, or only of one kind."""
    try:
        yield
    except (FormatError, Refusal) as error:
        if only and not isinstance(error, only):
            raise
        raise type(error)(f"{place}{separator}{error}") from None


def naming_column(name: str) -> AbstractContextManager[None]:
    return naming(f"column {name}")
