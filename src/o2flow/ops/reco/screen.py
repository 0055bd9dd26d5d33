"""The few lines that `o2flow reco` shows, and its bar. A screen that is gone must not end the run."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from o2flow.io.names import for_log

STDOUT, STDERR = 1, 2
_LABEL_WIDTH, _BAR_WIDTH, _USUAL_COLUMNS = 12, 16, 80


def row(label: str, text: str) -> str:
    return f"{label:{_LABEL_WIDTH}}{text}"


def rows(label: str, texts: Iterable[str]) -> list[str]:
    return [row("" if number else label, text) for number, text in enumerate(texts)]


def show(lines: Iterable[str], descriptor: int = STDOUT) -> None:
    """A name or a message may hold a password, or what a terminal would take for a command."""
    safe = ("".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in for_log(line)) for line in lines)
    _write(descriptor, "".join(f"{line}\n" for line in safe))


def amount(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(nbytes: float) -> str:
    power = max(power for power in range(5) if nbytes >= 1000**power or not power)
    return f"{nbytes / 1000**power:.{int(power > 0)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Bar:
    """One line that is written over, on a terminal. It sets no mode there, so a killed run leaves none behind."""

    def __init__(self) -> None:
        self._descriptor = next((each for each in (STDERR, STDOUT) if os.isatty(each)), None)
        self._drawn = ""
        self._signs = "━─" if sys.stdout.encoding.lower() == "utf-8" else "#-"

    def draw(self, share: float | None, text: str) -> None:
        if self._descriptor is None:
            return
        if share is not None:
            filled = int(share * _BAR_WIDTH)
            text = f"{self._signs[0] * filled}{self._signs[1] * (_BAR_WIDTH - filled)} {int(100 * share):3}%  {text}"
        columns = _USUAL_COLUMNS
        with suppress(OSError):
            columns = os.get_terminal_size(self._descriptor).columns or columns
        if (text := text[: columns - 1]) != self._drawn:
            _write(self._descriptor, f"\r{text:{min(len(self._drawn), columns - 1)}}" + "\r" * (not text))
            self._drawn = text

    def clear(self) -> None:
        self.draw(None, "")


def _write(descriptor: int, text: str) -> None:
    rest = text.encode(sys.stdout.encoding, errors="backslashreplace")
    with suppress(OSError):
        while rest:
            rest = rest[os.write(descriptor, rest) :]
