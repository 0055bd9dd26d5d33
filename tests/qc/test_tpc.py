"""The TPC's histograms against its tracks, and its verdict on healthy and on sick data."""

import functools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import uproot
from tpc_samples import tpc_sample

from o2flow.compute.cpu import CpuBackend
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.qc import run_file
from o2flow.qc.collector import Collector
from o2flow.qc.curves import key_figures, width_of
from o2flow.qc.page import render_page
from o2flow.qc.run_file import merge_runs, read_run, write_run
from o2flow.qc.trend import SUMS
from o2flow.qc.verdict import judge
from o2flow.simulation.tpc_scoring import score_tpc, tally_tpc
from o2flow.tpc.files.track_file import TrackEntry
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.drift import Drift
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions

EVENTS, NOMINAL = 120, {"current": -30_000}


@functools.cache
def tracked(velocity=Drift.velocity, corrects=True, **options):
    sample, tracker = tpc_sample(EVENTS, **NOMINAL | options), Tracker(CpuBackend())
    tracker.set_conditions(TrackingConditions(sample.field, Drift(velocity), sample.correction if corrects else None))
    return TrackEntry(Timing(0), tracker.track(sample.clusters)[0], sample.clusters.counts, None, sample.field.central)


def collect(*entries, truth=None):
    collector = Collector("run", truth)
    for number, entry in enumerate(entries):
        collector.add(None, tpc=replace(entry, timing=Timing(number, 32 * number, 7)))
    return collector.run


def verdict_on(*entries):
    verdict = judge(collect(*entries))
    return verdict.word, " ".join(each.text for each in verdict.reasons)


def changed(entry, change):
    change(table := Table.joined([entry.tracks.table]))
    return replace(entry, tracks=replace(entry.tracks, table=table))


def with_rows(*parts, factor=0):
    """Each row has a hundred times its clusters, as in a real timeframe."""
    counts = 100.0 * tracked().row_counts.reshape(SECTORS, ROWS_PER_SECTOR)
    counts = np.random.default_rng(1).poisson(np.broadcast_to(counts.mean(axis=0), counts.shape)).astype(float)
    for part in parts:
        counts[part] *= factor
    collector = Collector("run", None)
    collector.add(None, tpc=replace(tracked(), row_counts=None))
    collector.add_tpc_clusters(counts.astype(np.uint32).ravel())
    return judge(collector.run)


def test_the_histograms_are_those_of_the_tracks():
    run, table = collect(entry := tracked()), entry.tracks.table
    inner, dedx, is_long = table["inner"], table["dedx"]["total"][:, -1], table["clusters"] >= 60
    phi = (inner["alpha"] + np.arctan2(inner["y"], inner["x"])) % (2 * np.pi)
    is_c = np.where(table["sides"] == 3, table["outer"]["z"] < 0, table["sides"] == 2)
    sector, p = 18 * is_c + np.floor(phi * 9 / np.pi), np.hypot(1, inner["tgl"]) / np.abs(inner["q2pt"])
    values = {
        "tpc_pt": [1 / np.abs(inner["q2pt"])],
        "tpc_q2pt": [inner["q2pt"]],
        "tpc_eta_phi": [np.arcsinh(inner["tgl"]), phi],
        "tpc_phi_a": [phi[~is_c]],
        "tpc_phi_c": [phi[is_c]],
        "tpc_time0": [table["time0"]],
        "tpc_length_sector": [sector, table["clusters"]],
        "tpc_chi2_sector": [sector[is_long], (table["chi2"] / (2 * table["clusters"] - 5))[is_long]],
        "tpc_dedx_p": [each[is_long & (dedx > 0)] for each in (p, dedx)],
        "tpc_mip_sector": [each[is_long & (p > 0.4) & (p < 0.6) & (abs(inner["tgl"]) < 1)] for each in (sector, dedx)],
    }
    for name, columns in values.items():
        expected = run.histograms[name].copy().reset().fill(*columns).values(flow=True)
        # The kernels' logarithm moves a few tracks across an edge.
        assert np.abs(run.histograms[name].values(flow=True) - expected).sum() <= 0.01 * expected.sum() > 0, name
    assert key_figures(run)["TPC clusters on tracks"] == f"{len(entry.tracks.clusters) / entry.row_counts.sum():.1%}"
    display = run.facts.display.tpc
    assert display.tracks_in_time == np.count_nonzero(np.digitize(table["time0"], display.times) == 1) > 100


