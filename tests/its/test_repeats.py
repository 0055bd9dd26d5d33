"""Pixels that stay fired make no second track or vertex, and real hits near earlier ones stay."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from its_faults import at_times, frame_numbers, only, random_pixels, with_pixels
from its_runs import BOTH_DELTAS, TRACKER, differences, run, simulated, tracker_of

from o2flow.its.records import Clusters, cluster_fields, cluster_words, with_ranges
from o2flow.its.staggered import join_layers
from o2flow.messages.table import Table
from o2flow.simulation.scoring import score_tracks

KEEP = {TRACKER + "dropRepeats": 0}
# Frames of 198 and of 594 bunch crossings.
EVENTS = {"pp": {"events": 60}, "PbPb": {"events": 5, "frames": 5}}


def sample_of(beam_type="pp", repeats=0.6):
    return simulated(beam_type=beam_type, **EVENTS[beam_type], seed=91, digits=True, repeats=repeats)


@functools.cache
def plain(beam_type="pp"):
    return run(sample_of(beam_type, 0), {}, beam_type=beam_type)[0]


def assert_like(result, expected):
    assert len(result.tracks) == pytest.approx(len(expected.tracks), rel=0.003)
    assert result.vertex_frames["count"].tolist() == expected.vertex_frames["count"].tolist()


@pytest.mark.parametrize(("beam_type", "repeats"), [("pp", 0.1), ("pp", 0.6), ("pp", 1), ("PbPb", 0.6)])
def test_repeats_of_changing_shape_over_several_frames_are_counted_and_make_nothing(backend, beam_type, repeats):
    sample = sample_of(beam_type, repeats)
    result, report = run(sample, {}, backend=backend, beam_type=beam_type)
    added = len(sample.timeframes[0].clusters.compact) - len(sample_of(beam_type, 0).timeframes[0].clusters.compact)
    assert report.repeats == pytest.approx(added, rel=0.02)
    assert_like(result, plain(beam_type))
    assert score_tracks(sample.truth, [result]).duplicate_rate < 0.005


def test_a_key_keeps_them():
    result, report = run(sample_of(), KEEP)
    assert report.repeats == 0
    assert len(result.tracks) > 1.2 * len(plain().tracks)


@pytest.mark.parametrize("cut", [{}, {TRACKER + "maxFramesPerSlice": 3}])
def test_the_same_bits_on_any_back_end_and_in_any_slices(overlapping_backend, cut):
    expected, tracker = run(sample_of(), BOTH_DELTAS), tracker_of(sample_of(), BOTH_DELTAS | cut, overlapping_backend)
    for _ in range(3):  # The last is a recorded routine, if it is not cut.
        found = tracker.run(sample_of().timeframes[0].clusters, True)
    assert not differences(found, expected)
    assert found[1].repeats == expected[1].repeats > 0
    assert_like(found[0], run(sample_of(repeats=0), BOTH_DELTAS)[0])


def test_clusters_need_no_order_within_their_frame():
    sample = sample_of()
    ids = cluster_fields(sample.timeframes[0].clusters.compact["data"])[2]
    listed = only(sample, np.isin(ids, np.flatnonzero(sample.conditions.dictionary["is_group"] == 0)))
    order = np.lexsort((np.random.default_rng(1).random(len(listed.compact)), frame_numbers(listed)))
    shuffled = replace(listed, compact=listed.compact[order])
    assert run(sample, {}, shuffled)[1].repeats == run(sample, {}, listed)[1].repeats > 0


@pytest.mark.parametrize("length", [198, 594])
def test_no_pixel_stays_fired_across_a_gap_but_across_a_stray_frame(length):
    sample = sample_of(repeats=1)
    clusters = sample.timeframes[0].clusters
    times = np.arange(len(clusters.frames)) * length
    keys = {"ITSAlpideParam.roFrameLengthInBC": length}
    whole = run(sample, keys, at_times(clusters, times))[1].repeats
    assert run(sample, keys, at_times(clusters, 2 * times))[1].repeats == 0 < whole
    frames = at_times(clusters, times).frames
    stray = np.array([(2**31, 0, 0, 0)], frames.dtype)
    assert run(sample, keys, replace(clusters, frames=np.insert(frames, [3, 9], stray)))[1].repeats == whole


def test_hits_that_lie_near_earlier_ones_by_chance_stay_even_beside_frames_with_repeats():
    sample, rng = simulated(events=0, frames=4, noise=0), np.random.default_rng(5)
    crowds = [random_pixels(sample, rng, range(432), 50) for _ in range(3)]
    keys = {"mode": "sync", TRACKER + "minTracksPerParticle": 0}

    def repeats_of(*frames):
        return run(sample, keys, with_pixels(sample.timeframes[0].clusters, frames.__getitem__)[0])[1].repeats

    assert np.isin(crowds[0], crowds[1]).any()
    assert repeats_of(*crowds, crowds[0][:0]) == 0
    assert repeats_of(*crowds, crowds[2][:1000]) == 1000


def test_a_pile_in_one_patch_is_not_searched(backend):
    sample, places = simulated(events=0, frames=2, noise=0), np.arange(0, 4096, 4)
    pile = random_pixels(sample, np.random.default_rng(6), [7], len(places))
    pile["data"] = cluster_words(places % 64, places // 64, cluster_fields(pile["data"])[2])
    others = random_pixels(sample, np.random.default_rng(7), range(500, 500 + len(pile)), 1)
    frame = np.column_stack([pile, others]).ravel()  # Mixed, so that it is no burst.
    frames = with_ranges(sample.timeframes[0].clusters.frames, np.array([len(frame)] * 2))
    clusters = Clusters(Table.of(np.tile(frame, 2)), np.zeros(0, np.uint8), frames)
    assert run(sample, {}, clusters, backend=backend)[1].repeats == pytest.approx(len(others), abs=3)


def test_staggered_layers_lose_their_repeats_too(backend):
    """The outer layers get frames of twice the length, in which a repeat would share a frame with its original."""
    sample, layers = sample_of(), []
    for layer in range(7):
        is_own = sample.truth["cluster_layer"] == layer
        own = only(sample, is_own)
        if layer >= 3:
            own = only(sample_of(repeats=0), sample_of(repeats=0).truth["cluster_layer"] == layer)
            counts = np.add.reduceat(own.frames["count"], np.arange(0, len(own.frames), 2))
            own = replace(own, frames=with_ranges(own.frames[::2], counts))
        layers.append(own)
    result, report = run(sample, {}, join_layers(layers), backend=backend)
    kept, _ = run(sample, KEEP, join_layers(layers))
    assert report.repeats > 0.3 * sum(len(own.compact) for own in layers[:3]) * 0.6
    assert len(result.tracks) == pytest.approx(len(plain().tracks), rel=0.02)
    assert len(result.vertices) == pytest.approx(len(plain().vertices), abs=3)
    assert len(kept.vertices) != len(result.vertices)
