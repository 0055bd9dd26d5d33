"""The TPC's part of the truth: which particles made each cluster, and their states at their first rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.labels import ClusterLabels
from o2flow.simulation.truth import Truth, columns_of, labels_of

# A cluster has its strongest particle in the table tpc, or -1 for noise, and the others in the table shared, whose
# `cluster` counts within the timeframe. A particle's first leg ends where it turns towards the beam or away from it.
_KINDS = {"tf": "i", "particle": "i", "first_leg": "b", "cluster": "i"}
_TABLES = {"tpc": ("tf", "particle", "first_leg"), "shared": tuple(_KINDS)}
MOMENTUM, PLACE = (tuple(f"particle_tpc_{kind}{axis}" for axis in "xyz") for kind in ("p", ""))  # at the first row


@dataclass(frozen=True)
class TpcTruth:
    """Of one timeframe. Each label stands for the part that one particle has in one cluster."""

    labels: ClusterLabels  # A label's track number is the particle's row in the whole sample.
    particle: NDArray[np.int32]  # For each label, its row of `particles`, or -1 for noise.
    first_leg: NDArray[np.bool_]  # For each label.
    # pdg, charge, primary, event, pt, tgl, tpc_px, tpc_py, tpc_pz, and the collision's time in µs. Our simulator adds
    # tpc_x, tpc_y and tpc_z.
    particles: Truth


def tpc_truth_of(truth: Truth, timeframe: int) -> TpcTruth:
    """From the truth of a whole sample."""
    rows: Truth = {}
    for table, columns in _TABLES.items():
        own = slice(*(np.searchsorted(truth[f"{table}_tf"], timeframe, side) for side in ("left", "right")))
        rows |= {f"{table}_{column}": truth[f"{table}_{column}"][own] for column in columns}
    first, particle, first_leg = parts_of_clusters(rows)
    is_named = particle >= 0
    lowest, end = particle.min(where=is_named, initial=len(truth["particle_pt"])), particle.max(initial=-1) + 1
    particles = {name: values[lowest:end] for name, values in columns_of(truth, "particle").items()}
    particles["time"] = truth["event_time"][particles["event"]]
    particle = np.where(is_named, particle - lowest, -1)
    return TpcTruth(labels_of(first, particle, particles["event"], lowest), particle, first_leg, particles)


def parts_of_clusters(rows: Truth) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.bool_]]:
    """From one timeframe's rows: where each cluster's parts begin, and their particles and legs."""
    strongest, cluster = rows["tpc_particle"], rows["shared_cluster"].astype(np.int64)
    if len(cluster) and not 0 <= cluster.min() <= cluster.max() < len(strongest):
        raise FormatError("its array shared_cluster has values out of range")
    others = np.unique(cluster << 32 | rows["shared_particle"], return_index=True)[1]
    others = others[rows["shared_particle"][others] != strongest[cluster[others]]]
    first = np.append(0, np.cumsum(1 + np.bincount(cluster[others], minlength=len(strongest))))
    particle, first_leg = (
        np.insert(rows[f"tpc_{name}"], cluster[others] + 1, rows[f"shared_{name}"][others])
        for name in ("particle", "first_leg")
    )
    return first, particle, first_leg


def checked_tpc_truth(truth: Truth) -> Truth:
    """A sample of one timeframe needs no column tf."""
    for table, columns in _TABLES.items():
        shape = np.shape(truth.get(f"{table}_particle", ()))
        truth = {f"{table}_tf": np.zeros(shape, np.int16)} | truth
        for column in columns:
            values = truth.get(f"{table}_{column}")
            if values is None or values.ndim != 1 or (values.shape, values.dtype.kind) != (shape, _KINDS[column]):
                raise FormatError(f"its array {table}_{column} is missing or has the wrong length or type")
        particle, timeframe = truth[f"{table}_particle"], truth[f"{table}_tf"]
        if ((particle < -(table == "tpc")) | (particle >= len(truth["particle_pt"]))).any():
            raise FormatError(f"its array {table}_particle has values out of range")
        if (timeframe[1:] < timeframe[:-1]).any():
            raise FormatError(f"its {table} arrays are not in order of timeframe")
    for name in (*MOMENTUM, "particle_pdg", "particle_tgl", "event_time"):
        shape = truth["event_z" if name == "event_time" else "particle_pt"].shape
        if name not in truth or truth[name].shape != shape or truth[name].dtype.kind not in "if":
            raise FormatError(f"its array {name} is missing or has the wrong length or type")
    return truth
