"""Samples the memory of a command with all its processes, from outside and without slowing it."""

import ctypes
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_PERIOD_SECONDS = 0.1
_LEAST_CHANGE = 0.02  # of the resident memory, at which the shares are counted again
_REST_PER_COUNT = 5  # times as long as a count has taken, which walks all page tables


class MemorySample(NamedTuple):
    time: float  # by time.monotonic
    host_mb: float  # private and shared memory, each page once; not the page cache
    gpu_mb: float  # by how much the use of all GPUs has risen


@contextmanager
def sampling_memory(pid: int, gpu_bytes: Callable[[], int]) -> Iterator[list[MemorySample]]:
    samples: list[MemorySample] = []
    stop = threading.Event()

    def sample() -> None:
        for host_bytes in _host_bytes(pid, stop):
            samples.append(MemorySample(time.monotonic(), host_bytes / 1e6, gpu_bytes() / 1e6))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def gpu_gauge() -> Callable[[], int]:
    """Gives the bytes that have been taken on this machine's GPUs since. It opens no context, which would take some."""
    amd_files = list(Path("/sys/class/drm").glob("card*/device/mem_info_vram_used"))
    nvidia = _nvidia_gauge()

    def used() -> int:
        return nvidia() + sum(int(path.read_text()) for path in amd_files)

    before = used()
    return lambda: max(used() - before, 0)


def _nvidia_gauge() -> Callable[[], int]:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:  # no driver
        return lambda: 0
    count = ctypes.c_uint()
    library.nvmlInit_v2()
    library.nvmlDeviceGetCount_v2(ctypes.byref(count))

    def used_on(number: int) -> int:
        device, total_free_used = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        library.nvmlDeviceGetHandleByIndex_v2(number, ctypes.byref(device))
        library.nvmlDeviceGetMemoryInfo(device, total_free_used)
        return int(total_free_used[2])

    return lambda: sum(map(used_on, range(count.value)))


def _host_bytes(pid: int, stop: threading.Event) -> Iterator[int]:
    """Resident sizes are free to read, but count shared pages repeatedly. So they only follow small changes."""
    counted = resident_then = 0
    next_count = 0.0
    while not stop.wait(_PERIOD_SECONDS):
        try:
            pids = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
        except psutil.NoSuchProcess:
            return
        resident, now = _sum(pids, "status", "RssAnon|RssShmem"), time.monotonic()
        if abs(resident - resident_then) > _LEAST_CHANGE * counted:
            if now < next_count:
                continue
            counted, resident_then = _sum(pids, "smaps_rollup", "Pss_Anon|Pss_Shmem"), resident
            next_count = now + (1 + _REST_PER_COUNT) * (time.monotonic() - now)
        yield counted + resident - resident_then


def _sum(pids: Sequence[int], file: str, names: str) -> int:
    kilobytes = 0
    for pid in pids:
        with suppress(OSError):  # it has ended
            text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
            kilobytes += sum(map(int, re.findall(rf"^(?:{names}):\s*(\d+)", text, re.MULTILINE)))
    return 1024 * kilobytes
