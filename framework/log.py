"""O2's log lines, on top of `logging`. Everything goes to stdout."""

import logging
import re
import sys
import time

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
DEVICE_LINE = re.compile(r"\[\d\d:\d\d:\d\d\]\[(?P<level>[A-Z]+)\] (?P<text>.*)")

_LEVEL_NAMES = {logging.WARNING: "WARN", logging.FATAL: "FATAL"}

log = logging.getLogger("o2flow")


def start_driver_log(severity: str) -> None:
    # No severity hides why a run failed.
    _start(min(SEVERITIES[severity], logging.ERROR), "[{level}] ")


def start_device_log(severity: str) -> None:
    _start(SEVERITIES[severity], "[{time}][{level}] ")


def _start(level: int, prefix: str) -> None:
    log.handlers = [_Handler(prefix)]
    log.setLevel(level)
    log.propagate = False


class _Handler(logging.Handler):
    """Unlike StreamHandler it lets a closed stdout raise, which ends the run."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        level = _LEVEL_NAMES.get(record.levelno, record.levelname)
        prefix = self._prefix.format(level=level, time=time.strftime("%H:%M:%S"))
        sys.stdout.write("".join(f"{prefix}{line}\n" for line in self.format(record).splitlines()))
        sys.stdout.flush()
