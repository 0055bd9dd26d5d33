"""`o2flow-benchmark --in-workflow`: times a job's real device, between a replay from memory and a null sink."""

import gc
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import DEFAULT_SHM_BYTES
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.device import Arrays
from o2flow.io.timeframe_file import SUFFIX, TimeframeWriter
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe
from o2flow.ops.benchmarks.probe_devices import Arrival, read_arrivals
from o2flow.ops.benchmarks.probe_workflows import REPLAY, SCRATCH_PREFIX, command, run_pipe
from o2flow.ops.benchmarks.timing import Figures, Rounds

_SHARED_BYTES_PER_INPUT_BYTE = 5  # Four segments, with their headroom.


class Replay(NamedTuple):
    device: DeviceSpec
    stage: str  # The command that adds the device.
    workload: Sequence[Arrays]
    figure_of_output: Mapping[str, str]  # By binding: the plain benchmark's figure for its mean length.
    first_device: DeviceSpec | None = None  # If the stage has one ahead of the other.


def benchmark_in_workflow(replay: Replay, plain: Figures, seconds: float) -> Figures:
    """`plain` are the figures without a workflow."""
    gc.collect()  # Frees their pools, which lie in cycles, for the device.
    rounds = Rounds(len(replay.workload), plain["timeframes_in_flight"])
    length = rounds.stream_length(math.ceil(1000 * seconds / plain["ms_per_timeframe"]))
    arrivals = _arrivals(replay, length)
    if len(arrivals) != length:
        raise UserError(f"the workflow's sink has got {len(arrivals)} timeframes of {length}")
    check_counts(replay, [arrival.lengths for arrival in arrivals], plain)
    ends_ms = [arrival.nanoseconds / 1e6 for arrival in arrivals]
    return {"workflow_ms_per_timeframe": rounds.ms_per_timeframe(ends_ms), "workflow_timeframes": length}


def check_counts(replay: Replay, lengths: Sequence[Mapping[str, int]], plain: Figures) -> None:
    """In each pass through the workload."""
    count = len(replay.workload)
    for first in range(0, len(lengths), count):
        for binding, figure in replay.figure_of_output.items():
            if (mean := round(sum(one[binding] for one in lengths[first : first + count]) / count)) != plain[figure]:
                raise UserError(
                    f"the workflow's result is wrong from timeframe {first} on: "
                    f"{figure} is {mean} at its sink, and {plain[figure]} without it"
                )


def _arrivals(replay: Replay, length: int) -> list[Arrival]:
    device = replay.first_device or replay.device
    types = {spec.binding: DataType.parse(spec.data_type) for spec in device.inputs}
    largest = max(sum(array.nbytes for array in arrays.values()) for arrays in replay.workload)
    shared_bytes = max(_SHARED_BYTES_PER_INPUT_BYTE * largest, DEFAULT_SHM_BYTES)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as name:
        workload, arrivals = Path(name, f"workload{SUFFIX}"), Path(name, "arrivals.json")
        writer = TimeframeWriter(workload)
        for counter, arrays in enumerate(replay.workload):
            writer.write(Timeframe(Timing(counter), {types[binding]: array for binding, array in arrays.items()}))
        writer.close()
        source = command(REPLAY, "--source-of", device.name, "--workload", workload, "--timeframes", length)
        sink = command(
            REPLAY, "--sink-of", replay.device.name, "--arrivals", arrivals, "--shm-segment-size", shared_bytes
        )
        # In the working directory, since the path of the conditions may be relative.
        run_pipe(Path(), source, replay.stage, sink)
        return read_arrivals(arrivals)
