"""O2's maps of noisy and dead pixels, and of the chips that are off as a run goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.configs.detector import MAX_CHIPS
from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.cursor import Cursor, block_bytes, counted_bytes
from o2flow.io.root.layouts import STREAMER_VERSION, layout
from o2flow.io.root.objects import BY_MEMBER, Streamed
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, ITS_CHIPS

NOISE_MAP_PATH = "ITS/Calib/NoiseMap"
DEAD_MAP_PATH = "ITS/Calib/DeadMap"
TIME_DEAD_MAP_PATH = "ITS/Calib/TimeDeadMap"

_PIXELS = "vector<map<int,int> >"
_LISTS = "map<unsigned long,vector<unsigned short> >"
_PIXEL_MAP = layout(
    "o2::itsmft::NoiseMap", 2, f"{_PIXELS} mNoisyPixels; long mNumOfStrobes; float mProbThreshold", 0xB0ECAF3A
)
_TIME_DEAD_MAP = layout(
    "o2::itsmft::TimeDeadMap",
    2,
    f"bool mIsDefaultObject; string mMAP_VERSION; {_LISTS} mEvolvingDeadMap; vector<unsigned short> mStaticDeadMap",
    0xB3F8791E,
)
_LIST_BY_ORBIT = layout(
    "pair<unsigned long,vector<unsigned short> >", 0, "unsigned long first; vector<unsigned short> second", 0x0B5FB752
)
NOISE_MAP = Kind(NOISE_MAP_PATH, Format("its-pixel-map", 1), _PIXEL_MAP.name, (_PIXEL_MAP,))
DEAD_MAP = replace(NOISE_MAP, path=DEAD_MAP_PATH)
TIME_DEAD_MAP = Kind(
    TIME_DEAD_MAP_PATH, Format("its-time-dead-map", 1), _TIME_DEAD_MAP.name, (_TIME_DEAD_MAP, _LIST_BY_ORBIT)
)

_CHIP_SHIFT, _COLUMN_SHIFT = 19, 9
_WHOLE_CHIP = -CHIP_COLUMNS - 1  # O2's key of row -1 and column -1
_OPENS_RANGE = 0x8000
_LARGEST_ORBIT_GAP = 330_000

Chips = NDArray[np.uint16]


def _no_chips() -> Chips:
    return np.empty(0, np.uint16)


def pixel_keys(chip: ArrayLike, row: ArrayLike, column: ArrayLike) -> NDArray[np.uint64]:
    """They sort as digits do: by chip, column and row."""
    chips, rows, columns = (np.asarray(each, np.int64) for each in (chip, row, column))
    return np.asarray(chips << _CHIP_SHIFT | columns << _COLUMN_SHIFT | rows, np.uint64)


@dataclass(frozen=True, eq=False)
class PixelMap:
    keys: NDArray[np.uint64]  # sorted, of `pixel_keys`
    whole_chips: Chips = field(default_factory=_no_chips)  # sorted


@dataclass(frozen=True, eq=False)
class TimeDeadMap:
    """The lists are O2's: a chip number with bit 15 set opens a range, which ends with the next number."""

    orbits: NDArray[np.uint64]  # sorted; from each on, a list is in force
    starts: NDArray[np.int64]  # of each list in `lists`, and their end
    lists: NDArray[np.uint16]
    static_list: NDArray[np.uint16]

    def chips_at(self, orbit: int) -> Chips:
        """The sorted chips that are off. A map without orbits has none."""
        if not len(self.orbits):
            return _no_chips()
        index = max(int(np.searchsorted(self.orbits, np.uint64(orbit), "right")) - 1, 0)
        is_near = abs(int(self.orbits[index]) - int(orbit)) <= _LARGEST_ORBIT_GAP
        words = self.lists[self.starts[index] : self.starts[index + is_near]]
        return _remembered_chips(np.concatenate([words, self.static_list], dtype=np.uint16).tobytes())


