"""`o2flow-benchmark reco`: times the whole `o2flow reco`, from files in the page cache to the closed outputs."""

import json
import math
import re
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from o2flow.compute.cpu import processor_name
from o2flow.errors import UserError
from o2flow.framework.runtime.replay import BYTES_READ
from o2flow.io.access import writing
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.probe_workflows import SCRATCH_PREFIX
from o2flow.ops.benchmarks.timing import Figures
from o2flow.ops.benchmarks.whole_command import Progress, Watched, plain_write_seconds, warm_page_cache, watch
from o2flow.ops.reco.log_file import LOG_FILE

_RECO = (sys.executable, "-P", "-c", "from o2flow.workflows.overview import main; main(prog_name='o2flow')", "reco")
_LEAST_TIMEFRAMES, _LEAST_PER_LANE = 18, 6  # so that the pipeline is full after a third of the run
_MOST_GROWTH = 20  # from one run to the next, since the pace of a short run is no good guess
_MARGIN = 1.3
_MOST_FROM_DISK = 0.05  # of the input's bytes
_BLOCK_BYTES = 512  # of getrusage
_BACKEND = re.compile(r" on ((?:CPU|\w+ GPU(?: \d+)?) \(.*)")  # in the devices' first lines
_OWN_OPTIONS = ("--loop", "--report", "--print")


class Run(NamedTuple):
    timeframes: int
    watched: Watched
    report: Figures
    progress: Progress  # on the clock of `watched`
    backends: list[str]
    bytes_out: int
    bytes_from_disk: int
    fixed_closing_seconds: float = 0  # which a run of one timeframe has too

    @property
    def pace(self) -> str:
        return str(self.report["pace"]["device"])

    @property
    def most_lanes(self) -> int:
        return max(Counter(device["name"] for device in self.report["devices"]).values())

    @property
    def ms_per_timeframe(self) -> float:
        return self.progress.steady_ms(self.timeframes, self.fixed_closing_seconds)

    @property
    def bytes_in(self) -> int:
        return int(self.report["counts"].get(BYTES_READ, 0))

    @property
    def peak_mb(self) -> tuple[float, float]:
        """Of the host and of the GPUs. While processes end, their shares of the shared memory do not add up."""
        samples = [each for each in self.watched.memory if each.time <= self.progress.closed]
        return max((each.host_mb for each in samples), default=0), max((each.gpu_mb for each in samples), default=0)

    def total_ms(self) -> dict[str, float]:
        """Each device's work, and after it that of its stages, summed over lanes and timeframes."""
        totals: dict[str, float] = defaultdict(float)
        for device in self.report["devices"]:
            stages = {f"{device['name']}: {stage}": ms for stage, ms in device["stage_ms"].items()}
            for name, ms in ({device["name"]: device["work_ms"]} | stages).items():
                totals[name] += ms * device["timeframes"]
        return totals


def run_reco(words: Sequence[str], folder: Path, timeframes: int) -> Run:
    """Repeats the input as often as needed. The outputs go into a temporary folder in `folder`."""
    with writing(folder):
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder)
    with scratch:
        report_file, blocks = Path(scratch.name, "report.json"), _blocks_read()
        own = ("-o", scratch.name, "--report", report_file, "--loop", -1, "--max-tf", timeframes)
        watched = watch([*_RECO, *map(str, own), *words], with_memory=timeframes > 1)
        if not report_file.exists():
            raise UserError("these options give no run on this machine that could be timed")
        report = json.loads(report_file.read_text())
        for device, counts in report["timeframes_by_last_device"].items():
            if counts["written"] != timeframes:
                raise UserError(f"only {counts['written']} of {timeframes} timeframes have reached {device}")
        start = report_file.stat().st_mtime - time.time() + time.monotonic() - report["seconds"]  # of the driver
        ends = [(start + seconds, count) for seconds, count in report["progress"]]
        bytes_out = sum(Path(name).stat().st_size for name in report["outputs"])
        backends = sorted(set(_BACKEND.findall(Path(scratch.name, LOG_FILE).read_text(errors="replace"))))
    progress = Progress(ends, start + report["closed_seconds"])
    return Run(timeframes, watched, report, progress, backends, bytes_out, _BLOCK_BYTES * (_blocks_read() - blocks))


