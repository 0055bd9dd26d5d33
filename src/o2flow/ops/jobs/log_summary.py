"""Finds the first real failure in a log of any length, in one pass and in bounded memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import IO, NamedTuple

from o2flow.errors import FormatError
from o2flow.ops.jobs.log_lines import EXIT_CODE, INACTIVE, LONGEST_LINE, TIMED_OUT, Line, parse_line

_LINES_BEFORE, _LINES_AFTER, _OTHER_LINES = 8, 30, 8
_MOST_DEVICES = 1000
_SHOWN_CHARACTERS = 400
_MAGIC_BYTES = 16  # archives and ROOT files have a zero among their first

_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_TRACEBACK = "Traceback (most recent call last)"
_VERDICT = "First failure: "  # of our driver, which knows better than any reading of the log
_SETUP_ERROR = re.compile(
    "invalid workflow in|error parsing options of|unable to merge configurations in|Empty workflow provided"
)
_LOST_DATA = re.compile("Dropping incomplete|Lifetime::Timeframe data|Dropping Timeframe|^Interrupted by SIG")
# A program's last words, or the shell's, which have no level.
_PLAIN_ERROR = re.compile(
    r"Error: |Error in <|\S+: (?:line \d+: .*(?:Segmentation fault|Killed|Aborted|not found)|error: )"
)
_BAD_END = re.compile(rf"SEVERE: |{EXIT_CODE}[1-9]|command .* had nonzero exit code")
_START_OR_END = re.compile(r"(?P<start>Starting \S+ on pid)|Quitting|## Processes completed")
# What the end of a failed run says again.
_SUMMARY = re.compile(r" - Device \S+: pid|   - (?:First|Last) error: |Recovered from: ")


class _Sign(IntEnum):
    """The strongest sign wins, and of equal ones the first. Of mere errors it is the last run of them."""

    BAD_END = 1  # says that the run has failed, but not why
    ERROR = 2  # counts only if the run has ended badly
    LOST_DATA = 3  # with which O2 may exit 0
    CRASH = 4


class _Group(NamedTuple):
    line: Line
    size: int = 1


class _Folded:
    """Lines that differ only in their numbers stand once. Those of a stack keep their order, so only runs fold."""

    def __init__(self, room: int, keeps_latest: bool) -> None:
        self._room, self._keeps_latest = room, keeps_latest
        self._groups: dict[tuple[str, int], _Group] = {}
        self._last = ("", 0)
        self.left_out = 0

    def add(self, line: Line) -> None:
        shape = _NUMBER.sub("0", f"{line.device} {line.level} {line.text[:_SHOWN_CHARACTERS]}")
        key = self._last = self._last if shape == self._last[0] else (shape, 0 if line.level else line.number)
        if group := self._groups.get(key):
            if self._keeps_latest:
                del self._groups[key]
            self._groups[key] = _Group(line if self._keeps_latest else group.line, group.size + 1)
        elif self._keeps_latest or len(self._groups) < self._room:
            self._groups[key] = _Group(line)
            if len(self._groups) > self._room:
                del self._groups[next(iter(self._groups))]
        else:
            self.left_out += 1

    def copy(self) -> "_Folded":
        other = _Folded(self._room, self._keeps_latest)
        other._groups = dict(self._groups)
        return other

    def rows(self) -> Iterator[str]:
        for group in self._groups.values():
            yield _row(group.line) + (f"  [{group.size:,} such lines]" if group.size > 1 else "")
        if self.left_out:
            yield f"{'':9}… and {self.left_out:,} more"


@dataclass
class _Failure:
    line: Line
    sign: _Sign
    device: str | None
    before: _Folded
    cause: str
    after: _Folded = field(default_factory=lambda: _Folded(_LINES_AFTER, keeps_latest=False))
    is_outlived: bool = False  # its device has gone on with its work

    def yields_to(self, sign: _Sign, line: Line) -> bool:
        is_new_run = self.is_outlived or line.level != self.line.level
        return sign > self.sign or (sign == self.sign == _Sign.ERROR and is_new_run)

    def rank(self) -> tuple[int, int]:
        return self.sign, self.line.number if self.sign == _Sign.ERROR else -self.line.number

    def go_on(self, line: Line) -> None:
        self.after.add(line)
        self.is_outlived |= line.level == "INFO"
        if self.cause.startswith(_TRACEBACK) and not line.text.startswith(" "):
            self.cause = line.text


class LogSummary:
    def __init__(self, lines: Iterable[Line]) -> None:
        self._latest: defaultdict[str | None, _Folded] = defaultdict(lambda: _Folded(_LINES_BEFORE, keeps_latest=True))
        self._failures: dict[str | None, _Failure] = {}  # the strongest of each device
        self._errors = _Folded(_OTHER_LINES, keeps_latest=False)
        self._recovered = _Folded(_OTHER_LINES, keeps_latest=False)
        self._verdict: Line | None = None
        self._time_out: _Failure | None = None
        self._blamed_at_end: set[str | None] = set()  # None for a bad end that names no device
        self._length, self._is_open = 0, False
        for line in lines:
            self._length = line.number
            if line.text and not (line.device is None and _SUMMARY.match(line.text)):
                self._take(line)
        self._first = self._choose()

    @property
    def headline(self) -> str | None:
        """The failure in one line, if there is one."""
        if not (first := self._first):
            return None
        if self._verdict:
            return _shown(self._verdict.text.removeprefix(_VERDICT))
        return _shown(f"{first.device}: {first.cause}" if first.device else first.cause)

    def report(self, name: str) -> str:
        if not (first := self._first):
            rows = [f"{name}: no failure in {self._length:,} lines"]
            rows += ["Its workflow has not ended: it still runs, or its driver was killed."] * self._is_open
            rows += _section("Errors that did not fail the run", self._errors)
        else:
            rows = [f"{name}:{first.line.number}: first failure: {self.headline}"]
            rows += [*first.before.rows(), _row(first.line, ">"), *first.after.rows()]
            later = _Folded(_OTHER_LINES, keeps_latest=False)
            for other in sorted(self._failures.values(), key=lambda failure: failure.line.number):
                if other.device not in (first.device, None) and other.sign >= _Sign.LOST_DATA:
                    later.add(other.line)
            rows += _section("Other devices, perhaps because of it", later)
        return "\n".join([*rows, *_section("Crashes that the run has outlived", self._recovered)])

    def _take(self, line: Line) -> None:
        if device := line.recovered_device:
            if failure := self._failures.pop(device, None):
                self._recovered.add(failure.line)
            return
        if line.text in (TIMED_OUT, INACTIVE):
            self._time_out = _Failure(line, _Sign.CRASH, None, self._latest[None].copy(), line.text)
            return
        if self._time_out:
            self._go_on_after_time_out(self._time_out, line)
            return
        device = line.subject
        if line.device is None and (edge := _START_OR_END.match(line.text)):
            self._is_open = bool(edge["start"])
        if line.device is None and line.text.startswith(_VERDICT):
            self._verdict = self._verdict or line
        if device not in self._latest and len(self._latest) >= _MOST_DEVICES:
            device = None
        sign, failure = _sign(line), self._failures.get(device)
        if sign == _Sign.BAD_END:
            self._blamed_at_end.add(device)
        elif sign == _Sign.ERROR:
            self._errors.add(line)
        if sign and (not failure or failure.yields_to(sign, line)):
            self._failures[device] = _Failure(line, sign, device, self._latest[device].copy(), line.text)
        elif failure:
            failure.go_on(line)
        self._latest[device].add(line)

    def _go_on_after_time_out(self, time_out: _Failure, line: Line) -> None:
        """The wrapper lists the devices, with the likeliest culprit first."""
        if not time_out.device and not line.device and (device := line.subject):
            time_out.device, time_out.before = device, self._latest[device].copy()
        if line.device in (None, time_out.device):
            time_out.go_on(line)

    def _choose(self) -> _Failure | None:
        failures = [*self._failures.values(), *filter(None, [self._time_out])]
        if self._verdict and (blamed := self._failures.get(self._verdict.subject)):
            return blamed
        counted = [failure for failure in failures if failure.sign != _Sign.ERROR or self._blamed_at_end]
        # O2 names the device that has failed only at the end, and others may have logged errors before it.
        named = [failure for failure in counted if failure.device and failure.device in self._blamed_at_end]
        if named and all(failure.sign < _Sign.LOST_DATA for failure in counted):
            counted = named
        return max(counted, key=_Failure.rank, default=None)


def summarise(stream: IO[bytes]) -> LogSummary:
    def lines() -> Iterator[Line]:
        for number, raw in enumerate(iter(partial(stream.readline, LONGEST_LINE), b""), 1):
            if number == 1 and b"\0" in raw[:_MAGIC_BYTES]:
                raise FormatError("it is no UTF-8 text. Unpack or convert it, and pipe it in")
            yield from (parse_line(number, part) for part in raw.splitlines())  # a progress bar ends in \r

    return LogSummary(lines())


def _sign(line: Line) -> _Sign | None:
    if line.is_command:
        return None
    if line.device is None and _BAD_END.match(line.text):
        return _Sign.BAD_END
    if line.shows_crash or line.level == "FATAL":
        return _Sign.CRASH
    if not line.is_error:
        return _Sign.ERROR if not line.level and _PLAIN_ERROR.match(line.text) else None
    if _SETUP_ERROR.match(line.text) or line.text.startswith(_VERDICT):
        return _Sign.CRASH
    return _Sign.LOST_DATA if _LOST_DATA.search(line.text) else _Sign.ERROR


def _section(title: str, folded: _Folded) -> list[str]:
    rows = list(folded.rows())
    return [f"{title}:", *rows] if rows else []


def _row(line: Line, mark: str = " ") -> str:
    return f"{mark}{line.number:>7} {_shown(str(line))}"


def _shown(text: str) -> str:
    """A log must not steer the terminal."""
    return _CONTROL.sub("?", text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…")
