"""From clusters to AO2D.root: in one chain, as separate processes, and from file to file."""

import json
import re
from dataclasses import replace
from pipes import fail, shell, succeed

import numpy as np
import pytest
import uproot

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexFile
from o2flow.barrel.files.secondary_vertex_file import V0File, V0Writer
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.simulation.sample import SimulationOptions, write_sample

PRIMARY, SECONDARY = (f"o2flow-{name}-vertexing-workflow" for name in ("primary", "secondary"))
AOD, CCDB = "o2flow-aod-producer-workflow", "--condition-backend file://sample/ccdb"
READER = "o2flow-its-cluster-reader-workflow --input-dir sample"
VERTEX_FILES = ("o2_primary_vertex.root", "o2_secondary_vertex.root")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the results of `o2flow reco`."""
    root = tmp_path_factory.mktemp("vertexing")
    write_sample(root / "sample", SimulationOptions(timeframes=2, events=40, bz=4.9, beam_x=0.2, tpc_clusters=500))
    result = shell(root, "o2flow reco sample --write its-tracks,vertices,aod -o chain --report report")
    assert result.returncode == 0, result.stdout
    (root / "screen").write_text(result.stdout)
    return root


def tables(path):
    with AodFile(path) as file:
        return {
            f"{frame}/{table}/{branch}": values.tobytes()
            for frame in file.frames
            for table in file.tables(frame)
            for branch, values in file.read(frame, table).items()
        }


def columns(path, names=None):
    with uproot.open(path) as file:
        return {
            name: np.hstack(file["o2sim"][name].array(library="np")).tobytes() for name in names or file["o2sim"].keys()
        }


def test_the_tracker_hosts_the_chain_and_the_files_agree_with_the_summary(folder):
    report, log = json.loads((folder / "report").read_text()), (folder / "chain/o2flow-reco.log").read_text()
    (tracker,) = (device for device in report["devices"] if device["name"] == "its-tracker")
    with AodFile(folder / "chain/AO2D.root") as file:
        rows = {
            name: sum(len(file.read(frame, table, [branch])[branch]) for frame in file.frames)
            for name, table, branch in (
                ("collisions", "O2collision", "fPosZ"),
                ("V0s", "O2v0", "fV0Type"),
                ("ITS tracks", "O2mctracklabel", "fMcMask"),
            )
        }
        assert file.meta_data["DataType"] == "MC"

    assert rows.items() <= report["counts"].items() and min(rows.values()) > 5
    assert f"{rows['collisions']} collisions, {rows['V0s']} V0s" in (folder / "screen").read_text()
    assert {"primary vertices", "V0s", "AOD tables"} <= tracker["stage_ms"].keys()
    assert "Starting primary-vertexing" not in log
    assert sum(map(int, re.findall(r"Found (\d+) PVs, Time CPU/Real", log))) == rows["collisions"]
    shared = ["ITSTrack_collision", "ITSTrack_dcaXY", "PrimaryVertex_z"]
    assert columns(folder / "chain/o2trac_its.root", shared) == columns(folder / "chain" / VERTEX_FILES[0], shared)


def test_from_file_to_file_the_stages_give_the_chains_bits_in_their_own_processes(folder):
    (folder / "steps").mkdir()
    limit = "--configKeyValues ITSCATrackerParam.maxMemory=4000000"
    tracks, out = "--its-tracks-infile chain/o2trac_its.root", "--output-dir steps"
    log = succeed(folder, f"{PRIMARY} {tracks} {out} {CCDB} {limit} --root-layout o2 | {SECONDARY} {out} --threads 2")
    vertices = " ".join(f"--{kind}-vertex-infile steps/o2_{kind}_vertex.root" for kind in ("primary", "secondary"))
    succeed(folder, f"{AOD} {tracks} {vertices} {out} --truth sample --aod-writer-keep dangling --reco-pass 'a $b'")

    assert "Starting secondary-vertexing" in log and "Starting primary-vertex-reader" not in log
    assert tables(folder / "steps/AO2D.root") == tables(folder / "chain/AO2D.root")
    for name in VERTEX_FILES:
        expected = columns(folder / "chain" / name)
        assert columns(folder / "steps" / name, expected) == expected
    with AodFile(folder / "steps/AO2D.root") as file:
        assert file.meta_data["RecoPassName"] == "a $b"


def test_beside_the_tpc_and_in_slices_the_bits_are_the_same(folder):
    log = succeed(
        folder,
        f"{READER} | o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type disable-writer "
        "--infile sample/tpc-compclusters.root | "
        "o2flow-gpu-reco-workflow --input-type its-clusters,compressed-clusters --output-type its-tracks,clusters "
        f"--tracking-mode async --configKeyValues ITSCATrackerParam.maxFramesPerSlice=9 | {PRIMARY} "
        f"--disable-root-output | {SECONDARY} --disable-root-output | {AOD} --aod-writer-resfile beside {CCDB}",
    )

    assert "aod-producer-workflow runs in the process of gpu-reconstruction" in log and "slices of readout" in log
    assert tables(folder / "beside.root") == tables(folder / "chain/AO2D.root")


def test_a_dropped_timeframe_is_counted_and_gives_empty_tables(folder):
    (folder / "dropped").mkdir()
    with ClusterFile(folder / "sample/o2clus_its.root") as file, ClusterWriter(folder / "dropped/in.root") as writer:
        too_long = file.read(0)
        too_long.frames["orbit"][len(too_long.frames) // 2 :] += 700_000
        writer.write(too_long), writer.write(file.read(1))
    keys = "--configKeyValues ITSCATrackerParam.dropTFUponFailure=true"

    result = shell(folder, f"o2flow reco dropped/in.root --write its-tracks,aod -o dropped {CCDB} {keys}")
    again = shell(folder, f"{PRIMARY} --input-dir dropped --output-dir dropped {CCDB} --run")

    assert "2 read, 1 done, 1 dropped" in result.stdout and "the limit for vertexing" in result.stdout
    assert "2 read, 1 written, 1 dropped" in again.stdout
    with PrimaryVertexFile(folder / "dropped" / VERTEX_FILES[0]) as file:
        assert [file.read(entry).why_dropped for entry in (0, 1)] == ["the tracker has dropped it", None]
    with AodFile(folder / "dropped/AO2D.root") as file:
        assert [len(file.read(frame, "O2collision")["fPosZ"]) > 0 for frame in file.frames] == [False, True]


def test_a_timeframe_that_an_earlier_step_has_dropped_stays_dropped(folder):
    """Collisions without their V0s would lower every yield."""
    (folder / "marked").mkdir()
    with V0File(folder / "chain" / VERTEX_FILES[1]) as file, V0Writer(folder / "marked" / VERTEX_FILES[1]) as writer:
        writer.write(replace(first := file.read(0), v0s=first.v0s[:0], why_dropped="too dense"), 0)
        writer.write(file.read(1), 0)
    inputs = f"--input-dir chain --secondary-vertex-infile ../marked/{VERTEX_FILES[1]}"
    qc = f"o2flow-its-qc-workflow --page none --outfile marked/qc.root {CCDB}"

    result = shell(folder, f"{AOD} {inputs} --aod-writer-resdir marked/new/folder | {qc} --run")

    assert "2 read, 1 written, 1 dropped" in result.stdout and "has dropped it: too dense" in result.stdout
    assert "The reconstruction has dropped 1 of 2 timeframes" in result.stdout
    with AodFile(folder / "marked/new/folder/AO2D.root") as file:
        assert [file.rows(frame, "O2collision") > 0 for frame in file.frames] == [False, True]


def test_productions_lines_are_refused_for_what_the_its_cannot_give(tmp_path):
    sources = "ITS-TPC,ITS,MFT,TPC,FT0"
    log = fail(
        tmp_path,
        f"{PRIMARY} --vertexing-sources {sources} --vertex-track-matching-sources ITS --validate-with-ft0 "
        "--combine-source-devices --pipeline primary-vertexing:1,pvertex-track-matching:1 | "
        f"{SECONDARY} --vertexing-sources {sources} --threads 8 --lumi-type 1 --disable-strangeness-tracker | "
        f"{AOD} --info-sources {sources} --aod-writer-resmode UPDATE --thin-tracks --propagate-tracks {CCDB}",
    )

    assert re.findall(r": (--.*) is not supported", log) == [
        *("--validate-with-ft0", "--vertexing-sources ITS-TPC", "--vertexing-sources ITS-TPC,TPC"),
        *("--propagate-tracks", "--info-sources ITS-TPC,MFT,TPC,FT0"),
    ]
