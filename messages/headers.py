"""What the devices of one workflow say to each other, and its msgpack encoding.

A message is one header frame, then one frame for each payload that is not in shared memory. Any message may come
twice without harm, which is what lets a device be restarted.
"""

from typing import Any, NamedTuple, get_args

import msgpack

from o2flow.messages.data_type import DataType

PROTOCOL_VERSION = 3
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
    """One array or table of a timeslice."""

    data_type: DataType
    dtype: str
    shape: tuple[int, ...]
    pitch: int | None = None  # of a table
    segment: Segment | None = None  # None if the payload is a frame
    offset: int = 0


class Data(NamedTuple):
    """All that one producer has for one consumer in one timeslice. No timeslice is left out, not even a dropped one."""

    timeslice: int
    timing: Timing
    parts: tuple[Part, ...]
    why_dropped: str | None = None
    wants_done: bool = True  # else a later Done covers it


class Done(NamedTuple):
    """The consumer needs nothing below this timeslice any more: the producer gets credits and segments back."""

    below: int


class EndOfStream(NamedTuple):
    timeslices: int  # of the whole stream, in all lanes


class Consumed(NamedTuple):
    """A last device has finished a timeframe. Wakes a source that waits for the rate limit."""


class Restarted(NamedTuple):
    """The sender has taken the place of a dead process, and what was on its way to that is lost."""


class ConditionRequest(NamedTuple):
    path: str
    timestamp: int
    held_version: str | None
    must_ask_server: bool


class Condition(NamedTuple):
    """A conditions object. Its bytes follow as a frame, unless the client holds that version."""

    request: ConditionRequest
    version: str
    location: str
    good_from: int  # the span, in ms and without its end, in which asking again is needless
    good_until: int


Header = Data | Done | EndOfStream | Consumed | Restarted | ConditionRequest | Condition

_KINDS: tuple[type[Header], ...] = get_args(Header)
_pack = msgpack.Packer().pack


def encode(sender: str, header: Header) -> bytes:
    encoded: bytes = _pack((PROTOCOL_VERSION, _KINDS.index(type(header)), sender, header))
    return encoded


def decode(encoded: bytes) -> tuple[str, Header]:
    """Return the sender and the header. Raises ValueError for bytes that are no header."""
    try:
        version, kind, sender, fields = msgpack.unpackb(encoded, use_list=False)
        if version != PROTOCOL_VERSION:
            raise ValueError(f"it has version {version}, not {PROTOCOL_VERSION}")
        header_type = _KINDS[kind]
        if header_type is Condition:
            return sender, Condition(ConditionRequest(*fields[0]), *fields[1:])
        return sender, _data(*fields) if header_type is Data else header_type(*fields)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"Malformed message header: {error}") from error


def _data(timeslice: int, timing: Any, parts: Any, why_dropped: str | None, wants_done: bool) -> Data:
    rebuilt = [
        Part(DataType(*data_type), dtype, shape, pitch, segment and Segment(*segment), offset)
        for data_type, dtype, shape, pitch, segment, offset in parts
    ]
    return Data(timeslice, Timing(*timing), tuple(rebuilt), why_dropped, wants_done)
