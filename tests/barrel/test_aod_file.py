"""AO2D.root, as uproot and our own reader see it."""

import re
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import uproot
from random_results import FRAME_LENGTH, random_results, random_truth, rows_of

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.records import AodEntry
from o2flow.barrel.aod.schema import AOD_FORMAT
from o2flow.barrel.aod.tables import tables_of, upc_spans
from o2flow.barrel.aod.writer import AodWriter, merge_aods
from o2flow.barrel.its_tracks import BC_MICROSECONDS, FrameClock
from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.io.cut_files import CutFileWarning
from o2flow.io.formats import Format
from o2flow.io.kinds import is_own_file
from o2flow.io.provenance import Provenance
from o2flow.io.root.writer import RootWriter
from o2flow.io.stored_provenance import read_provenance
from o2flow.its.records import FRAME, FrameFlag

RUN, ORBIT = 544_013, 2**32 - 64
START, NUMBER, CROSSING = ORBIT * 3564, RUN * 2**32 + ORBIT, 1000 * BC_MICROSECONDS
RESULTS = random_results(tracks=700, vertices=6)
TREES = """bc_001 bcflag collision_001 track_iu trackcov_iu trackextra_002 ambiguoustrack v0_002 origin ft0 fv0a fdd_001
    zdc_001 cascade_001 trackedcascade flowtimeframe flowtrack flowv0"""


def entry_of(results=RESULTS, **more):
    return replace(AodEntry(7, ORBIT, RUN, rows_of(CpuBackend(), results), -5.0), **more)


def written(path, *entries, **options):
    with AodWriter(path, **options) as writer:
        for entry in entries:
            writer.write(entry)
    return path


def all_of(path):
    with AodFile(path) as file:
        return {frame: {name: file.read(frame, name) for name in file.tables(frame)} for frame in file.frames}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """One of its collisions comes before the timeframe."""
    entry = entry_of(generated=random_truth(RESULTS, START + np.array([-30, 700])))
    path = written(tmp_path_factory.mktemp("aod") / "AO2D.root", entry, meta_data={"RecoPassName": "äpass1"})
    return entry, path, all_of(path)[f"DF_{NUMBER}"]


def test_uproot_reads_the_same_from_every_tree_that_o2physics_opens(simulated):
    _, path, tables = simulated

    with uproot.open(path) as file, AodFile(path) as ours:
        trees, meta_data = ours.tables(f"DF_{NUMBER}"), ours.meta_data
        assert file.classname_of("metaData") == "TMap"
        for name, tree in trees.items():
            for branch, values in file[f"DF_{NUMBER}/{tree}"].arrays(how=dict).items():
                assert ak.ravel(values).tolist() == tables[name][branch].ravel().tolist(), (tree, branch)
    mc_trees = "mccollision_001 mcparticle_001 mctracklabel mccollisionlabel"
    assert set(trees.values()) == {f"O2{name}" for name in f"{TREES} {mc_trees}".split()}
    assert (meta_data["DataType"], meta_data["Run"], meta_data["RecoPassName"]) == ("MC", "3", "äpass1")
    assert is_own_file(path, AOD_FORMAT.name)


def test_the_branches_hold_the_rows_and_o2s_values_for_what_is_absent(simulated):
    entry, _, tables = simulated
    tracks, v0s, extra = entry.rows.tracks, entry.rows.v0s, tables["O2trackextra"]

    assert (tables["O2track_iu"]["fSigned1Pt"] == tracks["q2pt"]).all()
    assert (tables["O2trackcov_iu"]["fRhoTglZ"] == tracks["correlations"][:, 4].view(np.int8)).all()
    assert (tables["O2collision"]["fCovXZ"] == entry.rows.collisions["cov"][:, 3]).all()
    assert (tables["O2flowtrack"]["fSigmaDcaZ2"] == tracks["dca_cov"][:, 2]).all()
    assert (tables["O2v0"]["fIndexTracks_Neg"] == v0s["negative"]).all()
    assert (tables["O2flowv0"]["fPyPos"] == v0s["positive_py"]).all()
    assert len(tables["O2flowv0"]) + len(tables["O2v0"]) == v0s.dtype.itemsize // 4
    assert extra["fTPCSignal"].tolist() == extra["fTOFChi2"].tolist() == [-999] * len(tracks)
    assert extra["fTPCNClsFindable"].tolist() == extra["fTPCInnerParam"].tolist() == [0] * len(tracks)
    assert [each.item() for each in tables["O2flowtimeframe"].values()] == [1, 7, ORBIT, -5]
    assert tables["O2origin"]["fDataframeID"].tolist() == [NUMBER]
    assert set(tables["O2bc"]["fRunNumber"]) == {RUN}


