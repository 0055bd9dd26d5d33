"""Times o2flow-farm on this machine, from CTF files of Pb-Pb ITS data to track files, and prints a Markdown table.

FOLDER holds reference/its/pbpb and reference/ccdb. The outputs go under $TMPDIR, and take 47 MB for each timeframe.
"""

import json
import shlex
import shutil
import statistics
import tempfile
from pathlib import Path

import click
from standard_inputs import PBPB_COPIES
from tables import print_table

from o2flow.compute.backends import BACKEND_NAMES
from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.messages.headers import Timing
from o2flow.ops.benchmarks.whole_command import watch
from o2flow.ops.benchmarks.workloads import its_workload


def write_inputs(sample: Path, folder: Path, files: int, timeframes: int) -> None:
    encoded = encode_its(Codec(), its_workload(sample, 1, PBPB_COPIES))
    write_ctf(first := folder / "o2_ctf_run0.root", [CtfTimeframe(Timing(n), [encoded]) for n in range(timeframes)])
    for number in range(1, files):
        shutil.copyfile(first, folder / f"o2_ctf_run{number}.root")  # a link would be read once


def time_farm(inputs: Path, tracker_options: list[str], workers: int, files_per_task: int) -> list[object]:
    output = inputs / "farm"
    reader = ["o2flow-ctf-reader-workflow", "--onlyDet=ITS"]
    tracker = ["o2flow-its-reco-workflow", "--clusters-from-upstream", "--tracking-mode=async", "--beam-type=PbPb"]
    farm = ["o2flow-farm", str(inputs), f"-o{output}", f"--workers={workers}", f"--files-per-task={files_per_task}"]
    pipe = " | ".join(map(shlex.join, (reader, [*tracker, *tracker_options], farm)))
    seconds = watch(["bash", "-o", "pipefail", "-c", pipe], with_memory=False).seconds
    manifest = json.loads((output / "manifest.json").read_text())
    shutil.rmtree(output)
    timeframes = manifest["counts"]["timeframes_written"]
    per_task = statistics.median(task["seconds"] for task in manifest["tasks"])
    return [workers, files_per_task, timeframes, f"{per_task:.1f}", f"{1000 * seconds / timeframes:.1f}"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cuda")
@click.option("--files", default=12, show_default=True)
@click.option("--timeframes", default=50, show_default=True, help="In each file.")
def main(folder: Path, gpu_device: str, files: int, timeframes: int) -> None:
    options = [f"--gpu-device={gpu_device}", f"--condition-backend=file://{folder}/reference/ccdb"]
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder / "reference/its/pbpb", Path(scratch), files, timeframes)
        cases = [(1, 1), (1, files), (3, 1), (3, -(-files // 3))]
        header = ["Workers", "Files per task", "Timeframes", "A task, s", "ms per timeframe"]
        print_table(header, (time_farm(Path(scratch), options, *case) for case in cases))


if __name__ == "__main__":
    main()
