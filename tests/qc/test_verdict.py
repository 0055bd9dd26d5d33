"""The verdict on healthy and on sick data."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import uproot
from its_faults import only, random_pixels, with_pixels
from its_runs import settings_of, simulated

from o2flow.barrel.chain import find_vertices
from o2flow.compute.cpu import CpuBackend
from o2flow.io.provenance import VERSION_ONLY
from o2flow.its.files.pixel_maps import PixelMap
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import Annotations
from o2flow.its.tracker import Tracker
from o2flow.qc.collector import Collector, Detector
from o2flow.qc.curves import CURVES
from o2flow.qc.filling import Geometry
from o2flow.qc.kinematics import field_of
from o2flow.qc.page import merge_pages, render_page
from o2flow.qc.peaks import K0S
from o2flow.qc.run_file import merge_runs, read_run, write_run
from o2flow.qc.staves import FIRST_CHIPS, FIRST_STAVES, STAVE_OF_CHIP
from o2flow.qc.verdict import judge

BACKEND = CpuBackend()


def sample(**options):
    return simulated(**{"events": 200, "timeframes": 4, "seed": 2, **options})


def reconstruct(conditions, timeframes, beam_type="pp"):
    tracker = Tracker(BACKEND, settings_of({}, beam_type))
    tracker.set_conditions(conditions)
    done, notes = [], Annotations(bz=np.array([conditions.bz], np.float32))
    for number, clusters in enumerate(timeframes):
        result = tracker.run(clusters)[0]
        entry = TrackEntry(number, int(clusters.frames["orbit"][0]), 7, result, None, notes)
        done.append((entry, clusters, None, find_vertices(BACKEND, result, conditions.bz)))
    return done


@functools.cache
def healthy(**options):
    made = sample(**options)
    return reconstruct(made.conditions, [each.clusters for each in made.timeframes], options.get("beam_type", "pp"))


def collect(timeframes, chips=None, off=()):
    collector, conditions = Collector("run", None), sample().conditions
    geometry = Geometry(conditions.chips if chips is None else chips, conditions.dictionary)
    collector.detector = Detector(geometry, PixelMap(np.zeros(0, np.uint64), np.array(off, np.uint16)))
    for timeframe in timeframes:
        collector.add(*timeframe)
    return collector.run


def said(run):
    verdict = judge(run)
    return verdict.word, " ".join(each.text for each in verdict.reasons)


def stave(layer, number):
    return np.flatnonzero(FIRST_STAVES[layer] + number == STAVE_OF_CHIP)


def without(chips, timeframe):
    return only(sample(), ~np.isin(sample().timeframes[timeframe].clusters.compact["chip"], chips), timeframe)


def test_healthy_data_is_good_with_its_peak_in_place_and_honest_residuals():
    run = collect(healthy())
    verdict = judge(run)

    assert (verdict.word, verdict.reasons) == ("good", [])
    peak = verdict.peaks[K0S]
    assert abs(peak.position - K0S.mass) < 3 * peak.position_error < 0.005
    assert 0.7 < peak.decays / run.entries("mass_k0s") < 1.05
    for axis in "yz":
        assert np.abs(CURVES[f"layer_pull_width_{axis}"](run).values - 1).max() < 0.15
    soft, *_, stiff = CURVES["dca_width_xy"](run).values[:8]
    assert soft > 150 > 40 > stiff > 15
    assert any("too few clusters to tell" in each.text for each in verdict.checks if each.grade == "not judged")


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"beam_type": "PbPb", "events": 2, "bz": 2.0, "beam_x": 0.7, "beam_y": -0.7}, "good"),
        ({"bz": 0.0, "timeframes": 1}, "good"),
        ({"events": 3}, "too little data"),
        ({"events": 0}, "too little data"),
    ],
)
def test_other_healthy_data_raises_no_alarm(options, word):
    run = collect(healthy(**options))
    assert said(run)[0] == word
    assert f'<meta name="o2flow-verdict" content="{word}">' in render_page([run, collect(healthy())])


def test_a_timeframe_that_comes_again_and_again_makes_no_chance_a_fault():
    run = collect(healthy()[:1])
    run.histograms["chip_clusters"].values()[9000] += 100
    for _ in range(8):
        run = run.joined_with(run)
    verdict = judge(run)

    assert verdict.dispersion == pytest.approx(256, rel=0.3)
    assert [each.text[:30] for each in verdict.reasons] == ["Hot: L5_12 chip 168 (ID 9000),"]


def test_the_kernels_count_as_numpy_does():
    (entry, clusters, *_), run = healthy()[0], collect(healthy()[:1])
    inner, has = entry.reconstruction.tracks["inner"], entry.reconstruction.track_clusters >= 0
    values = {
        "pt": 1 / np.abs(inner["q2pt"]),
        "q2pt": inner["q2pt"],
        "eta": np.arcsinh(inner["tgl"]),
        "phi": (inner["alpha"] + np.arcsin(inner["snp"])) % (2 * np.pi),
        "chi2": entry.reconstruction.tracks["chi2"] / (2 * has.sum(axis=1) - 5),
        "clusters": has.sum(axis=1),
        "chip_clusters": clusters.compact["chip"],
    }
    for name, each in values.items():
        expected = run.histograms[name].copy().reset().fill(each).values(flow=True)
        assert np.abs(run.histograms[name].values(flow=True) - expected).sum() <= 4, name  # A few lie on an edge.
    assert np.array_equal(run.histograms["cluster_sizes"].values().sum(axis=1), has.sum(axis=0))
    assert field_of(replace(entry, annotations=Annotations())) == pytest.approx(-5, rel=0.01)


def test_wild_values_only_land_beyond_the_axes():
    entry, clusters, _, vertexing = healthy()[0]
    result, rng = entry.reconstruction, np.random.default_rng(1)
    tracks, associations, compact = (
        each[np.arange(len(each))] for each in (result.tracks, vertexing.associations, clusters.compact)
    )
    for table in tracks["inner"], associations, compact:
        for block in table.blocks():
            block[:, ::2] = rng.integers(0, np.iinfo(block.dtype).max, block[:, ::2].shape)
    used = np.where(rng.random(result.track_clusters.shape) < 0.05, 2**31 - 1, result.track_clusters).astype(np.int32)
    entry = replace(entry, reconstruction=replace(result, tracks=tracks, track_clusters=used))

    run = collect([(entry, replace(clusters, compact=compact), None, replace(vertexing, associations=associations))])

    assert (run.entries("eta_phi"), run.entries("chip_clusters")) == (len(tracks), len(compact))
    assert "</html>" in render_page([run])


def test_dead_and_hot_parts_are_named_and_told_from_those_of_the_dead_map():
    module, chip, known = stave(3, 20)[14:28], stave(1, 2)[4], stave(0, 3)[5]
    hot = random_pixels(sample(), np.random.default_rng(1), [stave(5, 12)[168]], 1)
    lost = [*stave(4, 5), *stave(6, 0)[98:], *module, chip, known]
    timeframes = [(each[0], with_pixels(without(lost, n), lambda _: hot)[0]) for n, each in enumerate(healthy())]

    verdict = judge(collect(timeframes, off=[known]))

    assert verdict.word == "doubtful"
    dead, too_hot = (each.text for each in verdict.reasons if each.name.endswith("chips"))
    assert dead == (
        "Dead, and not in the dead map: stave L4_05; L6_00 half-stave 1 (chips 98 to 195); "
        "L3_20 module 1 (chips 14 to 27); L1_02 chip 4 (ID 130)."
    )
    assert too_hot.startswith("Hot: L5_12 chip 168 (ID 9000), with ")
    assert ("dead chips", "good", "Off, as the dead map says: L0_03 chip 5 (ID 32).") in verdict.checks
    assert json.loads(verdict.as_json())["chips"] == {"dead": sorted(lost[:-1]), "known_dead": [known], "hot": [9000]}


def test_a_dead_layer_is_bad_and_not_taken_for_a_misaligned_one():
    word, reasons = said(collect(reconstruct(sample().conditions, [without(np.arange(FIRST_CHIPS[1]), 0)])))
    assert word == "bad"
    assert reasons.startswith("Dead, and not in the dead map: layer 0.")
    assert "Misaligned" not in reasons


@pytest.mark.parametrize(
    ("chips", "axis", "microns", "name", "way"),
    [
        *((np.arange(*FIRST_CHIPS[layer : layer + 2]), 2, 40, f"layer {layer}", "z") for layer in range(7)),
        *((np.arange(*FIRST_CHIPS[layer : layer + 2]), 0, 40, f"layer {layer}", "rφ") for layer in (0, 1, 2, 4)),
        (stave(2, 7), 2, 30, "stave L2_07", "z"),
        (stave(5, 30), 2, 200, "stave L5_30", "z"),
    ],
)
def test_a_shifted_part_is_named_with_its_shift(chips, axis, microns, name, way):
    geometry = sample().conditions.chips.copy()
    geometry["to_global"][chips, axis, 3] += microns * 1e-4
    start, _, rest = said(collect(healthy(), geometry))[1].partition(" is off by about ")
    assert start == f"Misaligned: {name}"
    assert int(rest.split()[0]) == pytest.approx(microns, rel=0.2)
    assert rest.split()[3] == f"{way}."


def test_a_layer_that_the_tracker_cannot_follow_is_misaligned():
    geometry = sample().conditions.chips.copy()
    geometry["to_global"][FIRST_CHIPS[1] : FIRST_CHIPS[2], 2, 3] += 0.025
    timeframes = reconstruct(replace(sample().conditions, chips=geometry), [sample().timeframes[0].clusters])
    word, reasons = said(collect(timeframes, geometry))
    assert (word, reasons[:20]) == ("bad", "Misaligned: layer 1 ")


@pytest.mark.parametrize(
    ("factor", "timeframes", "cause"), [(1.1, 3, "% too large"), (0.4, 1, "2.0 kG, is far too small")]
)
def test_a_wrong_field_is_bad(factor, timeframes, cause):
    conditions = replace(sample().conditions, bz=-5 * factor)
    word, reasons = said(collect(reconstruct(conditions, [each.clusters for each in sample().timeframes[:timeframes]])))
    assert word == "bad"
    assert cause in reasons


def test_a_beam_that_moves_and_a_layer_that_fails_for_a_while_are_placed_in_time():
    moved = reconstruct(sample().conditions, [sample(beam_y=0.02).timeframes[3].clusters])
    blind = reconstruct(sample().conditions, [without(np.arange(*FIRST_CHIPS[4:6]), 1)])

    word, reasons = said(collect([healthy()[0], *blind, healthy()[2], *moved]))

    assert word == "doubtful"
    move = reasons.partition("The beam moves by +")[2]
    assert int(move.split()[0]) == pytest.approx(200, abs=15)
    assert "µm in y, in timeframe 4 of 4" in move
    assert "The yield drops in timeframe 2 of 4" in reasons
    assert "layer 4 to 0%" in reasons


def test_merged_parts_give_the_file_and_the_page_of_a_serial_run(tmp_path):
    serial, parts = collect(healthy()), [tmp_path / "a.root", tmp_path / "b.root"]
    write_run(parts[0], collect(healthy()[:1]))
    write_run(parts[1], collect(healthy()[1:]))

    merge_runs(parts, tmp_path / "all.root", VERSION_ONLY)
    merge_pages(parts, tmp_path / "all.html", VERSION_ONLY)

    assert read_run(tmp_path / "all.root") == serial
    assert (tmp_path / "all.html").read_text(encoding="utf-8") == render_page([serial])
    with uproot.open(tmp_path / "all.root") as file:
        assert file["verdict"] == judge(serial).as_json()
