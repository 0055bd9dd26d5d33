"""The driver's event loop: relays logs, notices deaths, and stops the rest when one device fails."""

import os
import selectors
import signal
import time
from collections.abc import Sequence

from o2flow.framework.device_process import DeviceProcess
from o2flow.framework.log import log
from o2flow.framework.summary import log_crash

_SECONDS_UNTIL_SIGKILL = 1.0
_QUIT_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Watch:
    """Create it before the first device, so that no signal is missed."""

    def __init__(self) -> None:
        self.interruption: signal.Signals | None = None
        self._kill_time: float | None = None
        self._selector = selectors.DefaultSelector()
        self._wakeup, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(self._wakeup, selectors.EVENT_READ, self._clear_wakeup)
        signal.set_wakeup_fd(write_end)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _QUIT_SIGNALS:
            signal.signal(number, self._on_quit_signal)

    def until_all_have_ended(self, devices: Sequence[DeviceProcess]) -> None:
        for pipe in (pipe for device in devices for pipe in (device.output, device.reports)):
            self._selector.register(pipe.read_end, selectors.EVENT_READ, pipe.read)
        while any(device.status is None for device in devices):
            self._handle_events()
            for device in devices:
                if device.notice_end() and device.has_crashed:
                    log_crash(device)
            if self.interruption or any(device.has_crashed for device in devices):
                self._stop(devices)

    def _handle_events(self) -> None:
        timeout = None if self._kill_time is None else _SECONDS_UNTIL_SIGKILL / 10
        for key, _ in self._selector.select(timeout):
            if not key.data():
                self._selector.unregister(key.fd)

    def _stop(self, devices: Sequence[DeviceProcess]) -> None:
        if self._kill_time is None:
            log.info("QUIT_REQUESTED")
            self._kill_time = time.monotonic() + _SECONDS_UNTIL_SIGKILL
            for device in devices:
                device.send_signal(signal.SIGTERM)
        elif time.monotonic() >= self._kill_time:
            for device in devices:
                device.send_signal(signal.SIGKILL)

    def _clear_wakeup(self) -> bool:
        return bool(os.read(self._wakeup, 4096))

    def _on_quit_signal(self, number: int, _: object) -> None:
        self.interruption = signal.Signals(number)
