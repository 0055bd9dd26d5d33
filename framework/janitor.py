"""A small process that removes a run's temporary files even if the driver is killed.

The driver and all devices hold the write end of its stdin, and name paths there. The pipe ends when the last of
them has died, so nobody can create a file after the janitor has looked for it.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def remove_after_run(pipe: int, path: Path) -> None:
    # Without a janitor the run goes on: the driver removes the same paths.
    with suppress(BrokenPipeError):
        os.write(pipe, bytes(path) + b"\0")


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def running_janitor() -> Iterator[int]:
    """Yield the janitor's pipe. Its own session keeps it from signals to the driver's process group."""
    command = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as janitor:
        assert janitor.stdin
        yield janitor.stdin.fileno()


if __name__ == "__main__":
    for name in sys.stdin.buffer.read().split(b"\0")[:-1]:
        remove(Path(os.fsdecode(name)))
