"""Times a shell pipe from a CTF file to a detector's tracks or clusters in memory."""

from collections.abc import Sequence
from pathlib import Path

from runs import timed_pipe

from o2flow.compute.cores import all_cores
from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.messages.headers import Timing
from o2flow.ops.benchmarks.its import join_frames
from o2flow.tpc.files.compressed_file import open_compressed

# By detector: the command that follows the reader, and its line for each timeframe.
_CONSUMERS = {
    "ITS": (["o2flow-its-reco-workflow", "--clusters-from-upstream"], "ITSTracker pushed"),
    "TPC": (
        ["o2flow-tpc-reco-workflow", "--input-type=compressed-clusters-ctf", "--output-type=clusters"],
        "Event has",
    ),
}


def write_standard_ctf(path: Path, its_sample: Path, copies: int, tpc_workload: Path) -> None:
    codec = Codec(all_cores())
    with ClusterFile(its_sample / CLUSTER_FILE_NAME) as its, open_compressed(tpc_workload) as tpc:
        detectors = encode_its(codec, join_frames([its.read(0)], copies)), encode_tpc(codec, TpcTimeframe(tpc.read(0)))
    write_ctf(path, [CtfTimeframe(Timing(0), detectors)])


def ms_in_pipe(path: Path, detector: str, lanes: int, threads: int, timeframes: int, options: Sequence[str]) -> float:
    """Per timeframe, in the second half of the run."""
    reader = ["o2flow-ctf-reader-workflow", "--ctf-input", str(path), "--onlyDet", detector, f"--loop={timeframes - 1}"]
    reader += [f"--pipeline={detector.lower()}-entropy-decoder:{lanes}", f"--decoder-threads={threads}"]
    consumer, mark = _CONSUMERS[detector]
    _, log = timed_pipe([reader, [*consumer, *options, "--disable-root-output", "--run"]])
    ends = [seconds for seconds, line in log if mark in line]
    if len(ends) != timeframes:
        raise RuntimeError(f"{len(ends)} of {timeframes} timeframes arrived")
    half = timeframes // 2
    return 1000 * (ends[-1] - ends[-1 - half]) / half
