"""Several timeframes on one GPU at a time, so that the copies of one run beside the kernels of another.

A job has two halves. Its start asks for the upload and the kernels, and returns the other half, which waits for them
and downloads the result. One host thread starts and finishes them all.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Generic, NoReturn, TypeAlias, TypeVar

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.errors import UserError

Worker = TypeVar("Worker")
Result = TypeVar("Result")

# Call it once. It takes memory for its result at most once.
Finish: TypeAlias = Callable[[TakeMemory], Result]


class Overlap(Generic[Worker]):
    """Gives each timeframe in flight a worker on a back end of its own, which is opened when first needed."""

    def __init__(
        self,
        backend: Backend,
        make_worker: Callable[[Backend], Worker],
        is_allowed: bool = True,
        least_share: int | None = None,
        depth: int = 3,  # One goes up, one is worked on, and one comes down.
    ) -> None:
        """The pools split the back end's limit into shares of at least `least_share` bytes, or else not at all."""
        self.limit = backend.pool.limit
        self.depth = min(depth, backend.most_in_flight) if is_allowed else 1
        if self.limit:
            self.depth = min(self.depth, max(self.limit // (least_share or self.limit), 1))
            backend.pool.limit = self.limit // self.depth
        self.backends, self._make_worker = [backend], make_worker
        self._idle = [make_worker(backend)]
        self._set_up: Callable[[Worker], None] = lambda _: None

    def set_up(self, change: Callable[[Worker], None]) -> None:
        """Applies to the present workers and to later ones. It replaces the change before it."""
        if len(self._idle) < len(self.backends):
            raise RuntimeError("a worker cannot change while it has a timeframe in flight")
        self._set_up = change
        for worker in self._idle:
            change(worker)

    def has_room(self) -> bool:
        if not self._idle and len(self.backends) < self.depth and not self._has_memory_for_another():
            self.depth = len(self.backends)
            warnings.warn(f"the GPU's free memory allows only {self.depth} timeframe(s) in flight", stacklevel=1)
        return bool(self._idle) or len(self.backends) < self.depth

    def start(self, job: Callable[[Worker], Finish[Result]]) -> Finish[Result]:
        """Only valid if there is room. A UserError of either half comes from the second, and so in its turn."""
        worker = self._idle.pop() if self._idle else self._add_worker()
        try:
            finish = job(worker)
        except UserError as error:
            finish = partial(_fail, error)

        def finish_and_free(take_memory: TakeMemory) -> Result:
            try:
                return finish(take_memory)
            finally:
                self._idle.append(worker)

        return finish_and_free

    def _has_memory_for_another(self) -> bool:
        """Twice over, since pools grow and other processes may share the GPU."""
        return self.backends[0].free_memory() >= 2 * max(backend.pool.peak for backend in self.backends)

    def _add_worker(self) -> Worker:
        self.backends.append(self.backends[0].twin())
        worker = self._make_worker(self.backends[-1])
        self._set_up(worker)
        return worker


def _fail(error: UserError, _: TakeMemory) -> NoReturn:
    raise error
