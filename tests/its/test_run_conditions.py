"""The beam type, and the chips that the dead maps have off."""

from dataclasses import replace

import numpy as np
import pytest
from its_faults import random_pixels, with_pixels
from its_runs import TRACKER, differences, run, simulated, tracker_of

from o2flow.errors import UserError
from o2flow.its.beam_type import beam_type_of
from o2flow.its.files.pixel_maps import PixelMap, TimeDeadMap
from o2flow.simulation.scoring import score_tracks

NOISE = 125  # Clusters in a frame.
SIZES = {
    "pp": lambda rng, count: 240 * rng.gamma(1.3, 1 / 1.3, count),
    "NeNe": lambda rng, count: 7000 * rng.random(count) ** 2,
    "PbPb": lambda rng, count: 65_000 * rng.random(count) ** 3 + 30,
}


@pytest.mark.parametrize(
    ("system", "frames", "per_frame", "filled", "expected"),
    [
        ("pp", 576, 0, 1, "pp"),
        ("pp", 576, 2.5, 1, "pp"),
        ("pp", 576, 25, 1, "pp"),  # 5 MHz
        ("pp", 576, 50, 0.5, "pp"),  # The same in bunch trains.
        ("pp", 192, 75, 1, "pp"),
        ("NeNe", 576, 1, 1, "pp"),
        ("PbPb", 192, 0.75, 1, "PbPb"),  # 50 kHz
        ("PbPb", 768, 0.015, 1, "PbPb"),  # 1 kHz
        ("PbPb", 192, 5, 1, "PbPb"),
    ],
)
def test_the_data_tell_the_beam_type_at_any_rate(system, frames, per_frame, filled, expected):
    rng = np.random.default_rng(1)
    for _ in range(20):
        where = rng.integers(int(filled * frames), size=rng.poisson(per_frame * filled * frames))
        counts = np.bincount(where, SIZES[system](rng, len(where)), frames).astype(int) + rng.poisson(NOISE, frames)
        assert beam_type_of(np.cumsum([0, *counts]), lambda rows: np.arange(rows.start, rows.stop)) == expected


def test_the_option_goes_before_the_conditions_and_those_before_each_timeframes_data(overlapping_backend):
    lead, protons = simulated(beam_type="PbPb", events=3, seed=12), simulated(events=20, seed=93)
    burst = random_pixels(protons, np.random.default_rng(2), [130, 7000], 30_000)
    noisy = with_pixels(protons.timeframes[0].clusters, lambda frame: burst[: len(burst) * (frame in (2, 5))])[0]
    keys = {"mode": "sync"}
    tracker = tracker_of(lead, keys, overlapping_backend, beam_type=None)
    for timeframe, name in [(lead.timeframes[0].clusters, "PbPb"), (noisy, "pp")] * 2:
        found = tracker.run(timeframe, True)
        assert found[1].beam_type == (name, "the data")
        assert not differences(found, run(lead, keys, timeframe, beam_type=name))
    told = [run(protons, keys, beam_type=given, beam_type_of_run="PbPb")[1].beam_type for given in (None, "pp")]
    assert [(name, source.split()[1]) for name, source in told] == [("PbPb", "conditions"), ("pp", "option")]


def sick_sample():
    return simulated(events=150, seed=94, dead_chips=0.1)


def dead_from(orbit):
    chips = np.flatnonzero(sick_sample().defects.dead).astype(np.uint16)
    return TimeDeadMap(np.array([0, orbit], np.uint64), np.array([0, 0, len(chips)]), chips, chips[:0])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_tracks_may_have_holes_where_chips_are_off(backend, mode):
    sample = sick_sample()
    off = PixelMap(np.zeros(0, np.uint64), dead_from(1).lists)
    blind, _ = run(sample, {"mode": mode}, time_dead_map=None)
    told, report = run(sample, {"mode": mode}, backend=backend, dead_map=off, time_dead_map=None)
    before, after = (score_tracks(sample.truth, [result]) for result in (blind, told))
    assert after.good_tracks > 1.06 * before.good_tracks
    assert after.fake_rate < 0.01
    assert report.chips_off == sample.defects.dead.sum()
    wrong = replace(off, whole_chips=np.flatnonzero(np.roll(sample.defects.dead, 1000)).astype(np.uint16))
    assert len(run(sample, {"mode": mode}, dead_map=wrong, time_dead_map=None)[0].tracks) < 0.96 * len(told.tracks)


def test_each_timeframe_gets_the_chips_of_its_own_orbit(overlapping_backend):
    sample, keys, maps = sick_sample(), {"mode": "sync"}, {"time_dead_map": dead_from(1000)}
    early = sample.timeframes[0].clusters
    late = replace(early, frames=early.frames.copy())
    late.frames["orbit"] += 1000
    expected = (
        run(sample, keys, early, time_dead_map=None),
        run(sample, keys | {TRACKER + "maxFramesPerSlice": 20}, late, **maps),
    )
    assert "tracks" in differences(*expected)
    tracker = tracker_of(sample, keys, overlapping_backend, **maps)
    for is_late in (0, 0, 0, 1, 0):  # The map changes under a recorded routine.
        assert not differences(tracker.run((early, late)[is_late], True, 1000 * is_late), expected[is_late])


def test_a_chip_beyond_the_geometry_is_refused():
    with pytest.raises(UserError, match="has chip 24120 off, but the geometry has 24120"):
        run(sick_sample(), {}, dead_map=PixelMap(np.zeros(0, np.uint64), np.array([24120], np.uint16)))