def benchmark_reco(options: Mapping[str, Any]) -> Figures:
    words, folder = list(options["words"]), options["output_dir"]
    if taken := [word for word in words if word.partition("=")[0] in _OWN_OPTIONS]:
        raise UserError(f"{taken[0]} does not go with the benchmark, which repeats the input and reads the report")
    for name in ("write", "gpu_device", "condition_backend"):
        words += [] if options[name] is None else [f"--{name.replace('_', '-')}={options[name]}"]
    # The first may have to compile the kernels of a GPU.
    single = min((run_reco(words, folder, 1) for _ in range(2)), key=lambda each: each.watched.seconds)
    room = min(options["megabytes"] * 1e6, shutil.disk_usage(folder).free / 2)

    def run(timeframes: int) -> Run:
        warm_page_cache(folder, min(_MARGIN * timeframes * single.bytes_out, room))
        return run_reco(words, folder, timeframes)._replace(fixed_closing_seconds=single.progress.closing_seconds)

    if (timeframes := options["max_tf"]) or 2 * single.bytes_out > room:
        _check_room(timeframes or 2, single, room)
        timed = run(timeframes)
    else:
        timed = long_enough(run, single, options["seconds"], room)
    if timed.bytes_from_disk > _MOST_FROM_DISK * timed.bytes_in:
        timed = run(timed.timeframes)  # The input is in the page cache now.
    if timed.timeframes < (least := _least_timeframes(timed)):
        click.echo(
            f"Warning: {timed.timeframes} timeframes are too few for a steady state, which needs {least}", err=True
        )
    for warning in timed.report["warnings"]:
        click.echo("Warning: {device}: {text}".format_map(warning), err=True)
    return _figures(timed, single, plain_write_seconds(folder, timed.bytes_out))


def _check_room(timeframes: int, single: Run, room: float) -> None:
    if (needed := timeframes * single.bytes_out) > room:
        raise UserError(
            f"{timeframes} timeframes would write {needed / 1e6:g} MB, but --megabytes and half the free disk "
            f"space allow {room / 1e6:g} MB"
        )


def _least_timeframes(run: Run) -> int:
    return max(_LEAST_TIMEFRAMES, _LEAST_PER_LANE * run.most_lanes)


def long_enough(run: Callable[[int], Run], latest: Run, seconds: float, room: float) -> Run:
    """Ever longer runs, until the second half of one lasts `seconds`, or its output fills `room`."""
    wanted = _least_timeframes(latest)
    while (timeframes := min(wanted, int(room * latest.timeframes / (latest.bytes_out or 1)))) > latest.timeframes:
        latest = run(timeframes)
        needed = 2000 * seconds / latest.ms_per_timeframe
        if needed <= timeframes or timeframes < wanted:
            break
        wanted = min(math.ceil(_MARGIN * needed), _MOST_GROWTH * timeframes)
    return latest


def _figures(timed: Run, single: Run, plain_seconds: float) -> Figures:
    """Counts, bytes and times in ms are per timeframe. The stages leave out what the first timeframe costs."""
    ms, count, first = timed.ms_per_timeframe, timed.timeframes, single.total_ms()
    host_mb, gpu_mb = timed.peak_mb
    made = {name: number for name, number in timed.report["counts"].items() if name != BYTES_READ}
    return {
        "ms_per_timeframe": round(ms, 3),
        "start_up_seconds": round(max(single.watched.seconds - ms / 1000, 0), 3),
        "timeframes": count,
        "command_seconds": round(timed.watched.seconds, 3),
        "pace": timed.pace,
        "plain_write_ms": round(1000 * plain_seconds / count, 3),
        "peak_memory_mb": round(host_mb, 1),
        "peak_gpu_memory_mb": round(gpu_mb, 1),
        **{name.lower().replace(" ", "_"): round(number / count) for name, number in made.items()},
        "bytes_in": round(timed.bytes_in / count),
        "bytes_out": round(timed.bytes_out / count),
        "stage_ms": {
            name: round(max(total - first[name], 0) / (count - 1), 3)
            for name, total in timed.total_ms().items()
            if total
        },
        "hardware": {"backend": "; ".join(timed.backends), "cpu": processor_name(), "cores": all_cores()},
    }


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
