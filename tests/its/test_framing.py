"""Frames that are skipped, clusters in no frame, and gaps in time."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from its_faults import at_times, frame_numbers, only
from its_runs import BOTH_DELTAS, TRACKER, differences, run, small_sample, tracker_of

from o2flow.errors import UserError
from o2flow.its.records import FrameFlag
from o2flow.ops.benchmarks.workloads import join_frames


def clusters():
    return small_sample().timeframes[0].clusters


@pytest.mark.parametrize("keys", [{}, BOTH_DELTAS | {TRACKER + "maxFramesPerSlice": 5}])
def test_clusters_in_no_frame_keep_their_numbers(backend, keys):
    lost = [0, 6, 15]
    is_kept = ~np.isin(frame_numbers(clusters()), lost)
    expected, usual = run(small_sample(), keys, only(small_sample(), is_kept))

    timeframe = replace(clusters(), frames=np.delete(clusters().frames, lost))
    result, report = run(small_sample(), keys, timeframe, backend=backend)

    numbers = np.append(np.flatnonzero(is_kept), -1)
    assert sorted(result.track_clusters.tolist()) == sorted(numbers[expected.track_clusters].tolist())
    assert sorted(report.contributors["cluster"]) == sorted(numbers[usual.contributors["cluster"]])
    assert result.track_frames.tolist() == np.delete(expected.track_frames, lost).tolist()
    assert np.array_equal(result.tracks["frame"], np.repeat(np.arange(13), result.track_frames["count"]))
    assert report.warnings() == [f"{np.count_nonzero(~is_kept)} clusters lie in no readout frame, and are left out"]


@pytest.mark.parametrize("keys", [{}, BOTH_DELTAS])
def test_stray_frames_are_flagged_and_change_no_other(backend, keys):
    twice, places = join_frames([clusters()], 2), np.array([0, 4, 9, 16])
    strays = twice.frames[16 + np.array([1, 3, 5, 7])]
    strays[["orbit", "bc"]] = [(2**31, 0), clusters().frames[["orbit", "bc"]][3].item(), (40, 0), (0, 4000)]
    timeframe = replace(twice, frames=np.insert(clusters().frames, places, strays))
    expected, _ = run(small_sample(), keys)

    result, report = run(small_sample(), keys, timeframe, backend=backend)

    places += np.arange(len(places))
    wild, copy = FrameFlag.IMPOSSIBLE_TIME, FrameFlag.REPEATED
    assert report.frame_flags[places].tolist() == [wild, copy, wild, wild]
    assert np.array_equal(result.track_clusters, expected.track_clusters)
    for name, items in {"track_frames": result.tracks, "vertex_frames": result.vertices}.items():
        frames = getattr(result, name)
        assert np.array_equal(np.delete(frames, places), getattr(expected, name))
        assert np.array_equal(items["frame"], np.repeat(np.arange(len(frames)), frames["count"]))
    assert report.warnings()[:2] == [
        "1 readout frame(s) with a repeated time are skipped: 5",
        "3 readout frame(s) with an impossible time are skipped: 0, 11, 19",
    ]


def test_the_frames_ranges_may_come_in_any_order():
    twice = join_frames([clusters()], 2)
    frames = clusters().frames.copy()
    frames["first"][::2] += len(clusters().compact)
    result, expected = run(small_sample(), {}, replace(twice, frames=frames))[0], run(small_sample(), {})[0]
    is_moved = (expected.tracks["frame"] % 2 == 0)[:, None] & (expected.track_clusters >= 0)
    assert np.array_equal(result.track_clusters, expected.track_clusters + is_moved * len(clusters().compact))


def test_any_frame_records_give_a_refusal_or_tracks_within_their_frames():
    rng, tracker, tracked = np.random.default_rng(2), tracker_of(small_sample(), {"mode": "sync"} | BOTH_DELTAS), 0
    for size in range(40):
        frames = clusters().frames[rng.choice(16, size // 4)] if size % 2 else clusters().frames[: size // 2].copy()
        words = frames.view(np.uint32)
        damaged = rng.choice(len(words), min(len(words), 2))
        words[damaged] ^= (1 << rng.integers(32, size=len(damaged))).astype(np.uint32)
        with contextlib.suppress(UserError):
            result, _ = tracker.run(replace(clusters(), frames=frames))
            own, lowest = frames[result.tracks["frame"]], result.track_clusters.view(np.uint32).min(axis=1)
            is_within = (own["first"] <= lowest) & (lowest < own["first"] + own["count"])
            assert (is_within | (result.tracks["next_frame"] != 0)).all()
            assert np.array_equal(result.track_frames[["orbit", "bc"]], frames[["orbit", "bc"]])
            tracked += 1
    assert 10 < tracked < 40


def test_damage_is_named_by_its_place_in_the_input():
    timeframe = replace(clusters(), compact=clusters().compact[np.arange(len(clusters().compact))])
    timeframe = replace(timeframe, frames=timeframe.frames[2:])
    with pytest.raises(UserError, match="the stream is damaged"):
        run(small_sample(), {}, replace(timeframe, patterns=np.append(timeframe.patterns, np.uint8([1, 1, 128]))))
    timeframe.compact["chip"][5000] = 30_000
    with pytest.raises(UserError, match="cluster 5000 has chip number 30000"):
        run(small_sample(), {}, timeframe)


def test_no_track_crosses_a_gap_in_time():
    times = 198 * (np.arange(16) + 5 * (np.arange(16) // 4))
    tracks = run(small_sample(), BOTH_DELTAS, at_times(clusters(), times))[0].tracks
    usual = run(small_sample(), BOTH_DELTAS)[0].tracks
    crossing, usually = ({*own["frame"][own["next_frame"] != 0]} for own in (tracks, usual))
    assert crossing == usually - {3, 7, 11} != usually


def test_a_frame_length_that_the_data_contradicts_is_named():
    found = run(small_sample(), {"ITSAlpideParam.roFrameLengthInBC": 594})
    (warning,) = found[1].warnings()
    assert "no frame begins 594 BC after another" in warning
    assert not differences(found, run(small_sample(), {}))
