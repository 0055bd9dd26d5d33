"""What devices say to each other, and its msgpack encoding.

A message is one header frame, then one frame for each payload that is not in shared memory.
"""

from typing import Any, NamedTuple

import msgpack

from o2flow.messages.data_type import DataType

PROTOCOL_VERSION = 1
NO_TIME = 0


class Timing(NamedTuple):
    """Which timeframe the data belongs to. Outputs inherit it from the inputs."""

    tf_counter: int
    first_orbit: int = 0
    run_number: int = 0
    creation: int = NO_TIME  # ms since the epoch


class Segment(NamedTuple):
    """A shared-memory segment of the sender. Its pages stay the same for as long as its generation does."""

    slot: int
    generation: int
    capacity: int


class Part(NamedTuple):
    """One array of a timeslice."""

    data_type: DataType
    dtype: str
    shape: tuple[int, ...]
    offset: int | None  # in the segment; None if the payload is a frame


class Data(NamedTuple):
    """All that one producer has for one consumer in one timeslice."""

    timeslice: int
    timing: Timing
    segment: Segment | None
    parts: tuple[Part, ...]


class Done(NamedTuple):
    """The consumer has finished a timeslice: the producer gets its credit and its segment back."""

    timeslice: int


class EndOfStream(NamedTuple):
    pass


class EndOfStreamAck(NamedTuple):
    pass


class ConditionRequest(NamedTuple):
    path: str
    timestamp: int


class Condition(NamedTuple):
    """A conditions object, whose bytes follow as a frame. The validity is in ms, without its end."""

    path: str
    location: str
    valid_from: int
    valid_until: int


Header = Data | Done | EndOfStream | EndOfStreamAck | ConditionRequest | Condition

_KINDS: tuple[type[Header], ...] = (Data, Done, EndOfStream, EndOfStreamAck, ConditionRequest, Condition)


def encode(sender: str, header: Header) -> bytes:
    encoded: bytes = msgpack.packb((PROTOCOL_VERSION, _KINDS.index(type(header)), sender, header))
    return encoded


def decode(encoded: bytes) -> tuple[str, Header]:
    """Return the sender and the header. Raises ValueError for bytes that are no header."""
    try:
        version, kind, sender, fields = msgpack.unpackb(encoded, use_list=False)
        if version != PROTOCOL_VERSION:
            raise ValueError(f"it has version {version}, not {PROTOCOL_VERSION}")
        header_type = _KINDS[kind]
        return sender, _data(*fields) if header_type is Data else header_type(*fields)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"Malformed message header: {error}") from error


def _data(timeslice: int, timing: Any, segment: Any, parts: Any) -> Data:
    return Data(
        timeslice,
        Timing(*timing),
        None if segment is None else Segment(*segment),
        tuple(Part(DataType(*data_type), *layout) for data_type, *layout in parts),
    )
