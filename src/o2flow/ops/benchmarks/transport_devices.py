"""The devices that `o2flow-benchmark transport` times. All processes of a machine share the monotonic clock."""

import itertools
import json
import time
from pathlib import Path

import numpy as np

from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.messages.headers import Timing

WARM_UP_TIMEFRAMES = 3
_LEAST_TIMEFRAMES = WARM_UP_TIMEFRAMES + 10
_PAGE_BYTES = 4096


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
    def __init__(self, context: Context) -> None:
        self._path = context.stage_output(Path(context.options["outfile"]))
        self._checks_all_pages = context.options["refill"]
        self._sent: list[int] = []
        self._arrived: list[int] = []

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        self._arrived.append(time.monotonic_ns())
        self._sent.append(timing.creation)
        payload = inputs["payload"]
        marks = payload[:: _PAGE_BYTES if self._checks_all_pages else max(len(payload) - 1, 1)]
        if set(marks.tobytes()) != {timing.tf_counter % 251}:
            raise UserError(f"The payload of timeframe {timing.tf_counter} has changed on its way")
        return {}

    def finish(self) -> None:
        self._path.write_text(json.dumps({"sent": self._sent, "arrived": self._arrived}))
