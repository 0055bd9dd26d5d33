"""The driver's stdout. Its loss must not raise in the middle of a clean-up, so it is only noted."""

import sys
from collections.abc import Callable

from o2flow.framework.processes.standard_output import give_up_stdout


def _write_stdout(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


class Console:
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
