"""Drives a Processor from its first timeframe to the end of the stream."""

from collections import defaultdict, deque
from collections.abc import Iterator
from copy import deepcopy

from o2flow.framework.conditions.service import ConditionsClient
from o2flow.framework.declaring.common_options import RATE_LIMIT
from o2flow.framework.device import Arrays, Drop, Handover, OverlappingProcessor, Processor, SeriesWriter
from o2flow.framework.log import log
from o2flow.framework.processes.board import State, Tally
from o2flow.framework.processes.checkpoint import Checkpoint
from o2flow.framework.processes.launch import Launch
from o2flow.framework.processes.reports import Dropped, send_report
from o2flow.framework.runtime.conditions_context import ConditionsContext
from o2flow.framework.runtime.loading import load_implementation
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.processing_lines import reported
from o2flow.framework.runtime.receiver import Receiver
from o2flow.framework.runtime.routes import InputRoutes
from o2flow.framework.runtime.sender import Sender
from o2flow.framework.runtime.set_aside import set_aside
from o2flow.io.access import writing
from o2flow.io.timeframe_file import TimeframeFile, TimeframeWriter
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Consumed, Timing
from o2flow.messages.records import Timeframe


class ProcessorLoop:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        plan, topology, spec = launch.plan, launch.plan.topology, launch.spec
        self._launch, self._mailbox, self._row, self._step = launch, mailbox, mailbox.row, launch.seat.lanes
        self._is_last = not topology.consumers(spec.name)
        self._limited_sources = (
            topology.sources_of(spec.name) if self._is_last and plan.configuration[RATE_LIMIT] else []
        )
        self._takes_any = spec.completion_policy == "consumeWhenAny"
        self._early_outputs: dict[int, dict[str, Array]] = defaultdict(dict)
        self._drops: dict[int, Dropped] = {}
        self._journal: TimeframeWriter | None = None
        self._started: deque[Iterator[None]] = deque()  # oldest first
        self._is_short_of_input = False
        # What is on its way out dies with the process. So a successor must get the inputs again, unless the
        # consumers have finished the outputs.
        self._holds_inputs = plan.may_restart(spec.name)
        self._inputs = InputRoutes(topology, spec.name)
        self._receiver = Receiver(launch, mailbox)
        self._conditions = ConditionsClient(launch, mailbox)
        self._sender = Sender(launch, mailbox, self._release) if self._holds_inputs else Sender(launch, mailbox)
        construct = load_implementation(spec.implementation)
        self._context = ConditionsContext(launch, mailbox, self._sender, self._conditions)
        self.device: Processor = construct(self._context)
        self._writes_series = isinstance(self.device, SeriesWriter)

    def run(self) -> None:
        if self._launch.plan.keeps_journal(self._launch.seat.device):
            self._take_up_journal()
        self._row.enter(State.IDLE)
        self._row.note_begin()
        processor, may_overlap = self.device, self._launch.plan.may_overlap(self._launch.seat.device)
        overlapping = processor if may_overlap and isinstance(processor, OverlappingProcessor) else None
        for timeslice, timeframe, is_complete in self._receiver.deliveries():
            self._context.why_dropped = timeframe.why_dropped
            if overlapping and not timeframe.why_dropped:
                self._overlap(overlapping, timeslice, timeframe)
            else:
                self._finish_started()
                self._take_whole(timeslice, timeframe, is_complete)
            self._row.enter(State.IDLE)
        self._finish_started()
        self._row.enter(State.FINISHING)
        self.device.finish()
        self._sender.end_stream(self._receiver.stream_length)

    def settle(self) -> None:
        assert isinstance(self.device, Handover)
        self.device.settle()
        self._row.is_confirmed = True

    def _overlap(self, processor: OverlappingProcessor, timeslice: int, inputs: Timeframe) -> None:
        """It never waits for input with a timeframe in hand, so nothing that holds back a source can deadlock it."""
        if self._fetch_conditions(timeslice, inputs.timing):
            self._finish_started()
        halves = self._in_halves(processor, timeslice, inputs)
        try:
            next(halves)
        except Exception:  # the earlier timeframes go out first, as they would without overlap
            state = State(self._row.state)
            self._finish_started()
            self._row.enter(state, timeslice, inputs.timing.tf_counter)
            raise
        self._started.append(halves)
        while self._started and not ((has_input := self._receiver.can_deliver_at_once()) and processor.has_room()):
            self._is_short_of_input = not has_input
            next(self._started.popleft(), None)
        self._is_short_of_input = False

    def _in_halves(self, processor: OverlappingProcessor, timeslice: int, inputs: Timeframe) -> Iterator[None]:
        timing = inputs.timing
        with reported(timeslice, timing):
            arrays = self._inputs.complete(timeslice, inputs.arrays)
            self._take_conditions(timeslice, timing)
            finish = self._row.timed(processor.start, timing, arrays)
            yield
            self._row.enter(State.PROCESSING, timeslice, timing.tf_counter)
            worked = self._row.work_seconds
            try:
                outputs, why_dropped = self._row.timed(finish), None
            except Drop as drop:
                outputs, why_dropped = drop.stand_in, str(drop)
            if self._is_short_of_input and self._row.ends:
                self._row.starved_seconds += self._row.work_seconds - worked
            self._pass_on(timeslice, inputs, outputs, why_dropped)

    def _finish_started(self) -> None:
        while self._started:
            next(self._started.popleft(), None)

    def _take_whole(self, timeslice: int, timeframe: Timeframe, is_complete: bool) -> None:
        with reported(timeslice, timeframe.timing):
            if is_complete:
                self._handle(timeslice, timeframe)
            elif timeslice not in self._launch.set_aside:
                outputs = self._process(timeslice, timeframe.timing, self._inputs.by_binding(timeframe.arrays))
                self._early_outputs[timeslice] |= deepcopy(outputs)

    def _handle(self, timeslice: int, inputs: Timeframe) -> None:
        timing, why_dropped = inputs.timing, inputs.why_dropped
        outputs: Arrays = self._early_outputs.pop(timeslice, {})
        has_data = not why_dropped or (bool(inputs.arrays) and not self._writes_series)
        if has_data and timeslice in self._launch.set_aside:
            self._row.enter(State.RECOVERING, timeslice, timing.tf_counter)
            has_data, why_dropped = False, set_aside(self._launch.seat.device, inputs)
        if not has_data:
            outputs = {}
        elif not self._takes_any:
            try:
                outputs = self._process(timeslice, timing, self._inputs.complete(timeslice, inputs.arrays))
            except Drop as drop:
                outputs, why_dropped = drop.stand_in, why_dropped or str(drop)
        self._row.enter(State.PROCESSING, timeslice, timing.tf_counter)
        self._pass_on(timeslice, inputs, outputs, why_dropped)

    def _pass_on(self, timeslice: int, inputs: Timeframe, outputs: Arrays, why_dropped: str | None) -> None:
        if why_dropped:
            self._note_drop(Dropped(timeslice, inputs.timing.tf_counter, why_dropped))
        arrays = {} if why_dropped and not outputs else self._sender.routes.by_type(timeslice, outputs)
        if self._journal:
            self._journal.write(inputs._replace(arrays={}) if self._writes_series else inputs)
        # Outputs may be views of the inputs, so these are released only after sending.
        self._sender.send(timeslice, Timeframe(inputs.timing, arrays, why_dropped))
        if not self._holds_inputs:
            self._release(timeslice)

    def _process(self, timeslice: int, timing: Timing, inputs: Arrays) -> Arrays:
        self._fetch_conditions(timeslice, timing)
        self._take_conditions(timeslice, timing)
        return self._row.timed(self.device.process, timing, inputs)

    def _fetch_conditions(self, timeslice: int, timing: Timing) -> bool:
        self._row.enter(State.TAKING_CONDITIONS, timeslice, timing.tf_counter)
        return self._conditions.fetch(timing)

    def _take_conditions(self, timeslice: int, timing: Timing) -> None:
        self._row.enter(State.TAKING_CONDITIONS, timeslice, timing.tf_counter)
        self._conditions.hand_over(self.device)
        self._row.state = State.PROCESSING

    def _note_drop(self, drop: Dropped) -> None:
        self._drops[drop.timeslice] = drop
        if self._is_last:
            log.error("Some Lifetime::Timeframe data got dropped starting at %d: %s", drop.timeslice, drop.reason)
            send_report(self._launch.report_pipe, drop)

    def _release(self, timeslice: int) -> None:
        self._count(timeslice, timeslice + self._step)
        self._receiver.release(timeslice)
        for source in self._limited_sources:
            self._mailbox.send(source, Consumed())

    def _count(self, timeslice: int, next_timeslice: int) -> None:
        tally, is_dropped = self._row.tally, self._drops.pop(timeslice, None) is not None
        self._row.tally = Tally(next_timeslice, tally.handled + (not is_dropped), tally.dropped + is_dropped)
        self._row.note_end()

    def _take_up_journal(self) -> None:
        """The outputs have reached their consumers in the earlier run, so they are not sent again."""
        path, done = Checkpoint(self._launch.plan).journal(self._launch.id), self._row.tally.next_timeslice
        if done:
            with TimeframeFile(path, may_be_cut=True) as journal:
                for timeslice in range(done):
                    self._row.enter(State.RECOVERING, timeslice)
                    timing, arrays, why_dropped = journal.read(timeslice)
                    self._context.why_dropped = why_dropped
                    if why_dropped:
                        self._note_drop(Dropped(timeslice, timing.tf_counter, why_dropped))
                    if (arrays or not why_dropped) and not self._writes_series:
                        self._process(timeslice, timing, self._inputs.by_binding(arrays))
                    self._count(timeslice, done)
        with writing(path):
            path.touch(0o600)  # it has the data of outputs that may be private
        self._journal = TimeframeWriter(path, keep=done)
