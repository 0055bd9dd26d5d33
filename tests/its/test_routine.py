"""A GPU repeats its recorded launches for further timeframes, which still get their own results."""

from dataclasses import replace

import pytest
from its_runs import OPTION_SETS, differences, points_of, run, settings_of, simulated

from o2flow.its.finding.track_finder import TrackFinder
from o2flow.its.tracker import Tracker


def sample(events=20):
    return simulated(timeframes=4, events=events, frames=8, seed=35, late_clusters=0.05)


@pytest.fixture
def searches(monkeypatch):
    """The back ends on which the host has gone through the track finder, once for each time."""
    backends, find = [], TrackFinder.run
    monkeypatch.setattr(TrackFinder, "run", lambda self, *rest: backends.append(self._backend) or find(self, *rest))
    return backends


def tracker_on(backend, keys):
    tracker = Tracker(backend, settings_of(keys))
    tracker.set_conditions(sample().conditions)
    return tracker


@pytest.mark.parametrize("name", OPTION_SETS)
def test_timeframes_of_any_size_get_their_own_tracks(overlapping_backend, name):
    keys = OPTION_SETS[name]
    timeframes = [one.clusters for events in (20, 3) for one in sample(events).timeframes]
    tracker, alone = tracker_on(overlapping_backend, keys), [run(sample(), keys, one) for one in timeframes]
    for number in (0, 0, 0, 1, 2, 3, 0, 4, 4, 4, 5, 6, 7, 1):
        assert not differences(tracker.run(timeframes[number], True), alone[number])


def test_the_host_goes_through_the_stages_only_until_they_repeat(overlapping_backend, searches):
    tracker, timeframes = tracker_on(overlapping_backend, {}), [one.clusters for one in sample().timeframes]
    largest, second, *_ = sorted(timeframes, key=lambda one: -len(one.compact))
    reports = [tracker.run(one)[1] for one in (largest, second) * 4]
    assert len(largest.compact) != len(second.compact)
    assert len(searches) == 2
    assert reports[-1].milliseconds.keys() == reports[0].milliseconds.keys()
    assert min(reports[-1].milliseconds.values()) >= 0


def test_timeframes_of_other_frames_and_very_other_sizes_are_recorded_too(overlapping_backend, searches):
    sizes = ((20, 8), (20, 7), (3, 8), (20, 5))
    timeframes = [simulated(events=events, frames=frames, seed=35).timeframes[0].clusters for events, frames in sizes]
    tracker, alone = tracker_on(overlapping_backend, {}), [run(sample(), {}, one) for one in timeframes]
    for timeframe in timeframes * 3:
        tracker.run(timeframe, True)
    searches.clear()
    for timeframe, expected in zip(timeframes, alone, strict=True):
        assert not differences(tracker.run(timeframe, True), expected)
    assert not searches


def test_new_conditions_and_other_input_end_a_recording(overlapping_backend):
    tracker, clusters = tracker_on(overlapping_backend, {}), sample().timeframes[0].clusters
    for timeframe in (clusters, points_of(sample()), clusters):
        for _ in range(3):
            assert not differences(tracker.run(timeframe, True), run(sample(), {}))
    reversed_field = replace(sample().conditions, bz=-sample().conditions.bz)
    tracker.set_conditions(reversed_field)
    q2pt = tracker.run(clusters, True)[0].tracks["inner"]["q2pt"]
    assert q2pt.tolist() == (-run(sample(), {})[0].tracks["inner"]["q2pt"]).tolist() != []
