"""The clusterer against a plain model of its rules, on seeded random pixels and on designed ones."""

import itertools
from dataclasses import replace

import clusterer_model as model
import numpy as np
import pytest
from clusterer_model import Dictionary, Stored, as_clusters, as_digits, assert_same_clusters
from late_backend import LateBackend, in_a_stream

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.overlap import Overlap
from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.digits import DictionaryShapes, Digits
from o2flow.its.clustering.settings import PLAIN, check_keys, clusterer_settings
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.pixel_maps import pixel_keys
from o2flow.its.frames import Readout
from o2flow.its.records import NO_TOPOLOGY

LENGTH = 198
SQUASHING = {"maxBCDiffToMaskBias": -10, "maxBCDiffToSquashBias": 10}
MODES = {
    "squashed": SQUASHING,
    "masked": {},
    "plain": {"maxBCDiffToMaskBias": -LENGTH},
    "squashed far and long": SQUASHING | {"maxRowColDiffToMask": 2, "maxSOTMUS": 20, "maxBCDiffToSquashBias": 300},
    "squashed in place": SQUASHING | {"maxRowColDiffToMask": 0},
    "masked far and long": {"maxRowColDiffToMask": 3, "maxBCDiffToMaskBias": 500, "dropHugeClusters": 1},
}
SQUARE = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 2)]
# Some of its shapes fall apart, and one fits no window.
DICTIONARY = Dictionary(
    [
        *(set(pixels) for size in (1, 2, 3) for pixels in itertools.combinations(SQUARE, size)),
        {(n, 0) for n in range(9)},
    ]
)


def settings_of(members):
    return clusterer_settings({f"ITSClustererParam.{name}": str(value) for name, value in members.items()})


def make_clusterer(backend, members=SQUASHING, dictionary=DICTIONARY, **others):
    return Clusterer(backend, settings_of(members), dictionary.shapes, Readout({"roFrameLengthInBC": LENGTH}), **others)


