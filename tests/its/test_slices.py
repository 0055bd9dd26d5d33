"""However a timeframe is cut, the result is the same, and a limit on memory holds."""

import functools
import re
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from its_runs import (
    BOTH_DELTAS,
    OPTION_SETS,
    TRACKER,
    VERTEXER,
    differences,
    points_of,
    run,
    settings_of,
    simulated,
    small_sample,
    tracker_of,
    with_empty_frames,
)

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.slices import TooDenseError
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.limits import memory_needs
from o2flow.its.records import FRAME, NO_TOPOLOGY, Clusters, Points, with_ranges
from o2flow.its.tracker import Tracker
from o2flow.messages.table import Table

FRAMES, MEMORY = TRACKER + "maxFramesPerSlice", TRACKER + "maxMemory"


@functools.cache
def whole(name):
    result, report = run(small_sample(), OPTION_SETS[name])
    assert report.slices == 1
    assert len(result.tracks) > 100
    return result, report


FIXED_BYTES, BYTES_PER_FRAME, _ = memory_needs(settings_of({}))


def clusters():
    return small_sample().timeframes[0].clusters


def with_large_patterns(side):
    """They take more memory than their number tells."""
    compact = np.array(clusters().compact)
    compact["data"] |= NO_TOPOLOGY << 19
    pattern = np.zeros(2 + side * side // 8, np.uint8)
    pattern[:3] = side, side, 0x80
    return Clusters(Table.of(compact), np.tile(pattern, len(compact)), clusters().frames)


class CountingBackend(CpuBackend):
    alive = most_alive = 0

    def _allocate(self, nbytes):
        block = super()._allocate(nbytes)
        self.alive += nbytes
        self.most_alive = max(self.most_alive, self.alive)
        weakref.finalize(block.owner, lambda: setattr(self, "alive", self.alive - nbytes))
        return block


@pytest.mark.parametrize("name", OPTION_SETS)
@pytest.mark.parametrize(("frames", "slices"), [(1, 16), (5, 4)])
def test_frames_per_slice_change_no_bit(name, frames, slices):
    sliced = run(small_sample(), OPTION_SETS[name] | {FRAMES: frames})
    assert sliced[1].slices == slices
    assert not differences(sliced, whole(name))


def test_points_give_the_bits_of_their_clusters():
    assert not differences(
        run(small_sample(), OPTION_SETS["upc"] | {FRAMES: 3}, points_of(small_sample())), whole("upc")
    )


@settings(max_examples=25)
@given(
    st.sets(st.sampled_from(["sync", "cluster mask", "vertex mask", "upc", "single lines", "sharing"])),
    st.integers(1, 6),
    st.integers(6_000_000, 9_000_000),
    st.tuples(st.integers(0, 7), st.integers(0, 7)),
)
def test_any_cut_with_any_options_changes_no_bit(names, frames, limit, empty_frames):
    keys = {key: value for name in sorted(names) for key, value in OPTION_SETS[name].items()}
    timeframe = with_empty_frames(clusters(), *empty_frames)
    sliced = run(small_sample(), keys | {FRAMES: frames, MEMORY: limit}, timeframe)
    assert not differences(sliced, run(small_sample(), keys, timeframe))


def test_frames_that_compete_for_each_others_clusters():
    """Each has a part of the same particles' hits, some twice, so that one choice bears on the next frames'."""
    sample, rng, frames = simulated(events=8, frames=1, seed=32), np.random.default_rng(1), 40
    hits = points_of(sample).points
    copies = rng.choice(3, (frames, len(hits)), p=(0.45, 0.35, 0.2))
    points = np.repeat(np.tile(hits, frames), copies.ravel())
    points["frame"] = np.repeat(np.arange(frames), copies.sum(axis=1))
    points["z"] += rng.normal(0, 5e-4, len(points))
    timeframe = Points(points, with_ranges(np.zeros(frames, FRAME), copies.sum(axis=1)))
    keys = {TRACKER + "deltaRof": 1}

    assert not differences(run(sample, keys | {FRAMES: 1}, timeframe), run(sample, keys, timeframe))


@pytest.mark.parametrize("cut", [{FRAMES: 1}, {FRAMES: 4}, {FRAMES: 12}, {MEMORY: 900_000}])
def test_a_survey_that_ends_early_finds_the_same_beam_in_any_slices(monkeypatch, cut):
    beam_of_all = whole("plain")[1].beam
    for module in ("job", "seeding.survey"):
        monkeypatch.setattr(f"o2flow.its.{module}.SURVEY_CLUSTERS", len(clusters().compact) // 2)
    uncut, sliced = run(small_sample(), {}), run(small_sample(), cut)
    assert beam_of_all != uncut[1].beam == pytest.approx((0.03, 0), abs=0.01)
    assert sliced[1].slices > 1
    assert not differences(sliced, uncut)


@pytest.mark.parametrize(
    ("name", "side", "limit"),
    [("plain", 0, 700_000), ("plain", 0, 2_000_000), ("sync", 0, 2_800_000), ("sharing", 0, 4_000_000)]
    + [("plain", 32, limit) for limit in range(3_000_000, 13_000_000, 1_500_000)],
)
@pytest.mark.parametrize("frames", [0, 8])
def test_real_allocations_never_pass_the_limit(name, side, limit, frames):
    timeframe, backend = with_large_patterns(side) if side else clusters(), CountingBackend(1, limit)
    tracker = tracker_of(small_sample(), OPTION_SETS[name] | {FRAMES: frames}, backend)
    lasting = backend.most_alive = backend.alive

    limited = tracker.run(timeframe, lists_contributors=True)

    assert limit / 3 < backend.most_alive - lasting <= limit
    assert not differences(limited, run(small_sample(), OPTION_SETS[name], timeframe) if side else whole(name))


@pytest.mark.parametrize("detector", ["its2", "alice3"])
@pytest.mark.parametrize("across_frames", [0, 1])
@pytest.mark.parametrize("sharing", [0, 1, 2, 3])
def test_the_estimate_is_a_little_above_the_real_peak(detector, across_frames, sharing):
    detector, backend = load_detector(detector), CpuBackend()
    backend.can_record = False  # A timeframe that may be recorded takes all the room that the arena has.
    sample = simulated(events=40, frames=2, seed=33, detector=detector)
    timeframe = points_of(sample) if detector.has_chips else sample.timeframes[0].points
    keys = {TRACKER + "deltaRof": across_frames, TRACKER + "clusterSharing": sharing}
    tracker = Tracker(backend, chosen := settings_of(keys, detector=detector))
    tracker.set_field(sample.conditions.bz)

    tracker.run(timeframe, lists_contributors=True)

    estimate = len(timeframe.points) * memory_needs(chosen).per_cluster + 2 * BYTES_PER_FRAME + FIXED_BYTES
    assert backend.pool.peak <= estimate < 1.15 * backend.pool.peak


@pytest.mark.parametrize("name", ["plain", "diamond", "upc"])
def test_the_estimate_covers_empty_frames(name):
    backend, nothing = CpuBackend(), Clusters(*(array[:0] for array in vars(clusters()).values()))
    run(small_sample(), OPTION_SETS[name], with_empty_frames(nothing, 5000, 0), backend=backend)
    assert backend.pool.peak <= 5000 * BYTES_PER_FRAME + FIXED_BYTES < 2 * backend.pool.peak


@pytest.mark.parametrize("group", [TRACKER, VERTEXER])
def test_only_a_frame_that_does_not_fit_alone_is_an_error(group):
    counts, per_cluster = clusters().frames["count"], memory_needs(settings_of({})).per_cluster
    enough = counts.max() * per_cluster + BYTES_PER_FRAME + FIXED_BYTES
    assert not differences(run(small_sample(), {group + "maxMemory": enough}), whole("plain"))

    tracker = tracker_of(small_sample(), {group + "maxMemory": enough // 2})
    with pytest.raises(TooDenseError, match=rf"Too much memory used: .* limit of {enough // 2} bytes") as error:
        tracker.run(clusters())
    assert any(f"frame {frame} has {count} clusters" in str(error.value) for frame, count in enumerate(counts))
    with pytest.raises(TooDenseError, match="with its neighbours"):
        run(small_sample(), BOTH_DELTAS | {group + "maxMemory": enough})


@pytest.mark.parametrize("keys", [{}, {FRAMES: 1}, {FRAMES: 3, **BOTH_DELTAS}])
def test_damage_in_a_later_slice_is_named(keys):
    tracker, index = tracker_of(small_sample(), keys), len(clusters().compact) - 900

    def refusal(timeframe, **changes):
        with pytest.raises(UserError) as error:
            tracker.run(replace(timeframe, **changes))
        assert not isinstance(error.value, TooDenseError)
        return str(error.value)

    bad_chip, bad_shape = np.array(clusters().compact), np.array(clusters().compact)
    bad_chip["chip"][index], bad_shape["data"][index] = 60000, 2046 << 19
    assert f"cluster {index} has chip number 60000" in refusal(clusters(), compact=Table.of(bad_chip))
    assert f"cluster {index} has pattern ID 2046" in refusal(clusters(), compact=Table.of(bad_shape))

    timeframe = with_large_patterns(4)
    blank = timeframe.patterns.copy()
    blank[4 * index + 2] = 0
    assert f"cluster {index} has a pattern without a pixel" in refusal(timeframe, patterns=blank)
    assert "and a cut one" in refusal(timeframe, patterns=timeframe.patterns[: 4 * index + 3])
    assert "but the pattern stream holds" in refusal(timeframe, patterns=np.tile(timeframe.patterns, 2))
    assert not differences(tracker.run(clusters(), lists_contributors=True), run(small_sample(), keys))


@pytest.mark.parametrize("frames", [0, 3])
def test_the_log_has_the_whole_timeframes_counts(frames):
    whole, (_, report) = run(small_sample(), {})[1], run(small_sample(), {TRACKER + "maxFramesPerSlice": frames})
    text, outliers = "\n".join(report.lines()), whole.overall.counts["outliers"]
    assert outliers > 0
    assert f"Outliers: {outliers} taken" in text
    assert f"selected {whole.overall.counts['lines']} tracklets" in text
    for what in ("tracklets", "cells", "neighbours", "tracks"):
        assert re.findall(rf"(\d+) {what} found", text) == [str(one.counts[what]) for one in whole.iterations]
