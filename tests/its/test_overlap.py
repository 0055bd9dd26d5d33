"""Timeframes that overlap give the bits of those that come alone."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from its_runs import OPTION_SETS, TRACKER, differences, run, settings_of, simulated, tracker_of
from late_backend import LateBackend, in_a_stream

from o2flow.compute.host_memory import HostBuffer, in_a_map, map_of, mapped_bytes
from o2flow.compute.slices import TooDenseError
from o2flow.errors import UserError
from o2flow.its.records import Clusters
from o2flow.its.tracker import overlapping_trackers
from o2flow.messages.table import Table

SLICED = {TRACKER + "maxFramesPerSlice": 3}


def sample():
    return simulated(timeframes=4, events=20, frames=8, seed=35, late_clusters=0.05)


def finishes(backend, keys, timeframes):
    trackers = overlapping_trackers(backend, settings_of(keys))
    trackers.set_up(lambda tracker: tracker.set_conditions(sample().conditions))
    messages = [Clusters(one.compact.moved(in_a_map), in_a_map(one.patterns), one.frames) for one in timeframes]
    yield from in_a_stream(trackers, [lambda tracker, one=one: tracker.start(one, True) for one in messages])
    assert 3 <= len(trackers.backends) <= trackers.depth


@pytest.mark.parametrize(
    "keys", [SLICED, *(OPTION_SETS[name] for name in ("plain", "upc", "cluster mask", "vertex mask"))]
)
def test_overlap_changes_no_bit(overlapping_backend, keys):
    timeframes, room = [one.clusters for one in sample().timeframes], HostBuffer()
    alone = [run(sample(), keys, clusters) for clusters in timeframes]
    assert len({len(result.tracks) for result, _ in alone}) > 1

    for finish, expected in zip(finishes(overlapping_backend, keys, timeframes * 2), alone * 2, strict=True):
        assert not differences(finish(room.take), expected)


def test_a_bad_timeframe_fails_alone(overlapping_backend):
    good, keys = sample().timeframes[0].clusters, {"mode": "cosmics"}
    bad_chip, crowded = np.array(good.compact), good.frames[:1].copy()
    bad_chip["chip"][9], crowded["count"] = 60000, len(good.compact)
    timeframes = [good, replace(good, compact=Table.of(bad_chip)), good, replace(good, frames=crowded), good, good]
    errors = {1: (UserError, "cluster 9 has chip number 60000"), 3: (TooDenseError, "are these collisions")}

    for number, finish in enumerate(finishes(overlapping_backend, keys, timeframes)):
        if number in errors:
            with pytest.raises(errors[number][0], match=errors[number][1]):
                finish(mapped_bytes)
        else:
            assert not differences(finish(mapped_bytes), run(sample(), keys))


def test_a_start_that_takes_the_last_room_runs_in_the_next_finish_and_fails_in_its_own():
    backend, good, log = LateBackend(), sample().timeframes[0].clusters, []
    backend.most_in_flight = 4
    trackers = overlapping_trackers(backend, settings_of({}))
    trackers.set_up(lambda tracker: tracker.set_conditions(sample().conditions))
    bad = replace(good, frames=np.concatenate([good.frames, good.frames[-1:]]))
    bad.frames["count"][-1] = len(good.compact)

    def job(number):
        return lambda tracker: log.append(number) or tracker.start(bad if number == 4 else good, True)

    for number, finish in enumerate(in_a_stream(trackers, map(job, range(6)))):
        assert max(log) == min(number + 2, 5)
        with pytest.raises(UserError, match="claims") if number == 4 else nullcontext():
            assert not differences(finish(mapped_bytes), run(sample(), {}))
        assert max(log) == min(number + 3, 5)


def test_the_start_never_waits_and_the_finish_twice():
    backend = LateBackend()
    finish = tracker_of(sample(), {}, backend).start(sample().timeframes[0].clusters, lists_contributors=True)
    assert backend.waits == 0
    finish(mapped_bytes)
    assert (backend.waits, backend.queue) == (2, [])


@pytest.mark.parametrize("keys", [{}, {TRACKER + "maxFramesPerSlice": 7}])
def test_the_tracks_lie_in_the_one_memory_that_is_taken(backend, keys):
    taken = []
    finish = tracker_of(sample(), keys, backend).start(sample().timeframes[0].clusters)
    result, _ = finish(lambda nbytes: taken.append(mapped_bytes(nbytes)) or taken[-1])
    assert [map_of(result.tracks.memory)] == [map_of(result.track_clusters)] == list(map(map_of, taken))


def test_a_run_owns_its_result(backend):
    tracker = tracker_of(sample(), {}, backend)
    first, second = (tracker.run(one.clusters)[0] for one in sample().timeframes[:2])
    assert not np.shares_memory(first.tracks.memory, second.tracks.memory)
    assert first.tracks.tobytes() == run(sample(), {})[0].tracks.tobytes()


@pytest.mark.parametrize(("limit", "depth"), [(10**6, 1), (4_999_999_999, 1), (5 * 10**9, 2), (20 * 10**9, 3)])
def test_under_a_limit_each_pool_still_holds_the_largest_slice(limit, depth):
    assert overlapping_trackers(LateBackend(1, limit), settings_of({})).depth == depth
