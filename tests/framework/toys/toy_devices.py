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
from o2flow.framework.device import Processor, Source
from o2flow.framework.log import log
from o2flow.framework.replay import replay

RECORD = np.dtype([("counter", "u4"), ("index", "u2")])


def block_in_native_code():
    """Holds the GIL and ignores polite signals, so no Python code can help."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log.info("blocked")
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
}


def misbehave(context, moment):
    fault, _, when = (context.options["fault"] or "").partition("@")
    if when == str(moment):
        FAULTS[fault]()


class Counter(Source):
    def __init__(self, context):
        self.context = context
        misbehave(context, "init")

    def timeframes(self):
        options = self.context.options
        for counter, _ in replay(options["count"], options):
            misbehave(self.context, counter)
            records = np.zeros(options["size"], RECORD)
            records["counter"] = counter + 1
            log.info("made %d", counter)
            timing = self.context.clock.timing(counter, self.context.clock.nominal_orbit(counter))
            yield timing, {"records": records} | ({"odd": np.array(counter)} if counter % 2 else {})


class Doubler(Processor):
    def __init__(self, context):
        self.context = context
        misbehave(context, "init")

    def update_condition(self, binding, content):
        if content == b"garbage":
            raise UserError("that is no factor")
        log.info("got %s of %d bytes", binding, len(content))

    def process(self, timing, inputs):
        misbehave(self.context, timing.tf_counter)
        time.sleep(self.context.options["pause"])
        return {} if self.context.options["lazy"] else {"doubled": 2 * inputs["records"]["counter"]}

    def finish(self):
        time.sleep(self.context.options["pause"])
        misbehave(self.context, "end")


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
