"""What a line of a log says, be it O2's or ours: who wrote it, and whether it is the sign of a crash."""

import re
from typing import NamedTuple

from o2flow.framework.log import LEVEL_NUMBERS

LONGEST_LINE = 1 << 16  # bytes; a longer one counts as several

# The task wrapper's own lines.
RUNNING, EXIT_CODE = "Running: ", "TASK-EXIT-CODE: "
TIMED_OUT = "task timeout reached .. killing all processes"
INACTIVE = "task inactivity limit reached .. killing all processes"

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PREFIX = re.compile(
    r"(?:\d{4}-\d\d-\d\d[T ][\d:.,+Z-]+ +)?"  # as CI systems add it
    r"(?:\[\d+:(?P<device>[^\]\s]{1,200})\]: ?)?"
    r"(?P<body>(?:\[\d\d:\d\d:\d\d(?:\.\d+)?\])?"
    rf"(?:\[(?P<level>{'|'.join(LEVEL_NUMBERS)}|TRACE|DETAIL|IMPORTANT|CRITICAL)\] ?)?(?P<text>.*))",
    re.DOTALL,
)
_O2_SIGNS = (
    *("segmentation violation", "error while setting up workflow", "bus error", "Assertion.{0,1000}failed", "Fatal in"),
    *(r"libc\+\+abi.{0,100}terminating", r"There was a crash\.", "arrow.{0,1000}Check failed", r"\*\*\* Error in"),
    *("terminate called after", "terminate called without an active", r"\]\[FATAL\]"),
)
_SIGNS_THAT_O2_MISSES = (
    *("Workflow crashed", r"Traceback \(most recent call last\)", r"\*\*\* Program crashed", "Fatal Python error"),
)
_CRASH = re.compile("|".join((*_O2_SIGNS, *_SIGNS_THAT_O2_MISSES)))
# The word on its own, and not as part of a path, an option or a key.
_EXCEPTION = re.compile(r"(?<![\w/.=-])[Ee]xception(?![\w/=-]|\.\w)")
_HARMLESS = re.compile(
    r"\b(?:no|not an?|without(?: an| any)?|zero|0) exception|exception (?:handl|polic|safe|support|of\b|to\b)",
    re.IGNORECASE,
)
_THROWN = re.compile(r"exception (?:caught|while|thrown)|(?:uncaught|unhandled) exception", re.IGNORECASE)
_CALM_LEVELS = ("TRACE", "DEBUG", "DETAIL", "INFO", "STATE", "IMPORTANT")

# The driver's lines about one device.
_ABOUT = re.compile(
    r"Workflow crashed - PID \d+ \(([^\s)]+)\)|pid \d+ \(([^\s)]+)\) was|SEVERE: Device (\S+) \("
    r"|(?:First failure: |  )(\S+) \(pid \d+\) "
)
_RECOVERED = re.compile(r"Restarting (\S+) \(\d+ of --max-restarts|(\S+) had done all its work, so the run goes on")


class Line(NamedTuple):
    number: int
    device: str | None  # that has written it
    level: str | None
    text: str  # without device, time and level
    body: str  # with time and level

    @property
    def subject(self) -> str | None:
        """The device that has written it, or that the driver speaks of."""
        return self.device or _named(_ABOUT, self.text)

    @property
    def recovered_device(self) -> str | None:
        """The device whose death, by this line, the run outlives."""
        return _named(_RECOVERED, self.text) if self.level == "WARN" and not self.device else None

    @property
    def is_command(self) -> bool:
        """The wrapper's first line, which may have any word."""
        return self.number == 1 and self.body.startswith(RUNNING)

    @property
    def is_error(self) -> bool:
        return self.level in ("ERROR", "CRITICAL", "FATAL")

    @property
    def shows_crash(self) -> bool:
        if self.is_command:
            return False
        if _CRASH.search(self.body):
            return True
        if "xception" not in self.text or not _EXCEPTION.search(self.text):
            return False
        if _HARMLESS.search(self.text) and not self.is_error:
            return False
        return self.level not in _CALM_LEVELS or bool(_THROWN.search(self.text))

    def __str__(self) -> str:
        return f"[{self.device}]: {self.body}" if self.device else self.body


def parse_line(number: int, raw: bytes) -> Line:
    parts = _PREFIX.match(_COLOUR.sub("", raw.decode("utf-8-sig", "replace")).rstrip())
    assert parts
    return Line(number, *parts.group("device", "level", "text", "body"))


def _named(pattern: re.Pattern[str], text: str) -> str | None:
    found = pattern.match(text)
    return found and found[found.lastindex or 0]
