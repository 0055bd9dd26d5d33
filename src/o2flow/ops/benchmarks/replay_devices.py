"""The source and the sink of `o2flow-benchmark --in-workflow`."""

import json
import mmap
import time
from pathlib import Path
from weakref import WeakKeyDictionary

from o2flow.compute.host_memory import aligned_places, map_of
from o2flow.compute.memory import ALIGNMENT
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.messages.arrays import payload_bytes
from o2flow.messages.headers import Timing


class Repeater(Source):
    """Sends a workload's timeframes in turn. It copies one only into a segment that does not hold it yet."""

    def __init__(self, context: Context) -> None:
        self._context = context
        with TimeframeFile(Path(context.options["workload"])) as file:
            self._workload = [file.read(entry).arrays for entry in range(len(file))]
        # A segment that is resized gets a new map.
        self._entry_in: WeakKeyDictionary[mmap.mmap, int] = WeakKeyDictionary()

    def timeframes(self) -> Timeframes:
        for counter in range(self._context.options["timeframes"]):
            yield Timing(counter), self._in_output_memory(counter % len(self._workload))

    def _in_output_memory(self, entry: int) -> Arrays:
        arrays = {str(data_type): array for data_type, array in self._workload[entry].items()}
        places, size = aligned_places({name: array.nbytes for name, array in arrays.items()}, ALIGNMENT)
        memory, outputs = self._context.output_memory(size), {}
        segment = map_of(memory)
        for name, array in arrays.items():
            place = memory[places[name]]
            if segment is None or self._entry_in.get(segment) != entry:
                place[:] = payload_bytes(array)
            outputs[name] = place.view(array.dtype)
        if segment is not None:
            self._entry_in[segment] = entry
        return outputs


class CountingSink(Processor):
    """Notes when each timeframe has come, and the lengths of its arrays."""

    def __init__(self, context: Context) -> None:
        self._path = context.stage_output(Path(context.options["arrivals"]))
        self._arrivals: list[tuple[float, dict[str, int]]] = []

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        self._arrivals.append((1000 * time.perf_counter(), {name: len(array) for name, array in inputs.items()}))
        return {}

    def finish(self) -> None:
        self._path.write_text(json.dumps(self._arrivals))
