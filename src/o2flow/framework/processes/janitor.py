"""A small process that removes a run's temporary files even if the driver is killed.

The driver and all devices hold the write end of its stdin, and name paths there. The pipe ends when the last of
them has died, so nobody can create a file after the janitor has looked for it.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_pipe: int | None = None


def use_janitor(pipe: int | None) -> None:
    global _pipe
    _pipe = pipe


def remove_after_run(path: Path) -> None:
    """Call it before the file exists. Without a janitor the run goes on, since it removes the same paths itself."""
    if _pipe is not None:
        with suppress(BrokenPipeError, BlockingIOError):
            os.write(_pipe, bytes(path) + b"\0")


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def running_janitor() -> Iterator[int]:
    """Yield the janitor's pipe. Its own session keeps it from signals to the driver's process group."""
    command = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, preexec_fn=_outlast_jobs) as janitor:
        assert janitor.stdin
        os.set_blocking(janitor.stdin.fileno(), False)  # a frozen janitor must not hold up the run
        use_janitor(janitor.stdin.fileno())
        try:
            yield janitor.stdin.fileno()
        finally:
            use_janitor(None)
            janitor.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                janitor.send_signal(signal.SIGCONT)
                janitor.wait(timeout=5)
            janitor.kill()


def _outlast_jobs() -> None:
    """A batch system ends a job by sending SIGTERM to all its processes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


if __name__ == "__main__":
    for name in sys.stdin.buffer.read().split(b"\0")[:-1]:
        remove(Path(os.fsdecode(name)))
