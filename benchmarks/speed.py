"""Prints the tables of docs/method/performance.md, as Markdown.

FOLDER holds reference/its/{pp,pbpb}, reference/ccdb and docs/baselines.md. The part `headline` is the table of
headline.py, which writes up to 19 GB to $TMPDIR.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

import click
import headline
from baselines import o2_per_release
from hardware_limits import bus_ms, memory_ms
from runs import output_of
from standard_inputs import ITS_WORKLOADS, PBPB_COPIES, split_frames
from tables import print_table

from o2flow.devices.its.conditions import ConditionsReader
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile, ClusterWriter
from o2flow.its.report import STAGES as ITS_STAGES
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.timing import Figures
from o2flow.ops.benchmarks.workloads import STANDARD_TPC_CLUSTERS as TPC_CLUSTERS
from o2flow.ops.benchmarks.workloads import tpc_workload
from o2flow.tpc.codec.header import MAX_CLUSTERS
from o2flow.tpc.files.compressed_file import write_flat

PARTS = ("headline", "its", "tpc", "growth", "ctf")
_OURS = "o2flow-benchmark"


class Device(NamedTuple):
    gpu: str | None
    threads: int = 1

    def __str__(self) -> str:
        return "GPU" if self.gpu else f"{self.threads} core(s)"

    @property
    def options(self) -> list[object]:
        return ["--gpu-device", self.gpu] if self.gpu else ["--threads", self.threads]

    def least_ms(self, figures: Figures) -> float:
        sizes = figures["bytes_in"], figures["bytes_out"]
        return bus_ms(self.gpu, *sizes) if self.gpu else memory_ms(self.threads, *sizes)


class Row(NamedTuple):
    workload: str
    device: Device
    figures: Figures
    o2_ms: float  # On one core.


@dataclass(frozen=True)
class Bench:
    folder: Path
    devices: list[Device]
    scratch: Path
    details: TextIO | None
    release: Path | None  # Its o2flow-benchmark.
    rounds: int

    @property
    def conditions(self) -> Path:
        return self.folder / "reference/ccdb"

    @property
    def fastest(self) -> list[Device]:
        """The most threads, and the GPU."""
        return self.devices[-1 - bool(self.devices[-1].gpu) :]

    def sample(self, beam_type: str) -> Path:
        return self.folder / "reference/its" / ITS_WORKLOADS[beam_type][0]

    def tracking(self, beam_type: str, mode: str) -> list[str]:
        return ["--condition-backend", f"file://{self.conditions}", "--beam-type", beam_type, "--tracking-mode", mode]

    def tpc_workload(self) -> Path:
        if not (path := self.scratch / "workload.flat").exists():
            write_flat(path, tpc_workload(None, None)[0])
        return path

    def measure(self, device: Device, *options: object, program: object = _OURS) -> Figures:
        figures: Figures = output_of(program, *options, *device.options, "--json")
        if self.details:
            print(json.dumps({"program": str(program)} | figures), file=self.details, flush=True)
        return figures

    def rows(self, workloads: Mapping[str, Sequence[object]]) -> Iterator[Row]:
        """All runs on one core go side by side with the release's, so that a host's changes of pace hit both."""
        one_core, *others = self.devices
        with ThreadPoolExecutor(all_cores()) as pool:
            runs = {
                name: [pool.submit(self.median, one_core, *options, program=each) for each in (self.release, _OURS)]
                for name, options in workloads.items()
            }
        for name, options in workloads.items():
            release, ours = (run.result() for run in runs[name])
            o2_ms = _ms(release) * o2_per_release(self.folder, name)
            yield Row(name, one_core, ours, o2_ms)
            for device in others:
                yield Row(name, device, self.median(device, *options, *["--in-workflow"] * bool(device.gpu)), o2_ms)

    def median(self, device: Device, *options: object, program: object = _OURS) -> Figures:
        rounds = (self.measure(device, *options, "--seconds", 1, program=program) for _ in range(self.rounds))
        return sorted(rounds, key=_ms)[self.rounds // 2]


def _ms(figures: Figures) -> float:
    return float(figures["ms_per_timeframe"])


def print_times(rows: list[Row], first_stages: Sequence[str] = ()) -> None:
    def cells(workload: str, device: Device, figures: Figures, o2_ms: float) -> list[object]:
        ms = _ms(figures)
        times = ms, figures["latency_ms"], figures.get("workflow_ms_per_timeframe", "")
        ratios = o2_ms / ms, ms / device.least_ms(figures)
        return [workload, device, *times, *ratios, figures["peak_memory_mb"]]

    header = ["Workload", "On", "ms", "Alone", "In a workflow", "× O2's speed", "× the limit", "MB"]
    print_table(header, (cells(*row) for row in rows))
    stages = dict.fromkeys([*first_stages, *(name for row in rows for name in row.figures["stage_ms"])], 0.0)
    by_stage = ([row.workload, row.device, *(stages | row.figures["stage_ms"]).values()] for row in rows)
    print_table(["Workload", "On", *stages], by_stage)
    click.echo("\n" + "; ".join(dict.fromkeys(row.figures["hardware"]["backend"] for row in rows)))


def its_rows(bench: Bench) -> Iterator[Row]:
    return bench.rows(
        {
            f"{beams}, {mode}": ["its", "--input-dir", bench.sample(beams), *size, *bench.tracking(beams, mode)]
            for beams, (_, size) in ITS_WORKLOADS.items()
            for mode in ("async", "sync")
        }
    )


def growth_rows(bench: Bench) -> Iterator[list[object]]:
    """A tenth of the usual size, and ten times that size or the most that a TPC timeframe may have."""
    sample, tenth = bench.sample("PbPb"), bench.scratch / "tenth"
    with ClusterFile(sample / CLUSTER_FILE_NAME) as file:
        clusters = file.read(0)
    dictionary = ConditionsReader(f"file://{bench.conditions}").at().dictionary
    tenth.mkdir()
    with ClusterWriter(tenth / CLUSTER_FILE_NAME) as writer:
        frames = (clusters.frames["count"].cumsum() <= len(clusters.compact) * PBPB_COPIES / 10).sum()
        writer.write(split_frames(clusters, frames, dictionary)[0])
    inputs = [[tenth], [sample, "--repeat-frames", 10 * PBPB_COPIES]]
    jobs = {
        "PbPb, async": [["its", "--input-dir", *one, *bench.tracking("PbPb", "async")] for one in inputs],
        "TPC": [["tpc", "--clusters", count] for count in (TPC_CLUSTERS // 10, MAX_CLUSTERS)],
    }
    for workload, sizes in jobs.items():
        for device in bench.fastest:
            for options in sizes:
                figures = bench.measure(device, *options, "--seconds", 1)
                count, ms = figures["clusters"], figures["ms_per_timeframe"]
                yield [workload, device, f"{count:,}", ms, 1e6 * ms / count, figures["pool_mb"]]


def print_ctf(bench: Bench) -> None:
    flat = bench.tpc_workload()
    workloads = {"ITS": ["--input-dir", bench.sample("PbPb"), *ITS_WORKLOADS["PbPb"][1]], "TPC": ["--infile", flat]}
    one_core = bench.measure(Device(None), "ctf", *workloads["ITS"], *workloads["TPC"])
    sizes = ("values", "rans_values", "bytes_in", "values_per_second")
    rows = [[name, *(one_core[name][size] / 1e6 for size in sizes), _ms(one_core[name])] for name in workloads]
    print_table(["", "Million values", "Of them in rANS", "Stored, MB", "Million values/s", "ms"], rows)
    click.echo(f"\n{one_core['hardware']}")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(["cuda", "hip"]), help="Also time this GPU.")
@click.option("--threads", multiple=True, type=click.IntRange(1), help="Beside one CPU thread; may be repeated.")
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS, help="May be repeated.")
@click.option(
    "--release",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The o2flow-benchmark of release 0.2.0, which the parts headline, its and tpc need.",
)
@click.option("--rounds", type=click.IntRange(1), default=3, help="Of each measurement; the median counts.")
@click.option("--details", type=click.File("w"), help="Gets the JSON of every call of o2flow-benchmark.")
def main(
    folder: Path,
    gpu_device: str | None,
    threads: list[int],
    parts: list[str],
    release: Path | None,
    rounds: int,
    details: TextIO | None,
) -> None:
    if not release and {"headline", "its", "tpc"} & set(parts):
        raise click.UsageError("the parts headline, its and tpc need --release")
    devices = [Device(None, count) for count in sorted({1, *threads})] + [Device(gpu_device)] * bool(gpu_device)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(folder, devices, Path(scratch), details, release and release.absolute(), rounds)
        if "headline" in parts and bench.release:
            whole = headline.Bench(folder, bench.release.parent, bench.scratch, gpu_device or "cpu")
            headline.prepare(whole, TPC_CLUSTERS)
            headline.print_rows(whole, list(headline.ROWS))
        if "its" in parts:
            print_times(list(its_rows(bench)), ITS_STAGES)
        if "tpc" in parts:
            print_times(list(bench.rows({"TPC": ["tpc", "--infile", bench.tpc_workload()]})))
        if "growth" in parts:
            print_table(["Workload", "On", "Clusters", "ms", "ns per cluster", "Pool, MB"], growth_rows(bench))
        if "ctf" in parts:
            print_ctf(bench)


if __name__ == "__main__":
    main()
