"""Dead parts, noise, a beam off the axis, misalignment and pile-up cost no more than they must."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from its_faults import only, random_pixels, with_pixels
from its_runs import TRACKER, differences, points_of, run, settings_of, simulated, tracker_of

from o2flow.compute.backends import open_backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.slices import TooDenseError
from o2flow.configs.loader import Layer, load_detector
from o2flow.its.records import FRAME, Points, with_ranges
from o2flow.its.tracker import Tracker
from o2flow.ops.benchmarks.workloads import join_frames
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import score_tracks

SAMPLES = {"pp": {"events": 150, "seed": 61}, "PbPb": {"beam_type": "PbPb", "events": 4, "seed": 62}}
CHIPS_IN_LINE = [(4, 112, 256), (58, 184, 346)]
ALL_SYS_ERRORS = {f"{TRACKER}sysErr{axis}2[{layer}]": 4e-6 for axis in "YZ" for layer in range(7)}


@functools.cache
def healthy(beam_type, mode="async"):
    sample = simulated(**SAMPLES[beam_type])
    return sample, points_of(sample).points, *run(sample, {"mode": mode}, beam_type=beam_type)


def renumbered(result, earlier):
    clusters = np.where(result.track_clusters < 0, -1, earlier[result.track_clusters])
    return replace(result, track_clusters=clusters.astype(np.int32))


def false_vertices(truth, vertices):
    distance = np.abs(vertices["z"][:, None] - truth["event_z"]) + (vertices["frame"][:, None] != truth["event_rof"])
    return np.count_nonzero(distance.min(axis=1) > 0.1)


def half_of_the_chips(sample):
    return (np.random.default_rng(1).random(2**16) < 0.5)[sample.timeframes[0].clusters.compact["chip"]]


# What is dead of a layer, and how the warning goes on.
PARTS = {
    "all": (lambda *_: True, ";"),
    "top": (lambda points, _: points["y"] > 0, r" at φ [0-6]° to 1(74|80)° and z -\d+ to \d+ cm"),
    "left": (lambda points, _: points["x"] < 0, r" at φ 9[0-6]° to 2(64|70)°"),
    "end": (lambda points, _: points["z"] > 0, r" at z 0 to \d+ cm"),
    "scattered": (lambda _, sample: half_of_the_chips(sample), " in scattered places"),
}


@pytest.mark.parametrize(("beam_type", "mode"), [("pp", "async"), ("pp", "sync"), ("PbPb", "async")])
@pytest.mark.parametrize(
    ("layer", "part"),
    [(layer, "all") for layer in range(7)]
    + [(0, "top"), (1, "left"), (2, "top"), (5, "left"), (0, "end"), (2, "end"), (3, "end")]
    + [(1, "scattered"), (4, "scattered")],
)
def test_the_live_layers_give_vertices_and_tracks(backend, beam_type, mode, layer, part):
    sample, points, whole, _ = healthy(beam_type, mode)
    is_dead, wording = PARTS[part]
    is_kept = ~((points["layer"] == layer) & is_dead(points, sample))

    result, report = run(sample, {"mode": mode}, only(sample, is_kept), backend=backend, beam_type=beam_type)

    score = score_tracks(sample.truth, [renumbered(result, np.flatnonzero(is_kept))])
    usual = score_tracks(sample.truth, [whole])
    assert len(result.tracks) > 0.8 * len(whole.tracks)
    assert score.efficiency > usual.efficiency - 0.04
    assert score.fake_rate < usual.fake_rate + 0.02
    assert score.vertex_efficiency > usual.vertex_efficiency - 0.05
    assert false_vertices(sample.truth, result.vertices) <= 0.03 * len(result.vertices)
    (warning,) = report.warnings()
    assert re.match(f"layer {layer} has no clusters{wording}", warning)


@pytest.mark.parametrize("layers", [(0, 1), (1, 2), (2, 3), (5, 6)])
def test_two_layers_off_and_the_beam_far_from_the_axis(backend, layers):
    sample = simulated(events=150, seed=63, beam_x=-0.6, beam_y=0.7)
    is_kept = ~np.isin(sample.truth["cluster_layer"], layers)
    result, report = run(sample, {}, only(sample, is_kept), backend=backend)
    score = score_tracks(sample.truth, [renumbered(result, np.flatnonzero(is_kept))])
    assert score.efficiency > 0.96
    assert score.vertex_efficiency > 0.9
    assert report.beam == pytest.approx((-0.6, 0.7), abs=0.005)
    assert [(part.layer, part.share) for part in report.dead_parts] == [(layer, 1) for layer in layers]


def test_a_few_stray_clusters_do_not_bring_a_layer_to_life():
    sample, points, whole, _ = healthy("pp")
    result, report = run(sample, {}, only(sample, (points["layer"] != 1) | (np.arange(len(points)) % 200 == 0)))
    assert len(result.vertices) > 0.85 * len(whole.vertices)
    assert [part.layer for part in report.dead_parts] == [1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"events": 1},
        {"events": 30, "beam_x": 1.0},
        {"beam_type": "PbPb", "events": 1},
        {"events": 2, "frames": 100, "noise": 3e-8},
        {"beam_type": "cosmics", "events": 500},
    ],
)
def test_a_healthy_detector_gets_no_warning(options, seed):
    mode = "cosmics" if options.get("beam_type") == "cosmics" else "async"
    assert run(simulated(seed=seed, **options), {"mode": mode})[1].warnings() == []


@pytest.mark.parametrize("chips", [*CHIPS_IN_LINE, (500, 3200, 7000, 20000)])
@pytest.mark.parametrize(("count", "chance"), [(100, 1), (100, 0.5), (500, 1)])
def test_hot_pixels_are_named_and_change_no_bit(backend, chips, count, chance):
    (sample, _, whole, usual), rng = healthy("pp"), np.random.default_rng(2)
    hot = random_pixels(sample, rng, chips, count)
    own = sample.timeframes[0].clusters
    hot = hot[~np.isin(hot["data"] % 2**19, own.compact["data"][np.isin(own.compact["chip"], chips)] % 2**19)]
    noisy, earlier = with_pixels(own, lambda _: hot[rng.random(len(hot)) < chance])

    result, report = run(sample, {}, noisy, backend=backend)

    contributors = report.contributors.copy()
    contributors["cluster"] = earlier[contributors["cluster"]]
    assert not differences((renumbered(result, earlier), replace(report, contributors=contributors)), (whole, usual))
    named = zip(*(report.noise[name].tolist() for name in ("chip", "row", "column")), strict=True)
    assert set(named) == {(chip, data % 512, data // 512 % 1024) for data, chip in hot.tolist()}
    (warning,) = report.warnings()
    assert warning.startswith(f"{np.count_nonzero(earlier < 0)} clusters of {len(hot)} hot pixel(s) are left out: ")


@pytest.mark.parametrize("keys", [{}, {TRACKER + "maxFramesPerSlice": 4}])
def test_noise_at_the_start_takes_no_frames_from_the_survey(backend, keys):
    sample, rng = simulated(events=40, seed=63, beam_x=0.8), np.random.default_rng(4)
    own = sample.timeframes[0].clusters
    burst = random_pixels(sample, rng, np.setdiff1d(np.arange(20_000, 24_000), own.compact["chip"])[:2], 300_000)
    noisy, earlier = with_pixels(own, lambda frame: burst[: len(burst) * (frame == 0)])

    result, report = run(sample, keys, noisy, backend=backend)

    whole, usual = run(sample, {})
    assert report.beam == usual.beam == pytest.approx((0.8, 0), abs=0.01)
    np.testing.assert_array_equal(renumbered(result, earlier).track_clusters, whole.track_clusters)


@pytest.mark.parametrize("chips", [*CHIPS_IN_LINE, (500, 3200, 7000, 20000)])
@pytest.mark.parametrize("count", [200, 5000])
def test_a_chip_that_bursts_into_noise_is_left_out_of_that_frame(backend, chips, count):
    (sample, _, whole, _), rng = healthy("pp"), np.random.default_rng(3)
    own, frames = sample.timeframes[0].clusters, range(0, 60, 7)
    noisy, _ = with_pixels(own, lambda frame: random_pixels(sample, rng, chips, count * (frame in frames)))

    result, report = run(sample, {}, noisy, backend=backend)

    assert len(result.tracks) == pytest.approx(len(whole.tracks), rel=0.005)
    assert len(result.vertices) == pytest.approx(len(whole.vertices), abs=1)
    assert report.noise[["chip", "frame"]].tolist() == [(chip, frame) for chip in chips for frame in frames]
    assert f"of {len(chips) * len(frames)} burst(s) of noise" in report.warnings()[0]


def test_copies_of_a_few_frames_are_no_noise(backend):
    sample = simulated(events=10, frames=4, seed=64)
    once = run(sample, {})[0]
    result, report = run(sample, {}, join_frames([sample.timeframes[0].clusters], 30), backend=backend)
    assert len(result.tracks) == 30 * len(once.tracks)
    assert report.warnings() == []


@functools.cache
def very_sick():
    sample, rng = simulated(events=60, frames=24, seed=65, beam_x=0.4, beam_y=0.8), np.random.default_rng(4)
    points, hot = points_of(sample).points, random_pixels(sample, rng, CHIPS_IN_LINE[1], 50)
    is_dead = (points["layer"] == 0) & (points["y"] > 0) | (points["layer"] == 4)
    burst = random_pixels(sample, rng, [130], 900)
    return sample, with_pixels(
        only(sample, ~is_dead), lambda frame: np.concatenate([hot, burst[: 900 * (frame == 5)]])
    )[0]


@pytest.mark.parametrize(
    "keys", [{}, {TRACKER + "deltaRof": 1, "ITSVertexerParam.deltaRof": 1, "ITSVertexerParam.nIterations": 2}]
)
@pytest.mark.parametrize("cut", [{}, {"maxFramesPerSlice": 1}, {"maxFramesPerSlice": 10}, {"maxMemory": 3_500_000}])
def test_a_sick_timeframe_has_the_same_bits_on_any_back_end_and_in_any_slices(overlapping_backend, keys, cut):
    sample, timeframe = very_sick()
    expected = run(sample, keys, timeframe)
    cut_keys = keys | {TRACKER + key: value for key, value in cut.items()}
    overlapping_backend.pool.limit = cut.get("maxMemory")
    tracker = tracker_of(sample, cut_keys, overlapping_backend)
    for _ in range(3):  # The last is a recorded routine, if it is not cut.
        found = tracker.run(timeframe, True)
    assert (found[1].slices > 1) == bool(cut)
    assert not differences(found, expected)
    assert found[1].warnings() == expected[1].warnings()
    assert len(found[1].warnings()) == 4


def test_the_host_finds_the_noise_of_a_timeframe_that_is_too_large_for_the_pool():
    sample, timeframe = very_sick()
    many = join_frames([timeframe], 6)
    expected, found = run(sample, {}, many), run(sample, {TRACKER + "maxMemory": 1_500_000}, many)
    assert len(many.compact) * 32 > 1_500_000
    assert not differences(found, expected)
    assert np.array_equal(found[1].noise, expected[1].noise)


@pytest.mark.parametrize(("beam_type", "mode"), [("pp", "async"), ("pp", "sync"), ("PbPb", "async"), ("PbPb", "sync")])
@pytest.mark.parametrize("beam", [(0.25, 0), (0.5, 0), (-0.7, 0.7), (0, -1), (-0.8, -0.6)])
def test_a_beam_within_a_centimetre_costs_no_efficiency(backend, beam_type, mode, beam):
    centred, _, whole, _ = healthy(beam_type, mode)
    sample = simulated(**SAMPLES[beam_type], beam_x=beam[0], beam_y=beam[1])
    result, report = run(sample, {"mode": mode}, backend=backend, beam_type=beam_type)
    assert score_tracks(sample.truth, [result]).efficiency > score_tracks(centred.truth, [whole]).efficiency - 0.012
    assert report.beam == pytest.approx(beam, abs=0.007)


def test_two_collisions_find_a_beam_that_is_far_off():
    sample = simulated(events=2, seed=66, beam_x=-0.5, beam_y=0.5)
    assert score_tracks(sample.truth, [run(sample, {})[0]]).efficiency > 0.95


def test_the_vertexer_keeps_its_lines_if_it_is_told_of_a_misalignment(backend):
    def contributors(keys, **how):
        sample = simulated(**SAMPLES["PbPb"], **how)
        return run(sample, keys, backend=backend, beam_type="PbPb")[0].vertices["contributors"].sum()

    assert contributors({}, misalignment=20) < 0.5 * contributors({})
    assert contributors(ALL_SYS_ERRORS, misalignment=20) > 0.95 * contributors({})


def track_cylinders(detector, backend=None, **options):
    sample = simulate(SimulationOptions(detector=detector, **options))
    tracker = Tracker(backend or CpuBackend(), settings_of({}, detector=detector))
    tracker.set_field(sample.conditions.bz)
    return sample.truth, tracker.run(sample.timeframes[0].points)[0]


@pytest.mark.parametrize(("name", "events"), [("alice3", 100), ("alice3", 400), ("its3", 300)])
def test_hundreds_of_collisions_in_one_frame(name, events):
    truth, result = track_cylinders(load_detector(name), events=events, frames=1, seed=67)
    score = score_tracks(truth, [result])
    assert score.efficiency > 0.98
    assert score.fake_rate < 0.03
    assert len(result.vertices) > 0.5 * events
    assert false_vertices(truth, result.vertices) < 0.02 * events


def test_a_crowded_frame_has_the_same_bits_on_a_gpu(gpu):
    backends, alice3 = (CpuBackend(2), open_backend(gpu)), load_detector("alice3")
    on_cpu, on_gpu = (track_cylinders(alice3, backend, events=600, frames=2, seed=67)[1] for backend in backends)
    assert [name for name, array in vars(on_cpu).items() if array.tobytes() != getattr(on_gpu, name).tobytes()] == []


def test_a_frame_beyond_the_limit_of_pile_up_is_refused():
    with pytest.raises(TooDenseError, match="too many collisions, with over 32000 clusters"):
        track_cylinders(load_detector("its3"), events=1500, frames=1, seed=68)


def test_first_layers_that_lie_far_apart_give_vertices(backend):
    layers = tuple(Layer(radius, 0.005, 0.15, half_length=60 + radius) for radius in (5.0, 25, 50, 60, 70, 80))
    truth, result = track_cylinders(replace(load_detector("its3"), layers=layers), backend, events=100, seed=69)
    score = score_tracks(truth, [result])
    assert score.vertex_efficiency > 0.9
    assert score.efficiency > 0.95


def test_a_pile_of_points_is_refused(backend):
    """Unbounded, 1000 copies of each point of a track would make 10⁹ triplets."""
    sample, points, whole, _ = healthy("pp")
    pile = np.repeat(points[next(row for row in whole.track_clusters if (row >= 0).all())], 1000)
    pile["frame"] = 0
    with pytest.raises(TooDenseError, match="more clusters in one spot than collisions make"):
        run(sample, {}, Points(pile, with_ranges(np.zeros(1, FRAME), np.array([len(pile)]))), backend=backend)
