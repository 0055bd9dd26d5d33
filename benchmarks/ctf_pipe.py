"""Times a shell pipe from a CTF file to a detector's tracks or clusters in memory."""

from collections.abc import Sequence
from pathlib import Path

from runs import timed_pipe

from o2flow.compute.cores import all_cores
from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.messages.headers import Timing
from o2flow.ops.benchmarks.workloads import its_workload, tpc_workload

# By detector: the command that follows the reader, and its line for each timeframe.
_CONSUMERS = {
    "ITS": (["o2flow-its-reco-workflow", "--clusters-from-upstream"], "ITSTracker pushed"),
    "TPC": (
        ["o2flow-tpc-reco-workflow", "--input-type=compressed-clusters-ctf", "--output-type=clusters"],
        "Event has",
    ),
}


def write_standard_ctf(path: Path, its_sample: Path, copies: int, tpc_file: Path) -> None:
    codec = Codec(all_cores())
    its, (tpc, _) = its_workload(its_sample, 1, copies), tpc_workload(tpc_file, None)
    write_ctf(path, [CtfTimeframe(Timing(0), (encode_its(codec, its), encode_tpc(codec, TpcTimeframe(tpc))))])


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
