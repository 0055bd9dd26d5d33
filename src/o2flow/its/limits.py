"""The memory that a timeframe needs, and the limits on how crowded it may be."""

from dataclasses import replace

import numpy as np

from o2flow.compute.headers import constant
from o2flow.compute.slices import Needs, TooDenseError
from o2flow.its.clustering.inputs import Input
from o2flow.its.records import Reconstruction, with_ranges
from o2flow.its.report import Report
from o2flow.its.settings import Settings

MAX_COSMICS_CLUSTERS_PER_FRAME = 1500
MAX_HITS_OF_CROWDED_FRAME = constant("its::kMaxHitsOfCrowdedFrame")


def memory_needs(settings: Settings) -> Needs:
    layers, clusters_per_track = len(settings.detector.layers), settings.fewest_own_clusters
    pair_table = 70 * settings.tracks_across_frames
    searching = 254 + 4 * layers + pair_table + (12 + 4 * layers) // clusters_per_track
    fitting = 80 + (430 + 8 * layers) // clusters_per_track
    return Needs(fixed=100_000, per_frame=620, per_cluster=max(searching, fitting))


def check_cosmics_density(settings: Settings, source: Input) -> None:
    if settings.mode == "cosmics" and source.clusters > MAX_COSMICS_CLUSTERS_PER_FRAME * len(source.frames):
        raise TooDenseError(
            f"cosmics mode takes at most {MAX_COSMICS_CLUSTERS_PER_FRAME} clusters per readout frame on average, "
            f"but the timeframe has {source.clusters} in {len(source.frames)}: are these collisions?"
        )


def check_searches(report: Report) -> None:
    """The kernels give up where their time would have no bound, and the tracks there would be lost."""
    if frames := report.overall.counts["overcrowded"]:
        raise TooDenseError(
            f"{frames} readout frame(s) hold too many collisions, with over {MAX_HITS_OF_CROWDED_FRAME} clusters "
            "on an inner layer: does a frame hold many events?"
        )
    if searches := sum(section.counts["cut short"] for section in (report.overall, *report.iterations)):
        raise TooDenseError(
            f"{searches} searches have met more clusters in one spot than collisions make: "
            "are clusters listed many times, or does a frame hold many events?"
        )


def apply_per_cluster_limits(
    settings: Settings, clusters: int, result: Reconstruction, report: Report
) -> tuple[Reconstruction, Report]:
    """Unless that is fatal, an iteration over a limit loses its tracks, and so do the later ones."""
    for number, section in enumerate(report.iterations):
        for what, limit in settings.per_cluster_limits.items():
            if section.counts[what] <= limit * clusters:
                continue
            text = (
                f"Too many {what} per cluster ({section.counts[what] / clusters:.3g}) in iteration {number}; "
                f"the limit is {limit:g}"
            )
            if settings.limits_are_fatal:
                raise TooDenseError(text)
            kept = result.tracks["iteration"] < number
            counts = np.bincount(result.tracks["frame"][kept], minlength=len(result.track_frames))
            frames = with_ranges(result.track_frames, counts)
            result = replace(
                result, tracks=result.tracks[kept], track_clusters=result.track_clusters[kept], track_frames=frames
            )
            return result, replace(report, error=f"{text}. The tracks from that iteration on are left out.")
    return result, report
