"""The conditions device, and its client in each device that needs conditions.

A client asks for an object only when the data has left the span of the one that it holds, and the bytes travel only
if they differ.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import ABSENT, Absence, version_of
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.conditions.usage import note_usage
from o2flow.framework.declaring.specs import conditions_of
from o2flow.framework.log import log
from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.framework.processes.board import State
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.messages.headers import NO_TIME, Condition, ConditionRequest, Restarted

if TYPE_CHECKING:
    from o2flow.framework.device import Processor


class ConditionsServer:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        configuration = launch.plan.configuration
        specs = conditions_of(launch.plan.topology.devices)
        self._sources = Sources(configuration.conditions, specs, configuration.clock.start_time)
        self._mailbox = mailbox
        mailbox.on(ConditionRequest, self._on_request)

    def _on_request(self, client: str, request: ConditionRequest, _: list[bytes]) -> None:
        self._mailbox.row.enter(State.FETCHING_CONDITIONS)
        found = self._sources.find(request.path, request.timestamp, request.must_ask_server)
        frames = [] if isinstance(found, Absence) else [found.content]
        version = version_of(found)
        header = Condition(request, version, found.location, found.validity.good_from, found.validity.good_until)
        if version == request.held_version:
            frames = []
        elif frames:
            log.info("ccdb reads %s for %s", found.location, client)
        else:
            when = "" if request.timestamp == NO_TIME else f" for {request.timestamp}"
            log.info("ccdb has nothing in %s%s, and %s does without it", found.location, when, client)
        self._mailbox.send(client, header, frames)
        self._mailbox.row.enter(State.IDLE)


def _covers(held: Condition | None, timestamp: int) -> bool:
    """An answer for data without a time says nothing about data with one, nor the other way round."""
    if held is None or (timestamp == NO_TIME) != (held.request.timestamp == NO_TIME):
        return False
    return held.good_from <= timestamp < held.good_until


class ConditionsClient:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        specs = launch.spec.conditions
        self._specs = sorted(specs, key=lambda spec: spec.optional)  # the others show whether the run needs a server
        self._timeframes_per_query = launch.plan.configuration.conditions.timeframes_per_query
        self._timeframes = 0
        self._mailbox, self._device = mailbox, launch.seat.device
        self._usage_file = launch.plan.configuration.conditions.usage_file
        self._held: dict[str, Condition] = {}
        self._changes: dict[str, list[bytes]] = {}  # by binding; no bytes for an object that has gone
        self._request: ConditionRequest | None = None
        self._reply: tuple[Condition, list[bytes]] | None = None
        mailbox.on(Condition, self._on_reply)
        mailbox.on(Restarted, self._ask_again)

    def fetch(self, timestamp: int) -> bool:
        """Gets each object that this time needs. Returns whether the processor's are others."""
        period = self._timeframes_per_query
        is_due = 0 < period <= self._timeframes and self._timeframes % period == 0
        self._timeframes += 1
        for spec in self._specs:
            held = self._held.get(spec.binding)
            if is_due or not _covers(held, timestamp):
                header, frames = self._ask(ConditionRequest(spec.path, timestamp, held and held.version, is_due))
                if header.version != (held.version if held else ABSENT):
                    self._changes[spec.binding] = frames
                self._held[spec.binding] = header
        return bool(self._changes)

    def hand_over(self, processor: "Processor", timeslice: int, timestamp: int) -> None:
        """Gives the processor what `fetch` has brought, and takes back what is gone."""
        changes, self._changes = self._changes, {}
        for binding, frames in changes.items():
            try:
                if frames:
                    processor.update_condition(binding, frames[0])
                else:
                    processor.drop_condition(binding)
            except UserError as error:
                raise UserError(f"{self._held[binding].location}: {error}") from None
        if self._usage_file and self._specs:
            versions = {spec.path: self._held[spec.binding].version for spec in self._specs}
            note_usage(Path(self._usage_file), self._device, timeslice, timestamp, versions)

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
