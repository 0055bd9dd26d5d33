"""Fuzz targets: the ITS's staggered layers, as a file and as the tracker's input."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from fuzz_file_targets import small_sample
from fuzz_tools import Trial, file_trial, spoilt_array, spoilt_fields, target

from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.records import Clusters
from o2flow.its.tracker import Tracker
from o2flow.simulation.staggering import regroup


def small_timeframe() -> tuple[Clusters, Tracker]:
    sample, tracker = small_sample()
    timeframe, readout = sample.timeframes[0], [(198, 0)] * 3 + [(297, 99)] * 4
    simulated = (timeframe.clusters, timeframe.truth["cluster_layer"], sample.conditions.dictionary)
    return regroup(*simulated, np.array([100, 400, 900]), readout).clusters, tracker


@target
def staggered_file(folder: Path) -> Trial:
    clusters, tracker = small_timeframe()
    with ClusterWriter(path := folder / "o2clus_its.root") as writer:
        writer.write(clusters)

    def read(path: Path) -> None:
        with ClusterFile(path) as file:
            for entry in range(len(file)):
                tracker.run(file.read(entry))

    return file_trial(path, read)


@target
def staggered_layers(_: Path) -> Trial:
    sound, tracker = small_timeframe()
    return lambda rng: tracker.run(
        spoilt_fields(rng, sound) if rng.random() < 0.3 else replace(sound, frames=spoilt_array(rng, sound.frames))
    )
