"""`o2flow-benchmark writer`: times each kind of output, in turns with plain writes of as many bytes into one file."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from o2flow.compute.cpu import CpuBackend, processor_name
from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, CtfWriter
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.io.access import writing
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.cluster_file import ClusterWriter as ItsClusterWriter
from o2flow.its.files.track_file import TrackEntry, TrackWriter
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.machine import all_cores
from o2flow.messages.headers import Timing
from o2flow.ops.benchmarks.timing import Figures
from o2flow.ops.benchmarks.whole_command import plain_write_seconds, warm_page_cache
from o2flow.ops.benchmarks.workloads import tpc_workload
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.timeframes import Timeframe
from o2flow.threads import thread_count
from o2flow.tpc.files.cluster_file import ClusterWriter

_LEAST_ROUNDS = 3


class _Output(NamedTuple):
    name: str
    open: Callable[[Path], Any]
    write: Callable[[Any], None]  # one timeframe


def benchmark_writer(options: Mapping[str, Any]) -> Figures:
    with writing(options["output_dir"]), tempfile.TemporaryDirectory(dir=options["output_dir"]) as folder:
        path = Path(folder, "output.root")
        figures = {each.name: _time(each, path, options) for each in _outputs(options)}
    return figures | {"hardware": {"backend": f"CPU, {thread_count()} thread(s)", "cpu": processor_name()}}


def _outputs(options: Mapping[str, Any]) -> Iterator[_Output]:
    sample = simulate(SimulationOptions("PbPb", events=options["events"]))
    (timeframe,) = sample.timeframes
    assert isinstance(timeframe, Timeframe)
    tracker = Tracker(CpuBackend(all_cores()), make_settings("async", "PbPb", {}))
    tracker.set_conditions(sample.conditions)
    tracks = TrackEntry(0, 0, 0, tracker.run(timeframe.clusters)[0])
    for layout in RootLayout:
        yield _Output(f"its-tracks {layout}", partial(TrackWriter, root_layout=layout), lambda to: to.write(tracks))
    yield _Output("its-clusters columns", ItsClusterWriter, lambda to: to.write(timeframe.clusters))
    compressed, truth = tpc_workload(None, options["clusters"])
    (native,) = truth.values()
    for layout in RootLayout:
        write = partial(ClusterWriter.write, timing=Timing(0), native=native)
        yield _Output(f"tpc-clusters {layout}", partial(ClusterWriter, layout=layout), write)
    codec = Codec(all_cores())
    shares = [encode_its(codec, timeframe.clusters), encode_tpc(codec, TpcTimeframe(compressed))]
    yield _Output("ctf", CtfWriter, lambda to: to.write(CtfTimeframe(Timing(0), shares)))


def _time(output: _Output, path: Path, options: Mapping[str, Any]) -> Figures:
    """Both files are timed from opening to closing, and are in the page cache by then."""
    _write(output, path, 1)
    timeframes = options["timeframes"] or min(max(int(options["megabytes"] * 1e6 / path.stat().st_size), 1), 1000)
    warm_page_cache(path.parent, timeframes * path.stat().st_size)
    path.unlink()
    rounds: list[tuple[float, float]] = []
    end = time.perf_counter() + options["seconds"]
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < end:
        seconds, memory = _write(output, path, timeframes)
        size = path.stat().st_size
        path.unlink()
        rounds.append((seconds, plain_write_seconds(path.parent, size)))
    ours, plain = (1000 * statistics.median(times) / timeframes for times in zip(*rounds, strict=True))
    return {
        "ms_per_timeframe": round(ours, 3),
        "plain_ms_per_timeframe": round(plain, 3),
        "ratio": round(statistics.median(own / other for own, other in rounds), 3),
        "bytes_out": size // timeframes,
        "timeframes": timeframes,
        "rounds": len(rounds),
        "memory_mb_after_a_tenth": round(memory[len(memory) // 10] / 1e6, 1),
        "memory_mb_at_the_end": round(memory[-1] / 1e6, 1),
    }


def _write(output: _Output, path: Path, timeframes: int) -> tuple[float, list[int]]:
    """The seconds, and the process's memory after each timeframe."""
    process, memory, start = psutil.Process(), [], time.perf_counter()
    with output.open(path) as writer:
        for _ in range(timeframes):
            output.write(writer)
            memory.append(process.memory_info().rss)
    return time.perf_counter() - start, memory
