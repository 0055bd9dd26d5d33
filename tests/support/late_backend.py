"""A CPU back end that is as late as a GPU may be, so that overlap can be tested without one."""

import ctypes
from dataclasses import replace
from functools import partial

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import map_of

# As a sitecustomize.py
IN_PLACE_OF_A_GPU = """
from late_backend import LateBackend
from o2flow.compute import backends
backends.GpuBackend = lambda *arguments, **options: LateBackend()
"""


class LateBackend(CpuBackend):
    """Nothing runs until the host waits."""

    kind, most_in_flight, can_record = "GPU", 3, True
    lend, stand_in = Backend.lend, Backend.stand_in

    def __init__(self, threads=1, memory_limit=None):
        super().__init__(threads, memory_limit)
        self.queue, self.waits, self._blocks = [], 0, []

    def twin(self):
        twin = super().twin()
        twin.queue, twin.waits = [], 0
        return twin

    def wait(self):
        self.waits += 1
        while self.queue:
            self.queue.pop(0)()

    def record(self, work):
        start, waits = len(self.queue), self.waits
        result, recorded = work(), self.queue[start:]
        assert self.waits == waits
        del self.queue[start:]
        return lambda: self.queue.extend(recorded), result

    def fetch_into(self, array, target):
        target.reshape(-1).view("u1")[: array.nbytes] = 0xEE
        self.queue.append(partial(ctypes.memmove, target.ctypes, array.checked_address(), array.nbytes))

    def _fetch_columns(self, source, target, columns, pitches):
        for column in range(columns):
            shifted = replace(source, address=source.address + column * pitches[0])
            self.fetch_into(shifted, target[column * pitches[1] :])

    def _allocate(self, nbytes):
        self._blocks.append(super()._allocate(nbytes))  # A GPU waits for its work before it frees anything.
        return self._blocks[-1]

    def clear(self, array):
        self.queue.append(partial(ctypes.memset, array.address, 0, array.nbytes))

    def _copy_in(self, array, values):
        source = values.copy() if map_of(values) is None else values
        self.queue.append(partial(ctypes.memmove, array.address, source.ctypes, array.nbytes))

    def _load(self, folder, library):
        find = super()._load(folder, library)
        return lambda signature: lambda *launch: self.queue.append(partial(find(signature), *launch))


def in_a_stream(overlap, jobs):
    """The second halves in order, each after as many further starts as there is room for."""
    in_flight = []
    for job in jobs:
        in_flight.append(overlap.start(job))
        if not overlap.has_room():
            yield in_flight.pop(0)
    yield from in_flight
