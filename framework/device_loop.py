"""Drives a Source or a Processor from its first timeframe to the end of the stream."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

from o2flow.framework.conditions import ConditionsClient
from o2flow.framework.device import Context, Processor, Source
from o2flow.framework.launch import Launch
from o2flow.framework.log import log
from o2flow.framework.mailbox import Mailbox
from o2flow.framework.receiver import Receiver
from o2flow.framework.sender import Sender
from o2flow.framework.staging import stage_output
from o2flow.messages.headers import Timing


class SourceLoop:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        self._sender = Sender(launch, mailbox)
        self._source: Source = _construct_device(launch)

    def run(self) -> None:
        for timeslice, (timing, outputs) in enumerate(self._source.timeframes()):
            with _reported(timeslice, timing):
                self._sender.send(timeslice, timing, outputs)
        self._sender.end_stream()


class ProcessorLoop:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        self._receiver = Receiver(launch, mailbox)
        self._conditions = ConditionsClient(launch, mailbox)
        self._sender = Sender(launch, mailbox)
        self._processor: Processor = _construct_device(launch)

    def run(self) -> None:
        for timeslice, timing, inputs in self._receiver.timeslices():
            with _reported(timeslice, timing):
                self._conditions.update(self._processor, timing.creation)
                # Outputs may be views of the inputs, so these are released only after sending.
                self._sender.send(timeslice, timing, self._processor.process(timing, inputs))
            self._receiver.release(timeslice)
        self._processor.finish()
        self._conditions.close()
        self._receiver.acknowledge_end()
        self._sender.end_stream()


def _construct_device(launch: Launch) -> Any:
    configuration = launch.configuration
    context = Context(
        options=configuration.device_options[launch.name],
        key_values=configuration.key_values,
        clock=configuration.clock,
        use_mc=configuration.use_mc,
        stage_output=partial(stage_output, launch),
    )
    return resolve_name(launch.devices[launch.name].implementation)(context)


@contextmanager
def _log_processing(timeslice: int, timing: Timing) -> Iterator[None]:
    description = (
        f"timeslice:{timeslice}, tfCounter:{timing.tf_counter}, firstTForbit:{timing.first_orbit}, "
        f"runNumber:{timing.run_number}, creation:{timing.creation}, action:0"
    )
    log.info("Processing %s", description)
    start = time.perf_counter_ns()
    yield
    log.info("Done processing %s, wall:%d", description, time.perf_counter_ns() - start)


_reported = _log_processing if os.environ.get("DPL_REPORT_PROCESSING", "0") != "0" else lambda *_: nullcontext()
