"""O2's log lines, on top of `logging`. Everything goes to stdout."""

import logging
import re
import sys
import time
from collections.abc import Callable

from o2flow.errors import without_passwords
from o2flow.io.cut_files import show_cut_warnings

SEVERITIES = {
    "debug": logging.DEBUG,
    "detail": 15,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "important": 32,
    "alarm": 35,
    "error": logging.ERROR,
    "fatal": logging.FATAL,
}
# O2's numbers for the levels in a line, and for the values of --min-failure-level.
LEVEL_NUMBERS = {"DEBUG": 0, "INFO": 1, "STATE": 1, "WARN": 2, "ALARM": 3, "ERROR": 4, "FATAL": 5}
FAILURE_LEVELS = {"debug": 0, "info": 1, "warning": 2, "error": 4, "fatal": 5}
DEVICE_LINE = re.compile(rf"\[\d\d:\d\d:\d\d\]\[(?P<level>{'|'.join(LEVEL_NUMBERS)})\] (?P<text>.*)")

_LEVEL_NAMES = {logging.WARNING: "WARN", logging.FATAL: "FATAL"}


def _hide_passwords(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_passwords(record.getMessage()), None
    return True


log = logging.getLogger("o2flow")
log.addFilter(_hide_passwords)


def start_driver_log(severity: str, write: Callable[[str], object]) -> None:
    # No severity hides why a run failed.
    _start(min(SEVERITIES[severity], logging.ERROR), "[{level}] ", write)


def start_device_log(severity: str) -> None:
    _start(SEVERITIES[severity], "[{time}][{level}] ", sys.stdout.write)


def _start(level: int, prefix: str, write: Callable[[str], object]) -> None:
    log.handlers = [_Handler(prefix, write)]
    log.setLevel(level)
    log.propagate = False
    show_cut_warnings(log.warning)


class _Handler(logging.Handler):
    """Gives every line of a message the prefix."""

    def __init__(self, prefix: str, write: Callable[[str], object]) -> None:
        super().__init__()
        self._prefix, self._write = prefix, write

    def emit(self, record: logging.LogRecord) -> None:
        level = _LEVEL_NAMES.get(record.levelno, record.levelname)
        prefix = self._prefix.format(level=level, time=time.strftime("%H:%M:%S"))
        self._write("".join(f"{prefix}{line}\n" for line in self.format(record).splitlines()))
