"""Layers with frames of their own, made from simulated collisions whose times are known."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from its_runs import BOTH_DELTAS, TRACKER, VERTEXER, differences, run, simulated, tracker_of

from o2flow.errors import UserError
from o2flow.its.clustering.gathering import gather_clusters
from o2flow.its.common_frames import CommonFrames
from o2flow.its.frames import Readout, frame_times
from o2flow.its.labels import label_vertices
from o2flow.its.records import FRAME, Clusters, FrameFlag, with_ranges
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.staggering import regroup

TIMES = 594 + 33 * np.arange(72)
NESTED, SHIFTED = [(198, 0)] * 3 + [(594, 0)] * 4, [(198, 0)] * 3 + [(594, 99)] * 4
FANNED = [(198, 33 * layer % 198) for layer in range(7)]


def sample(**options):
    return simulated(events=30, frames=len(TIMES), seed=81, noise=2e-9, **options)


def read_out(readout, **options):
    timeframe = sample(**options).timeframes[0]
    layers = timeframe.truth["cluster_layer"]
    return regroup(timeframe.clusters, layers, sample().conditions.dictionary, TIMES, readout)


def scored(readout, keys, backend=None, **options):
    """With the result, whose clusters are the simulated ones, and each vertex's collision."""
    (clusters, origins), truth = read_out(readout, **options), sample(**options).truth
    result, report = run(sample(**options), keys, clusters, backend=backend)
    lines, labels = report.contributors, sample(**options).timeframes[0].labels
    events, purities = label_vertices(len(result.vertices), lines["vertex"], origins[lines["cluster"]], labels)
    result = replace(result, track_clusters=np.append(origins, -1)[result.track_clusters])
    frames = np.searchsorted(frame_times(result.track_frames), TIMES[truth["event_rof"]], "right") - 1
    return score_tracks(truth | {"event_rof": frames}, [result]), result, events[purities > 0.5], frames


@functools.cache
def unstaggered(length):
    return scored([(length, 0)], {})[0]


@pytest.mark.parametrize("keys", [{}, BOTH_DELTAS | {TRACKER + "clusterSharing": 2}])
def test_equal_frames_give_the_unstaggered_bits(backend, keys):
    (plain, plain_origins), (layered, origins) = read_out([(198, 0)]), read_out([(198, 0)] * 7)
    result, report = run(sample(), keys, layered, backend=backend)
    numbers = np.append(np.argsort(plain_origins)[origins], -1).astype(np.int32)
    report.contributors["cluster"] = numbers[report.contributors["cluster"]]
    result = replace(result, track_clusters=numbers[result.track_clusters])
    assert len(result.tracks) > 300
    assert not differences((result, report), run(sample(), keys, plain))


@pytest.mark.parametrize(
    ("readout", "keys"),
    [(NESTED, {}), (SHIFTED, {}), (FANNED, {}), (FANNED, BOTH_DELTAS), (NESTED[::-1], {}), (SHIFTED[::-1], {})],
)
def test_every_particle_and_collision_comes_once_and_at_its_time(backend, readout, keys):
    score, result, events, true_frames = scored(readout, keys, backend)
    plain, truth, used = unstaggered(max(readout)[0]), sample().truth, result.track_clusters
    assert score.efficiency > plain.efficiency - 0.01
    assert score.complete_efficiency > plain.complete_efficiency - 0.02
    assert score.fake_rate < plain.fake_rate + 0.01
    assert score.duplicate_rate < plain.duplicate_rate + 0.005
    assert len(np.unique(used[used >= 0])) == np.count_nonzero(used >= 0)
    assert len(set(events)) == len(events) > 20

    assert set(np.diff(frame_times(result.track_frames))[1:]) == {198}
    for table, frames in (result.tracks, result.track_frames), (result.vertices, result.vertex_frames):
        assert np.array_equal(table["frame"], np.repeat(np.arange(len(frames)), frames["count"]))
    complete = (used >= 0).all(axis=1)
    event_of_track = truth["particle_event"][truth["cluster_particle"][used[complete, 1]]]
    assert np.mean(result.tracks["frame"][complete] == true_frames[event_of_track]) > 0.99


def test_slices_change_no_bit():
    clusters = read_out(SHIFTED).clusters
    assert not differences(run(sample(), {TRACKER + "maxFramesPerSlice": 2}, clusters), run(sample(), {}, clusters))


def test_a_vertex_from_roads_comes_once_too():
    """With the inner layers off, both frames that hold an outer frame find the same roads."""
    clusters, origins = read_out([(594, 99)] * 3 + [(198, 0)] * 4)
    clusters.frames["count"][: clusters.layer_starts[3]] = 0
    result, report = run(sample(), {VERTEXER + "clusterContributorsCut": 3}, clusters)
    lines, labels = report.contributors, sample().timeframes[0].labels
    events, purities = label_vertices(len(result.vertices), lines["vertex"], origins[lines["cluster"]], labels)
    assert len(set(events[purities > 0.5])) == np.count_nonzero(purities > 0.5) > 10
    assert report.in_no_frame == clusters.frames["first"][clusters.layer_starts[3]]


