"""Relays a device's output, and keeps the lines that a crash report needs."""

from collections import deque
from collections.abc import Callable
from itertools import dropwhile, takewhile

from o2flow.errors import without_passwords
from o2flow.framework.log import DEVICE_LINE, LEVEL_NUMBERS

_RAW_LINES = 400


class DeviceLog:
    def __init__(
        self, failure_level: int, write: Callable[[str], object] | None, note_warning: Callable[[str], object]
    ) -> None:
        self.prefix = ""
        self.first_severe: str | None = None  # the text of the first line at --min-failure-level
        self.error_lines: list[str] = []  # the first and the last, as O2's summary has them
        self._failure_level, self._write, self._note_warning = failure_level, write, note_warning
        self._raw_lines: deque[str] = deque(maxlen=_RAW_LINES)  # without a level, since the last that had one

    def take(self, lines: list[str]) -> None:
        lines = list(map(without_passwords, lines))  # a traceback or a user's print has not gone through our log
        for line in lines:
            parsed = DEVICE_LINE.match(line)
            if parsed and LEVEL_NUMBERS[parsed["level"]] >= LEVEL_NUMBERS["WARN"]:
                self._note_warning(parsed["text"])
            if not parsed:
                self._raw_lines.append(line)
                if line.strip():
                    self.error_lines[1:] = [line]
            elif LEVEL_NUMBERS[parsed["level"]] < self._failure_level:
                self._raw_lines.clear()
            elif self.first_severe is None:
                self.first_severe, self.error_lines = parsed["text"], [line]
            else:
                self.error_lines[1:] = [line]
        if self._write:
            self._write("".join(f"{self.prefix}{line}\n" for line in lines))

    def native_stack(self) -> list[str]:
        """Innermost frame first, as crash_stack.cpp prints it."""
        return self._block(lambda line: line == "Backtrace by DPL:", lambda line: line != "Backtrace complete.")

    def python_stack(self) -> list[str]:
        """Innermost frame first, as faulthandler prints it."""
        is_frame = lambda line: line.startswith("  File ")  # noqa: E731
        frames = self._block(lambda line: line.startswith(("Current thread 0x", "Stack (most recent")), is_frame)
        return [frame.strip() for frame in frames]

    def _block(self, is_heading: Callable[[str], bool], is_inside: Callable[[str], bool]) -> list[str]:
        from_heading = list(dropwhile(lambda line: not is_heading(line), self._raw_lines))
        return list(takewhile(is_inside, from_heading[1:]))
