"""Devices that pass numbers around, and misbehave on request."""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from o2flow.errors import UserError
from o2flow.framework.device import OverlappingProcessor, Processor
from o2flow.framework.log import log
from o2flow.framework.runtime.replay import FileSource

RECORD = np.dtype([("counter", "u4"), ("index", "u2")])


def block_in_native_code():
    """Holds the GIL and ignores polite signals, so no Python code can help."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log.info("blocked")
    while True:
        ctypes.PyDLL(None).sleep(600)


def fail(error):
    raise error


FAULTS = {
    "bug": lambda: fail(ZeroDivisionError("toy bug")),
    "bad-input": lambda: fail(UserError("toy input is bad")),
    "segfault": lambda: ctypes.string_at(0),
    "silent-exit": lambda: os._exit(0),
    "sys-exit": lambda: sys.exit(0),
    "block": block_in_native_code,
    "abort": os.abort,
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "complain": lambda: log.error("toy complaint"),
}


def misbehave(context, moment):
    """A fault that ends in ! strikes only once in a working directory."""
    for planned in (context.options["fault"] or "").split():
        fault, _, when = planned.partition("@")
        mark = Path(f"../struck-{context.spec.name}-{planned}")
        if when.rstrip("!") == str(moment) and not mark.exists():
            if when.endswith("!"):
                mark.touch()
            if fault == "miscount":
                context._mailbox.row.tally.handled -= 1
            else:
                FAULTS[fault]()


class Counter(FileSource):
    def __init__(self, context):
        super().__init__(context, Path(context.options["infile"]), context.options["count"])
        self.context = context
        misbehave(context, "init")

    def read(self, count, entry):
        misbehave(self.context, count)
        size = self.context.options["size"]
        in_place = self.context.options["in-place"]
        records = (
            self.context.output_memory(size * RECORD.itemsize).view(RECORD) if in_place else np.zeros(size, RECORD)
        )
        records["counter"] = count + 1
        log.info("made %d", count)
        timing = self.context.clock.timing(count, self.context.clock.nominal_orbit(count))
        return timing, {"records": records} | ({"odd": np.array(count)} if count % 2 else {})


class Doubler(Processor):
    factor = 2

    def __init__(self, context):
        self.context = context
        misbehave(context, "init")

    def update_condition(self, binding, content):
        if content == b"garbage":
            raise UserError("that is no factor")
        log.info("got %s of %d bytes", binding, len(content))
        self.factor = int(content) if content.isdigit() else 2

    def drop_condition(self, binding):
        log.info("dropped %s", binding)
        self.factor = 2

    def process(self, timing, inputs):
        misbehave(self.context, timing.tf_counter)
        log.info("doubling %d in lane %d", timing.tf_counter, self.context.lane)
        time.sleep(self.context.options["pause"] if self.context.lane == 0 else 0)
        return {} if self.context.options["lazy"] else {"doubled": self.factor * inputs["records"]["counter"]}

    def finish(self):
        time.sleep(self.context.options["pause"])
        misbehave(self.context, "end")


class DemandingDoubler(Doubler):
    """Only odd timeframes need the factor."""

    def process(self, timing, inputs):
        self.factor = int(self.context.condition("factor", timing)) if timing.tf_counter % 2 else 2
        log.info("orbit reset %s", self.context.orbit_reset(timing))
        return super().process(timing, inputs)


class Redoubler(Doubler):
    def process(self, timing, inputs):
        return super().process(timing, {"records": {"counter": inputs["doubled"]}})


class Summer(Processor):
    def __init__(self, context):
        self.context = context
        self.file = context.stage_output(Path(context.options["outfile"])).open("w", buffering=1)

    def process(self, timing, inputs):
        misbehave(self.context, timing.tf_counter)
        records = inputs["records"]
        row = {
            "timing": timing,
            "sums": [int(records["counter"].sum()), int(inputs["doubled"].sum())],
            "odd": int(inputs["odd"]) if "odd" in inputs else None,
            "address": records.ctypes.data,
            "writeable": records.flags.writeable,
        }
        print(json.dumps(row), file=self.file)
        log.info("wrote %d", timing.tf_counter)
        return {}

    def finish(self):
        self.file.close()


class Overlapping(OverlappingProcessor):
    """Reads its inputs and conditions only as it finishes a timeframe."""

    in_hand = 0

    def has_room(self):
        return self.in_hand < 3

    def start(self, timing, inputs):
        misbehave(self.context, f"start{timing.tf_counter}")
        self.in_hand += 1
        log.info("%d in hand now", self.in_hand)

        def finish():
            self.in_hand -= 1
            return self.work(timing, inputs)

        return finish


class OverlappingDoubler(Overlapping, Doubler):
    work = Doubler.process


class OverlappingSummer(Overlapping, Summer):
    def work(self, timing, inputs):
        time.sleep(0.1)
        return Summer.process(self, timing, inputs)
