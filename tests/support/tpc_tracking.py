"""Tracks simulated TPC samples, and changes their clusters for that."""

from functools import cache
from typing import NamedTuple

import numpy as np
from tpc_samples import TpcSample, tpc_sample

from o2flow.simulation.tpc_scoring import Findings, TpcScore, compare_tpc, score_tpc, tally_tpc
from o2flow.simulation.tpc_timeframes import o2_order
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TpcTracks
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.tpc.tracking.tuning import Tuning


class Tracked(NamedTuple):
    sample: TpcSample
    tracks: TpcTracks
    findings: Findings
    score: TpcScore


def tracker_for(backend, sample, **tuning):
    tracker = Tracker(backend, Tuning(**tuning))
    tracker.set_conditions(TrackingConditions(sample.field, sample.drift, sample.correction))
    return tracker


def track(backend, sample, **tuning):
    return tracker_for(backend, sample, **tuning).track(sample.clusters)[0]


def scored(backend, sample, **tuning):
    tracks = track(backend, sample, **tuning)
    return Tracked(sample, tracks, compare_tpc(sample.truth, tracks), score_tpc([tally_tpc(sample.truth, tracks)]))


@cache
def tracked(backend, **options):
    return scored(backend, tpc_sample(**options))


def bits(tracks):
    return np.asarray(tracks.table).tobytes(), tracks.clusters.tobytes(), tracks.rows.tobytes()


def rows_of(native):
    return np.repeat(np.arange(ROWS), native.counts)


def with_clusters(sample, rows, clusters):
    """In any order. The truth no longer fits."""
    native = NativeClusters.with_counts(np.bincount(rows, minlength=ROWS), sample.clusters.conditions)
    native.clusters[:] = clusters[o2_order(rows, clusters)]
    return sample._replace(clusters=native, truth=None)
