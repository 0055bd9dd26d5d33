"""An overlap whose host starts one timeframe while the result of another comes down, instead of waiting for that."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.overlap import Finish, Overlap, Result, Worker
from o2flow.errors import UserError

_LEAST_DEPTH = 4  # The device must have enough to do meanwhile.


class OverlapWithLateStarts(Overlap[Worker]):
    """A start that takes the last room is put off, since a finish comes next. Its jobs call `Backend.do_chores`."""

    def start(self, job: Callable[[Worker], Finish[Result]]) -> Finish[Result]:
        backend = self.backends[0]

        def start_late(worker: Worker) -> Finish[Result]:
            if self.has_room() or self.depth < _LEAST_DEPTH:
                return job(worker)
            started = cache(partial(job, worker))
            backend.chores.append(partial(_try, started))
            return lambda take_memory: started()(take_memory)

        finish = super().start(start_late)

        def finish_with_chores(take_memory: TakeMemory) -> Result:
            try:
                return finish(take_memory)
            finally:
                backend.do_chores()

        return finish_with_chores


def _try(start: Callable[[], object]) -> None:
    """A start that fails does so again at its own finish, and so in its turn."""
    with suppress(UserError):
        start()
