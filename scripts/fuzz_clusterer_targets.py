"""Fuzz targets: the ITS clusterer's kernels, on spoilt digits, labels, stored clusters and dictionaries."""

from pathlib import Path
from random import Random

from fuzz_tools import Trial, spoilt_fields, target

from o2flow.compute.cpu import CpuBackend
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import SQUASHING, clusterer_settings
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.pixel_maps import pixel_keys
from o2flow.simulation.sample import Sample, SimulationOptions, simulate

SETTINGS = [
    clusterer_settings(keys | {"ITSClustererParam.maxRowColDiffToMask": str(distance)})
    for keys in ({}, SQUASHING)
    for distance in (0, 1, 5)
]


def small_sample() -> Sample:
    return simulate(SimulationOptions(events=6, frames=8, repeats=0.7, hot_pixels=5))


@target
def clustering_digits(_: Path) -> Trial:
    sample = small_sample()
    digits, labels = sample.timeframes[0].digits, sample.timeframes[0].digit_labels
    clusterers = [Clusterer(CpuBackend(), settings, sample.shapes) for settings in SETTINGS]

    def trial(rng: Random) -> object:
        inputs = (spoilt_fields(rng, digits), labels) if rng.random() < 0.8 else (digits, spoilt_fields(rng, labels))
        return rng.choice(clusterers).run(*inputs)

    return trial


@target
def clustering_anew(_: Path) -> Trial:
    sample = small_sample()
    clusters, digits = sample.timeframes[0].clusters, sample.timeframes[0].digits.digits[::50]
    noisy = pixel_keys(digits["chip"], digits["row"], digits["column"])
    noisy.sort()

    def trial(rng: Random) -> object:
        shapes = spoilt_fields(rng, sample.shapes) if rng.random() < 0.3 else sample.shapes
        stored = spoilt_fields(rng, clusters) if shapes is sample.shapes else clusters
        if rng.random() < 0.2:
            return Spreader(shapes).digits_of(stored)
        how = (None, rng.random() < 0.8, rng.choice([None, noisy]))
        return Clusterer(CpuBackend(), rng.choice(SETTINGS), shapes, *how).run(stored)

    return trial
