"""How a run has ended."""

import signal
from dataclasses import dataclass, field
from typing import Literal

from o2flow.framework.driver.accounts import Accounts
from o2flow.framework.driver.failures import Failure

Ending = Literal["running", "finished", "interrupted", "timeout", "cut", "forced", "failed"]


@dataclass
class Outcome:
    ending: Ending = "running"
    exit_code: int | None = None
    interruption: signal.Signals | None = None
    failures: list[Failure] = field(default_factory=list)
    stalled: dict[str, str] = field(default_factory=dict)  # what each process was doing at the last stall
    accounts: Accounts = field(default_factory=Accounts)
    outputs: list[str] = field(default_factory=list)
    why_cut: str | None = None  # if the outputs have only a part of the input

    @property
    def fatal_failures(self) -> list[Failure]:
        """The first is the cause."""
        return sorted((each for each in self.failures if not each.recovered), key=lambda each: each.monotonic_time)

    def fail(self, cause: str) -> None:
        """For a reason that lies in no device."""
        self.failures.append(Failure("driver", cause))
