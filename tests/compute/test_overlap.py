import numpy as np
import pytest
from late_backend import LateBackend

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuBackend
from o2flow.compute.host_memory import mapped_bytes
from o2flow.compute.jobs import Chain, Job, Runner
from o2flow.compute.overlap import Overlap
from o2flow.errors import UserError
from o2flow.ops.benchmarks.timing import Outcome, Rounds, benchmark


class Echo(Job):
    """Sends a number to the device and back, and refuses -1 in its first half and -2 in its second."""

    offset = 0

    def __init__(self, backend):
        self.backend = backend

    def start(self, number):
        self.number = number
        return Runner(self.backend).start(self)

    def load(self, piece):
        array = self.backend.upload(np.full(1000, self.number + self.offset))
        if self.number == -1:
            raise UserError("bad start")
        return Chain(lambda: array)

    def collect(self, piece, output, take_memory):
        if self.number == -2:
            raise UserError("bad end")
        self.heard = self.backend.download(output)[-1]

    def result(self):
        return self.heard


def start(overlap, number):
    finish = overlap.start(lambda echo: echo.start(number))
    return lambda: finish(mapped_bytes)


def test_timeframes_that_come_alone_need_one_back_end():
    overlap = Overlap(LateBackend(), Echo)
    assert [start(overlap, number)() for number in range(5)] == list(range(5))
    assert len(overlap.backends) == 1


@pytest.mark.parametrize(
    ("overlap", "depth"),
    [(Overlap(LateBackend(), Echo), 3), (Overlap(LateBackend(), Echo, False), 1), (Overlap(CpuBackend(), Echo), 1)],
)
def test_there_is_room_up_to_the_depth(overlap, depth):
    finishes = []
    while overlap.has_room():
        finishes.append(start(overlap, len(finishes)))
    assert [finish() for finish in finishes] == list(range(depth))
    assert overlap.has_room()


@pytest.mark.parametrize("bad", [-1, -2])
def test_an_error_comes_in_its_turn_and_leaves_the_pools_in_order(bad):
    overlap = Overlap(LateBackend(), Echo)
    before, failing, after = (start(overlap, number) for number in (5, bad, 7))
    assert before() == 5
    with pytest.raises(UserError, match="bad"):
        failing()
    assert after() == 7
    overlap.set_up(lambda echo: echo.backend.upload_lasting(np.zeros(1)))  # Refused if a level is open.
    assert [finish() for finish in [start(overlap, number) for number in range(3)]] == [0, 1, 2]


def test_a_change_reaches_later_workers_and_never_a_busy_one():
    overlap = Overlap(LateBackend(), Echo)
    overlap.set_up(lambda echo: setattr(echo, "offset", 10))
    finishes = [start(overlap, number) for number in range(3)]
    with pytest.raises(RuntimeError, match="in flight"):
        overlap.set_up(lambda echo: setattr(echo, "offset", 20))
    assert [finish() for finish in finishes] == [10, 11, 12]


@pytest.mark.parametrize(
    ("limit", "least_share", "shares"),
    [(90_000, None, [90_000]), (90_000, 10**6, [90_000]), (90_000, 40_000, [45_000] * 2), (90_000, 10, [30_000] * 3)],
)
def test_the_pools_share_the_limit(limit, least_share, shares):
    overlap, finishes = Overlap(LateBackend(1, limit), Echo, least_share=least_share), []
    while overlap.has_room():
        finishes.append(start(overlap, 0))
    assert [backend.pool.limit for backend in overlap.backends] == shares


def test_a_full_gpu_gets_no_further_pool_and_says_so():
    backend = LateBackend()
    backend.free_memory = lambda: 7999
    overlap = Overlap(backend, Echo)
    finish = start(overlap, 4)
    with pytest.warns(UserWarning, match="allows only 1 timeframe"):
        assert not overlap.has_room()
    assert finish() == 4
    assert overlap.has_room()


def test_the_steady_time_ignores_the_warm_up_bunches_a_hiccup_and_the_drain():
    rounds = Rounds(timeframes=2, depth=3)
    gaps = np.resize([0.0, 0.0, 15.0], rounds.stream_length())
    gaps[: 2 * rounds.size], gaps[3 * rounds.size], gaps[-2:] = 100, 500, 0
    assert rounds.ms_per_timeframe(np.cumsum(gaps).tolist()) == 5


@pytest.mark.parametrize(("backend", "depth", "runs"), [(CpuBackend(), 1, 5), (LateBackend(), 3, 5 + 72)])
def test_a_benchmark_runs_a_stream_only_where_timeframes_overlap(backend, depth, runs):
    echoes = []

    def job(echo):
        finish = echo.start(1)
        return lambda room: echoes.append(finish(room)) or Outcome({"echo": 2.0}, {"items": 1000})

    figures = benchmark(Overlap(backend, Echo), [job], seconds=0)

    assert echoes == [1] * runs
    assert (figures["timeframes_in_flight"], figures["items"], figures["stage_ms"]) == (depth, 1000, {"echo": 2})


def test_a_gpu_keeps_small_uploads_until_it_has_read_them(gpu):
    overlap = Overlap(GpuBackend(gpu), Echo)
    for first in range(0, 30, 3):
        assert [finish() for finish in [start(overlap, first + n) for n in range(3)]] == [first, first + 1, first + 2]
    assert len({backend._stream.ptr for backend in overlap.backends}) == 3
    assert not any(backend._in_transit for backend in overlap.backends)
