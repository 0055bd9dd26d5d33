"""Histogram files that were joined, by the farm or as ROOT 6.40's hadd does it."""

import json
from collections import defaultdict
from dataclasses import asdict, replace

import numpy as np
import pytest
import uproot
from hist import Hist

from o2flow.errors import UserError
from o2flow.framework.processes.overview import DeviceTimes, Overview
from o2flow.io.provenance import VERSION_ONLY
from o2flow.qc.curves import CURVES, key_figures
from o2flow.qc.facts import Facts
from o2flow.qc.page import render_page
from o2flow.qc.run import Run
from o2flow.qc.run_file import merge_runs, read_run, write_run


def make_run(label, run_number, timeframes, tracks, fakes, milliseconds):
    overview = Overview((DeviceTimes("its-tracker", 1, timeframes, milliseconds, {"cells": milliseconds / 2}),), ())
    run = Run(Facts(label, "0.2.0", (run_number,), timeframes, timeframes // 3, timeframes, overview=overview))
    for name, count in ("pt", tracks), ("judged_pt", tracks), ("fake_pt", fakes), ("vertex_z", tracks // 10):
        run.histograms[name].fill(np.ones(count))
    run.histograms["tpc_clusters"].values()[0, 0] = 7 * timeframes
    return run


A, B = make_run("a", 5, 1, 100, 10, 8.0), make_run("b", 4, 3, 700, 14, 4.0)
FIGURES_OF_BOTH = {
    "timeframes": "4",
    "dropped": "1",
    "tracks per timeframe": "200",
    "vertices per timeframe": "20.0",
    "fake rate": "3.00%",
    "TPC clusters per timeframe": "7",
}


def write_version_1(path, run):
    facts = {name: value for name, value in asdict(run.facts).items() if name not in ("tracker", "trend")}
    with uproot.recreate(path) as file:
        file["o2flow_format"], file["facts"] = "its-qc 1", json.dumps(facts)
        file.update({name: each for name, each in run.histograms.items() if run.entries(name)})
        fakes = CURVES["fake_rate_pt"](run)
        file["fake_rate_pt"] = Hist(fakes.axis, data=np.nan_to_num(fakes.values))


@pytest.fixture
def hadd(tmp_path):
    def join(*parts, kept=None):
        """`kept` has the parts whose strings remain; a merge in steps repeats some, and rootcp leaves one."""
        strings, histograms = [], defaultdict(list)
        for write, run in parts:
            write(tmp_path / "part.root", run)
            with uproot.open(tmp_path / "part.root") as file:
                strings.append({name: str(file[name]) for name in ("o2flow_format", "facts")})
                for name, each in file.items(filter_classname="TH*", cycle=False):
                    histograms[name].append(each.to_hist())
        with uproot.recreate(tmp_path / "joined.root") as file:
            for number in kept or range(len(parts)):
                file.update(strings[number])
            file.update({name: sum(each[1:], each[0]) for name, each in histograms.items()})
        return read_run(tmp_path / "joined.root")

    return join


def known_figures(run):
    return {name: value for name, value in key_figures(run).items() if value}


@pytest.mark.parametrize("write_a", [write_run, write_version_1])
@pytest.mark.parametrize("write_b", [write_run, write_version_1])
def test_joined_files_give_the_figures_of_both_runs(hadd, write_a, write_b):
    run = hadd((write_a, A), (write_b, B))

    assert known_figures(run) == FIGURES_OF_BOTH
    assert (run.facts.label, run.facts.run_numbers) == ("a + b", (4, 5))
    assert run.facts.overview.devices == (DeviceTimes("its-tracker", 1, 4, 5.0, {"cells": 2.5}),)


@pytest.mark.parametrize("write", [write_run, write_version_1])
def test_a_file_alone_or_joined_with_its_copy_keeps_its_means(hadd, write):
    assert hadd((write, A)) == A
    assert known_figures(hadd((write, A), (write, A))) == known_figures(A) | {"timeframes": "2"}


@pytest.mark.parametrize(("kept", "run_numbers"), [((0, 0, 1), (4, 5)), ((1,), ())])
def test_repeated_or_lost_facts_change_no_figure_and_are_refused_in_version_1(hadd, kept, run_numbers):
    run = hadd((write_run, A), (write_run, B), kept=kept)
    assert (known_figures(run), run.facts.run_numbers) == (FIGURES_OF_BOTH, run_numbers)
    with pytest.raises(UserError, match=r"joined from files of o2flow 0\.2.* number of timeframes is unknown"):
        hadd((write_version_1, A), (write_version_1, B), kept=kept)


def test_a_joined_file_remembers_its_trackers(hadd):
    theirs = replace(B, facts=replace(B.facts, tracker="O2"))
    facts = hadd((write_run, A), (write_run, theirs)).facts
    assert (facts.tracker, facts.has_o2s_tracks, A.facts.has_o2s_tracks) == ("o2flow + O2", True, False)


def test_the_farm_joins_as_hadd_does(hadd, tmp_path):
    parts = [tmp_path / "a.root", tmp_path / "b.root"]
    write_version_1(parts[0], A)
    write_run(parts[1], B)
    merge_runs(parts, tmp_path / "farm.root", VERSION_ONLY)

    assert read_run(tmp_path / "farm.root") == hadd((write_run, A), (write_run, B))


def test_the_sums_of_the_stored_curves_give_the_rate_of_both_runs(tmp_path):
    sums = entries = 0
    for run in A, B:
        write_run(tmp_path / "qc.root", run)
        with uproot.open(tmp_path / "qc.root") as file:
            profile, curve = file["fake_rate_pt"], CURVES["fake_rate_pt"](run)
            (filled,) = np.flatnonzero(profile.counts())
            assert profile.errors()[filled] == pytest.approx((curve.high - curve.low)[filled] / 2)
            sums += profile.values()[filled] * profile.counts()[filled]
            entries += profile.counts()[filled]
    assert sums / entries == pytest.approx(3)


def test_the_page_of_many_runs_counts_them_and_shows_no_times_of_different_workflows(hadd):
    runs = [make_run(f"r{number}", number, 1, 0, 0, 1.0) for number in range(1, 13)]
    runs[-1].facts.overview = replace(runs[-1].facts.overview, devices=())
    for run in runs:
        run.histograms["tpc_clusters"].reset()

    page = render_page([hadd(*((write_run, run) for run in runs))])

    assert "ITS quality control: r1 + r2 + r3 + …<" in page
    assert "9, 10 and 2 more." in page
    assert "its-tracker" not in page
