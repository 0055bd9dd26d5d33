"""A timeframe's rows as the branches of AO2D's tables. The table of bunch crossings (BCs) is made here."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod import schema
from o2flow.barrel.aod.mc import Generated, mc_tables
from o2flow.barrel.aod.records import AodEntry
from o2flow.barrel.its_tracks import BC_MICROSECONDS, FrameClock
from o2flow.barrel.records import AssociationFlag
from o2flow.errors import UserError
from o2flow.io.root.flat_trees import COUNTER_SUFFIX
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.records import FrameFlag, Records
from o2flow.messages.table import Table

Tables = dict[str, Mapping[str, Any]]  # By their names in schema.TABLES. Each one's first column is an array.
Crossings = NDArray[np.int64]

_CROSSING_NANOSECONDS = 1000 * BC_MICROSECONDS
_UPC_CROSSING, _UPC_COLLISION = 1, 2  # O2's flags


def upc_spans(frames: Records, flags: Records, clock: FrameClock) -> Crossings:
    """Where each frame with a vertex of the ITS's UPC pass begins and ends, in BCs from the timeframe's start."""
    starts = np.sort(frame_times(frames)[flags & FrameFlag.UPC != 0]) - clock.first_orbit * BC_PER_ORBIT + clock.bias
    return np.stack([starts, starts + clock.length], axis=1)


def tables_of(entry: AodEntry) -> Tables:
    """All that have rows, but for the origin. Most columns are views."""
    collisions, tracks, start = entry.rows.collisions, entry.rows.tracks, entry.first_orbit * BC_PER_ORBIT
    orphans = tracks[: int(np.searchsorted(tracks["collision"], np.int32(0)))]
    simulated = entry.generated.collisions["bc"] - start if entry.generated else np.zeros(0, np.int64)
    crossings, slices, orphan_times = _crossings(np.concatenate([[0], collisions["crossing"], simulated]), orphans)
    own_crossings = np.searchsorted(crossings, collisions["crossing"])
    is_upc = _lie_in(crossings, entry.upc_spans)
    tables: Tables = {
        "O2bc": {"fRunNumber": np.full(len(crossings), entry.run_number), "fGlobalBC": crossings + start},
        "O2bcflag": {"fFlags": is_upc * _UPC_CROSSING},
        "O2collision": {"fIndexBCs": own_crossings, "fFlags": is_upc[own_crossings] * _UPC_COLLISION}
        | _collision_columns(collisions),
        **_track_tables(tracks, orphan_times),
        "O2ambiguoustrack": {"fIndexTracks": np.arange(len(orphans), dtype=np.int32), "fIndexSliceBCs": slices},
        **_v0_tables(entry.rows.v0s),
        "O2flowtimeframe": {
            "fIndexBCs": np.searchsorted(crossings, [0]),
            "fTFCounter": np.array([entry.tf_counter]),
            "fFirstTForbit": np.array([entry.first_orbit]),
            "fBz": np.array([entry.bz]),
        },
    }
    return tables | (_mc_tables(entry.generated, crossings + start, tracks, len(collisions)) if entry.generated else {})


def _mc_tables(generated: Generated, crossings: Crossings, tracks: Table, collisions: int) -> Tables:
    if len(generated.track_labels) != len(tracks):
        raise UserError(f"{len(generated.track_labels)} MC labels do not fit {len(tracks)} tracks")
    voters = np.where(tracks["association_flags"] & AssociationFlag.CONTRIBUTOR, tracks["collision"], -1)
    tables: Tables = {}
    for tree, columns in mc_tables(generated, crossings, tracks["row"], voters, collisions).items():
        for name in [name for name, values in columns.items() if isinstance(values, tuple)]:
            columns[name + COUNTER_SUFFIX], columns[name] = columns[name]
        tables[schema.unversioned(tree)] = columns
    return tables


def _crossings(occupied: Crossings, orphans: Table) -> tuple[Crossings, NDArray[np.int32], NDArray[np.float32]]:
    """Those of the table, the first and last row within each orphan's time range, and its time from that first.

    A range without any gets its start into the table, so that no slice points at a crossing that is too far away.
    """
    middles, halves = orphans["time"], orphans["time_range"]
    is_head = np.ones(len(orphans) + 1, bool)  # Neighbours mostly have the same frame.
    is_head[1:-1] = (middles[1:] != middles[:-1]) | (halves[1:] != halves[:-1])
    heads = is_head.nonzero()[0]
    repeats, middle, half = heads[1:] - heads[:-1], middles[heads[:-1]].astype(float), halves[heads[:-1]]
    first, last = np.rint(np.maximum([middle - half, middle + half], 0) / _CROSSING_NANOSECONDS).astype(np.int64)
    occupied.sort(kind="stable")  # It is all but sorted.
    is_empty = occupied.searchsorted(first) >= occupied.searchsorted(last, "right")
    crossings = np.sort(np.concatenate([occupied, first[is_empty]]), kind="stable")
    crossings = crossings[np.concatenate([[True], crossings[1:] != crossings[:-1]])]
    slices = np.empty((len(first), 2), np.int32)
    slices[:, 0], slices[:, 1] = crossings.searchsorted(first), crossings.searchsorted(last, "right") - 1
    times = (middle - crossings[slices[:, 0]] * _CROSSING_NANOSECONDS).astype(np.float32)
    return crossings, slices.repeat(repeats, axis=0), times.repeat(repeats)


def _lie_in(crossings: Crossings, spans: Crossings | None) -> NDArray[np.bool_]:
    if spans is None:
        return np.zeros(len(crossings), bool)
    return np.searchsorted(spans[:, 0], crossings, "right") > np.searchsorted(spans[:, 1], crossings, "right")


def _members(rows: Table, names: Mapping[str, str]) -> dict[str, Any]:
    return {branch: rows[member] for branch, member in names.items()}


def _entries(names: Iterable[str], member: NDArray[Any]) -> dict[str, Any]:
    return dict(zip(names, member.T, strict=True))


def _collision_columns(collisions: Table) -> dict[str, Any]:
    return _members(collisions, schema.COLLISION) | _entries(schema.POSITION_COVARIANCE, collisions["cov"])


def _track_tables(tracks: Table, orphan_times: NDArray[np.float32]) -> Tables:
    extras = {"fFlags": "flags", "fITSClusterSizes": "its_cluster_sizes", "fITSChi2NCl": "its_chi2_per_cluster"}
    own = schema.TRACK_AT_VERTEX | {"fAssociation": "association_flags", "fTrackRow": "row"}
    times = {"fTrackTime": [orphan_times, tracks["time"][len(orphan_times) :]], "fTrackTimeRes": tracks["time_range"]}
    return {
        "O2track_iu": _members(tracks, {"fIndexCollisions": "collision"} | schema.PARAMETERS),
        "O2trackcov_iu": _entries(schema.SIGMAS, tracks["sigma"])
        | _entries(schema.CORRELATIONS, tracks["correlations"]),
        "O2trackextra": _members(tracks, extras) | times,
        "O2flowtrack": _members(tracks, own) | _entries(schema.DCA_COVARIANCE, tracks["dca_cov"]),
    }


def _v0_tables(v0s: Table) -> Tables:
    names = {"fIndexCollisions": "vertex", "fIndexTracks_Pos": "positive", "fIndexTracks_Neg": "negative"}
    return {
        "O2v0": _members(v0s, names | {"fV0Type": "type"}),
        "O2flowv0": _members(v0s, schema.V0_RESULT) | _entries(schema.POSITION_COVARIANCE, v0s["cov"]),
    }
