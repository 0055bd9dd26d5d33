"""`o2flow-benchmark transport`: times real workflows, each under its own driver."""

import json
import statistics
import tempfile
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import processor_name
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.probe_devices import WARM_UP_TIMEFRAMES, read_arrivals
from o2flow.ops.benchmarks.probe_workflows import SCRATCH_PREFIX, TRANSPORT, command, run_pipe
from o2flow.ops.benchmarks.timing import Figures
from o2flow.simulation.sample import SimulationOptions, write_sample

_SMALL_BYTES, _RELAYS = 1024, 3
_STARTS = 3
_ITS_PIPE = (
    command("o2flow.workflows.its_cluster_reader:main"),
    command("o2flow.workflows.its_reco:main", "--clusters-from-upstream", "--disable-root-output"),
    command("o2flow.workflows.its_track_writer:main", "--condition-backend", "file://ccdb"),
)


class _Probe(NamedTuple):
    sent_ms: NDArray[np.float64]  # after the warm-up
    arrived_ms: NDArray[np.float64]
    report: Figures

    def latency_ms(self, percentile: float = 50) -> float:
        return round(float(np.percentile(self.arrived_ms - self.sent_ms, percentile)), 3)


def benchmark_transport(megabytes: float, seconds: float) -> Figures:
    nbytes = max(round(megabytes * 1e6), 1)
    # One timeframe at a time, so that a hop holds no time in a queue.
    alone = ("--bytes", nbytes, "--shm-segment-size", 2 * nbytes, "--timeframes-rate-limit", 1)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as name:
        directory = Path(name)
        hop = _probe(directory, seconds, *alone, "--in-place")
        # Writing a large payload empties the processor's caches, and lets the other cores fall asleep.
        cold = _probe(directory, seconds, *alone, "--in-place", "--refill")
        copied = _probe(directory, seconds, *alone, "--refill")
        small = _probe(directory, seconds, "--bytes", _SMALL_BYTES, "--relays", _RELAYS)
        start_up = _its_start_up_seconds(directory)
    rate = (len(small.arrived_ms) - 1) / (small.arrived_ms[-1] - small.arrived_ms[0]) * 1000
    return {
        "ms_per_timeframe": hop.latency_ms(),
        "latency_ms": cold.latency_ms(),
        "peak_memory_mb": max(device["peak_memory_mb"] for device in hop.report["devices"]),
        "megabytes": megabytes,
        "timeframes_in": hop.report["timeframes"]["read"],
        "timeframes_out": hop.report["timeframes"]["written"],
        "stage_ms": {
            "hop": hop.latency_ms(),
            "hop, 99th percentile": hop.latency_ms(99),
            "hop after writing it all": cold.latency_ms(),
            "hop with a copy": copied.latency_ms(),
        },
        "small_timeframes_per_second": round(rate),
        "small_timeframes": {"bytes": _SMALL_BYTES, "relays": _RELAYS, **small.report["timeframes"]},
        "its_start_up_seconds": round(start_up, 3),
        "hardware": {"cpu": processor_name(), "cores": all_cores()},
    }


def _probe(directory: Path, seconds: float, *options: object) -> _Probe:
    arrivals, report = directory / "arrivals.json", directory / "report.json"
    run_pipe(directory, command(TRANSPORT, "--seconds", seconds, "--arrivals", arrivals, "--report", report, *options))
    times_ms = np.array([(one.creation, one.nanoseconds) for one in read_arrivals(arrivals)[WARM_UP_TIMEFRAMES:]]) / 1e6
    return _Probe(times_ms[:, 0], times_ms[:, 1], json.loads(report.read_text()))


def _its_start_up_seconds(directory: Path) -> float:
    """From the shell's start to its end, with one small timeframe on the CPU."""
    write_sample(directory, SimulationOptions(timeframes=1, events=1))
    return statistics.median(timeit.repeat(lambda: run_pipe(directory, *_ITS_PIPE), repeat=_STARTS, number=1))
