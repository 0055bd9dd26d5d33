"""The back end that the TPC's settings ask for."""

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.gpu import GpuChoice
from o2flow.tpc.settings import Settings


def open_tpc_backend(settings: Settings, lane: int) -> Backend:
    gpu = GpuChoice(lane, settings.gpu_number)
    return open_backend(settings.backend, settings.threads, settings.memory_limit, gpu, settings.streams)
