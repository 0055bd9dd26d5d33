"""O2's kinematics files: in each entry an event's MCTrack vector and its MCEventHeader."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.barrel.aod.mc import MC_COLLISION, MC_PARTICLE, ParticleFlag
from o2flow.errors import FormatError
from o2flow.io.labels import SOURCE_SHIFT, Labels, make_labels
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.reading import find_branch, find_tree, raw_bytes, root_directory
from o2flow.its.records import Records
from o2flow.simulation.ancestry import FINAL_STATE, Ancestry
from o2flow.simulation.collisions import Indices
from o2flow.simulation.digitizer import expand
from o2flow.simulation.pdg import masses

_TREE, _TRACKS, _HEADER = "o2sim", "MCTrack.", "MCEventHeader.FairMCEventHeader."
_INFO = "MCEventHeader.mEventInfo.mStore"
_NUMBERS = {
    **{f"p{axis}": f"mStartVertexMomentum{axis.upper()}" for axis in "xyz"},
    **{axis: f"mStartVertexCoordinates{axis.upper()}" for axis in "xyz"},
    **{"time": "mStartVertexCoordinatesT", "weight": "mWeight", "pdg": "mPdgCode"},
}
_LINKS = ("mMotherTrackId", "mSecondMotherTrackId", "mFirstDaughterTrackId", "mLastDaughterTrackId")
_OF_OLD_FILES = {"mWeight": 1, "mStatusCode": FINAL_STATE, **dict.fromkeys(_LINKS[1:], -1)}  # which lack these
# The entries of an event's info that count, with their types as C++ and struct name them.
_INFO_TYPES = {"weight": b"f", "eventPsi": b"d", "generator_id": b"i", "subgenerator_id": b"i"}
_BYTES_PER_READ = 1 << 21  # of one member: half a million particles


def check_kinematics(path: Path) -> None:
    with root_directory(path) as directory:
        for name in f"{_TRACKS}mPdgCode", f"{_HEADER}fZ":
            find_branch(find_tree(directory, _TREE), name)


def read_events(path: Path, source: int, events: Indices, wanted: Labels | None) -> tuple[Records, Records, Labels]:
    """For rising events: an MC_COLLISION for each, without its time; their MC_PARTICLEs; and the labels of those.

    Mothers and daughters count within their event. Given the rising labels that are `wanted`, the rest is thinned.
    """
    with root_directory(path) as directory:
        tree = find_tree(directory, _TREE)
        if events[-1] >= tree.num_entries:
            raise FormatError(f"event {events[-1]} is asked for, and it has only {tree.num_entries}")
        parts = [(_headers(tree, source, run), *_particles(tree, source, run, wanted)) for run in _runs(tree, events)]
    headers, particles, labels = map(np.concatenate, zip(*parts, strict=True))
    return headers, particles, labels


def _runs(tree: Any, events: Indices) -> Iterator[range]:
    longest = 1 + _BYTES_PER_READ * tree.num_entries // (1 + tree[f"{_TRACKS}mPdgCode"].uncompressed_bytes)
    for run in np.split(events, np.flatnonzero(np.diff(events) > 1) + 1):
        yield from (range(first, min(first + longest, run[-1] + 1)) for first in run[::longest].tolist())


def _read(tree: Any, name: str, run: range, interpretation: Any = None) -> Any:
    return find_branch(tree, name).array(interpretation, run.start, run.stop, library="np")


def _headers(tree: Any, source: int, run: range) -> Records:
    headers = np.zeros(len(run), MC_COLLISION)
    for name, member in {"x": "fX", "y": "fY", "z": "fZ", "impact_parameter": "fB", "plane_angle": "fRotZ"}.items():
        headers[name] = _read(tree, _HEADER + member, run)
    infos = [_info(each) for each in _read(tree, _INFO, run, raw_bytes())] if _INFO in tree else [{}] * len(run)
    for header, info in zip(headers, infos, strict=True):
        header["weight"], header["plane_angle"] = info.get("weight", 1), info.get("eventPsi", header["plane_angle"])
        generators = info.get("generator_id", 0) % 128 | source << 7 | (info.get("subgenerator_id", -1) + 1) % 32 << 11
        header["generators"] = np.uint16(generators).view(np.int16)
    return headers


def _info(stored: Records) -> dict[str, Any]:
    """A map from names to the bytes of values in memory, each followed by the name of its type."""
    cursor, values = Cursor(stored.tobytes(), _INFO).sized(_INFO), {}
    cursor.take(2)
    for _ in range(cursor.integer(4)):
        name, value = cursor.text(), cursor.sized(_INFO)
        if name in _INFO_TYPES and value.rest[-2:] == b"\1" + _INFO_TYPES[name]:
            value.take(7)  # The class's version, the size, and that there are bytes.
            (values[name],) = struct.unpack_from(b"<" + _INFO_TYPES[name], value.rest)
    cursor.finish()
    return values


def _particles(tree: Any, source: int, run: range, wanted: Labels | None) -> tuple[Records, Labels]:
    properties = _read(tree, f"{_TRACKS}mProp", run)
    counts = np.array(list(map(len, properties)))
    event, track = expand(counts, np.zeros_like(counts))

    def member(name: str) -> Records:
        if name in _OF_OLD_FILES and _TRACKS + name not in tree:
            return np.full(len(track), _OF_OLD_FILES[name])
        return np.concatenate(_read(tree, _TRACKS + name, run))

    particles = np.zeros(len(track), MC_PARTICLE)
    for name, stored in _NUMBERS.items():
        particles[name] = member(stored)
    links, first = np.stack([member(name) for name in _LINKS], axis=1), np.arange(len(track)) - track
    links = np.where((links >= 0) & (links < counts[event, None]), links + first[:, None], -1)
    ancestry = Ancestry(particles["pdg"], member("mStatusCode"), np.concatenate(properties) >> 1 & 63, links)
    particles["status"] = np.where(ancestry.is_generated, ancestry.status, ancestry.process)
    particles["flags"] = (
        ~ancestry.is_generated * ParticleFlag.MADE_IN_TRANSPORT
        | ancestry.is_physical_primary * ParticleFlag.PHYSICAL_PRIMARY
        | (source == 0) * ParticleFlag.OF_BACKGROUND
    )
    labels = make_labels(track, run.start + event) | np.uint64(source << SOURCE_SHIFT)
    is_kept = np.ones(len(track), bool)
    if wanted is not None:
        is_kept = ancestry.worth_keeping(np.searchsorted(wanted, labels, "right") > np.searchsorted(wanted, labels))
    kept_before = np.cumsum(is_kept) - is_kept
    particles, links = particles[is_kept], links[is_kept]
    links = np.where((links >= 0) & is_kept[links], kept_before[links] - kept_before[first[is_kept], None], -1)
    particles["mothers"], particles["daughters"] = links[:, :2], links[:, 2:]
    squares = [particles[f"p{axis}"].astype(np.float64) ** 2 for axis in "xyz"]
    particles["e"] = np.sqrt(sum(squares) + masses(particles["pdg"]) ** 2)
    return particles, labels[is_kept]
