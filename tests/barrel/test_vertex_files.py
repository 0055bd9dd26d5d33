"""o2_primary_vertex.root, o2_secondary_vertex.root, and the same results in the track file."""

from dataclasses import replace

import numpy as np
import pytest
import uproot
from random_results import random_results

from o2flow.barrel.files.primary_vertex_file import (
    PRIMARY_VERTEX_FORMAT,
    PrimaryVertexEntry,
    PrimaryVertexFile,
    PrimaryVertexWriter,
    has_collisions,
    with_collisions,
)
from o2flow.barrel.files.secondary_vertex_file import SECONDARY_VERTEX_FORMAT, V0Entry, V0File, V0Writer
from o2flow.errors import UserError
from o2flow.io.labels import make_labels
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import Provenance
from o2flow.io.root.layouts import checksum_of, named
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.root.writer import RootWriter
from o2flow.its.files.track_file import TrackEntry, TrackWriter
from o2flow.its.records import FRAME, empty_reconstruction
from o2flow.messages.table import Table


def entries_of(*sizes):
    results = random_results(*sizes)
    vertices, associations = Table.of(results.vertices), Table.of(results.associations)
    return PrimaryVertexEntry(3, 96, 5, vertices, associations, results.beam), V0Entry(3, 96, 5, Table.of(results.v0s))


def write(folder, pairs, layout="columns"):
    paths = folder / "primary.root", folder / "secondary.root"
    with PrimaryVertexWriter(paths[0], root_layout=layout) as first, V0Writer(paths[1], root_layout=layout) as second:
        for collisions, v0s in pairs:
            first.write(collisions)
            second.write(v0s, len(collisions.vertices))
    return paths


def bits_of(entry):
    return [each.tobytes() if hasattr(each, "tobytes") else each for each in vars(entry).values()]


def first_entry(path, *names):
    with uproot.open(path) as file:
        return [file["o2sim"][name].array(library="np")[0] for name in names]


@pytest.mark.parametrize("layout", ["columns", "o2"])
def test_the_bits_come_back_also_from_merged_files(tmp_path, layout):
    pairs = [entries_of(300, 9, 20), entries_of(0, 0), entries_of(5, 0), entries_of(30, 2, 1)]
    (tmp_path / "empty").mkdir()
    full, empty = write(tmp_path, pairs, layout), write(tmp_path / "empty", [], layout)

    for place, (own, reader) in enumerate(
        [(PRIMARY_VERTEX_FORMAT, PrimaryVertexFile), (SECONDARY_VERTEX_FORMAT, V0File)]
    ):
        merge_trees(own, [empty[place], full[place], full[place]], tmp_path / "merged.root", Provenance())

        with reader(tmp_path / "merged.root") as file:
            assert [bits_of(file.read(n)) for n in range(len(file))] == [bits_of(pair[place]) for pair in pairs] * 2


def test_the_columns_have_their_documented_names(tmp_path):
    collisions, v0s = entries_of()

    primary, secondary = write(tmp_path, [(collisions, v0s)])

    np.testing.assert_equal(
        first_entry(primary, "PrimaryVertex_timeMUS", "PrimaryVertex_cov5", "ITSTrack_collision", "ITSTrack_dcaXY"),
        [
            *(collisions.vertices["time"], collisions.vertices["cov"][:, 5]),
            *(collisions.associations["vertex"], collisions.associations["dca_xy"]),
        ],
    )
    np.testing.assert_equal(
        first_entry(secondary, "V0_posPx", "V0_negPz", "V0_vertex", "V0_massK0S", "V0_massAntiLambda"),
        [v0s.v0s[name] for name in ("positive_px", "negative_pz", "vertex", "mass_k0s", "mass_antilambda")],
    )


