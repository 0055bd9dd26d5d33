"""Prints what clustering anew, with squashing, adds to async tracking.

FOLDER holds reference/its/{pp,pbpb} and reference/ccdb.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
from runs import output_of
from speed import Device
from standard_inputs import PBPB_COPIES
from tables import print_table

from o2flow.compute.cpu import CpuBackend
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.digits import DIGIT, DictionaryShapes, Digits
from o2flow.its.clustering.settings import PLAIN
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterWriter
from o2flow.its.files.condition_files import DICTIONARY_PATH, parse_dictionary_shapes
from o2flow.its.records import FRAME, Clusters, with_ranges
from o2flow.messages.table import Table
from o2flow.ops.benchmarks.workloads import read_timeframes

REPEATED_CLUSTERS, REPEATED_PIXELS = 0.6, 0.85
HEADER = ["Timeframe", "Stored clusters", "On", "Tracking, ms", "Added, ms", "Added, %", "Pool, MB"]


def with_repeats(clusters: Clusters, shapes: DictionaryShapes) -> Clusters:
    """Most clusters fire again in the next frame, with most of their pixels."""
    random, count = np.random.default_rng(1), len(clusters.compact)
    one_by_one = Clusters(clusters.compact, clusters.patterns, with_ranges(np.zeros(count, FRAME), np.ones(count, int)))
    spread = Spreader(shapes).digits_of(one_by_one)
    pixels, sizes = np.asarray(spread.digits), spread.frames["count"]
    frames = np.repeat(np.repeat(np.arange(len(clusters.frames)), clusters.frames["count"]), sizes)
    stays = np.repeat(random.random(count) < REPEATED_CLUSTERS, sizes) & (frames < len(clusters.frames) - 1)
    stays &= random.random(len(pixels)) < REPEATED_PIXELS
    pixels, frames = np.concatenate([pixels, pixels[stays]], dtype=DIGIT), np.append(frames, frames[stays] + 1)
    counts = np.bincount(frames, minlength=len(clusters.frames))
    digits = Digits(
        Table.of(pixels[np.lexsort((pixels["column"], pixels["chip"], frames))]), with_ranges(clusters.frames, counts)
    )
    return Clusterer(CpuBackend(), PLAIN, shapes).regroup(digits).clusters


def measure(name: str, device: Device, options: list[object]) -> list[object]:
    """On a GPU, the devices' pace with and without the clusterer. A core's speed varies, so there one run has both."""
    command = ["o2flow-benchmark", "its", "--json", "--tracking-mode", "async", *options, *device.options]
    if device.gpu:
        alone, anew = (output_of(*command, "--in-workflow", *more) for more in ([], ["--cluster-anew"]))
        tracking = alone["workflow_ms_per_timeframe"]
        added = anew["workflow_ms_per_timeframe"] - tracking
    else:
        anew = output_of(*command, "--cluster-anew")
        tracking = anew["ms_per_timeframe"] - (added := anew["stage_ms"]["clustering"])
    times = [tracking, added, 100 * added / tracking]
    return [name, f"{anew['stored_clusters']:,}", device, *times, f"{anew['clusterer_pool_mb']:,}"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(["cuda", "hip"]), help="By default one CPU core is measured.")
@click.option("--growth", is_flag=True, help="Also measure ten Pb-Pb timeframes in one.")
def main(folder: Path, gpu_device: str | None, growth: bool) -> None:
    conditions, samples, rows = folder / "reference/ccdb", folder / "reference/its", []
    shapes = parse_dictionary_shapes((conditions / DICTIONARY_PATH / "snapshot.root").read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        with ClusterWriter(Path(scratch, CLUSTER_FILE_NAME)) as writer:
            writer.write(with_repeats(read_timeframes(samples / "pbpb", 1)[0], shapes))
        cases = [
            ("Pb-Pb", samples / "pbpb", "PbPb", PBPB_COPIES),
            (f"Pb-Pb, {REPEATED_CLUSTERS:.0%} repeated", scratch, "PbPb", PBPB_COPIES),
            ("pp", samples / "pp", "pp", 1),
            *[("Pb-Pb, ten times", samples / "pbpb", "PbPb", 10 * PBPB_COPIES)] * growth,
        ]
        for name, sample, beam_type, copies in cases:
            options = ["--input-dir", sample, "--max-tf", 1, "--repeat-frames", copies, "--beam-type", beam_type]
            rows.append(measure(name, Device(gpu_device), [*options, "--condition-backend", f"file://{conditions}"]))
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
