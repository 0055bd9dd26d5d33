"""Files with what the readers take from O2's kinematics and collision context."""

import struct

import numpy as np

from o2flow.io.labels import NOISE, ClusterLabels, make_labels, split_labels
from o2flow.io.root.cursor import block_bytes, counted_bytes, text_bytes
from o2flow.io.root.layouts import layout
from o2flow.io.root.writer import Lists, RootWriter, Vectors
from o2flow.simulation.ancestry import DECAY
from o2flow.simulation.o2_context import CONTEXT_CLASS, CONTEXT_KEY

_FLOATS = [f"mStartVertexMomentum{axis}" for axis in "XYZ"] + [f"mStartVertexCoordinates{axis}" for axis in "XYZT"]
_OLD = {**dict.fromkeys(_FLOATS, 0.0), "mPdgCode": 211, "mMotherTrackId": -1, "mProp": 0}
_LATER = {"mWeight": 1.0, "mStatusCode": 1}
_LATER |= dict.fromkeys(["mSecondMotherTrackId", "mFirstDaughterTrackId", "mLastDaughterTrackId"], -1)


def write_kinematics(path, counts, members, positions=None, infos=None, is_old=False):
    """`members` are columns of MCTrack, for all events together. An info maps names to a type's letter and a value."""
    defaults = _OLD if is_old else _OLD | _LATER
    declared = "; ".join(f"{type(value).__name__} {name}" for name, value in defaults.items())
    tracks = layout("o2::MCTrackT<float>", 1 if is_old else 8, declared)
    columns = {name: np.broadcast_to(members.get(name, value), sum(counts)).copy() for name, value in defaults.items()}
    x, y, z = np.zeros((3, len(counts))) if positions is None else positions
    header = {"fX": x, "fY": y, "fZ": z, "fB": np.arange(len(counts)), "fRotZ": np.full(len(counts), 0.5)}
    branches = {"MCTrack": Vectors(tracks.name, counts, columns, [tracks])}
    branches |= {f"MCEventHeader.FairMCEventHeader.{name}": np.float32(values) for name, values in header.items()}
    if infos:
        stored = list(map(_info_bytes, infos))
        branches["MCEventHeader.mEventInfo.mStore"] = Lists(
            list(map(len, stored)), np.frombuffer(b"".join(stored), "u1")
        )
    with RootWriter(path, None) as writer:
        writer.extend("o2sim", branches)
    return path


def write_as_o2(path, truth, labels, first_row=0, first_event=0):
    """A timeframe of our simulator, behind so many empty events. Gives its clusters' labels in O2's terms."""
    event, pt, phi = (truth[f"particle_{name}"] for name in ("event", "pt", "phi"))
    order, counts = np.argsort(event, kind="stable"), np.bincount(event, minlength=len(truth["event_z"]))
    track = np.append(np.argsort(order) - (counts.cumsum() - counts)[event], -1)
    members = dict(zip(_FLOATS, (pt * np.cos(phi), pt * np.sin(phi), pt * truth["particle_tgl"]), strict=False))
    members |= {"mPdgCode": truth["particle_pdg"], "mMotherTrackId": track[truth["particle_mother"]]}
    members |= {"mProp": np.where(truth["particle_primary"], 0, DECAY << 1)}
    positions = [np.append([0] * first_event, truth[f"event_{axis}"]) for axis in "xyz"]
    write_kinematics(path, [0] * first_event + list(counts), {n: v[order] for n, v in members.items()}, positions)
    rows = (split_labels(labels.labels)[0] - first_row).clip(0)
    theirs = make_labels(track[rows], first_event + event[rows])
    return ClusterLabels(labels.first, np.where(labels.labels == NOISE, NOISE, theirs))


def _info_bytes(info):
    entries = []
    for name, (kind, value) in info.items():
        memory, type_name = struct.pack(f"<{kind}", value), block_bytes(9, text_bytes(kind))
        entries += [text_bytes(name), block_bytes(1, len(memory).to_bytes(4), b"\1", memory, bytes(4), type_name)]
    return block_bytes(9, len(info).to_bytes(4), *entries)


def write_context(path, prefixes, collisions):
    """Each collision is its bunch crossing, its time in ns after that, and a list of (source, event)."""
    crossings, times, parts = zip(*collisions, strict=True)
    orbit, bc = np.divmod(crossings, 3564)
    records = counted_bytes(bc, ">u2") + orbit.astype(">u4").tobytes() + np.array(times, ">f8").tobytes()
    lists = [len(own).to_bytes(4) + b"".join(block_bytes(1, struct.pack(">ii", *p)) for p in own) for own in parts]
    members = {
        "int mNofEntries": len(bc).to_bytes(4),
        "vector<int> mEventRecords": block_bytes(0x4009, b"\0\1", records),
        "vector<int> mEventParts": block_bytes(9, len(lists).to_bytes(4), *lists),
        "double mOfAnotherVersion": bytes(8),
        "vector<int> mInteractionVertices": block_bytes(9, counted_bytes([1, 2], ">i4")),
        "vector<int> mSimPrefixes": block_bytes(9, len(prefixes).to_bytes(4), *map(text_bytes, prefixes)),
    }
    with RootWriter(path, None) as writer:
        described = [layout(CONTEXT_CLASS, 6, "; ".join(members))]
        writer.store(CONTEXT_KEY, CONTEXT_CLASS, block_bytes(6, *members.values()), described)
    return path