def test_the_figures_against_the_truth_are_the_scorers():
    class Truth:
        has_kinematics = True

        def tpc(self, _):
            return tpc_sample(EVENTS, **NOMINAL).truth

    run, score = collect(tracked(), truth=Truth()), score_tpc([tally_tpc(Truth().tpc(0), tracked().tracks)])

    assert run.entries("tpc_findable_pt") == run.entries("tpc_findable_eta") == score.findable
    assert run.entries("tpc_found_pt") / score.findable == pytest.approx(score.efficiency)
    assert run.entries("tpc_fake_pt") / score.tracks == pytest.approx(score.fake_rate)
    assert run.entries("tpc_clone_pt") / run.entries("tpc_found_pt") == pytest.approx(score.clone_rate)
    assert width_of(run, "tpc_residual_q2pt", (0.5, 2)) == pytest.approx(100 * score.q2pt_resolution, rel=0.05)
    assert judge(run).tpc.mip.width == pytest.approx(score.dedx_resolution, rel=0.25)


@pytest.mark.parametrize(
    "options", [{}, {"current": 12_000, "beam_x": 0.7, "beam_y": -0.7}, {"current": 0}, {"tpc_distortions": 3}]
)
def test_a_healthy_tpc_is_good_in_any_field_and_beam_however_often_it_comes(options):
    entry = tracked(**options)
    verdict = judge(run := collect(entry))

    assert verdict.word == "good"
    assert verdict.not_judged == ["TPC dE/dx"] * (not entry.bz)
    assert verdict.tpc.drift_length.position == pytest.approx(250, abs=1.2)
    assert judge(collect(*[entry] * 40)).word == "good"
    assert judge(collect(replace(entry, bz=np.nan))).word == "good"  # as in O2's file
    page = render_page([run])
    assert ("dE/dx against momentum" in page) == ("Transverse momentum" in page) == bool(entry.bz)
    assert "ITS" not in re.sub('href="data.*?"', "", page)
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall('id="(.*?)"', page))


def test_distortions_without_their_map_and_a_wrong_drift_velocity_are_told():
    word, reasons = verdict_on(tracked(corrects=False, tpc_distortions=3))
    assert word == "bad"
    assert re.search(r"miss the beam by 2\.\d cm on side A and \d\.\d cm on side C", reasons)

    verdict = judge(collect(tracked(velocity=0.98 * Drift.velocity)))
    assert (verdict.word, [each.name for each in verdict.reasons]) == ("doubtful", ["TPC drift"])
    assert json.loads(verdict.as_json())["tpc"]["drift_velocity_error"] == pytest.approx(-0.02, abs=0.004)
    assert "too low" in verdict.reasons[0].text


@pytest.mark.parametrize(
    ("parts", "factor", "word", "reason"),
    [
        ([], 0, "good", None),
        ([np.s_[21, 97:127]], 0, "doubtful", "Dead in the TPC: OROC2 of sector 21 (C03)."),
        ([np.s_[5, 10:13], np.s_[:, 70]], 0, "doubtful", ": row 70 of every sector; rows 10 to 12 of sector 5 (A05)."),
        ([np.s_[4], np.s_[7, 3]], 0.01, "doubtful", ": sector 4 (A04); row 3 of sector 7 (A07)."),
        ([np.s_[2, :60]], 0, "doubtful", "Dead in the TPC: rows 0 to 59 of sector 2 (A02)."),
        ([np.s_[:, :63]], 0, "bad", "Dead in the TPC: every IROC."),
        ([np.s_[18:]], 0, "bad", "Dead in the TPC: side C."),
        ([np.s_[9, 127:]], 0.4, "doubtful", "in places or at times: OROC3 of sector 9 (A09)."),
        ([np.s_[35, 151]], 5, "doubtful", "Hot in the TPC: row 151 of sector 35 (C17)."),
    ],
)
def test_dead_weak_and_hot_parts_are_named(parts, factor, word, reason):
    verdict = with_rows(*parts, factor=factor)
    assert verdict.word == word
    assert [each.text.endswith(reason) for each in verdict.reasons] == [True] * bool(reason), verdict.reasons


