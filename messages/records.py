"""A timeframe as it leaves its workflow, for a file or a proxy: a header, and a checksummed payload for each array.

Unlike the headers inside a workflow, this format is stored and its bytes may be anybody's, so every field is checked.
Other programs read it too, so a table is stored as its records.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
from xxhash import xxh3_64_intdigest as checksum

from o2flow.errors import FormatError
from o2flow.messages.arrays import Array, decode_dtype, encode_dtype, payload_bytes, view_payload
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

RECORD_VERSION = 1
MAX_HEADER_BYTES = 1 << 20
_MAGIC = "o2flow-timeframe"
_MAX_DTYPE_CHARACTERS = 1 << 14
_TIMING_BITS = Timing(32, 32, 32, 63)


class Timeframe(NamedTuple):
    timing: Timing
    arrays: Mapping[DataType, Array | Table]
    why_dropped: str | None = None


class RecordPart(NamedTuple):
    data_type: DataType
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    checksum: int


class RecordHeader(NamedTuple):
    sequence: int  # how many timeframes the file or the connection has had before
    timing: Timing | None  # None ends the stream
    parts: tuple[RecordPart, ...] = ()
    why_dropped: str | None = None  # at the end of the stream: why that is cut


def encode_record(sequence: int, timeframe: Timeframe | None, why_cut: str | None = None) -> tuple[bytes, list[Array]]:
    """The header and the payloads. Without a timeframe, it is the record that ends the stream, perhaps early."""
    timing, arrays, why_dropped = timeframe or (None, {}, why_cut)
    payloads = [payload_bytes(array) for array in arrays.values()]
    parts = [
        (str(data_type), encode_dtype(array.dtype), array.shape, array.nbytes, checksum(payload.data))
        for (data_type, array), payload in zip(arrays.items(), payloads, strict=True)
    ]
    body = msgpack.packb((sequence, timing, parts, why_dropped))
    header: bytes = msgpack.packb((_MAGIC, RECORD_VERSION, body, checksum(body)))
    if len(header) > MAX_HEADER_BYTES:
        raise FormatError(f"the {len(parts)} arrays of one timeframe need a header of over {MAX_HEADER_BYTES} bytes")
    return header, payloads


def decode_header(encoded: bytes, expected_sequence: int) -> RecordHeader:
    body = _checked_body(encoded)
    try:
        sequence, timing, parts, why_dropped = msgpack.unpackb(body, use_list=False)
        if not isinstance(why_dropped, str | None):
            raise TypeError("the reason for a drop is no text")
        header = RecordHeader(_count(sequence), _timing(timing), tuple(_part(*part) for part in parts), why_dropped)
    except (ValueError, TypeError) as error:
        raise FormatError(f"its header is malformed ({error})") from None
    if len({part.data_type for part in header.parts}) < len(header.parts):
        raise FormatError("it has one data type twice")
    if header.sequence != expected_sequence:
        raise FormatError(f"it is number {header.sequence} of its stream, but number {expected_sequence} is due")
    return header


def decode_timeframe(header: RecordHeader, payloads: Sequence[Any]) -> Timeframe:
    """The arrays are views of the payloads."""
    assert header.timing
    if len(payloads) != len(header.parts):
        raise FormatError(f"its header lists {len(header.parts)} payloads, but {len(payloads)} follow")
    arrays = {}
    for part, payload in zip(header.parts, payloads, strict=True):
        if len(payload) != part.nbytes:
            raise FormatError(f"{part.data_type} has {len(payload)} bytes, not the {part.nbytes} of its header")
        if checksum(payload) != part.checksum:
            raise FormatError(f"{part.data_type} does not match its checksum")
        try:
            arrays[part.data_type] = view_payload(payload, 0, part.dtype, part.shape)
        except (ValueError, OverflowError) as error:
            raise FormatError(f"{part.data_type} is no array ({error})") from None
    return Timeframe(header.timing, arrays, header.why_dropped)


def _checked_body(encoded: bytes) -> bytes:
    if len(encoded) > MAX_HEADER_BYTES:
        raise FormatError(f"its header has {len(encoded)} bytes, and the limit is {MAX_HEADER_BYTES}")
    try:
        magic, version, *rest = msgpack.unpackb(encoded)
    except (ValueError, TypeError):
        magic = None
    if magic != _MAGIC:
        raise FormatError(f"it does not begin with the header of an o2flow timeframe, but with {encoded[:24]!r}")
    if version != RECORD_VERSION:
        raise FormatError(f"it has record version {version!r:.20}, and this o2flow reads version {RECORD_VERSION}")
    if len(rest) != 2 or not isinstance(body := rest[0], bytes) or checksum(body) != rest[1]:
        raise FormatError("its header does not match its checksum")
    return body


def _count(value: Any, bits: int = 63) -> int:
    if type(value) is not int or not 0 <= value < 2**bits:
        raise ValueError(f"{value!r:.40} is no whole number of {bits} bits")
    return value


def _timing(fields: Any) -> Timing | None:
    return None if fields is None else Timing(*(_count(*pair) for pair in zip(fields, _TIMING_BITS, strict=True)))


def _part(data_type: Any, dtype: Any, shape: Any, nbytes: Any, digest: Any) -> RecordPart:
    if not isinstance(data_type, str) or not isinstance(dtype, str) or len(dtype) > _MAX_DTYPE_CHARACTERS:
        raise TypeError("a data type or a dtype is no short text")
    part = RecordPart(DataType.parse(data_type), dtype, tuple(map(_count, shape)), _count(nbytes), _count(digest, 64))
    if len(part.shape) > 64 or math.prod(part.shape) * decode_dtype(dtype).itemsize != part.nbytes:
        raise ValueError(f"the shape and dtype of {data_type} do not give its {nbytes} bytes")
    return part