def test_o2s_classes_list_each_vertexs_tracks_and_v0s(tmp_path):
    collisions, v0s = entries_of(6, 2, 3)
    links, pairs = collisions.associations, v0s.v0s
    links["vertex"], links["flags"], pairs["vertex"] = [1, -1, 0, 1, 1, 1], [1, 2, 2, 1, 0, 1], 1
    labelled = replace(collisions, track_labels=make_labels(range(6), [7, 8, 9, 7, 4, 4]))

    primary, secondary = write(tmp_path, [(labelled, v0s)], "o2")

    names = "mFirstEntry", "mEntries", "mVtxID", "mFirstEntrySource[26]"
    *lists, ends = first_entry(primary, *(f"PV2TrackRefs.{name}" for name in names))
    indices, labels, purities = first_entry(
        primary, "PVTrackIndices.mRef", "PVMCTruth.mLabel", "PrimaryVertex_mcPurity"
    )
    assert np.array(lists).tolist() == [[0, 1, 5], [1, 4, 1], [0, 1, -1]]
    assert ends.tolist() == [[1] * 26, [5] * 26, [6] * 26]
    assert indices.tolist() == [2 + 2**31, 2**30, 3 + 2**30, 4, 5 + 2**30, 1]
    assert labels.tolist() == [2**32 - 1, 7 + (170 << 23)]
    assert purities == pytest.approx([0, 2 / 3])
    assert first_entry(secondary, "PV2V0Refs.mEntries")[0].tolist() == [0, 3]
    with uproot.open(secondary) as file:
        prongs = file["o2sim"]["V0sID.mProngIDs[2]"].basket(0).data.reshape(3, 2, 22)
    assert prongs[0, 0, :18].tobytes().hex() == "4000001200024000000c0003400000060001"
    assert ([pairs["positive"], pairs["negative"]] == prongs[:, :, -4:].copy().view(">u4")[..., 0].T).all()


def test_the_classes_have_the_checksums_that_root_gives_o2s():
    checksums = {"PrimaryVertex": 0x74DE95E1, "VtxTrackIndex": 0x5661E69E, "V0Index": 0x45D5C272}
    checksums |= {"CascadeIndex": 0x78C43036, "Cascade": 0x27BC23DF, "Decay3BodyIndex": 0xA75AB38C}

    assert {
        name: checksum_of(named(f"o2::dataformats::{name}", O2_CLASSES), O2_CLASSES) for name in checksums
    } == checksums


def test_a_track_file_can_hold_the_collisions_too(tmp_path):
    collisions, _ = entries_of(40, 3)
    tracks = TrackEntry(3, 96, 5, empty_reconstruction(np.zeros(1, FRAME), 7, 40))
    tracks.reconstruction.tracks.memory[:] = 0

    with TrackWriter(tmp_path / "plain.root") as plain, TrackWriter(path := tmp_path / "tracks.root") as writer:
        plain.write(tracks)
        writer.write(with_collisions(tracks, collisions))
        with pytest.raises(UserError, match="ITSTrack_collision has 9 values for 40 rows"):
            writer.write(with_collisions(tracks, entries_of(9, 3)[0]))

    assert (has_collisions(tmp_path / "plain.root"), has_collisions(path)) == (False, True)
    with PrimaryVertexFile(path) as file:
        assert [bits_of(file.read(n)) for n in range(len(file))] == [bits_of(collisions)]


@pytest.mark.parametrize(
    ("table", "member", "value", "cause"),
    [
        ("associations", "vertex", 9, "track 0 has a primary vertex outside -1 to 8"),
        ("vertices", "z", np.nan, "primary vertex 0 has a z that is no number"),
        ("v0s", "negative", -1, "V0 0 has a negative track outside 0"),
        ("v0s", "vertex", 99, "not in the order of their primary vertices"),
    ],
)
def test_what_would_mislead_a_kernel_is_refused(tmp_path, table, member, value, cause):
    collisions, v0s = entries_of()
    (vars(collisions) | vars(v0s))[table][member][0] = value

    primary, secondary = write(tmp_path, [(collisions, v0s)])

    with V0File(secondary) if table == "v0s" else PrimaryVertexFile(primary) as file:  # noqa: SIM117
        with pytest.raises(UserError, match=f"entry 0 of .*{cause}"):
            file.read(0)


def test_o2s_own_file_and_the_other_kind_are_refused(tmp_path):
    primary, _ = write(tmp_path, [])
    with RootWriter(tmp_path / "o2.root", None) as writer:
        writer.extend("o2sim", {"PrimaryVertex": np.zeros(1)})

    with pytest.raises(UserError, match="O2's own vertex files lack the DCAs"):
        PrimaryVertexFile(tmp_path / "o2.root")
    with pytest.raises(UserError, match="its format is 'primary-vertices 1', not v0s"):
        V0File(primary)