def test_a_dead_chamber_is_the_only_complaint_about_its_tracks():
    verdict = judge(collect(tracked(tpc_dead=("3:0-62",))))
    assert [each.text for each in verdict.reasons] == ["Dead in the TPC: IROC of sector 3 (A03)."]
    assert json.loads(verdict.as_json())["tpc"]["dead_rows"] == [[3, row] for row in range(63)]


def scaled(column, factor, sectors=18):
    def change(table):
        values = table["dedx"]["total"][:, -1] if column == "dedx" else table[column]
        values[table["inner"]["alpha"] % (2 * np.pi) < sectors * np.pi / 9] *= factor

    return changed(tracked(), change)


def test_lost_tracks_bad_fits_and_a_wrong_gain_are_told():
    healthy, barren = tracked(), replace(tracked(), tracks=TpcTracks())
    few = replace(healthy, tracks=TpcTracks(healthy.tracks.table[: len(healthy.tracks.table) // 10]))

    assert verdict_on(barren) == ("bad", "The TPC's clusters have given hardly any tracks in 1 of 1 timeframe.")
    assert verdict_on(*[healthy] * 11, barren)[0] == "doubtful"
    assert "of the TPC's clusters lie on tracks" in verdict_on(few)[1]
    half = replace(healthy, row_counts=2 * healthy.row_counts)
    assert "drops to 50% of the usual in timeframes 41 to 60" in verdict_on(*[healthy] * 40, *[half] * 20)[1]
    assert verdict_on(scaled("chi2", 3))[0] == "bad"
    assert "in sector 0 (A00); sector 18 (C00), as from" in verdict_on(scaled("chi2", 3, sectors=1))[1]
    assert re.search(r"gain is 3\d% too low", verdict_on(scaled("dedx", 0.7))[1])
    assert verdict_on(scaled("dedx", 0)) == ("doubtful", "The TPC's tracks have no dE/dx.")


def test_no_tracks_and_tracks_of_random_bits_give_a_page():
    noise = Table.of(np.random.default_rng(1).integers(0, 256, 3000 * TRACK.itemsize, np.uint8).view(TRACK))
    nothing = collect(TrackEntry(Timing(0), TpcTracks(), 0 * tracked().row_counts))
    damaged = collect(replace(tracked(), tracks=TpcTracks(noise)))

    assert judge(nothing).word == "too little data"
    assert "There are no TPC tracks." in render_page([nothing])
    assert damaged.entries("tpc_pt") == damaged.entries("tpc_length_sector") == 3000
    assert "TPC quality control" in render_page([damaged, nothing])


def test_joined_files_are_one_run(tmp_path):
    entries = tracked(), tracked(tpc_distortions=3)
    parts, whole = [tmp_path / f"{number}.root" for number in range(2)], collect(*entries)
    for number, (path, entry) in enumerate(zip(parts, entries, strict=True)):
        collector = Collector("run", None)
        collector.add(None, tpc=replace(entry, timing=Timing(number, 32 * number, 7)))
        write_run(path, collector.run)
    merge_runs(parts, tmp_path / "all.root", VERSION_ONLY)
    merged = read_run(tmp_path / "all.root")

    assert (merged.histograms, merged.facts) == (whole.histograms, whole.facts)
    assert judge(merged).as_json() == judge(whole).as_json()
    with uproot.open(tmp_path / "all.root") as file:
        assert (file["tpc_dedx_p"].classname, file["tpc_median_chi2"].classname) == ("TH2D", "TProfile")


def test_a_file_of_version_3_opens_and_joins_a_run_of_the_tpc(tmp_path, monkeypatch):
    old = Collector("old", None).run
    old.facts.timeframes = 1
    old.facts.trend.stretches = {5: (1, 7, 0, *[0] * (SUMS.index("tpc_timeframes") - 3))}
    with monkeypatch.context() as earlier:
        earlier.setattr(run_file, "QC_FORMAT", Format("its-qc", 3))
        write_run(tmp_path / "old.root", old, verdict=judge(collect()))
    old = read_run(tmp_path / "old.root")
    joined = old.joined_with(collect(tracked()))

    assert (old.detectors, joined.detectors) == (["ITS"], ["ITS", "TPC"])
    assert joined.facts.trend.columns()["tpc_tracks"].tolist() == [0, len(tracked().tracks.table)]
    assert key_figures(joined)["TPC tracks per timeframe"] == f"{len(tracked().tracks.table):,}"