def test_clusters_that_fire_again_in_their_layers_next_frame_make_nothing_twice():
    clusters = read_out(SHIFTED).clusters
    frame = np.repeat(np.arange(len(clusters.frames)), clusters.frames["count"])
    is_repeated = (np.random.default_rng(1).random(len(frame)) < 0.6) & ~np.isin(frame + 1, clusters.layer_starts)
    rows, frame = (
        np.append(np.arange(len(frame)), np.flatnonzero(is_repeated)),
        np.append(frame, frame[is_repeated] + 1),
    )
    rows = rows[np.lexsort((clusters.compact["chip"][rows], frame))]
    gathered = gather_clusters(clusters.compact, clusters.patterns, sample().conditions.dictionary, rows, rows + 1)
    frames = with_ranges(clusters.frames, np.bincount(frame, minlength=len(clusters.frames)))

    result, report = run(sample(), {}, Clusters(*gathered, frames, clusters.layer_starts))

    clean = run(sample(), {}, clusters)[0]
    assert len(result.tracks) == pytest.approx(len(clean.tracks), rel=0.02)
    assert len(result.vertices) == len(clean.vertices)
    assert report.repeats == pytest.approx(is_repeated.sum(), rel=0.02)


def test_a_layers_bias_moves_its_frames():
    clusters = read_out(SHIFTED).clusters
    expected, outer = run(sample(), {}, clusters), clusters.frames[clusters.layer_starts[3] :]
    outer["bc"] -= 99
    biases = {f"ITSAlpideParam.roFrameLayerBiasInBC[{layer}]": 64 + 99 for layer in range(3, 7)}
    assert not differences(run(sample(), biases, clusters), expected)
    assert differences(run(sample(), {}, clusters), expected)


def test_a_stray_frame_of_one_layer_is_flagged_and_changes_no_track():
    clusters = read_out(NESTED).clusters
    place, starts = clusters.layer_starts[1] + 5, clusters.layer_starts + (np.arange(8) > 1)
    frames = np.insert(clusters.frames, place, np.array((4_000_000, 0, 0, 0), FRAME))
    result, report = run(sample(), {}, replace(clusters, frames=frames, layer_starts=starts.astype(np.int32)))
    assert result.tracks.tobytes() == run(sample(), {}, clusters)[0].tracks.tobytes()
    assert np.flatnonzero(report.frame_flags & FrameFlag.IMPOSSIBLE_TIME).tolist() == [len(result.track_frames) - 1]
    assert result.track_frames["orbit"][-1] == 4_000_000


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: {"layer_starts": c.layer_starts[:-1]}, "the frames of 7 layers cannot start at"),
        (lambda c: {"layer_starts": c.layer_starts[::-1]}, "the frames of 7 layers cannot start at"),
        (lambda c: {"compact": c.compact[:-1]}, r"readout frame \d+ claims"),
        (lambda c: {"patterns": np.append(c.patterns, np.uint8([1, 1, 128]))}, "dictionary is not the one"),
        (lambda c: {"frames": changed(c.frames, orbit=0, bc=0)}, "their readout frames have no times"),
        (lambda c: {"frames": changed(c.frames, first=0)}, "both claim cluster"),
    ],
)
def test_bad_layers_are_refused(change, cause):
    clusters = read_out(SHIFTED).clusters
    with pytest.raises(UserError, match=cause):
        run(sample(), {}, replace(clusters, **change(clusters)))


def changed(frames, **values):
    frames = frames.copy()
    for name, value in values.items():
        frames[name] = value
    return frames


@pytest.mark.parametrize("frames_per_layer", [[0] * 7, [2, 2, 2, 0, 1, 1, 1]])
def test_layers_may_be_empty(frames_per_layer):
    some = read_out(NESTED).clusters
    frames = np.array([(9, 198 * number, 0, 0) for count in frames_per_layer for number in range(count)], FRAME)
    empty = Clusters(some.compact[:0], some.patterns[:0], frames, np.cumsum([0, *frames_per_layer], dtype=np.int32))
    result, _ = tracker_of(sample(), {}).run(empty)
    assert (len(result.tracks), len(result.track_frames)) == (0, frames_per_layer[1])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from([99, 198, 297, 594]), st.integers(0, 594)), min_size=7, max_size=7))
def test_each_collision_lies_whole_in_one_common_frame_and_no_cluster_in_three(readout):
    clusters, origins = read_out(readout)
    common = CommonFrames(clusters, sample().conditions.dictionary, Readout(), 7)
    numbers, instants = common.given_numbers(), sample().timeframes[0].truth["cluster_rof"]
    frames = np.repeat(np.arange(len(common.clusters.frames)), common.clusters.frames["count"])
    held = np.zeros((len(TIMES), len(common.clusters.frames)), int)
    np.add.at(held, (instants[origins[numbers]], frames), 1)
    assert np.array_equal(held.max(axis=1), np.bincount(instants, minlength=len(TIMES)))
    assert set(np.bincount(numbers)) <= {1, 2}
    assert np.array_equal(common.clusters.compact["data"], clusters.compact["data"][numbers])
