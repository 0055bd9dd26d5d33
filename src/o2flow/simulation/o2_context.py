"""O2's collisioncontext.root: when each collision happened, and which events of which files it is made of."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.labels import MAX_EVENTS
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.reading import root_directory
from o2flow.its.frames import BC_PER_ORBIT
from o2flow.its.records import Records

CONTEXT_KEY, CONTEXT_CLASS = "DigitizationContext", "o2::steer::DigitizationContext"

# The time is in ns after `bc`, which counts from orbit 0.
PART = np.dtype([("collision", "i8"), ("bc", "i8"), ("time", "f8"), ("source", "i8"), ("event", "i8")])

_STORED_PART = np.dtype([("block", "V6"), ("source", ">i4"), ("event", ">i4")])
_WANTED = ("mEventRecords", "mEventParts", "mSimPrefixes")
_MEMBER_BY_MEMBER = 1 << 14  # of a vector's version
_MAX_SOURCES = 16  # AO2D has four bits for them


class Context(NamedTuple):
    parts: Records  # PART, in order of time, collision and source
    prefixes: list[str]  # by source


def read_context(path: Path) -> Context:
    with root_directory(path) as directory:
        if CONTEXT_KEY not in directory:
            raise FormatError(f"it has no {CONTEXT_KEY}")
        records, lists, names = _members(directory)
        if not records.integer(2) & _MEMBER_BY_MEMBER:
            raise FormatError("its collisions' times have an unknown layout")
        records.take(2)
        bc = records.counted(">u2")
        orbit, time = records.array(">u4", len(bc)), records.array(">f8", len(bc))
        lists.take(2)
        stored = [lists.counted(_STORED_PART) for _ in range(lists.integer(4))]
        names.take(2)
        prefixes = [names.text() for _ in range(names.integer(4))]
        for cursor in records, lists, names:
            cursor.finish()
        if len(stored) != len(bc):
            raise FormatError(f"it has the times of {len(bc)} collisions, and the events of {len(stored)}")
        collision = np.repeat(np.arange(len(bc)), list(map(len, stored)))
        parts, joined = np.empty(len(collision), PART), np.concatenate([np.empty(0, _STORED_PART), *stored])
        parts["collision"], parts["source"], parts["event"] = collision, joined["source"], joined["event"]
        parts["bc"], parts["time"] = (orbit.astype(np.int64) * BC_PER_ORBIT + bc)[collision], time[collision]
        for name, end in ("source", min(len(prefixes), _MAX_SOURCES)), ("event", MAX_EVENTS):
            if len(wrong := parts[name][(parts[name] < 0) | (parts[name] >= end)]):
                raise FormatError(f"it names the {name} {wrong[0]}, which is out of range")
        return Context(parts[np.lexsort((parts["source"], collision, parts["bc"]))], prefixes)


def _members(directory: Any) -> list[Cursor]:
    """The class has often changed, so the file's own description leads the way. uproot cannot read these vectors."""
    content = directory.key(CONTEXT_KEY).get_uncompressed_chunk_cursor()[0].raw_data
    cursor, found = Cursor(bytes(content), CONTEXT_KEY).sized(CONTEXT_KEY), dict[str, Cursor]()
    for element in directory.file.streamer_named(CONTEXT_CLASS, cursor.integer(2)).elements:
        if element.classname == "TStreamerBasicType":
            cursor.take(element.member("fSize"))
        else:
            found[element.name] = cursor.sized(element.name)
        if found.keys() >= set(_WANTED):
            return [found[name] for name in _WANTED]
    raise FormatError(f"its {CONTEXT_KEY} lacks one of {', '.join(_WANTED)}")
