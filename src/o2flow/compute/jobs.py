"""A timeframe's way through a chain of stages, on any back end.

A stage is a call that asks for kernels. It takes arrays and tables on the device, and leaves its own there, in the
pool's present level, so the next stage takes them where they lie. A Job says what goes up, which stages run and what
comes down. The Runner does the rest: it slices, records repeated launches as a graph, and lets timeframes overlap.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, cast

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.launches import LaunchShape
from o2flow.compute.memory import Lease, Result
from o2flow.compute.overlap import Finish
from o2flow.compute.slices import WHOLE, Slice, Slicer

Output = TypeVar("Output")

_MOST_RECORDINGS = 16  # Timeframes of very different sizes each get their own. The longest unused one goes.


class Chain(NamedTuple, Generic[Output]):
    run: Callable[[], Output]
    key: Hashable = None  # If the stages neither copy nor wait: all that the arguments of their launches depend on.


class Job(ABC, Generic[Output, Result]):
    """For one timeframe. A slice that runs out of memory is launched again on less, so only `collect` keeps results."""

    slicer: Slicer | None = None  # Without one, the timeframe is worked on whole.
    launch_shape = LaunchShape()

    def prepare(self, piece: Slice) -> None:
        """Work that needs the whole pool, ahead of a slice."""

    @abstractmethod
    def load(self, piece: Slice) -> Chain[Output]:
        """Asks for the slice's uploads, and returns the stages that follow them."""

    def meanwhile(self, piece: Slice) -> None:
        """Work for the host while the device is busy with the slice."""

    @abstractmethod
    def collect(self, piece: Slice, output: Output, take_memory: TakeMemory) -> None:
        """Waits for the device, and downloads what is wanted."""

    @abstractmethod
    def result(self) -> Result: ...


class _Recording(NamedTuple):
    play: Callable[[], None]
    output: Any
    lease: Lease


class Runner:
    """It keeps recordings between timeframes, so make a new one when the stages' conditions change."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._recordings: dict[Hashable, _Recording | None] = {}  # None for a chain that has come only once.

    def outputs(self, job: Job[Output, Any]) -> Generator[tuple[Slice, Output]]:
        """Each slice's output on the device, for further stages. It lasts until the next one is asked for."""
        launch = partial(self._launch, job)
        launched = job.slicer.map(launch) if job.slicer else [self._backend.pool.run(partial(launch, WHOLE), 0)]
        for piece, output, levels in launched:
            with levels:
                job.meanwhile(piece)
                yield piece, output

    def start(self, job: Job[Output, Result]) -> Finish[Result]:
        """Launches the first slice, and does not wait."""
        outputs = self.outputs(job)
        first = next(outputs)

        def finish(take_memory: TakeMemory) -> Result:
            with closing(outputs):
                for piece, output in itertools.chain([first], outputs):
                    job.collect(piece, output, take_memory)
            return job.result()

        return finish

    def _launch(self, job: Job[Output, Any], piece: Slice) -> tuple[Slice, Output, ExitStack]:
        with self._backend.launching(job.launch_shape), ExitStack() as levels:
            job.prepare(piece)
            levels.enter_context(self._backend.pool.level())
            output = self._run(job.load(piece), levels)
            return piece, output, levels.pop_all()

    def _run(self, chain: Chain[Output], levels: ExitStack) -> Output:
        """The device does all the work each time. Only the asking for it is recorded, once it has repeated itself."""
        backend, pool = self._backend, self._backend.pool
        situation, recordings = (chain.key, pool.position), self._recordings
        if not backend.can_record or chain.key is None or situation not in recordings:
            if len(recordings) >= _MOST_RECORDINGS:
                del recordings[next(iter(recordings))]
            recordings[situation] = None
            levels.enter_context(pool.level())
            return chain.run()
        recording = recordings.pop(situation)
        lease = levels.enter_context(pool.level(recording.lease if recording else None))
        recordings[situation] = recording = recording or _Recording(*backend.record(chain.run), lease)
        recording.play()
        return cast(Output, recording.output)