def parse_noise_map(content: bytes, kind: Kind = NOISE_MAP) -> PixelMap:
    """From a whole snapshot file. `DEAD_MAP` has the same class."""
    with kind.reading():
        cursor, is_by_member = kind.object_in(content).container("mNoisyPixels", _PIXELS)
        if is_by_member:
            raise FormatError("its maps are stored member by member, which ROOT is not known to do")
        chips, keys = _chips_and_keys(cursor)
        is_pixel = keys != _WHOLE_CHIP
        if (is_outside := is_pixel & ((keys < 0) | (keys >= CHIP_ROWS * CHIP_COLUMNS))).any():
            chip, (row, column) = chips[is_outside.argmax()], divmod(keys[is_outside.argmax()], CHIP_COLUMNS)
            raise FormatError(f"chip {chip} has a pixel in row {row}, column {column}, which is off the chip")
        pixels = pixel_keys(chips[is_pixel], *np.divmod(keys[is_pixel], CHIP_COLUMNS))
        return PixelMap(np.sort(pixels), np.unique(chips[~is_pixel]).astype(np.uint16))


def _chips_and_keys(cursor: Cursor) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each chip has the number of its pixels, and then each one's key and hits."""
    if (chip_count := cursor.integer(4)) > MAX_CHIPS:
        raise FormatError(f"it has {chip_count:,} chips, and the limit is {MAX_CHIPS:,}")
    words = np.frombuffer(cursor.rest[: len(cursor.rest) // 4 * 4], ">i4")
    counts = np.empty(chip_count, np.int64)
    for chip in range(chip_count):
        cursor.name = f"the map of chip {chip}"
        counts[chip] = count = cursor.integer(4)
        cursor.take(8 * count)
    cursor.finish()
    chips = np.repeat(np.arange(chip_count), counts)
    return chips, words[2 * np.arange(len(chips)) + chips + 1]


def write_noise_map(
    directory: Path, pixels: PixelMap, provenance: Provenance = VERSION_ONLY, kind: Kind = NOISE_MAP
) -> None:
    """Each pixel gets one hit."""
    keys = pixels.keys.astype(np.int64)
    chips = np.concatenate([pixels.whole_chips, keys >> _CHIP_SHIFT])
    in_chip = keys % CHIP_ROWS * CHIP_COLUMNS + (keys >> _COLUMN_SHIFT) % CHIP_COLUMNS
    in_chip = np.concatenate([np.full(len(pixels.whole_chips), _WHOLE_CHIP), in_chip])
    counts = np.bincount(chips, minlength=ITS_CHIPS)
    pairs = np.column_stack([in_chip[np.lexsort([in_chip, chips])], np.ones_like(in_chip)])
    words = np.insert(pairs.ravel(), 2 * (np.cumsum(counts) - counts), counts)
    maps = block_bytes(STREAMER_VERSION, len(counts).to_bytes(4), words.astype(">i4").tobytes())
    kind.write_object(directory, {"mNoisyPixels": maps, "mNumOfStrobes": 1, "mProbThreshold": 0}, provenance)


def parse_time_dead_map(content: bytes) -> TimeDeadMap:
    """From a whole snapshot file. The database's default object gives a map without orbits."""
    with TIME_DEAD_MAP.reading():
        stored = TIME_DEAD_MAP.object_in(content)
        if "mIsDefaultObject" in stored and stored.number("mIsDefaultObject"):
            return TimeDeadMap(np.empty(0, np.uint64), np.zeros(1, np.int64), _no_chips(), _no_chips())
        if (version := stored.text("mMAP_VERSION")) not in ("3", "4"):
            raise FormatError(f"its mMAP_VERSION is {version[:20]!r}, and only '3' and '4' are known")
        orbits, lists = _lists_by_orbit(stored)
        static = stored.numbers("mStaticDeadMap").astype(np.uint16) if version == "4" else _no_chips()
        starts = np.cumsum([0, *map(len, lists), len(static)])
        words = np.concatenate([*lists, static], dtype=np.uint16)
        if (place := _first_bad_range(words, starts[1:])) is not None:
            index = np.searchsorted(starts, place, "right") - 1
            which = f"list for orbit {orbits[index]}" if index < len(orbits) else "static list"
            raise FormatError(f"its {which} has a range from chip {words[place] - _OPENS_RANGE} with no end above that")
        return TimeDeadMap(orbits, starts[:-1], words[: starts[-2]], static)


def _lists_by_orbit(stored: Streamed) -> tuple[NDArray[np.uint64], list[NDArray[Any]]]:
    cursor, is_by_member = stored.container("mEvolvingDeadMap", _LISTS)
    if not is_by_member:
        raise FormatError("its map is not stored member by member, as ROOT does unless told otherwise")
    orbits = cursor.counted(">u8").astype(np.uint64)
    if (falls := orbits[1:] <= orbits[:-1]).any():
        raise FormatError(f"its orbits do not rise: {orbits[falls.argmax() + 1]} follows {orbits[falls.argmax()]}")
    lists = []
    if cursor.rest or len(orbits):
        block = cursor.sized("the lists of chips")
        cursor.finish()
        block.take(2)
        for orbit in orbits.tolist():
            block.name = f"the list for orbit {orbit}"
            lists.append(block.counted(">u2"))
        block.finish()
    return orbits, lists


def _first_bad_range(words: NDArray[np.uint16], ends: NDArray[Any]) -> int | None:
    opening = np.flatnonzero(words >= _OPENS_RANGE)
    following = words[np.minimum(opening + 1, len(words) - 1)]
    is_bad = np.isin(opening + 1, ends) | (following % _OPENS_RANGE < words[opening] % _OPENS_RANGE)
    return int(opening[is_bad.argmax()]) if is_bad.any() else None


@lru_cache(maxsize=1)
def _remembered_chips(words: bytes) -> Chips:
    """A list holds for many timeframes, and unfolding it takes a tenth of the time of one of pp on a GPU."""
    return chips_of(np.frombuffer(words, np.uint16))


def chips_of(words: NDArray[np.uint16]) -> Chips:
    first = words % _OPENS_RANGE
    last = np.where(words >= _OPENS_RANGE, np.roll(first, -1), first)
    size = _OPENS_RANGE + 1
    open_ranges = np.cumsum(np.bincount(first, minlength=size) - np.bincount(last + 1, minlength=size))
    return np.flatnonzero(open_ranges).astype(np.uint16)


def write_time_dead_map(
    directory: Path,
    chips_by_orbit: Mapping[int, ArrayLike],
    always: ArrayLike = (),
    provenance: Provenance = VERSION_ONLY,
) -> None:
    """A list of chips serves until the next one's orbit, for at most 330,000 orbits. `always` needs one such list."""
    orbits = sorted(chips_by_orbit)
    lists = block_bytes(STREAMER_VERSION, *(counted_bytes(_list_of(chips_by_orbit[each]), ">u2") for each in orbits))
    pairs = _LIST_BY_ORBIT.checksum.to_bytes(6), counted_bytes(orbits, ">u8"), lists if orbits else b""
    members = {
        "mIsDefaultObject": False,
        "mMAP_VERSION": "4",
        "mEvolvingDeadMap": block_bytes(BY_MEMBER | STREAMER_VERSION, *pairs),
        "mStaticDeadMap": _list_of(always),
    }
    TIME_DEAD_MAP.write_object(directory, members, provenance)


def _list_of(chips: ArrayLike) -> NDArray[Any]:
    ordered = np.unique(np.asarray(chips, np.int64))
    is_first, is_last = ~np.isin(ordered - 1, ordered), ~np.isin(ordered + 1, ordered)
    return (ordered + _OPENS_RANGE * (is_first & ~is_last))[is_first | is_last]
