"""The part of a device's context that asks for conditions. framework/device.py describes it."""

from o2flow.framework.conditions.service import ConditionsClient
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.context import DeviceContext
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.sender import Sender
from o2flow.messages.headers import Timing


class ConditionsContext(DeviceContext):
    def __init__(self, launch: Launch, mailbox: Mailbox, sender: Sender, client: ConditionsClient) -> None:
        super().__init__(launch, mailbox, sender)
        self._client = client

    def condition(self, binding: str, timing: Timing) -> bytes | None:
        with self._mailbox.row.off_the_clock():
            return self._client.demand(binding, timing)

    def orbit_reset(self, timing: Timing) -> int | None:
        with self._mailbox.row.off_the_clock():
            return self._client.clock.orbit_reset(timing)
