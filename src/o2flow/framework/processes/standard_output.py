"""Going on when stdout is closed or full."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def give_up_stdout() -> None:
    """Else Python tries its buffer again at the end, and turns the exit code into 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def stdout_may_fail() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError:
        give_up_stdout()
