"""`o2flow-benchmark transport`: times real workflows, each under its own driver."""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cores import all_cores
from o2flow.compute.cpu import processor_name
from o2flow.ops.benchmarks.probe_runs import SCRATCH_PREFIX, command, run_pipe
from o2flow.ops.benchmarks.transport_devices import WARM_UP_TIMEFRAMES
from o2flow.simulation.sample import SimulationOptions, write_sample

_SMALL_BYTES, _RELAYS = 1024, 3
_STARTS = 3
_ITS_PIPE = (
    ("its_cluster_reader",),
    ("its_reco", "--clusters-from-upstream", "--disable-root-output"),
    ("its_track_writer", "--condition-backend", "file://ccdb", "--run"),
)


class _Probe(NamedTuple):
    sent_ms: NDArray[np.float64]  # after the warm-up
    arrived_ms: NDArray[np.float64]
    report: dict[str, Any]

    def latency_ms(self, percentile: float = 50) -> float:
        return round(float(np.percentile(self.arrived_ms - self.sent_ms, percentile)), 3)


def benchmark_transport(megabytes: float, seconds: float) -> dict[str, Any]:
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
    files = ("--outfile", "times.json", "--report", "report.json")
    run_pipe(directory, command("transport_probe", "--run", "--seconds", seconds, *files, *options))
    times, report = (json.loads((directory / name).read_text()) for name in ("times.json", "report.json"))
    sent, arrived = (np.array(times[key][WARM_UP_TIMEFRAMES:]) / 1e6 for key in ("sent", "arrived"))
    return _Probe(sent, arrived, report)


def _its_start_up_seconds(directory: Path) -> float:
    """From the shell's start to its end, with one small timeframe on the CPU."""
    write_sample(directory, SimulationOptions(timeframes=1, events=1))
    pipe, durations = " | ".join(command(*stage) for stage in _ITS_PIPE), []
    for _ in range(_STARTS):
        start = time.perf_counter()
        run_pipe(directory, pipe)
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)
