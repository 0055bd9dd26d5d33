"""Chooses a back end by name."""

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import FIRST_GPU, GpuBackend, GpuChoice
from o2flow.compute.launches import DEFAULT_STREAMS

BACKEND_NAMES = ("cpu", "cuda", "hip")


def open_backend(
    name: str,
    threads: int = 1,
    memory_limit: int | None = None,
    gpu: GpuChoice = FIRST_GPU,
    streams: int = DEFAULT_STREAMS,
) -> Backend:
    """Open one of BACKEND_NAMES. A GPU that is absent is an error, never a reason to use the CPU."""
    if name == "cpu":
        return CpuBackend(threads, memory_limit)
    return GpuBackend(name, memory_limit, gpu=gpu, streams=streams)
