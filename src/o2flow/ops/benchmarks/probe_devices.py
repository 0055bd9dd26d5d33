"""The sources and sinks between which workflows are timed. All processes of a machine share the monotonic clock."""

import itertools
import json
import mmap
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from o2flow.compute.host_memory import aligned_places, map_of
from o2flow.compute.memory import ALIGNMENT
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.records import COMPACT_CLUSTER
from o2flow.messages.arrays import payload_bytes
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.table import Rows, Table

WARM_UP_TIMEFRAMES = 3
_LEAST_TIMEFRAMES = WARM_UP_TIMEFRAMES + 10
_PAGE_BYTES = 4096


class Arrival(NamedTuple):
    nanoseconds: int
    creation: int  # of the timeframe's Timing
    lengths: dict[str, int]  # by binding


def read_arrivals(path: Path) -> list[Arrival]:
    return [Arrival(*fields) for fields in json.loads(path.read_text())]


def _as_sent(arrays: Mapping[DataType, Rows]) -> Arrays:
    """A timeframe file has the records of the table that a reader sends."""
    return {str(name): Table.of(rows) if rows.dtype == COMPACT_CLUSTER else rows for name, rows in arrays.items()}


class Repeater(Source):
    """Sends a workload's timeframes in turn. It copies one only into a segment that does not hold it yet."""

    def __init__(self, context: Context) -> None:
        self._context = context
        with TimeframeFile(Path(context.options["workload"])) as file:
            self._workload = [_as_sent(file.read(entry).arrays) for entry in range(len(file))]
        # A segment that is resized gets a new map.
        self._entry_in: WeakKeyDictionary[mmap.mmap, int] = WeakKeyDictionary()

    def timeframes(self) -> Timeframes:
        for counter in range(self._context.options["timeframes"]):
            yield Timing(counter), self._in_output_memory(counter % len(self._workload))

    def _in_output_memory(self, entry: int) -> Arrays:
        workload = self._workload[entry]
        arrays = {name: data.memory if isinstance(data, Table) else data for name, data in workload.items()}
        places, size = aligned_places({name: array.nbytes for name, array in arrays.items()}, ALIGNMENT)
        memory, outputs = self._context.output_memory(size), {}
        segment = map_of(memory)
        for name, array in arrays.items():
            place = memory[places[name]]
            if segment is None or self._entry_in.get(segment) != entry:
                place[:] = payload_bytes(array)
            outputs[name] = (
                replace(data, memory=place) if isinstance(data := workload[name], Table) else place.view(array.dtype)
            )
        if segment is not None:
            self._entry_in[segment] = entry
        return outputs


class Stamper(Source):
    """Marks each payload at its ends, or all over, and sends with it the time at which it was ready."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def timeframes(self) -> Timeframes:
        options = self._context.options
        own_memory = None if options["in-place"] else np.empty(options["bytes"], np.uint8)
        deadline = float("inf")
        for counter in itertools.count():
            if counter == _LEAST_TIMEFRAMES:
                deadline = time.monotonic() + options["seconds"]
            if time.monotonic() >= deadline:
                return
            payload = self._context.output_memory(options["bytes"]) if own_memory is None else own_memory
            if options["refill"] or counter < WARM_UP_TIMEFRAMES:
                payload.fill(counter % 251)
            payload[0] = payload[-1] = counter % 251
            yield Timing(counter, creation=time.monotonic_ns()), {"payload": payload}


class Relay(Processor):
    def __init__(self, _: Context) -> None:
        pass

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        return inputs


class NullSink(Processor):
    """Notes the arrival of each timeframe."""

    def __init__(self, context: Context) -> None:
        self._path = context.stage_output(Path(context.options["arrivals"]))
        self._arrivals: list[Arrival] = []

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        now = time.monotonic_ns()
        self._arrivals.append(Arrival(now, timing.creation, {name: len(array) for name, array in inputs.items()}))
        return {}

    def finish(self) -> None:
        self._path.write_text(json.dumps(self._arrivals))


class StampChecker(NullSink):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._checks_all_pages = context.options["refill"]

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        super().process(timing, inputs)
        payload = inputs["payload"]
        marks = payload[:: _PAGE_BYTES if self._checks_all_pages else max(len(payload) - 1, 1)]
        if set(marks.tobytes()) != {timing.tf_counter % 251}:
            raise UserError(f"The payload of timeframe {timing.tf_counter} has changed on its way")
        return {}
