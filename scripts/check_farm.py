"""Runs o2flow-farm on simulated CTF files, of which one is corrupt, with two workers, of which one is killed midway.

The merged tracks must be those of one serial run, with each file once; the corrupt file must fail alone; and the same
command again must do only that file. Arguments after -- go to o2flow-farm.
"""

import json
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil
from check_reference import branch_bytes

from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.its.files.condition_files import write_conditions
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import SimulationOptions, simulate

READER = "o2flow-ctf-reader-workflow --onlyDet ITS"
TRACKER = "o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async --condition-backend file://ccdb"
# A shell or a job script that took these names for code would make the file `ran`, or fail.
AWKWARD = """$(touch ran) `touch ran`; 'a' "b" &c"""
OUTPUT = f"out {AWKWARD}"
TIMEFRAMES_PER_FILE = 2


def require(holds: object, what: str) -> None:
    if not holds:
        raise click.ClickException(f"it is not so that {what}")
    click.echo(f"OK: {what}")


def make_files(folder: Path, count: int) -> list[Path]:
    sample, codec = simulate(SimulationOptions(timeframes=count * TIMEFRAMES_PER_FILE, events=20)), Codec()
    write_conditions(folder / "ccdb", sample.conditions)
    timeframes = [
        CtfTimeframe(Timing(number, 32 * number, 550_000), [encode_its(codec, each.clusters)])
        for number, each in enumerate(sample.timeframes)
    ]
    files = [folder / f"o2_ctf_run1_{number:03} {AWKWARD}.root" for number in range(count)]
    for number, path in enumerate(files):
        write_ctf(path, timeframes[number * TIMEFRAMES_PER_FILE :][:TIMEFRAMES_PER_FILE])
    return files


def start(folder: Path, pipe: str) -> subprocess.Popen:
    return subprocess.Popen(["bash", "-o", "pipefail", "-c", pipe], cwd=folder, stdin=subprocess.DEVNULL)


def kill_a_worker(farm: subprocess.Popen, output: Path, corrupt: Path, after_tasks: int, whole_job: bool) -> bool:
    """The parent of a driver that has just begun a good file in this output directory."""
    while farm.poll() is None:
        has_waited = len(list(output.glob("tasks/*"))) >= after_tasks
        for process in psutil.process_iter() if has_waited else ():
            with suppress(psutil.Error):
                is_ours = "o2flow.ops.farm.task_driver" in process.cmdline() and output in Path(process.cwd()).parents
                is_good = corrupt.name.split()[0] not in process.cwd()
                if (
                    is_ours
                    and is_good
                    and process.children()
                    and "o2flow.ops.farm.task_driver" not in process.parent().cmdline()
                ):
                    for victim in reversed(process.parents()[: 1 + whole_job]):
                        victim.kill()
                    return True
        time.sleep(0.05)
    return False


@click.command(help=__doc__)
@click.argument("farm_options", nargs=-1)
@click.option("--files", "count", type=click.IntRange(4), default=40, show_default=True)
@click.option("--gpu-device", default="cpu", show_default=True, help="Of the farm. The serial run is on the CPU.")
@click.option("--kill-job", is_flag=True, help="Kill the worker's nanny too, which ends its batch job.")
def main(farm_options: tuple[str, ...], count: int, gpu_device: str, kill_job: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        files, output = make_files(folder, count), folder / OUTPUT
        corrupt = files[count * 2 // 3]
        corrupt.write_bytes(corrupt.read_bytes()[:-5000])
        good = [str(path) for path in files if path != corrupt]
        (folder / "all.txt").write_text("".join(f"{path.name}\n" for path in files))
        (folder / "good.txt").write_text("\n".join(good))
        if start(folder, f"{READER} --ctf-input good.txt | {TRACKER} --severity error --run").wait():
            raise click.ClickException("the serial run has failed")

        arguments = shlex.join(["all.txt", "--output-dir", OUTPUT, "--workers", "2", "--merge", *farm_options])
        command = f"{READER} | {TRACKER} --gpu-device {shlex.quote(gpu_device)} | o2flow-farm {arguments}"
        farm = start(folder, command)
        was_killed, exit_code = kill_a_worker(farm, output, corrupt, count // 3, kill_job), farm.wait()
        manifest = json.loads((output / "manifest.json").read_text())
        tasks, failures = manifest["tasks"], manifest["failures"]
        require(was_killed and max(task["attempts"] for task in tasks) > 1, "a killed worker's task has run again")
        require(
            [each["file"] for task in tasks for each in task["inputs"]] == good, f"{len(good)} files are there once"
        )
        require(len(list(output.glob("tasks/*"))) == len(tasks), "there is no further task")
        require(
            exit_code == 1 and [each["file"] for each in failures] == [str(corrupt)], "the corrupt file fails alone"
        )
        require("cut short" in failures[0]["cause"], "its cause is named")
        merged, tracks = branch_bytes(output / "o2trac_its.root"), manifest["counts"]["tracks"]
        require(
            tracks and merged == branch_bytes(folder / "o2trac_its.root"), f"the {tracks} tracks are the serial run's"
        )
        require(not list(folder.rglob("ran")), "no name has run as code")

        start(folder, f"{command} --retries 0").wait()
        again = json.loads((output / "manifest.json").read_text())
        require(again["tasks"] == tasks and again["counts"]["files_skipped"] == len(good), "a rerun skips those files")


if __name__ == "__main__":
    main()
