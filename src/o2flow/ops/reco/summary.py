"""The last lines of `o2flow reco`, after a run on this machine or on a farm."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from o2flow.ops.reco.screen import STDERR, amount, clock_time, row, rows, show, size

_MOST_LISTED = 8


@dataclass
class Summary:
    log: Path
    seconds: float = 0.0
    read: int = 0
    written: int = 0
    dropped: int = 0
    resumed: int = 0  # of these timeframes, so many were finished by an earlier run
    counts: Mapping[str, int] = field(default_factory=dict)
    counts_earlier_runs: bool = False
    beams: str | None = None
    verdict: str | None = None
    steady_rate: float | None = None
    pace: str | None = None
    files: Sequence[str] = ()
    drops: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)
    why_cut: str | None = None
    may_resume: bool = False
    error: str | None = None

    def show(self) -> None:
        """A failure's warnings stay in the log, since its cause is among them."""
        ending = "Failed" if self.error else "Cut short" if self.why_cut else "Finished"
        took = f"{self.seconds:.1f} s" if self.seconds < 60 else clock_time(self.seconds)
        lines = [row(ending, f"after {took}" + f". {self.why_cut}" * bool(self.why_cut))]
        earlier = f"; an earlier run had finished {self.resumed:,} of them" * bool(self.resumed)
        lines.append(row("Timeframes", f"{self.read:,} read, {self.written:,} done, {self.dropped:,} dropped{earlier}"))
        if not self.error:
            lines += self._results()
        none = "none is kept, and older files of their names are untouched" if ending != "Finished" else "none"
        lines += rows("Files", list(map(_with_size, self.files)) or [none])
        lines += rows("Dropped", _first(self.drops))
        lines += [] if self.error else rows("Warnings", _first(self.warnings))
        lines += rows("Checkpoint", ["the same command goes on from it"] * self.may_resume)
        show(["", *lines, row("Log", str(self.log))])
        if self.error:
            show(f"Error: {self.error}".splitlines(), STDERR)

    def _results(self) -> list[str]:
        made = ", ".join(f"{number:,} {name}" for name, number in self.counts.items() if name != "bytes read")
        made += " in this run" * bool(made and self.resumed and not self.counts_earlier_runs)
        lines = rows("Counts", [made] if made else [])
        lines += rows("Beams", filter(None, [self.beams]))
        lines += rows("Quality", filter(None, [self.verdict]))
        rate = f"{max(self.written - self.resumed, 0) / self.seconds:,.2f} timeframes a second"
        if steady := self.steady_rate:
            rate += f"; after the start-up {steady:,.2f}, or {1e3 / steady:,.1f} ms for each"
        lines.append(row("Rate", rate))
        return lines + rows("Pace", filter(None, [self.pace]))


def _first(texts: Sequence[str]) -> list[str]:
    more = len(texts) - _MOST_LISTED
    return [*texts[:_MOST_LISTED], *[f"The log has {amount(more, 'further line')}."] * (more > 0)]


def _with_size(name: str) -> str:
    shown = min(name, os.path.relpath(name), key=len)
    with suppress(OSError):
        return f"{shown} ({size(Path(name).stat().st_size)})"
    return shown
