"""Where the driver's log goes, by default stdout. Its loss must not raise in a clean-up, so it is only noted."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from o2flow.framework.processes.standard_output import give_up_stdout

if TYPE_CHECKING:
    from o2flow.framework.driver.fleet import Fleet
    from o2flow.framework.driver.outcome import Outcome


def _write_stdout(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


class Console:
    name = "stdout"

    def __init__(self) -> None:
        self.error: OSError | None = None
        self.sink: Callable[[str], object] = _write_stdout

    def write(self, text: str) -> None:
        self.attempt(lambda: self.sink(text))

    def attempt(self, output: Callable[[], object]) -> None:
        try:
            output()
        except OSError as error:
            self.error = error
            give_up_stdout()

    def showing(self, fleet: "Fleet") -> AbstractContextManager[Callable[[], None]]:
        """Yields the function that the driver calls at each tick."""
        from o2flow.framework.driver.progress import showing_progress  # it imports this

        return showing_progress(fleet, self)

    def conclude(self, outcome: "Outcome", fleet: "Fleet", seconds: float) -> None:
        """After the log's last line."""
        if self.error and outcome.fatal_failures:
            print(f"[ERROR] First failure: {outcome.fatal_failures[0]}", file=sys.stderr)