def random_frames(seed):
    """Walks of pixels that linger and wander, on sparse and dense chips, at their edges, and with gaps in time."""
    random, frames, time, fired = np.random.default_rng(seed), [], 3564, {}
    for _ in range(16):
        time += random.choice([LENGTH, 2 * LENGTH, 5 * LENGTH, LENGTH // 2], p=[0.75, 0.1, 0.05, 0.1])
        chips = {}
        for chip, room, walks in ((0, 10, 1), (1, 30, 6), (7, 200, 12), (24119, 25, 3)):
            pixels = {pixel for pixel in fired.get(chip, ()) if random.random() < 0.5}
            for _ in range(random.integers(walks + 1)):
                steps = random.integers(-1, 2, (random.choice([1, 2, 4, 6, 25]), 2))
                walk = (random.integers(room, size=2) + steps.cumsum(axis=0)).clip(0, room)
                pixels |= set(map(tuple, ((1023, 511) - walk if chip == 24119 else walk).tolist()))
            fired[chip] = pixels
            if pixels and random.random() < 0.9:
                chips[chip] = {pixel: random.choice(8, random.integers(3), replace=False).tolist() for pixel in pixels}
        frames.append((int(time), chips if random.random() < 0.93 else {}))
    return frames


def frames_of(*pixels_by_frame, chip=5):
    return [
        (LENGTH * number, {chip: dict.fromkeys(pixels, (number,))} if pixels else {})
        for number, pixels in enumerate(pixels_by_frame, 1)
    ]


def check_against_model(backend, frames, members, dictionary=DICTIONARY):
    clusterer = make_clusterer(backend, members, dictionary)
    expected = model.cluster(frames, clusterer.settings, LENGTH, dictionary)
    made = clusterer.run(*as_digits(frames))
    assert_same_clusters(made.clusters, as_clusters(expected))
    labels = [sorted(part.tolist()) for part in np.split(made.labels.labels, made.labels.first[1:])[:-1]]
    assert labels == [sorted(each.labels) for _, clusters in expected for each in clusters]
    return clusterer, made


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(3))
def test_digits_and_stored_clusters_give_the_models_clusters(backend, seed, mode):
    frames = random_frames(seed)
    clusterer, made = check_against_model(backend, frames, MODES[mode])
    stored = [
        (time, [each for chip in sorted(chips) for each in model.stored_clusters(chip, chips[chip], DICTIONARY)])
        for time, chips in frames
    ]
    assert_same_clusters(clusterer.run(as_clusters(stored)).clusters, made.clusters)


@pytest.mark.parametrize("seed", range(3))
def test_stored_clusters_may_overlap_touch_fall_apart_and_come_in_any_order(backend, seed):
    frames, random, stored = random_frames(seed), np.random.default_rng(seed), []
    for time, chips in frames:
        parts = [
            DICTIONARY.store(chip, set(pixels[first : first + random.integers(3, 5)]))
            for chip in chips
            for _, near in itertools.groupby(sorted(chips[chip], key=lambda p: (p[1] // 64, p)), lambda p: p[1] // 64)
            for _, close in itertools.groupby(list(near), lambda p: p[0] // 64)
            for pixels in [list(close)]
            for first in range(0, len(pixels), 3)
        ]
        stored.append((time, [parts[index] for index in random.permutation(len(parts))]))
    clusterer, digits = make_clusterer(backend), as_digits(frames)[0]
    assert_same_clusters(clusterer.run(as_clusters(stored)).clusters, clusterer.run(digits).clusters)
    spread = Spreader(DICTIONARY.shapes).digits_of(as_clusters(stored))
    assert (spread.digits.tobytes(), spread.frames.tolist()) == (digits.digits.tobytes(), digits.frames.tolist())


@pytest.mark.parametrize("mode", ["squashed", "masked far and long"])
def test_huge_clusters_keep_their_last_row_and_column(backend, mode):
    cross = {(300 + step, 200) for step in range(257)} | {(300, 100 + step) for step in range(129)}
    _, made = check_against_model(backend, frames_of(cross, {(0, 0), (557, 201)}), MODES[mode])
    assert list(made.remarks.values()) == [1]
    assert len(made.clusters.compact) == (5 if mode == "squashed" else 1)


def test_a_comb_is_one_cluster(backend):
    comb = {(column, row) for row in range(0, 12, 2) for column in range(12 - row, 14)} | {(14, r) for r in range(11)}
    assert len(check_against_model(backend, frames_of(comb), {})[1].clusters.compact) == 1


@pytest.mark.parametrize("width", [1, 12])
def test_a_pixel_that_always_fires_gives_a_cluster_after_each_depth(backend, width):
    _, made = check_against_model(backend, frames_of(*[{(n, 9) for n in range(width)}] * 40), SQUASHING)
    assert made.clusters.frames["count"].tolist() == [1, 0, 0, 0] * 10


def test_a_crowded_chip(backend):
    random = np.random.default_rng(5)
    crowds = [set(map(tuple, np.argwhere(random.random((6, 512)) < 0.35).tolist())) for _ in range(2)]
    check_against_model(backend, frames_of(*crowds), SQUASHING)


def test_without_a_dictionary_every_cluster_has_a_pattern(backend):
    frames = random_frames(4)
    _, made = check_against_model(backend, frames, SQUASHING, Dictionary(has_groups=False))
    stored = make_clusterer(backend, MODES["plain"]).regroup(as_digits(frames)[0]).clusters
    assert_same_clusters(make_clusterer(backend, uses_dictionary=False).run(stored).clusters, made.clusters)


def test_a_cluster_has_ten_labels_at_most(backend):
    made = make_clusterer(backend).run(*as_digits([(LENGTH, {5: {(n, 0): [n, 50] for n in range(14)}})]))
    assert made.labels.labels.tolist() == [*range(5, 14), 50]


def test_noisy_pixels_are_dropped_and_the_rest_is_grouped(backend):
    frames = random_frames(6)
    noisy = {(chip, pixel) for _, chips in frames[::3] for chip in chips for pixel in list(chips[chip])[::4]}
    keys = np.sort([pixel_keys(chip, row, column) for chip, (column, row) in noisy])
    clean = [
        (time, {chip: {pixel: () for pixel in pixels if (chip, pixel) not in noisy} for chip, pixels in chips.items()})
        for time, chips in frames
    ]
    plain, digits = Clusterer(backend, PLAIN, DICTIONARY.shapes), as_digits(frames)[0]
    masker = Clusterer(backend, PLAIN, DICTIONARY.shapes, noisy_pixels=keys)
    made = masker.regroup(plain.regroup(digits).clusters)
    assert_same_clusters(made.clusters, plain.regroup(as_digits(clean)[0]).clusters)
    assert made.noisy_pixels == len(digits.digits) - len(as_digits(clean)[0].digits) > 0


def test_stray_frames_and_digits_in_no_frame_are_counted(backend):
    digits, _ = as_digits(frames_of(*({(10 * n, 0), (10 * n, 5)} for n in range(7))))
    frames = digits.frames.copy()
    frames["orbit"][1], frames["bc"][4] = 4_000_000_000, frames["bc"][3]
    made = make_clusterer(backend).run(Digits(digits.digits, frames[:-1]))
    assert made.clusters.frames["bc"].tolist() == [198, 594, 792, 1188]
    assert len(made.clusters.compact) == 8
    assert made.remarks == {
        "frame(s) that repeat or have an impossible time got no record": 2,
        "digit(s) in such frames were left out or squashed": 4,
        "digit(s) in no frame were left out": 2,
    }


def test_a_frame_whose_record_comes_twice_counts_once(backend):
    digits, _ = as_digits(random_frames(7))
    twice = Digits(digits.digits, digits.frames[[0, 1, 2, 2, *range(3, 16)]])
    clusterer = make_clusterer(backend, MODES["masked"])
    assert digits.frames["count"][2]
    assert_same_clusters(clusterer.run(twice).clusters, clusterer.run(digits).clusters)


def test_staggered_layers_are_clustered_each_by_its_own_frames(backend):
    inner, outer = frames_of(*[{(1, 1)}] * 6, chip=0), frames_of(*[{(1, 1)}] * 6, chip=24000)
    outer = [(3 * time, chips) for time, chips in outer] + [(3564 * 2, {})]
    digits = replace(as_digits(inner + outer)[0], layer_starts=np.array([0, 6, 6, 6, 6, 6, 6, 13], "i4"))
    made = Clusterer(backend, settings_of(SQUASHING), DICTIONARY.shapes).run(digits).clusters
    assert made.frames["count"].tolist() == [1, 0, 0, 0, 1, 0, *(1, 0, 0, 1, 0, 0)]
    assert made.layer_starts.tolist() == [0, 6, 6, 6, 6, 6, 6, 12]


def test_no_state_passes_between_timeframes(backend):
    clusterer, (digits, _) = make_clusterer(backend, {}), as_digits(random_frames(1))
    first = clusterer.run(digits).clusters
    for empty in ([], frames_of((), ())):
        made = clusterer.run(*as_digits(empty))
        assert (len(made.clusters.compact), len(made.clusters.frames), made.labels.first.tolist()) == (0, 0, [0])
    assert_same_clusters(clusterer.run(digits).clusters, first)


def test_timeframes_in_flight_give_what_each_gives_alone(overlapping_backend):
    timeframes = [as_digits(random_frames(seed)[: 4 + 3 * seed]) for seed in range(5)]
    overlap = Overlap(overlapping_backend, make_clusterer)
    jobs = [lambda clusterer, each=each: clusterer.start(*each) for each in timeframes]
    for finish, timeframe in zip(in_a_stream(overlap, jobs), timeframes, strict=True):
        made, alone = finish(overlapping_backend.host_bytes), make_clusterer(CpuBackend()).run(*timeframe)
        assert_same_clusters(made.clusters, alone.clusters)
        assert made.labels.labels.tolist() == alone.labels.labels.tolist()
    assert len(overlap.backends) == 3


@pytest.mark.parametrize("is_stored", [False, True])
def test_recorded_launches_serve_timeframes_of_any_smaller_size(overlapping_backend, is_stored):
    timeframes = [as_digits(random_frames(seed)[: 16 - 3 * seed])[0] for seed in range(5)]
    if is_stored:
        timeframes = [make_clusterer(CpuBackend(), {}).run(one).clusters for one in timeframes]
    clusterer, record, recorded = make_clusterer(overlapping_backend), overlapping_backend.record, []
    overlapping_backend.record = lambda work: recorded.append(work) or record(work)
    for timeframe in timeframes * 2:
        clusterer.run(timeframe)
    settled = len(recorded)
    for timeframe in timeframes:
        assert_same_clusters(clusterer.run(timeframe).clusters, make_clusterer(CpuBackend()).run(timeframe).clusters)
    assert 0 < settled == len(recorded)


def test_starting_does_not_wait_for_the_device():
    clusterer = make_clusterer(backend := LateBackend())
    waits, finish = backend.waits, clusterer.start(as_digits(random_frames(0))[0])
    assert backend.waits == waits
    finish(backend.host_bytes)


def test_all_builds_give_the_same_bits(builds):
    for backend in builds.values():
        check_against_model(backend, random_frames(3)[:8], SQUASHING)


def _digits(chip=0, row=0, column=0, **frame):
    digits, _ = as_digits([(0, {0: {(0, 0): ()}}), (LENGTH, {chip: {(column, row): ()}})])
    for name, value in frame.items():
        digits.frames[name][1] = value
    return digits


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (_digits(chip=24120), "digit 1 lies outside"),
        (_digits(row=512), "digit 1 lies outside"),
        (_digits(column=65535), "digit 1 lies outside"),
        (_digits(first=0), "the readout frames 0 and 1 claim the same digits"),
        (_digits(count=2), "readout frame 1 claims 2 digits"),
        (_digits(count=-1), "readout frame 1 claims -1 digits"),
        (replace(_digits(), layer_starts=np.array([0, 3], "i4")), "the layers' first frames"),
        (as_clusters([(0, [Stored(24120, 0, 0, 0, b"")])]), "chip number 24120"),
        (as_clusters([(0, [Stored(0, 0, 0, 2000, b"")])]), "pattern ID 2000"),
        (as_clusters([(0, [Stored(0, 0, 0, NO_TOPOLOGY, b"")])]), "need 1 patterns"),
        (as_clusters([(0, [Stored(0, 0, 0, NO_TOPOLOGY, b"\xff\xff\1")])]), "and a cut one"),
        (as_clusters([(0, [Stored(0, 0, 0, NO_TOPOLOGY, b"\1\1\x7f")])]), "pattern without a pixel"),
        (as_clusters([(0, [Stored(0, 511, 0, NO_TOPOLOGY, b"\2\1\xc0")])]), "cluster 0 reaches past the edge"),
        (as_clusters([(0, [Stored(0, 0, 0, DICTIONARY.ids[0], b"\3\1\xe0")])]), "cluster 0 reaches past the edge"),
    ],
)
def test_damaged_input_is_refused(backend, source, message):
    with pytest.raises(UserError, match=message):
        make_clusterer(backend).run(source)


@pytest.mark.parametrize("first", [[0, 1], [0, 2, 1], [0, 1, 3]])
def test_labels_that_do_not_fit_are_refused(first):
    with pytest.raises(UserError, match="MC labels do not fit the 2 digits"):
        make_clusterer(CpuBackend()).run(_digits(), ClusterLabels(np.array(first, "u4"), np.zeros(2, "u8")))


@pytest.mark.parametrize("pattern", [b"", b"\4\4\x80", b"\1\1\x7f", b"\0\0", b"\x81\1" + b"\xff" * 17])
def test_a_damaged_dictionary_is_refused(pattern):
    shapes = DictionaryShapes(np.frombuffer(b"\1\1\x80" + pattern, "u1"), np.array([-1, -1], "i4"))
    with pytest.raises(UserError, match="entry 1 of the cluster dictionary"):
        Clusterer(CpuBackend(), PLAIN, shapes)


def test_too_many_frames_in_one_window_are_refused():
    digits, _ = as_digits([(1 + time, {0: {(0, 0): ()}}) for time in range(1100)])
    with pytest.raises(UserError, match="the limit is 1000"):
        make_clusterer(CpuBackend(), {"maxBCDiffToMaskBias": 2000}).run(digits)


def test_keys_win_over_the_conditions():
    stored = {"maxBCDiffToMaskBias": -10, "maxBCDiffToSquashBias": 10, "maxBCDiffToSquashBiasLayer": (100,) + (0,) * 6}
    settings = clusterer_settings({"ITSClustererParam.maxSOTMUS": "16"}, stored | {"maxSOTMUS": 4.0})
    assert [settings.squash_depth(length) for length in (198, 594, 891)] == [5, 3, 2]
    assert [settings.squash_bias_of(layer) for layer in (None, 0, 1)] == [10, 100, 10]
    assert clusterer_settings({}).squash_depth(198) == 0


def test_masking_and_squashing_exclude_each_other():
    keys = {"ITSClustererParam.maxBCDiffToSquashBias": "10"}
    assert check_keys(keys) == ()  # The conditions may still switch masking off.
    with pytest.raises(UserError, match="exclude each other"):
        clusterer_settings(keys)
    with pytest.raises(UserError, match=r"Did you mean ITSClustererParam\.maxSOTMUS"):
        check_keys({"ITSClustererParam.maxSOT": "1"})
