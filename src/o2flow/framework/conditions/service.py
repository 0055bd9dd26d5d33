"""The client of the conditions device, in each device that needs conditions.

A client asks for an object only when the data has left the span of the one that it holds, and the bytes travel only
if they differ.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import ABSENT, query_of
from o2flow.framework.conditions.settings import ORBIT_RESET_SPEC
from o2flow.framework.conditions.times import OrbitClock
from o2flow.framework.conditions.usage import note_usage
from o2flow.framework.declaring.specs import ConditionSpec, conditions_of
from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.framework.processes.board import State
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.messages.headers import NO_TIME, Condition, ConditionRequest, Restarted, Timing

if TYPE_CHECKING:
    from o2flow.framework.device import Processor


@dataclass
class _Held:
    header: Condition
    content: bytes | None  # None if the object is absent
    is_due: bool = False  # by --condition-tf-per-query


def _covers(held: Condition, timestamp: int) -> bool:
    """An answer for data without a time says nothing about data with one, nor the other way round."""
    if (timestamp == NO_TIME) != (held.request.timestamp == NO_TIME):
        return False
    return held.good_from <= timestamp < held.good_until


class ConditionsClient:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        settings, specs = launch.plan.configuration.conditions, launch.spec.conditions
        self._specs = {spec.binding: spec for spec in specs}
        # The required ones come first, since they show whether the run needs a server.
        self._pushed = sorted((spec for spec in specs if not spec.on_demand), key=lambda spec: spec.optional)
        self._timeframes_per_query, self._usage_file = settings.timeframes_per_query, settings.usage_file
        self._mailbox, self._device = mailbox, launch.seat.device
        self._held: dict[str, _Held] = {}  # by query
        self._timeframes, self._timestamp = 0, NO_TIME
        self._used: dict[str, str] = {}  # the versions that this timeframe has had, by query
        self._given: dict[str, str] = {}  # the versions that the processor has, by binding
        self._changes: dict[str, _Held] = {}  # by binding
        self._request: ConditionRequest | None = None
        self._reply: tuple[Condition, list[bytes]] | None = None
        urls = settings.urls_of(conditions_of(launch.plan.topology.devices))
        self.clock = OrbitClock(
            lambda creation: self._get(ORBIT_RESET_SPEC.path, creation).content,
            urls.get(ORBIT_RESET_SPEC.path, settings.backend),
            settings.time_tolerance,
        )
        mailbox.on(Condition, self._on_reply)
        mailbox.on(Restarted, self._ask_again)

    def fetch(self, timing: Timing) -> bool:
        """Gets each object that this timeframe needs. Returns whether the processor's are others."""
        if 0 < (period := self._timeframes_per_query) <= self._timeframes and self._timeframes % period == 0:
            for held in self._held.values():
                held.is_due = True
        self._timeframes += 1
        self._used = {}
        if self._pushed:
            self._timestamp = self.clock.time_of(timing)
        for spec in self._pushed:
            held = self._use(spec, timing.run_number)
            if held.header.version != self._given.get(spec.binding, ABSENT):
                self._given[spec.binding], self._changes[spec.binding] = held.header.version, held
        return bool(self._changes)

    def hand_over(self, processor: "Processor") -> None:
        """Gives the processor what `fetch` has brought, and takes back what is gone."""
        changes, self._changes = self._changes, {}
        for binding, held in changes.items():
            try:
                if held.content is None:
                    processor.drop_condition(binding)
                else:
                    processor.update_condition(binding, held.content)
            except UserError as error:
                raise UserError(f"{held.header.location}: {error}") from None
        self._note_usage()

    def demand(self, binding: str, timing: Timing) -> bytes | None:
        self._timestamp = self.clock.time_of(timing)
        content = self._use(self._specs[binding], timing.run_number).content
        self._note_usage()
        return content

    def _use(self, spec: ConditionSpec, run_number: int) -> _Held:
        query = query_of(spec.path, run_number)
        held = self._get(query, self._timestamp)
        self._used[query] = held.header.version
        return held

    def _get(self, query: str, timestamp: int) -> _Held:
        held = self._held.get(query)
        if held and not held.is_due and _covers(held.header, timestamp):
            return held
        version = held.header.version if held else None
        header, frames = self._ask(ConditionRequest(query, timestamp, version, bool(held and held.is_due)))
        content = held.content if held and header.version == version else next(iter(frames), None)
        self._held[query] = _Held(header, content)
        return self._held[query]

    def _note_usage(self) -> None:
        if self._usage_file and self._used:
            timeslice = self._mailbox.row.timeslice
            note_usage(Path(self._usage_file), self._device, timeslice, self._timestamp, self._used)

    def _ask(self, request: ConditionRequest) -> tuple[Condition, list[bytes]]:
        self._request = request
        self._mailbox.send(CONDITIONS_DEVICE, request)
        self._mailbox.wait_until(lambda: self._request is None, State.WAITING_FOR_CONDITIONS, lambda: CONDITIONS_DEVICE)
        reply, self._reply = self._reply, None
        assert reply
        return reply

    def _on_reply(self, _: str, header: Condition, frames: list[bytes]) -> None:
        if header.request == self._request:  # else it is a repeat, or was meant for a dead predecessor
            self._request, self._reply = None, (header, frames)

    def _ask_again(self, peer: str, *_: object) -> None:
        if peer == CONDITIONS_DEVICE and self._request:
            self._mailbox.send(CONDITIONS_DEVICE, self._request)
