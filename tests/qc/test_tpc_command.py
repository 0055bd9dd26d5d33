"""o2flow-its-qc-workflow behind the TPC's tracker, with the ITS and without, and on their files."""

import json
import re
from dataclasses import replace
from pipes import fail, succeed

import numpy as np
import pytest

from o2flow.devices.qc.track_files import file_entries, has_tpc_tracks, timeframes_of, tpc_entries
from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.root_layout import RootLayout
from o2flow.qc.run_file import read_run
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.files import track_file
from o2flow.tpc.files.track_file import TrackWriter

QC = "o2flow-its-qc-workflow"
ITS = "o2flow-its-cluster-reader-workflow | o2flow-its-reco-workflow --clusters-from-upstream"
TPC = "o2flow-tpc-reco-workflow --input-type clusters --output-type tracks"


def inputs_of(run):
    return {data for link in run.facts.overview.links if link.consumer == "its-qc" for data in link.data}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("qc")
    write_sample(directory, SimulationOptions(timeframes=2, events=40, tpc=True, current=-30_000))
    assert "ITS QC verdict: good" in succeed(directory, f"{ITS} | {TPC} | {QC} --truth .")
    return directory


def test_the_page_has_both_detectors_and_their_files_give_the_same_histograms(finished):
    files = "--infile o2trac_its.root --tpc-tracks-infile tpctracks.root --truth ."
    succeed(finished, f"{QC} {files} --page none --outfile later.root")
    in_pipe, later = read_run(finished / "its-qc.root"), read_run(finished / "later.root")
    page, display = (finished / "its-qc.html").read_text(), in_pipe.facts.display

    assert later.histograms == in_pipe.histograms
    assert (later.facts.trend, later.facts.display) == (in_pipe.facts.trend, display)
    assert in_pipe.entries("tpc_found_pt") > 0.9 * in_pipe.entries("tpc_findable_pt") > 0
    assert in_pipe.facts.tpc_timeframes == 2
    assert "TPC/CLUSTERNATIVE/36" not in inputs_of(in_pipe)
    for text in "ITS and TPC quality control", "ITS tracks per timeframe", "dE/dx against momentum", "Clone rate":
        assert text in page
    assert re.search(r"ITS tracks and its \d+ TPC tracks", page)
    # The two detectors show the same particles.
    its, tpc = (np.array(each.tracks["tgl"]) for each in (display, display.tpc))
    is_stiff = (np.array(display.tracks["pt"]) > 0.3) & (np.abs(its) < 1)
    assert np.median(np.abs(its[is_stiff, None] - tpc).min(axis=1)) < 0.005


def test_the_tpc_alone_gives_its_page_from_the_tracks_table_and_compares_with_o2(finished, tmp_path, monkeypatch):
    ours = list(tpc_entries(finished / "tpctracks.root", None))
    monkeypatch.setattr(Format, "labels", lambda *_: {})  # as in O2's own file
    with TrackWriter(theirs := finished / "theirs.root", layout=RootLayout.O2) as writer:
        for entry in ours:
            writer.write(entry)
    monkeypatch.undo()
    outputs = f"--output-dir {tmp_path} --verdict verdict.json"
    log = succeed(finished, f"{TPC} --disable-root-output | {QC} {outputs} --overlay theirs.root")
    run, page = read_run(tmp_path / "its-qc.root"), (tmp_path / "its-qc.html").read_text()

    assert "TPC QC verdict: good" in log
    assert len(set(re.findall(r"(?:TPC QC|Overlaid, O2): (.*TPC tracks.*)", log))) == 1
    assert "TPC quality control: o2flow against O2" in page
    assert 'id="chips"' not in page
    assert run.histograms["tpc_dedx_p"] == read_run(finished / "its-qc.root").histograms["tpc_dedx_p"]
    assert not {data for data in inputs_of(run) if "CLUS" in data}
    assert json.loads((tmp_path / "verdict.json").read_text())["tpc"]["dead_rows"] == []
    assert [has_tpc_tracks(each) for each in (theirs, finished / "o2trac_its.root")] == [True, False]

    monkeypatch.setattr(track_file, "_ROW_COUNTS", "absent")  # O2's indices count from the start of their rows.
    for one, other in zip(tpc_entries(theirs, None), ours, strict=True):
        assert np.array_equal(one.tracks.clusters, other.tracks.clusters)
    write_sample(tmp_path / "other", SimulationOptions(events=3, tpc=True))
    assert [each.row_counts for each in tpc_entries(theirs.rename(tmp_path / "other/x.root"), None)] == [None, None]


def test_files_that_do_not_belong_together_are_refused(finished, tmp_path):
    write_sample(tmp_path, SimulationOptions(events=3, tpc=True))
    first, second = tpc_entries(finished / "tpctracks.root", None)

    def joined(*tpc):
        return list(timeframes_of(file_entries(finished / "o2trac_its.root", None), iter(tpc)))

    with pytest.raises(UserError, match="the TPC's tracks end after 1 timeframe"):
        joined(first)
    with pytest.raises(UserError, match="entry 1 is timeframe 1 of the ITS's tracks, but 0"):
        joined(first, replace(second, timing=first.timing))
    with pytest.raises(UserError, match="was not made from the clusters of"):
        list(tpc_entries(finished / "tpctracks.root", tmp_path / "tpc-native-clusters.root"))
    refusal = fail(finished, f"{QC} --infile tpctracks.root --tpc-tracks-infile tpctracks.root --output-dir {tmp_path}")
    assert "--tpc-tracks-infile goes with a file of ITS tracks" in refusal
