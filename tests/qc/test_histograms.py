"""The QC's histograms against the scorer, and their file."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from o2flow.compute.backends import open_backend
from o2flow.errors import UserError
from o2flow.io.junit import FAILED, PASSED, SKIPPED, Case, read_junit, to_junit
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import empty_reconstruction
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.qc.collector import Collector
from o2flow.qc.curves import core_width, key_figures, width_of
from o2flow.qc.page import render_page
from o2flow.qc.run import PULLS
from o2flow.qc.run_file import read_run, write_run
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.sample_truth import SampleTruth
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.truth import write_truth
from o2flow.track.helix import arcs


def reconstruct(**options):
    sample = simulate(SimulationOptions(**{"timeframes": 2, "events": 150, **options}))
    tracker = Tracker(open_backend("cpu"), make_settings("async", "pp", {}))
    tracker.set_conditions(sample.conditions)
    return sample.truth, [tracker.run(timeframe.clusters)[0] for timeframe in sample.timeframes]


def collect(truth, results):
    with tempfile.TemporaryDirectory() as folder:
        if truth:
            write_truth(path := Path(folder, "truth.npz"), truth)
        collector = Collector("run", truth and SampleTruth(path))
    for number, result in enumerate(results):
        collector.add(TrackEntry(number, 0, 0, result, None))
    return collector.run


@pytest.fixture(scope="module")
def nominal():
    return reconstruct()


def test_the_figures_are_the_scorers(nominal):
    run, score = collect(*nominal), score_tracks(*nominal)

    assert run.entries("pt") == run.entries("eta_phi") == run.entries("judged_pt") == score.tracks
    assert run.entries("findable_pt") == run.entries("findable_eta") == score.long_particles
    assert run.entries("found_pt") / score.long_particles == score.efficiency
    assert run.entries("fake_pt") == score.tracks - score.good_tracks > 0
    assert width_of(run, "residual_q2pt", (0.5, 2)) == pytest.approx(100 * score.pt_resolution, rel=0.01)
    assert run.histograms["layers"].sum() == sum((each.track_clusters >= 0).sum() for each in nominal[1])
    assert 10 < width_of(run, "residual_vertex_z") < 100


@pytest.mark.parametrize("options", [{}, {"bz": 2.0, "beam_x": 0.3, "beam_y": -0.2}])
def test_pulls_have_a_width_near_1_in_any_field_and_beam(options):
    run = collect(*reconstruct(**options))
    for name in PULLS:
        pull = run.histograms[f"pull_{name}"]
        assert 0.9 < width_of(run, f"pull_{name}") < 1.15, name
        assert abs(np.average(pull.axes[0].centers, weights=pull.values())) < 0.1, name


def test_a_drawn_track_ends_at_its_outermost_cluster(nominal):
    tracks = nominal[1][0].tracks
    helices, lengths = arcs(tracks["inner"], tracks["outer"])
    end, outer = helices.advanced(lengths), tracks["outer"]
    assert np.allclose(end.x * np.cos(outer["alpha"]) + end.y * np.sin(outer["alpha"]), outer["x"], atol=1e-3)
    assert np.median(np.abs(end.z - outer["z"])) < 0.2


def test_later_passes_of_a_loop_meet_the_same_truth_and_another_sample_is_refused(nominal):
    truth, results = nominal
    assert collect(truth, results * 2).entries("found_pt") == 2 * collect(truth, results).entries("found_pt")
    with pytest.raises(UserError, match="clusters that the sample does not have"):
        collect(truth, results[::-1])


def test_the_file_gives_back_the_run_and_has_roots_histograms(nominal, tmp_path):
    run = collect(*nominal)
    write_run(tmp_path / "qc.root", run)
    again = read_run(tmp_path / "qc.root")

    assert again.facts == run.facts
    assert again.histograms == run.histograms
    with uproot.open(tmp_path / "qc.root") as file:
        assert (file["pt"].classname, file["eta_phi"].classname) == ("TH1D", "TH2D")
        assert np.allclose(file["pt"].axis().edges(), np.geomspace(0.02, 20, 41))
        assert file["eta"].axis().member("fTitle") == "#eta"
        assert np.array_equal(file["eta_phi"].values(flow=True), run.histograms["eta_phi"].values(flow=True))
        statistics = [file["clusters"].member(name) for name in ("fEntries", "fTsumw", "fTsumwx")]
        assert statistics == [run.entries("pt"), run.entries("pt"), run.histograms["layers"].sum()]
        checksums = [
            file.file.streamer_named(name).member("fCheckSum") for name in ("TH1D", "TH2D", "TProfile", "TAxis")
        ]
        assert checksums == [4189148831, 2142929648, 1273884244, 1514761840]  # ROOT's
        efficiency = 100 * file["found_pt"].values()[5] / file["findable_pt"].values()[5]
        assert file["efficiency_pt"].values()[5] == pytest.approx(efficiency)


def test_a_page_is_made_without_a_field_and_without_tracks(nominal):
    truth, results = reconstruct(bz=0.0, events=10)
    empty = collect(None, [empty_reconstruction(results[0].track_frames, 7)])

    assert key_figures(empty)["tracks per timeframe"] == "0"
    assert "There are no tracks." in render_page([empty])
    both = render_page([collect(truth, results), empty])
    for text in "Efficiency against pT", "run: there is no truth", "differ in their number of timeframes":
        assert text in both
    assert "O2" not in re.sub('href="data.*?"', "", both)


def test_a_width_is_half_the_central_68_percent():
    edges = np.linspace(-5, 5, 101)
    counts, _ = np.histogram(np.random.default_rng(1).normal(1, 0.7, 100_000), edges)
    assert core_width(np.pad(counts, 1), edges) == pytest.approx(0.7, rel=0.01)
    assert np.isnan(core_width(np.array([0, *counts, 100_000]), edges))


_TEXT = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn")), max_size=20)


@given(st.lists(st.builds(Case, _TEXT, _TEXT, st.sampled_from([PASSED, FAILED, SKIPPED]), _TEXT), max_size=5))
def test_junit_files_keep_any_text(tmp_path_factory, cases):
    cases = [replace(case, seconds=1.25, figures={"maxmem": 3.5}) for case in cases]
    path = tmp_path_factory.getbasetemp() / "junit.xml"
    path.write_bytes(to_junit("suite", cases))
    assert read_junit(path) == cases


def test_control_characters_are_spelt_out_in_a_junit_file(tmp_path):
    text = "<b>&\x1b[31m\0\r\n\tµ\udcff"
    (tmp_path / "junit.xml").write_bytes(to_junit("suite", [Case("group", text, FAILED, text, text)]))

    (case,) = read_junit(tmp_path / "junit.xml")

    assert case.name == case.message == case.details == "<b>&\\x1b[31m\\x00\\r\n\tµ\\udcff"
