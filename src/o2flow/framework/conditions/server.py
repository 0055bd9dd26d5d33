"""The conditions device, which answers the clients of service.py."""

from o2flow.framework.conditions.objects import Absence, version_of
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import conditions_of
from o2flow.framework.log import log
from o2flow.framework.processes.board import State
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.messages.headers import NO_TIME, Condition, ConditionRequest


class ConditionsServer:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        configuration = launch.plan.configuration
        specs = conditions_of(launch.plan.topology.devices)
        self._sources = Sources(configuration.conditions, specs, configuration.clock.start_time)
        self._mailbox, self._label = mailbox, launch.plan.label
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
            log.info("ccdb reads %s for %s", found.location, self._label(client))
        else:
            when = "" if request.timestamp == NO_TIME else f" for {request.timestamp}"
            log.info("ccdb has nothing in %s%s, and %s does without it", found.location, when, self._label(client))
        self._mailbox.send(client, header, frames)
        self._mailbox.row.enter(State.IDLE)