def test_every_time_follows_from_the_table_of_crossings(simulated):
    entry, _, tables = simulated
    crossings = tables["O2bc"]["fGlobalBC"].astype(np.int64) - START
    owners, (first, last) = tables["O2track_iu"]["fIndexCollisions"], tables["O2ambiguoustrack"]["fIndexSliceBCs"].T
    of_collisions, info = tables["O2collision"]["fIndexBCs"], RESULTS.info[entry.rows.tracks["row"]]

    assert (np.diff(crossings) > 0).all()
    assert crossings[tables["O2mccollision"]["fIndexBCs"]].tolist() == [-30, 700]
    assert (crossings[of_collisions] == (RESULTS.vertices["frame"] + 0.5) * FRAME_LENGTH).all()
    assert (tables["O2ambiguoustrack"]["fIndexTracks"] == np.flatnonzero(owners < 0)).all()
    origins = crossings[np.append(first, of_collisions[owners[owners >= 0]])]
    np.testing.assert_allclose(
        origins * CROSSING + tables["O2trackextra"]["fTrackTime"], 1000 * info["time"], atol=0.02
    )
    away = abs(crossings - info["time"][: len(first), None] / BC_MICROSECONDS)
    is_inside, rows = away <= info["time_range"][: len(first), None] / BC_MICROSECONDS + 0.5, np.arange(len(crossings))
    assert is_inside.any(axis=1).all()
    assert (is_inside == ((first[:, None] <= rows) & (rows <= last[:, None]))).all()


def test_mc_labels_follow_their_tracks(simulated):
    entry, _, tables = simulated
    particles, labels = tables["O2mcparticle"], tables["O2mctracklabel"]["fIndexMcParticles"]

    assert (particles["fPdgCode"][labels] == entry.rows.tracks["row"]).all()
    assert particles["fIndexArray_Mothers_size"].tolist() == [0] + [1] * 699
    assert particles["fIndexArray_Mothers"].tolist() == list(range(699))
    assert tables["O2mccollisionlabel"]["fIndexMcCollisions"][[0, -1]].tolist() == [0, 1]


