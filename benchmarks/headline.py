"""Prints the headline figures beside those of release 0.2.0, as a Markdown table, each row as soon as it is known.

FOLDER holds reference/its/{pp,pbpb} and reference/ccdb. ROWS choose some of the rows, and the word `inputs` only makes
the CTFs and compiles the kernels. It writes up to 19 GB at a time to $TMPDIR. A failed one gives exit code 1.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from runs import output_of
from standard_inputs import ITS_WORKLOADS, write_inputs

from o2flow.barrel.settings import Step
from o2flow.compute.backends import BACKEND_NAMES
from o2flow.its.report import STAGES
from o2flow.ops.benchmarks.reco import Run, run_reco
from o2flow.ops.benchmarks.whole_command import Progress, Watched, plain_write_seconds, warm_page_cache, watch
from o2flow.ops.benchmarks.workloads import STANDARD_TPC_CLUSTERS

_MOST_HOST_MB, _MOST_GROWTH, _SMALL_GPU_BYTES = 16_000, 1.02, 16e9
_WARM_BYTES = 19e9  # the largest output, and the memory of its run
_TRACKS, _CLUSTERS, _NO_FILE = "--write=its-tracks", "--write=tpc-clusters", "--disable-root-output"
_HOLDER = """import sys, cupy
held = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - int(float(sys.argv[1])))
print(flush=True)
sys.stdin.read()"""


class Line(NamedTuple):
    work: str
    release: str
    ours: str
    target: str
    is_met: bool
    remarks: str = ""


@dataclass(frozen=True)
class Bench:
    folder: Path
    release: Path
    inputs: Path
    gpu: str
    shorten: int = 1

    @property
    def conditions(self) -> str:
        return f"--condition-backend=file://{self.folder}/reference/ccdb"

    def length(self, timeframes: int) -> int:
        return max(timeframes // self.shorten, min(timeframes, 4))

    def reco(self, ctf: str, timeframes: int, *options: str) -> Run:
        words = [str(self.inputs / f"{ctf}.root"), self.conditions, f"--gpu-device={self.gpu}", *options]
        return run_reco(words, Path(tempfile.gettempdir()), self.length(timeframes))

    def released_pipe(self, detector: str, timeframes: int, *options: str) -> Watched:
        """The release has no `o2flow reco`. Its pipe gets only the options that ask for the same results."""
        reader = ["o2flow-ctf-reader-workflow", f"--ctf-input={self.inputs}/{detector.lower()}.root"]
        reader += [f"--onlyDet={detector}", "--loop=-1", f"--max-tf={self.length(timeframes)}"]
        its = ["o2flow-its-reco-workflow", "--clusters-from-upstream", "--tracking-mode=async", "--beam-type=PbPb"]
        tpc = ["o2flow-tpc-reco-workflow", "--input-type=compressed-clusters-ctf", "--output-type=clusters"]
        last = [*(its if detector == "ITS" else tpc), self.conditions, f"--gpu-device={self.gpu}", *options, "--run"]
        pipe = " | ".join(shlex.join([str(self.release / name), *words]) for name, *words in (reader, last))
        with tempfile.TemporaryDirectory() as output:
            return watch(["bash", "-o", "pipefail", "-c", f"cd {shlex.quote(output)} && {pipe}"], with_memory=False)

    def released_ms(self, detector: str, timeframes: int, mark: str, *options: str) -> str:
        """`mark` is in the last device's line for each timeframe. A failure of the release spoils only its cell."""
        try:
            lines = self.released_pipe(detector, timeframes, *options).lines
        except Exception as error:
            click.echo(f"The release: {error}", err=True)
            return "failed"
        ends = [seconds for seconds, line in lines if re.search(mark, line)]
        closed = next(seconds for seconds, line in lines if line.endswith("] Quitting\n"))
        progress = Progress([(seconds, count) for count, seconds in enumerate(ends, 1)], closed)
        return _ms(progress.steady_ms(self.length(timeframes)))

    def in_memory_ms(self, is_release: bool, beam_type: str, mode: str, device: str, seconds: float) -> float:
        sample, size = ITS_WORKLOADS[beam_type]
        program = (self.release if is_release else Path(sys.executable).parent) / "o2flow-benchmark"
        options = ["--input-dir", self.folder / "reference/its" / sample, *size, self.conditions, "--json"]
        options += ["--beam-type", beam_type, "--tracking-mode", mode, "--gpu-device", device]
        return float(output_of(program, "its", *options, "--seconds", seconds / self.shorten)["ms_per_timeframe"])


