"""Drives a Source until it ends or the run drains."""

from o2flow.framework.conditions.service import ConditionsClient
from o2flow.framework.declaring.common_options import RATE_LIMIT
from o2flow.framework.device import Drop, Handover, Source
from o2flow.framework.processes.board import NONE, Phase, State, Tally
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.conditions_context import ConditionsContext
from o2flow.framework.runtime.loading import load_implementation
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.processing_lines import reported
from o2flow.framework.runtime.sender import Sender
from o2flow.messages.records import Timeframe


class SourceLoop:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        plan, topology = launch.plan, launch.plan.topology
        self._mailbox, self._board, self._row = mailbox, mailbox.board, mailbox.row
        self._rate_limit, self._clock = plan.configuration[RATE_LIMIT], plan.configuration.clock
        self._ends = plan.ids(*topology.ends_of(launch.id))
        self._sources = [self._board[name] for name in topology.chain_of(launch.id) if not topology.producers(name)]
        self._sender = Sender(launch, mailbox)
        construct = load_implementation(launch.spec.implementation)
        context = ConditionsContext(launch, mailbox, self._sender, ConditionsClient(launch, mailbox))
        self.device: Source = construct(context)

    def run(self) -> None:
        row = self._row
        timeslice = row.tally.next_timeslice
        self._mailbox.serve_until(lambda: self._board.heading.may_start, State.WAITING_FOR_START)
        row.note_begin()
        timeframes = self.device.timeframes_from(timeslice)
        while self._may_read(timeslice):
            row.enter(State.READING, timeslice)
            if (timeframe := row.timed(next, timeframes, None)) is None:
                break
            timing, outputs = self._clock.with_time(timeframe[0]), timeframe[1]
            row.tf_counter, row.tally = timing.tf_counter, Tally(timeslice + 1, row.tally.handled + 1)
            with reported(timeslice, timing):
                made, why_dropped = (outputs.stand_in, str(outputs)) if isinstance(outputs, Drop) else (outputs, None)
                arrays = {} if why_dropped and not made else self._sender.routes.by_type(timeslice, made)
                self._sender.send(timeslice, Timeframe(timing, arrays, why_dropped))
            row.note_end()
            timeslice += 1
        if self._board.phase == Phase.DRAINING:
            row.why_cut = self._board.heading.why_draining
        row.has_stopped_reading = True
        row.enter(State.FINISHING)
        del timeframes  # runs the clean-up of a generator
        self.device.finish()
        self._sender.end_stream(timeslice)

    def settle(self) -> None:
        """A workflow that passes its timeframes on has them only once its own receiver has."""
        assert isinstance(self.device, Handover)
        relays = [row for name in self._ends if (row := self._board[name]).confirmed != NONE]
        self._mailbox.serve_until(lambda: all(row.is_confirmed for row in relays), State.IDLE)
        self.device.settle()

    def _may_read(self, timeslice: int) -> bool:
        self._row.enter(State.READING)
        if self._rate_limit:
            self._mailbox.wait_until(
                lambda: timeslice - self._board[self._slowest_end()].tally.next_timeslice < self._rate_limit,
                State.WAITING_FOR_RATE_LIMIT,
                self._slowest_end,
            )
        if self._board.phase != Phase.DRAINING:
            return True
        # Sources whose data is joined stop at the same timeslice: that of the one which has got furthest.
        self._row.has_stopped_reading = True
        self._mailbox.serve_until(
            lambda: all(source.has_stopped_reading for source in self._sources) or self._is_behind(timeslice),
            State.WAITING_FOR_SOURCE,
        )
        return self._is_behind(timeslice)

    def _is_behind(self, timeslice: int) -> bool:
        return any(source.tally.next_timeslice > timeslice for source in self._sources)

    def _slowest_end(self) -> str:
        return min(self._ends, key=lambda name: self._board[name].tally.next_timeslice)
