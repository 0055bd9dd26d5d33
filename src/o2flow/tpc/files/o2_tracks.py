"""A timeframe's TPC tracks in O2's classes. What these have no place for lies in a branch that O2 ignores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.host_memory import TakeMemory
from o2flow.errors import FormatError
from o2flow.io.labels import Labels
from o2flow.io.o2_classes import O2_CLASSES, TPC_CHAMBERS
from o2flow.io.root.layouts import member_types
from o2flow.io.root.long_lists import LongListReader
from o2flow.io.root.reading import find_list_branch
from o2flow.io.root.vector_reader import ListReader, VectorReader
from o2flow.io.root.writer import Vectors
from o2flow.messages.table import Table
from o2flow.tpc.files.cluster_references import RowCounts, packed, unpacked
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.track.state import HYPOTHESES
from o2flow.track.stored_states import O2_STATE_MEMBERS, fill_from_o2, o2_state_members

TRACKS = "TPCTracks"
UNKNOWN_LEGS = 0

_REFERENCES, _LABELS, _LEGS = "ClusRefs", "TPCTracksMCTruth", "TPCTrack_legs"
_TRACK, _LABEL, _FIRST = "o2::tpc::TrackTPC", "o2::MCCompLabel", "mClustersReference.mFirstEntry"
_STATES = {"inner": "", "outer": "mOuterParam."}
_CHARGES = np.array([each.charge for each in HYPOTHESES.values()], np.int8)


def dedx_views(dedx: Table) -> dict[str, NDArray[Any]]:
    """By the names of O2's members."""
    views: dict[str, NDArray[Any]] = {}
    for name, field in {"dEdxTot": "total", "dEdxMax": "peak"}.items():
        views |= {name + part: column for part, column in zip((*TPC_CHAMBERS, "TPC"), dedx[field].T, strict=True)}
    for name, field in {"NHits": "clusters", "NHitsSubThreshold": "rows"}.items():
        counts = dedx[field][:, None].view(np.uint8)
        views |= {name + part: column for part, column in zip(TPC_CHAMBERS, counts.T, strict=True)}
    return views


def _member_views(table: Table) -> dict[str, NDArray[Any]]:
    fields = {"mTime0": "time0", "mDeltaTFwd": "time_later", "mDeltaTBwd": "time_earlier", "mFlags": "sides"}
    fields |= {"mChi2": "chi2", "mPID.mID": "hypothesis", "mClustersReference.mEntries": "clusters"}
    dedx = {f"mdEdx.{name}": column for name, column in dedx_views(table["dedx"]).items()}
    return {member: table[field] for member, field in fields.items()} | dedx


def o2_branches(
    tracks: TpcTracks, row_counts: RowCounts, labels: Labels | None, take_memory: TakeMemory
) -> dict[str, Vectors]:
    table = tracks.table
    words, starts = packed(tracks, row_counts, take_memory)
    members = _member_views(table) | {_FIRST: starts}
    hypotheses, charges = table["hypothesis"].astype(np.uint8), _CHARGES.take(table["hypothesis"], mode="clip")
    for name, prefix in _STATES.items():
        members |= o2_state_members(table[name], prefix, hypotheses, charges)
    return {
        TRACKS: Vectors(_TRACK, [len(table)], members, O2_CLASSES),
        _REFERENCES: Vectors("unsigned int", [len(words)], words),
        **({} if labels is None else {_LABELS: Vectors(_LABEL, [len(table)], {"mLabel": labels}, O2_CLASSES)}),
        _LEGS: Vectors("int", [len(table)], table["legs"]),
    }


class O2TrackBranches:
    """Reads what `o2_branches` gives, and O2's own files."""

    def __init__(self, tree: Any) -> None:
        types = member_types(_TRACK, O2_CLASSES)
        paths = [prefix + member for prefix in _STATES.values() for member in O2_STATE_MEMBERS]
        paths += [*_member_views(Table.empty(0, TRACK)), _FIRST]
        self._tracks = VectorReader(tree, TRACKS, {path: types[path] for path in paths})
        self._references = LongListReader(find_list_branch(tree, _REFERENCES, "u4"))
        self._legs = ListReader(find_list_branch(tree, _LEGS, "i4")) if _LEGS in tree else None
        self._labels = VectorReader(tree, _LABELS, member_types(_LABEL, O2_CLASSES)) if _LABELS in tree else None

    def read(self, entry: int, row_counts: RowCounts) -> tuple[TpcTracks, Labels | None]:
        stored = self._tracks.read(entry)
        table = Table.empty(len(stored[_FIRST]), TRACK)
        for name, prefix in _STATES.items():
            fill_from_o2(table[name], stored, prefix)
        for member, view in _member_views(table).items():
            view[:] = stored[member]
        if self._legs and len(legs := self._legs[entry]) != len(table):
            raise FormatError(f"{_LEGS} has {len(legs)} values for {len(table)} tracks")
        table["legs"] = legs if self._legs else UNKNOWN_LEGS
        labels = self._labels.member(entry, "mLabel").astype(np.uint64) if self._labels else None
        return unpacked(table, stored[_FIRST], self._references[entry], row_counts), labels