def test_collisions_in_frames_of_the_upc_pass_are_flagged():
    frames, flags = np.zeros(12, FRAME), np.zeros(12, np.uint8)
    frames["orbit"], frames["bc"] = ORBIT, np.arange(12) * FRAME_LENGTH
    flags[marked := RESULTS.vertices["frame"][2]] = FrameFlag.UPC

    tables = tables_of(entry_of(upc_spans=upc_spans(frames, flags, FrameClock(ORBIT, FRAME_LENGTH))))

    assert (tables["O2collision"]["fFlags"] == 2 * (RESULTS.vertices["frame"] == marked)).all()
    assert (tables["O2bcflag"]["fFlags"] == ((tables["O2bc"]["fGlobalBC"] - START) // FRAME_LENGTH == marked)).all()


def test_timeframes_of_one_orbit_all_stay_also_when_files_are_merged(tmp_path):
    entries = [entry_of(), entry_of(random_results(0, 0)), entry_of(random_results(9, 0), first_orbit=ORBIT + 1)]
    none, some = written(tmp_path / "none.root"), written(tmp_path / "some.root", *entries, meta_data={"Run": "4"})

    merge_aods([none, some, some, none], merged := tmp_path / "merged.root", Provenance(("farm",)))

    parts, whole = all_of(some), all_of(merged)
    assert all_of(none) == {}
    assert list(whole) == [f"DF_{NUMBER + step}" for step in range(6)]
    assert [len(tables["O2track_iu"]["fX"]) for tables in parts.values()] == [700, 0, 9]
    for (frame, tables), expected in zip(whole.items(), [*parts.values()] * 2, strict=True):
        assert set(tables) == {re.sub(r"_\d+", "", f"O2{name}") for name in TREES.split()}
        np.testing.assert_equal(tables, expected | {"O2origin": {"fDataframeID": [int(frame[3:])]}})
    assert read_provenance(merged)["commands"] == ["farm"]
    with AodFile(merged) as file:
        assert (file.meta_data["DataType"], file.meta_data["Run"]) == ("RAW", "4")


def test_mc_tables_are_merged_and_cannot_be_in_only_some_timeframes(simulated, tmp_path):
    entry, path, tables = simulated

    merge_aods([path], tmp_path / "merged.root", Provenance())

    np.testing.assert_equal(all_of(tmp_path / "merged.root"), {f"DF_{NUMBER}": tables})
    with pytest.raises(UserError, match="some of its timeframes have MC tables, and some have none"):
        written(tmp_path / "mixed.root", entry, entry_of())
    with pytest.raises(UserError, match="700 MC labels do not fit 9 tracks"):
        written(tmp_path / "misfit.root", entry_of(random_results(9), generated=entry.generated))


@pytest.mark.filterwarnings("ignore:.*only a part")
def test_a_cut_file_warns_and_a_changed_bit_is_noticed(tmp_path):
    with AodWriter(path := tmp_path / "AO2D.root", first_number=5) as writer:
        writer.write(entry := entry_of())
        writer.why_cut = "SIGINT"

    with pytest.warns(CutFileWarning, match="SIGINT"):
        assert list(all_of(path)) == ["DF_5"]
    content = bytearray(path.read_bytes())
    content[content.index(entry.rows.tracks["z"][:4].astype(">f4").tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="do not match their checksum"):
        all_of(path)


def test_another_programs_file_is_read_in_its_latest_versions(tmp_path):
    with uproot.recreate(path := tmp_path / "AO2D.root") as file:
        for name, version in ("O2v0", 0), ("O2v0_002", 2), ("O2v0_001", 1):
            file.mktree(f"DF_20/{name}", {"fV0Type": "u1"}).extend({"fV0Type": np.full(3, version, np.uint8)})
        tree = file.mktree("DF_3/O2ft0", {"fAmplitudeA": "var * float32"}, counter_name=lambda name: f"{name}_size")
        for lists in [[1, 2], []], [[3]]:
            tree.extend({"fAmplitudeA": ak.values_astype(ak.Array(lists), np.float32)})

    found = all_of(path)

    assert found["DF_20"]["O2v0"]["fV0Type"].tolist() == [2, 2, 2]
    np.testing.assert_equal(found["DF_3"]["O2ft0"], {"fAmplitudeA_size": [2, 0, 1], "fAmplitudeA": [1, 2, 3]})
    with pytest.raises(UserError, match=r"DF_3 of .*: it has no table O2v0 \(it has: O2ft0\)"), AodFile(path) as file:
        file.read("DF_3", "O2v0")
    with pytest.raises(UserError, match="o2flow did not write it"):
        merge_aods([path], tmp_path / "merged.root", Provenance())


@pytest.mark.parametrize(
    ("file_format", "tree", "cause"),
    [
        (None, "o2sim", r"it is no AO2D file \(it holds: o2sim\)"),
        (Format("aod", 2), "DF_1/O2bc", "aod format version 2, and this o2flow reads version 1"),
        (AOD_FORMAT, "DF_1/O2flowtimeframe", "hadd has joined several directories of this name"),
    ],
)
def test_other_files_are_refused(tmp_path, file_format, tree, cause):
    with RootWriter(path := tmp_path / "other.root", file_format) as writer:
        writer.extend(tree, {"fIndexBCs": np.zeros(2, np.int32)})

    with pytest.raises(UserError, match=cause):
        all_of(path)
