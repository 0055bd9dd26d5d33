"""Chooses a back end by name."""

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import FIRST_GPU, GpuBackend, GpuChoice


def open_backend(name: str, threads: int = 1, memory_limit: int | None = None, gpu: GpuChoice = FIRST_GPU) -> Backend:
    """Open "cpu", "cuda" or "hip". A GPU that is absent is an error, never a reason to use the CPU."""
    return CpuBackend(threads, memory_limit) if name == "cpu" else GpuBackend(name, memory_limit, gpu=gpu)