def _ms(milliseconds: float) -> str:
    return f"{milliseconds:,.{2 if milliseconds < 10 else int(milliseconds < 100)}f} ms"


def _remarks(run: Run) -> str:
    host_mb, gpu_mb = run.peak_mb
    rest = run.watched.seconds - run.timeframes * run.ms_per_timeframe / 1000
    return (
        f"{run.timeframes:,} timeframes and {rest:.1f} s more, at the pace of {run.pace}; "
        f"host {host_mb / 1000:.1f} GB, GPU {gpu_mb / 1000:.1f} GB"
    )


def _timed(work: str, release: str, run: Run, target_ms: float) -> Line:
    ms = run.ms_per_timeframe
    return Line(work, release, _ms(ms), f"{target_ms:g} ms", ms <= target_ms, _remarks(run))


def _flatness(work: str, run: Run) -> Line:
    """From where the clock of the steady state may start: until then, pools and segments are still being filled."""
    early, late = (
        [each.host_mb for each in run.watched.memory if each.time <= run.progress.time_of(count)][-1]
        for count in (run.timeframes // 3, run.timeframes)
    )
    figures = f"{early:,.0f} MB after {run.timeframes // 3:,} timeframes, {late:,.0f} after {run.timeframes:,}"
    is_met = late <= _MOST_GROWTH * early and run.peak_mb[0] < _MOST_HOST_MB
    return Line(f"Host memory, {work}", "", figures, "flat, under 16 GB", is_met, f"at most {run.peak_mb[0]:,.0f} MB")


def its_to_file(bench: Bench) -> Iterator[Line]:
    run = bench.reco("its", 220, _TRACKS)
    yield _timed("ITS Pb-Pb, CTF to track file", bench.released_ms("ITS", 75, "ITSTrackWriter pulled"), run, 16)


def to_aod(bench: Bench) -> Iterator[Line]:
    for name, ctf, timeframes in (("Pb-Pb", "its", 220), ("pp", "pp", 900)):
        tracks, aod = (bench.reco(ctf, timeframes, option) for option in (_TRACKS, "--write=aod"))
        ratio = aod.ms_per_timeframe / tracks.ms_per_timeframe
        ours = f"{_ms(aod.ms_per_timeframe)}, {ratio:.2f} times the track file's {_ms(tracks.ms_per_timeframe)}"
        yield Line(f"ITS {name}, CTF to AO2D.root", "", ours, "1 times", ratio <= 1, _remarks(aod))


def by_default(bench: Bench) -> Iterator[Line]:
    for name, ctf, timeframes in (("Pb-Pb", "its", 150), ("pp", "pp", 500)):
        run = bench.reco(ctf, timeframes)
        yield Line(f"ITS {name}, CTF to AO2D.root and QC", "", _ms(run.ms_per_timeframe), "none", True, _remarks(run))


def _stage_cost(bench: Bench, ctf: str, timeframes: int, option: str) -> tuple[float, float, str]:
    """The ms of the stages behind the tracker, those of its own, and the former in words."""
    totals = bench.reco(ctf, timeframes, "--write=aod", _NO_FILE, option).total_ms()
    ms = {stage: totals[f"its-tracker: {stage}"] / bench.length(timeframes) for stage in (*STAGES, *Step)}
    words = ", ".join(f"{step} {_ms(ms[step])}" for step in Step)
    return sum(ms[step] for step in Step), sum(ms[stage] for stage in STAGES), words


def vertexing(bench: Bench) -> Iterator[Line]:
    """A restartable tracker has one timeframe on the GPU at a time, so no other hides or lengthens a stage."""
    for name, ctf, timeframes in (("Pb-Pb", "its", 150), ("pp", "pp", 300)):
        added, tracking, words = _stage_cost(bench, ctf, timeframes, "--max-restarts=1")
        ours = f"{_ms(added)} after the {_ms(tracking)} of tracking"
        yield Line(f"Vertices, V0s and tables, {name}", "", ours, "4 ms", added <= 4, words)


def vertexing_in_flight(bench: Bench) -> Iterator[Line]:
    for name, ctf, timeframes in (("Pb-Pb", "its", 400), ("pp", "pp", 1200)):
        alone, chain = (bench.reco(ctf, timeframes, option, _NO_FILE) for option in ("--write=none", "--write=aod"))
        ours = f"{_ms(chain.ms_per_timeframe)}, and {_ms(alone.ms_per_timeframe)} to the tracks alone"
        is_met = chain.ms_per_timeframe <= alone.ms_per_timeframe + 4
        yield Line(f"ITS {name}, CTF to the tables on the GPU", "", ours, "4 ms more", is_met, _remarks(chain))


def vertexing_on_one_core(bench: Bench) -> Iterator[Line]:
    on_cpu, one_thread = replace(bench, gpu="cpu"), "--configKeyValues=ITSCATrackerParam.nThreads=1"
    works = {"Pb-Pb": ("its", 6), "pp": ("pp", 30)}
    with ThreadPoolExecutor(2) as pool:
        costs = list(pool.map(lambda work: _stage_cost(on_cpu, *work, one_thread), works.values()))
    for name, (added, tracking, words) in zip(works, costs, strict=True):
        ours = f"{added / tracking:.0%} of the {_ms(tracking)} of tracking"
        yield Line(f"Vertices, V0s and tables on one core, {name}", "", ours, "25%", added <= tracking / 4, words)


def its_writers(bench: Bench) -> Iterator[Line]:
    yield _timed(
        "The same, with three writers", "", bench.reco("its", 220, _TRACKS, "--pipeline=its-track-writer:3"), 8
    )


def its_tasks(bench: Bench) -> Iterator[Line]:
    """Two commands at once on the one GPU, each with its own file and half the cores, as the farm's tasks have."""

    def run_on(cores: list[int]) -> Run:
        os.sched_setaffinity(0, cores)  # of this thread, and so of its children
        return bench.reco("its", 110, _TRACKS)

    cores = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor(2) as pool:
        slower = max(pool.map(run_on, (cores[::2], cores[1::2] or cores)), key=lambda run: run.ms_per_timeframe)
    ms, remarks = slower.ms_per_timeframe / 2, f"half the time of the slower, at the pace of {slower.pace}"
    yield Line("The same, in two tasks", "", _ms(ms), "8 ms", ms <= 8, remarks)


def tpc_to_gpu(bench: Bench) -> Iterator[Line]:
    run = bench.reco("tpc", 1000, _CLUSTERS, _NO_FILE)
    release = bench.released_ms("TPC", 24, "Event has", "--disable-root-output")
    yield _timed("TPC, CTF to sorted clusters on the GPU", f"{release}, to the host", run, 25)
    yield _flatness("that run", run)


def tpc_to_file(bench: Bench) -> Iterator[Line]:
    release, run = bench.released_ms("TPC", 6, r"Writing \d+ TPC clusters"), bench.reco("tpc", 18, _CLUSTERS)
    plain_ms = 1000 * plain_write_seconds(Path(tempfile.gettempdir()), run.bytes_out) / run.timeframes
    ratio = run.ms_per_timeframe / plain_ms
    ours = f"{_ms(run.ms_per_timeframe)}, {ratio:.2f} times a plain write"
    yield Line("TPC, CTF to file", release, ours, "1.3 times", ratio <= 1.3, _remarks(run))


def in_memory(bench: Bench) -> Iterator[Line]:
    for mode, target in (("sync", 2.85), ("async", 5)):
        release, ours = (bench.in_memory_ms(is_release, "PbPb", mode, bench.gpu, 0.8) for is_release in (True, False))
        yield Line(f"ITS Pb-Pb in memory, {mode}", _ms(release), _ms(ours), f"{target} ms", ours <= target)


def one_core(bench: Bench) -> Iterator[Line]:
    """All four run at once, so that a host's changes of pace hit both versions."""
    targets = {"PbPb": 1.2, "pp": 1.5}
    with ThreadPoolExecutor(4) as pool:
        times = {
            beam_type: pool.map(
                partial(bench.in_memory_ms, beam_type=beam_type, mode="async", device="cpu", seconds=6), (True, False)
            )
            for beam_type in targets
        }
        for beam_type, (release, ours) in times.items():
            figure, target = f"{_ms(ours)}, {release / ours:.2f} times as fast", targets[beam_type]
            yield Line(
                f"ITS async on one core, {beam_type}", _ms(release), figure, f"{target} times", release / ours >= target
            )


def start_up(bench: Bench) -> Iterator[Line]:
    release = min(bench.released_pipe("ITS", 1).seconds for _ in range(2))
    ours, tpc = (
        min(bench.reco("its", 1, _TRACKS).watched.seconds for _ in range(2)),
        bench.reco("tpc", 1, _CLUSTERS).watched.seconds,
    )
    remarks = f"the whole command for one ITS timeframe; {tpc:.2f} s for one of the TPC, to its file"
    yield Line("Start-up and end, kernels cached", f"{release:.2f} s", f"{ours:.2f} s", "2 s", ours <= 2, remarks)


def memory(bench: Bench) -> Iterator[Line]:
    """A quarter of the standard size, of which 1,000 timeframes fit the disk."""
    yield _flatness("the ITS sample to its track file", bench.reco("sample", 1000, _TRACKS))


def small_gpu(bench: Bench) -> Iterator[Line]:
    with _holding_all_but(_SMALL_GPU_BYTES) if bench.gpu != "cpu" else nullcontext():
        run = bench.reco("both", 100, f"{_TRACKS},tpc-clusters", _NO_FILE)
    is_met = run.peak_mb[0] < _MOST_HOST_MB
    yield Line("ITS and TPC, with 16 GB of the GPU free", "", _ms(run.ms_per_timeframe), "works", is_met, _remarks(run))


@contextmanager
def _holding_all_but(nbytes: float) -> Iterator[None]:
    """The holder ends when its stdin is closed."""
    command = [sys.executable, "-c", _HOLDER, str(nbytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise RuntimeError("the GPU's other memory could not be taken")
        yield


ROWS: dict[str, Callable[[Bench], Iterator[Line]]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        its_to_file,
        to_aod,
        by_default,
        vertexing,
        vertexing_in_flight,
        vertexing_on_one_core,
        its_writers,
        its_tasks,
        tpc_to_gpu,
        tpc_to_file,
        in_memory,
        one_core,
        start_up,
        memory,
        small_gpu,
    )
}


def prepare(bench: Bench, tpc_clusters: int) -> None:
    """Each version's doctor compiles its kernels meanwhile, and the memory that the runs need is touched."""
    if (bench.inputs / "sample.root").exists():
        return
    bench.inputs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(warm_page_cache, Path(tempfile.gettempdir()), _WARM_BYTES / bench.shorten)
        for programs in (bench.release, Path(sys.executable).parent) if bench.gpu != "cpu" else ():
            pool.submit(subprocess.run, [programs / "o2flow", "doctor"], stdout=sys.stderr)
        write_inputs(bench.folder / "reference/its", bench.folder / "reference/ccdb", tpc_clusters, bench.inputs)


def print_rows(bench: Bench, names: Sequence[str]) -> bool:
    """Whether all could be measured."""
    click.echo("\n| Work | Release | This version | Target | Met | Remarks |\n" + "|---" * 6 + "|")
    has_all = True
    for name in names:
        start = time.monotonic()
        try:
            for line in ROWS[name](bench):
                click.echo(f"| {' | '.join([*line[:4], 'yes' if line.is_met else 'no', line.remarks])} |")
                has_all &= not line.release.startswith("failed")
        except Exception as error:
            click.echo(f"| {name} | | failed | | no | |")
            click.echo(f"{name}: {type(error).__name__}: {error}", err=True)
            has_all = False
        click.echo(f"{name} took {time.monotonic() - start:.0f} s", err=True)
    return has_all


_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=f"{__doc__}\nThe rows are {', '.join(ROWS)}.")
@click.argument("folder", type=_FOLDER)
@click.argument("rows", nargs=-1, metavar="[ROWS]...", type=click.Choice(["inputs", *ROWS]))
@click.option("--release", type=_FOLDER, required=True, help="The folder with the commands of release 0.2.0.")
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cuda", show_default=True)
@click.option(
    "--inputs", type=click.Path(resolve_path=True, path_type=Path), help="Keep the CTFs here, and reuse them."
)
@click.option("--tpc-clusters", default=STANDARD_TPC_CLUSTERS, help="In a timeframe of new CTFs; 0 for no TPC.")
@click.option("--shorten", type=click.IntRange(1), default=1, help="Divide the runs' lengths by this, for a trial.")
def main(
    folder: Path,
    rows: tuple[str, ...],
    release: Path,
    gpu_device: str,
    inputs: Path | None,
    tpc_clusters: int,
    shorten: int,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(folder, release, inputs or Path(scratch), gpu_device, shorten)
        prepare(bench, tpc_clusters)
        if names := [name for name in rows or ROWS if name != "inputs"]:
            sys.exit(int(not print_rows(bench, names)))


if __name__ == "__main__":
    main()
