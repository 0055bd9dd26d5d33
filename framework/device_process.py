"""The driver's handle on one device: starts it, relays its log and records how it ended."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from o2flow.framework.launch import Launch
from o2flow.framework.log import DEVICE_LINE
from o2flow.framework.reports import Staged, parse_report

_PR_SET_PDEATHSIG = 1
_READ_BYTES = 1 << 20  # more than a pipe holds, so one read takes all that a dead device has left
_FORCED_EXIT_CODE = 128


class LinePipe:
    """A pipe whose complete lines go to a function."""

    def __init__(self, on_lines: Callable[[list[str]], None]) -> None:
        self.read_end, self.write_end = os.pipe()
        os.set_blocking(self.read_end, False)
        self._on_lines = on_lines
        self._unfinished = b""

    def read(self) -> bool:
        """Returns False at the end of the pipe."""
        try:
            chunk = os.read(self.read_end, _READ_BYTES)
        except BlockingIOError:
            return True
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        self._on_lines([line.decode(errors="replace") for line in lines])
        return bool(chunk)

    def take_unfinished_line(self) -> list[str]:
        line, self._unfinished = self._unfinished, b""
        return [line.decode(errors="replace")] if line else []


class DeviceProcess:
    def __init__(self, make_launch: Callable[[int], Launch]) -> None:
        """`make_launch` gets the descriptor on which the device is to report."""
        self.output, self.reports = LinePipe(self._relay), LinePipe(self._take_reports)
        launch = make_launch(self.reports.write_end)
        self.name = launch.name
        self.staged: list[Staged] = []
        self.error_lines: list[str] = []  # the first and the last
        self.first_fatal: str | None = None
        self.has_finished = False
        self._signals_sent: set[int] = set()
        self._process = _spawn(launch, self.output.write_end)
        self.pid = self._process.pid
        os.close(self.output.write_end)
        os.close(self.reports.write_end)

    @property
    def status(self) -> int | None:
        """As in subprocess: None until the end has been noticed, and negative for a signal."""
        return self._process.returncode

    @property
    def was_stopped(self) -> bool:
        return self.status is not None and -self.status in self._signals_sent

    @property
    def exit_code(self) -> int:
        """As O2 reports it."""
        if self.status is not None and self.status < 0:
            return 128 - self.status
        return 0 if self.status == 0 and self.has_finished else _FORCED_EXIT_CODE

    @property
    def has_crashed(self) -> bool:
        return self.status is not None and self.exit_code != 0 and not self.was_stopped

    def notice_end(self) -> bool:
        """True once: when the device is found dead, and its last words have been read."""
        if self.status is not None or not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return False
        self.kill()
        self.output.read()
        self._relay(self.output.take_unfinished_line())
        return True

    def send_signal(self, number: int) -> None:
        if self.status is None:
            self._signals_sent.add(number)
            self._signal_group(number)

    def kill(self) -> None:
        """End the device and whatever it has started. Until it is reaped, its pid cannot belong to another."""
        if self.status is None:
            self._signal_group(signal.SIGKILL)
            self._process.wait()
            self.reports.read()

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _relay(self, lines: list[str]) -> None:
        for line in lines:
            parsed = DEVICE_LINE.match(line)
            if parsed and parsed["level"] == "FATAL" and self.first_fatal is None:
                self.first_fatal, self.error_lines = parsed["text"], [line]
            elif line.strip() and (not parsed or parsed["level"] == "FATAL"):
                self.error_lines[1:] = [line]
        sys.stdout.write("".join(f"[{self.pid}:{self.name}]: {line}\n" for line in lines))
        sys.stdout.flush()

    def _take_reports(self, lines: list[str]) -> None:
        for report in map(parse_report, lines):
            if isinstance(report, Staged):
                self.staged.append(report)
            else:
                self.has_finished = True


def _spawn(launch: Launch, output: int) -> subprocess.Popen[bytes]:
    with os.fdopen(os.memfd_create("launch"), "w+") as launch_file:
        json.dump(asdict(launch), launch_file)
        launch_file.seek(0)
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "o2flow.framework.device_main", "--id", launch.name],
            stdin=launch_file,
            stdout=output,
            stderr=output,
            pass_fds=launch.inherited_descriptors,
            process_group=0,  # Ctrl-C is for the driver alone
            preexec_fn=partial(_die_with_driver, ctypes.CDLL(None).prctl, os.getpid()),
        )


def _die_with_driver(prctl: Callable[..., int], driver_pid: int) -> None:
    """The kernel sends the signal, so it also ends a device that is deep in native code."""
    prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != driver_pid:
        os._exit(1)
