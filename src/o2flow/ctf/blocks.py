"""One stored column: O2's metadata record, and the words that it describes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import constant
from o2flow.errors import FormatError

WORD = np.dtype(">u4")
STATE_BITS = constant("ctf::kStateBits")
METADATA_VERSION = 3

Words = NDArray[np.uint32]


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

    def check(self) -> None:
        """The two properties need this."""
        if self.opt & 0xFF > max(Storage):
            raise FormatError(f"its opt is {self.opt & 0xFF}, which is no known way to store a column")
        if (least := min(self.table_words, self.data_words, self.literal_words)) < 0:
            raise FormatError(f"its metadata has a negative number of words, {least}")


_MEMBER_TYPES = ["u1", ">u8", ">u8", "u1", "u1", "u1", "u1", ">i4", ">i4", ">i4", ">i4", "u1", ">i4", ">i4", ">i4"]
_RECORD = np.dtype(
    [("size", ">u4"), ("version", ">u2"), ("members", list(zip(Metadata._fields, _MEMBER_TYPES, strict=True)))]
)
_BYTE_COUNT_FLAG = 0x40000000


class Block(NamedTuple):
    metadata: Metadata
    words: Words  # the table, the data and the literals, big-endian as in the file

    def parts(self) -> list[Words]:
        return np.split(self.words, np.cumsum([self.metadata.table_words, self.metadata.data_words]))


EMPTY_BLOCK = Block(Metadata(), np.zeros(0, WORD))


def parse_metadata(stored: bytes) -> list[Metadata]:
    """From the records as ROOT streams them."""
    if (version := int.from_bytes(stored[4:6])) != METADATA_VERSION:
        raise FormatError(f"metadata has class version {version}, and o2flow reads version {METADATA_VERSION}")
    if len(stored) % _RECORD.itemsize:
        raise FormatError(f"metadata has {len(stored)} bytes, which are no records of {_RECORD.itemsize} each")
    return [Metadata(*members) for members in np.frombuffer(stored, _RECORD)["members"].tolist()]


def stream_metadata(records: list[Metadata]) -> bytes:
    size = _BYTE_COUNT_FLAG | _RECORD.itemsize - 4
    return np.array([(size, METADATA_VERSION, record) for record in records], _RECORD).tobytes()


@contextmanager
def naming(place: str, separator: str = ": ") -> Iterator[None]:
    """Puts the place ahead of what is wrong there."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}{separator}{error}") from None


def naming_column(name: str) -> AbstractContextManager[None]:
    return naming(f"column {name}")
