"""The conditions device, and its client in each device that needs conditions.

A client asks for an object only when it holds none that is valid, so the bytes travel once and not per timeframe.
"""

from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.device import Processor
from o2flow.framework.launch import CONDITIONS_DEVICE, Launch
from o2flow.framework.log import log
from o2flow.framework.mailbox import Mailbox
from o2flow.framework.snapshot import SnapshotObject
from o2flow.messages.headers import NO_TIME, Condition, ConditionRequest, EndOfStream


class ConditionsServer:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        """Reads every object at once, so that a missing one is reported while other devices still start up."""
        directory, clock = Path(launch.configuration.conditions_directory), launch.configuration.clock
        specs = [spec for device in launch.devices.values() for spec in device.conditions]
        self._objects = {spec.path: SnapshotObject(directory, spec, clock.start_time) for spec in specs}
        self._clients = {name for name, device in launch.devices.items() if device.conditions}
        self._mailbox = mailbox
        mailbox.on(ConditionRequest, self._on_request)
        mailbox.on(EndOfStream, lambda client, *_: self._clients.remove(client))

    def run(self) -> None:
        self._mailbox.wait_until(lambda: not self._clients)

    def _on_request(self, client: str, request: ConditionRequest, _: list[bytes]) -> None:
        found = self._objects[request.path]
        header = found.header_at(request.timestamp)
        log.info("ccdb reads %s for %s", header.location, client)
        self._mailbox.send(client, header, [found.content])


class ConditionsClient:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        self._specs = launch.devices[launch.name].conditions
        self._mailbox = mailbox
        self._held: dict[str, Condition] = {}
        self._replies: list[tuple[Condition, bytes]] = []
        mailbox.on(Condition, lambda _, header, frames: self._replies.append((header, frames[0])))

    def update(self, processor: Processor, timestamp: int) -> None:
        """Give the processor each object that it needs for this time and does not have."""
        for spec in self._specs:
            if not self._holds(spec.binding, timestamp):
                header, content = self._fetch(spec.path, timestamp)
                try:
                    processor.update_condition(spec.binding, content)
                except UserError as error:
                    raise UserError(f"{header.location}: {error}") from None
                self._held[spec.binding] = header

    def close(self) -> None:
        if self._specs:
            self._mailbox.send(CONDITIONS_DEVICE, EndOfStream())

    def _holds(self, binding: str, timestamp: int) -> bool:
        held = self._held.get(binding)
        return held is not None and (timestamp == NO_TIME or held.valid_from <= timestamp < held.valid_until)

    def _fetch(self, path: str, timestamp: int) -> tuple[Condition, bytes]:
        self._mailbox.send(CONDITIONS_DEVICE, ConditionRequest(path, timestamp))
        self._mailbox.wait_until(lambda: self._replies)
        return self._replies.pop()
