"""The TPC's clusters and tracks as the arrays of their messages."""

import numpy as np
from numpy.typing import DTypeLike

from o2flow.devices.common.inputs import check_layouts
from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.io.labels import ClusterLabels
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.tpc.clusters import CONDITIONS, COUNTS_BYTES, NativeClusters, message_size, record_of
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files.track_file import TrackEntry
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TRACK, TpcTracks

# What the fit has assumed: the field at the centre in kG, the drift in cm/µs, its offset in time bins, and a map.
TRACK_SETUP = np.dtype([("bz", "<f4"), ("velocity", "<f4"), ("offset", "<f4"), ("is_corrected", "<i4")])
_TRACK_LAYOUTS: dict[str, DTypeLike] = {
    "tpc_tracks": TRACK,
    "tpc_track_clusters": "i4",
    "tpc_track_rows": "u2",
    "tpc_row_counts": "u4",
    "tpc_track_setup": TRACK_SETUP,
    "tpc_track_labels": "u8",
}


def cluster_outputs(native: NativeClusters) -> dict[str, Array]:
    return {"native": native.message, "native_conditions": record_of(native.conditions)}


def cluster_input(inputs: Arrays) -> NativeClusters:
    check_layouts(inputs, {"native": "u1", "native_conditions": CONDITIONS})
    native = NativeClusters(inputs["native"], Conditions(*inputs["native_conditions"].item()))
    size = len(native.message)
    if size < COUNTS_BYTES or size != message_size(int(native.counts.sum())):
        raise UserError(f"TPC/CLUSTERNATIVE has {size} bytes, which do not fit the counts of its rows")
    return native


def cluster_labels(inputs: Arrays, clusters: int) -> ClusterLabels | None:
    if "native_labels" not in inputs:
        return None
    first = inputs.get("native_first_label", np.empty(0, int))
    check_layouts(inputs, {"native_labels": "u8"})
    is_whole = first.dtype.kind in "iu" and first.shape == (clusters + 1,)
    if not is_whole or first[0] or first[-1] != len(inputs["native_labels"]) or (first[1:] < first[:-1]).any():
        raise UserError("TPC/CLNATIVEMCFIRST must give the first label of each cluster, and the end")
    return ClusterLabels(first, inputs["native_labels"])


def track_outputs(tracks: TpcTracks, row_counts: Array, setup: Array) -> Arrays:
    lists = {"tpc_track_clusters": tracks.clusters, "tpc_track_rows": tracks.rows}
    return {"tpc_tracks": tracks.table, **lists, "tpc_row_counts": row_counts, "tpc_track_setup": setup}


def tpc_track_entry(timing: Timing, inputs: Arrays) -> TrackEntry:
    """A list that the device does not take is empty."""
    check_layouts(inputs, _TRACK_LAYOUTS)
    setup, row_counts = inputs["tpc_track_setup"], inputs["tpc_row_counts"]
    if len(setup) != 1:
        raise UserError(f"TPC/TRACKSETUP must have one record, not {len(setup)}")
    if len(row_counts) not in (0, ROWS):
        raise UserError(f"TPC/ROWCOUNTS must have {ROWS} numbers or none, not {len(row_counts)}")
    lists = {name: inputs[binding] for name in ("clusters", "rows") if (binding := f"tpc_track_{name}") in inputs}
    tracks, labels = TpcTracks(Table.of(inputs["tpc_tracks"]), **lists), inputs.get("tpc_track_labels")
    return TrackEntry(timing, tracks, row_counts if len(row_counts) else None, labels, *setup.item()[:3])
