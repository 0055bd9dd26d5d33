"""What wakes the driver: its devices' pipes, their deaths, and signals."""

import os
import selectors
import signal
import time
from collections.abc import Iterable

from o2flow.framework.driver.line_pipe import LinePipe

_ECHO_SECONDS = 0.02  # timeout(1) signals a process and then its group, which is one request


class Events:
    """Create it before the first device, so that no signal is missed."""

    def __init__(self) -> None:
        self.quit_signals: list[signal.Signals] = []
        self._last_signal_time = -_ECHO_SECONDS
        self._selector = selectors.DefaultSelector()
        self._known: set[LinePipe] = set()
        wakeup, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(wakeup, selectors.EVENT_READ, lambda: os.read(wakeup, 4096))
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_quit_signal)

    def listen_to(self, pipes: Iterable[LinePipe]) -> None:
        for pipe in set(pipes) - self._known:
            self._known.add(pipe)
            self._selector.register(pipe.read_end, selectors.EVENT_READ, pipe.read)

    def handle(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if not key.data():
                self._selector.unregister(key.fd)

    def handle_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.handle(left)

    def _on_quit_signal(self, number: int, _: object) -> None:
        if time.monotonic() - self._last_signal_time > _ECHO_SECONDS:
            self.quit_signals.append(signal.Signals(number))
        self._last_signal_time = time.monotonic()
