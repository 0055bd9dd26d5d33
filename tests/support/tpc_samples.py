"""The TPC's clusters of simulated collisions, with their truth and true conditions, without files."""

from functools import cache
from typing import NamedTuple

from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.tpc_truth import TpcTruth, tpc_truth_of
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.drift import Drift
from o2flow.track.field import Field


class TpcSample(NamedTuple):
    clusters: NativeClusters
    truth: TpcTruth
    field: Field
    drift: Drift
    correction: CorrectionMap | None


@cache
def tpc_sample(events=10, **options) -> TpcSample:
    """One timeframe, with about 2,400 clusters for each pp collision. Tests share it, so it cannot be changed."""
    sample = simulate(SimulationOptions(tpc=True, events=events, **options))
    clusters = sample.timeframes[0].tpc.clusters
    clusters.message.flags.writeable = False
    return TpcSample(clusters, tpc_truth_of(sample.truth, 0), *sample.tpc)
