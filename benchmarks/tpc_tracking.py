"""Prints the times of TPC tracking, and fails unless all back ends give the same bits.

SAMPLE is a folder as o2flow-benchmark tpc-tracking takes it, such as reference/barrel/pbpb. It is timed as it is on one
core, on all, and on the GPU. Then it is repeated in time, at the occupancy of Pb-Pb at 50 kHz, for all but one core.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click
from tables import print_table

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.errors import UserError
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.tiling import tiled
from o2flow.ops.benchmarks.timing import Figures
from o2flow.ops.benchmarks.tpc_tracking import checksum, conditions_for, read_sorted, time_tpc_tracker
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions

HEADER = ["Clusters", "Tracks", "On", "ms", "On the device, ms", "ns per cluster", "Speed-up", "Pool, MB", "Checksum"]


def one_pass(backend: Backend, conditions: TrackingConditions, native: NativeClusters) -> Figures:
    tracker = Tracker(backend)
    tracker.set_conditions(conditions)
    start = time.perf_counter()
    tracks, report = tracker.track(native)
    figures = {"ms_per_timeframe": 1000 * (time.perf_counter() - start), "pool_mb": backend.pool.capacity / 1e6}
    return figures | {"tracks": report.tracks, "stage_ms": report.milliseconds, "checksum": checksum(tracks)}


def rows_of(clusters: int, results: dict[str, Figures]) -> list[list[object]]:
    """The speed-up is over the first."""
    rows, first = [], next(iter(results.values()))["ms_per_timeframe"]
    for name, figures in results.items():
        ms, sizes = figures["ms_per_timeframe"], [f"{clusters:,}", f"{figures['tracks']:,}"]
        times = [ms, figures.get("device_ms", ""), 1e6 * ms / max(clusters, 1), first / ms]
        rows.append([*sizes, name, *times, float(figures["pool_mb"]), figures["checksum"]])
    return rows


@click.command(help=__doc__)
@click.argument("sample", type=click.Path(exists=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(["cuda", "hip"]), help="By default only the CPU is measured.")
@click.option(
    "--millions",
    type=click.FloatRange(0),
    multiple=True,
    default=(0, 10, 100, 250),
    show_default=True,
    help="A size in millions of clusters, or 0 for the sample as it is. It may be repeated.",
)
@click.option("--cold-cpu", is_flag=True, help="The CPU makes one pass without warm-up, enough to compare its bits.")
@click.option("--no-cpu", is_flag=True, help="Only time the GPU, and compare nothing.")
@click.option("--seconds", type=click.FloatRange(0), default=2.0, show_default=True, help="Time each at least so long.")
@click.option("--details", type=click.File("w"), help="Also write all figures there, as a JSON object in each line.")
def main(
    sample: Path,
    gpu_device: str | None,
    millions: Sequence[float],
    cold_cpu: bool,
    no_cpu: bool,
    seconds: float,
    details: TextIO | None,
) -> None:
    if no_cpu and (cold_cpu or not gpu_device):
        raise click.UsageError("--no-cpu needs --gpu-device, and conflicts with --cold-cpu")
    conditions, (given,) = conditions_for(sample), read_sorted(sample, 1)
    rows, stages, differing = [], {}, []
    for size in millions:
        native, results = tiled(given, round(1e6 * size)) if size else given, {}
        threads = [] if no_cpu else sorted({all_cores() if size else 1, all_cores()})
        devices = {f"{count} core(s)": ("cpu", count) for count in threads} | (
            {"GPU": (gpu_device, 1)} if gpu_device else {}
        )
        for name, (kind, count) in devices.items():
            if cold_cpu and kind == "cpu":
                figures = results[f"{name}, cold"] = one_pass(open_backend(kind, count), conditions, native)
            else:
                figures = results[name] = time_tpc_tracker(open_backend(kind, count), conditions, [native], seconds)
            stages[f"{len(native.clusters):,}", name] = figures["stage_ms"]
            click.echo(f"{len(native.clusters):,} clusters on {name}: {figures['ms_per_timeframe']:,.1f} ms", err=True)
            if details:
                print(json.dumps({"on": name, "clusters": len(native.clusters)} | figures), file=details, flush=True)
        rows += rows_of(len(native.clusters), results)
        differing += [f"{len(native.clusters):,}"] * (len({each["checksum"] for each in results.values()}) > 1)
    print_table(HEADER, rows)
    names = list(dict.fromkeys(name for times in stages.values() for name in times))
    print_table(
        ["Clusters", "On", *names], [[*key, *(ms.get(name, "") for name in names)] for key, ms in stages.items()]
    )
    if differing:
        raise click.ClickException(f"the back ends give different tracks for {' and '.join(differing)} clusters")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
