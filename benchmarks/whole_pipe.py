"""Times what a user runs: reader, tracker and writer as a shell pipe, from a cluster file to the track file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot
from runs import timed_pipe

from o2flow.io.root.writer import Compression
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile, ClusterWriter
from o2flow.its.labels import ClusterLabels
from o2flow.ops.benchmarks.workloads import join_frames

_PULLED, _PUSHED = "ITSTracker pulled", "ITSTracker pushed"


class PipeRun(NamedTuple):
    seconds: float
    output_bytes: int


class Start(NamedTuple):
    """Seconds from the start of the shell."""

    has_timeframe: float
    has_tracks: float


def write_standard_timeframe(sample: Path, folder: Path, copies: int = 4) -> None:
    """Makes `folder` an input with one timeframe: copies of the sample's first, with its labels, in ZSTD as O2's."""
    with ClusterFile(sample / CLUSTER_FILE_NAME) as file:
        clusters = join_frames([file.read(0)], copies)
        labels = _repeated(file.read_labels(0), copies) if file.has_labels else None
    with ClusterWriter(folder / CLUSTER_FILE_NAME, Compression.ZSTD) as writer:
        writer.write(clusters, labels)


def time_pipe(folder: Path, timeframes: int, tracker_options: Sequence[str]) -> PipeRun:
    """The whole command, start and end included. The output goes to a temporary folder, under $TMPDIR."""
    with tempfile.TemporaryDirectory() as output:
        seconds, _ = _run(folder, timeframes, tracker_options, output)
        path = Path(output, "o2trac_its.root")
        with path.open("rb") as stream, uproot.open(stream) as directory:
            tracks = directory["o2sim"]["nITSTrack"].array(library="np")
        if len(tracks) != timeframes or not tracks.all():
            raise RuntimeError(
                f"{len(tracks)} of {timeframes} timeframes arrived, {np.count_nonzero(tracks)} with tracks"
            )
        return PipeRun(seconds, path.stat().st_size)


def time_start(folder: Path, tracker_options: Sequence[str]) -> Start:
    """Only a second start finds the GPU's kernels in the cache."""
    with tempfile.TemporaryDirectory() as output:
        _, log = _run(folder, 1, tracker_options, output)
    return Start(*(min(seconds for seconds, line in log if mark in line) for mark in (_PULLED, _PUSHED)))


def _repeated(labels: ClusterLabels, copies: int) -> ClusterLabels:
    first = np.append(0, np.cumsum(np.tile(np.diff(labels.first), copies), dtype=np.int64))
    return ClusterLabels(first.astype(np.uint32), np.tile(labels.labels, copies))


def _run(
    folder: Path, timeframes: int, tracker_options: Sequence[str], output: str
) -> tuple[float, list[tuple[float, str]]]:
    replay = ["--loop", str(timeframes - 1), "--max-tf", str(timeframes)]
    stages = [
        ["o2flow-its-cluster-reader-workflow", "--input-dir", str(folder), *replay],
        ["o2flow-its-reco-workflow", "--clusters-from-upstream", "--disable-root-output", *tracker_options],
        ["o2flow-its-track-writer-workflow", "--output-dir", output, "-b", "--run"],
    ]
    return timed_pipe(stages)
