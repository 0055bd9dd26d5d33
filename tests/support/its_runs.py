"""Simulated samples, and the tracker's results on them."""

import functools
from dataclasses import replace

import numpy as np

from o2flow.compute.cpu import CpuBackend
from o2flow.its.records import FRAME, Points
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.sample import SimulationOptions, simulate

TRACKER, VERTEXER, MASK, GPU = "ITSCATrackerParam.", "ITSVertexerParam.", "fastMultConfig.", "ITSGpuTrackingParam."
BOTH_DELTAS = {TRACKER + "deltaRof": 1, VERTEXER + "deltaRof": 1}
# The first pass then finds no vertex, and leaves every collision to the second.
ONLY_UPC = {TRACKER + "doUPCIteration": 1, VERTEXER + "phiCut": 0}
# Between them, they take every path through the kernels. Each has its keys, and perhaps a mode.
OPTION_SETS = {
    "plain": {},
    "sync": {"mode": "sync", **BOTH_DELTAS},
    "cosmics": {"mode": "cosmics"},
    "tracks across frames": {TRACKER + "deltaRof": 1},
    "lines across frames": {VERTEXER + "deltaRof": 1},
    "cluster mask": {MASK + "cutMultClusLow": 5, MASK + "cutMultClusHigh": 60, MASK + "cutRandomFraction": 0.2},
    "vertex mask": {MASK + "cutMultVtxLow": 12, MASK + "cutMultVtxHigh": 60, **BOTH_DELTAS},
    "upc": {TRACKER + "doUPCIteration": 1, VERTEXER + "phiCut": 0.001, VERTEXER + "vertPerRofThreshold": 1}
    | BOTH_DELTAS,
    "single lines": {VERTEXER + "allowSingleContribClusters": 1, VERTEXER + "deltaRof": 1},
    "sharing": {TRACKER + "clusterSharing": 4, TRACKER + "allowSharingFirstCluster": 1, TRACKER + "deltaRof": 1},
    "diamond": {TRACKER + "useDiamond": 1, TRACKER + "diamondPos[2]": 1, TRACKER + "deltaRof": 1},
    "refit": {TRACKER + "shiftRefToCluster": 0, TRACKER + "repeatRefitOut": 1, TRACKER + "reseedIfShorter": 8},
    "map": {TRACKER + "corrType": "map"},
    "no material": {TRACKER + "corrType": "none"},
}


@functools.cache
def simulated(**options):
    return simulate(SimulationOptions(**options))


def small_sample():
    """In which some tracks reach into the next frame."""
    return simulated(events=40, frames=16, seed=31, late_clusters=0.05, beam_x=0.03)


def settings_of(keys, beam_type="pp", detector=None):
    texts = {key: str(value) for key, value in keys.items()}
    return make_settings(texts.pop("mode", "async"), beam_type, texts, detector)


def tracker_of(sample, keys, backend=None, beam_type="pp", beam_type_of_run=None, **conditions):
    settings = settings_of(keys, beam_type)
    tracker = Tracker(backend or CpuBackend(1, settings.memory_limit), settings)
    tracker.set_conditions(replace(sample.conditions, beam_type=beam_type_of_run, **conditions))
    return tracker


def run(sample, keys, timeframe=None, **how):
    """The Reconstruction and the Report."""
    return tracker_of(sample, keys, **how).run(timeframe or sample.timeframes[0].clusters, lists_contributors=True)


def points_of(sample):
    clusters = sample.timeframes[0].clusters
    return Points(tracker_of(sample, {}).space_points(clusters), clusters.frames)


def with_empty_frames(clusters, before, after):
    return replace(clusters, frames=np.concatenate([np.zeros(before, FRAME), clusters.frames, np.zeros(after, FRAME)]))


def differences(one, other):
    """The names of all that differs in any bit between two runs."""

    def bits(result, report):
        told = {name: np.asarray(getattr(report, name)) for name in ("beam", "frame_flags", "vertex_is_upc")}
        arrays = vars(result) | told | {"contributors": np.sort(report.contributors)}
        return {name: array.tobytes() for name, array in arrays.items()}

    first, second = bits(*one), bits(*other)
    return [name for name in first if first[name] != second[name]]
