"""Times a whole command from outside: its steady state, its memory, and a plain write to compare it with."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from o2flow.errors import UserError
from o2flow.io.access import writing
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.memory import MemorySample, gpu_gauge, sampling_memory

_LINES_OF_A_FAILURE = 12
_BLOCK_BYTES = 64 << 20


class Watched(NamedTuple):
    """Times are by time.monotonic."""

    start: float
    end: float
    lines: list[tuple[float, str]]  # of stdout and stderr
    memory: list[MemorySample]

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Progress(NamedTuple):
    ends: Sequence[tuple[float, int]]  # some times in seconds, each with the timeframes that have ended by then
    closed: float  # when the outputs were closed

    def time_of(self, timeframes: int) -> float:
        """The first time by which so many are known to have ended."""
        return next(seconds for seconds, count in self.ends if count >= timeframes)

    @property
    def closing_seconds(self) -> float:
        return self.closed - self.ends[-1][0]

    def steady_ms(self, timeframes: int, fixed_closing_seconds: float = 0) -> float:
        """Per timeframe, from the end of one after the first third of the run to the closed outputs.

        Timeframes that overlap end in bunches, and a clock that starts within a bunch would get its rest for nothing.
        So of all starts up to the middle, the one counts that gives the longest time. Of the closing, only that
        part is left out which a run of any length has, such as the drawing of a page.
        """
        first_half = [(seconds, count) for seconds, count in self.ends if count <= timeframes / 2]
        starts = [(seconds, count) for seconds, count in first_half if count >= timeframes / 3] or first_half[-1:]
        end = self.closed - min(fixed_closing_seconds, self.closing_seconds)
        return max(1000 * (end - seconds) / (timeframes - count) for seconds, count in starts)


def watch(command: Sequence[str], with_memory: bool = True) -> Watched:
    gpu_bytes = gpu_gauge() if with_memory else None
    start = time.monotonic()
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as child,
        ExitStack() as cleanup,
    ):
        cleanup.callback(child.wait)  # Its folder can be removed only when it has ended.
        cleanup.callback(child.terminate)
        memory = cleanup.enter_context(sampling_memory(child.pid, gpu_bytes)) if gpu_bytes else []
        lines = [(time.monotonic(), line) for line in child.stdout or ()]
        child.wait()
        end = time.monotonic()
    if child.returncode:
        last_lines = "".join(line for _, line in lines[-_LINES_OF_A_FAILURE:]).rstrip()
        _, is_named, cause = f"\n{last_lines}".rpartition("\nError: ")
        raise UserError(cause if is_named else f"the timed command has ended with {child.returncode}:\n{last_lines}")
    return Watched(start, end, lines, memory)


def plain_write_seconds(folder: Path, nbytes: int, files: int = 1) -> float:
    """Into the page cache, in large blocks, from opening to closing. Each file has a thread."""
    block = memoryview(os.urandom(1 << 20) * (_BLOCK_BYTES >> 20))

    def write(path: Path, left: int = nbytes // files) -> None:
        with path.open("wb", buffering=0) as stream:
            while left:
                left -= stream.write(block[:left])

    with writing(folder), tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(files) as pool:
        start = time.perf_counter()
        list(pool.map(write, [Path(scratch, str(number)) for number in range(files)]))
        return time.perf_counter() - start


def warm_page_cache(folder: Path, nbytes: float) -> None:
    """A virtual machine's first write to a page may be several times slower than later ones."""
    plain_write_seconds(folder, int(min(nbytes, shutil.disk_usage(folder).free / 2)), all_cores())
