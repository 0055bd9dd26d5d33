import contextlib
import struct
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest
import streamed_objects
from hypothesis import given, settings
from hypothesis import strategies as st
from streamed_objects import ROOT_6_32, ROOT_6_36, block, vector

from o2flow.devices.its.conditions import ConditionsReader
from o2flow.errors import FormatError, UserError
from o2flow.io.root.layouts import layout
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.files import o2_objects
from o2flow.its.files.condition_files import (
    parse_dictionary,
    parse_dictionary_shapes,
    parse_geometry,
    parse_mean_vertex,
    snapshot_formats,
    write_conditions,
)
from o2flow.its.records import CHIP, TOPOLOGY, Conditions, MeanVertex
from o2flow.track.field_object import decode_field, parse_field

FIELD, GEOMETRY, DICTIONARY = "o2::parameters::GRPMagField", "o2::its::GeometryTGeo", "o2::itsmft::TopologyDictionary"
CHIPS = np.array(
    [([[0, -1, 0, 2], [1, 0, 0, 0.5], [0, 0, 1, -3]], 0), ([[-1, 0, 0, 0.25], [0, -1, 0, 20], [0, 0, 1, 6]], 1.5)], CHIP
)
TOPOLOGIES = np.array([(1e-3, -2e-3, 3e-7, 4e-7, 2, 0), (0, 0, 5e-7, 6e-7, 30, 1)], TOPOLOGY)
MEAN_VERTEX = MeanVertex(-0.03, 0.02, 0.4, 0.004, 0.005, 6)
O2_MEAN_VERTEX = (Path(__file__).parent / "mean_vertex.root").read_bytes()  # by make_mean_vertex.C


CACHE = "o2::detectors::MatrixCache<o2::math_utils::Transform3D>"
ENTRY = (
    "unsigned long mHash; float mErrX; float mErrZ; float mErr2X; float mErr2Z; float mXCOG; float mZCOG; int mNpixels;"
    "o2::itsmft::ClusterPattern mPattern; double mFrequency; bool mIsGroup"
)
TABLES = "unordered_map<unsigned long,int> mCommonMap; unordered_map<int,int> mGroupMap; int mSmallTopologiesLUT[2041]"
CURRENTS = "float mL3Current; float mDipoleCurrent; bool mUniformField"
LAYOUTS = (
    layout(FIELD, 1, CURRENTS),
    layout(FIELD, 2, f"{CURRENTS}; char mNominalL3Field; bool mNominalL3FieldValid"),
    layout(DICTIONARY, 4, f"{TABLES}; vector<o2::itsmft::GroupStruct> mVectorOfIDs"),
    layout(
        "o2::detectors::DetMatrixCache",
        1,
        f"o2::detectors::DetID mDetID; int mSize; {CACHE} mL2G; {CACHE} mT2L; {CACHE} mT2G; Rotations mT2GRot",
    ),
    layout(CACHE, 1, "vector<o2::math_utils::Transform3D> mCache"),
    layout("o2::math_utils::Transform3D", 1, "BASE ROOT::Math::Impl::Transform3D<double>"),
    layout("ROOT::Math::Impl::Transform3D<double>", 1, "double fM[12]"),
)
SHAPES = DictionaryShapes(np.array([1, 2, 0xC0, 4, 8, 255, 255, 255, 255], np.uint8), np.array([-1, 1], np.int32))


def snapshot(class_name, data, key="ccdb_object", layouts=()):
    return streamed_objects.snapshot(class_name, data, (*LAYOUTS, *layouts), key)


def o2_field(current=-30000.0, version=2, is_uniform=True):
    return block(version, struct.pack(">ff?", current, -6000, is_uniform), bytes(2 if version > 1 else 0))


def o2_dictionary(entries=TOPOLOGIES, version=4, entry_version=3, count=None, root=ROOT_6_32, extra=b"", spans=b"\1\2"):
    floats = [entries[name].astype(">f4").tobytes() for name in ("variance_x", "variance_z", "x", "z")]
    n = len(entries)
    columns = [struct.pack(">II", 1, 7) * n, bytes(2 * 4 * n), *floats, entries["pixels"].astype(">i4").tobytes()]
    columns += [block(1, spans, b"\xc0", bytes(2047)) * n, bytes(8 * n), entries["is_group"].astype("u1").tobytes()]
    maps = block(0x4000 | root, bytes(22)), block(0x4000 | root, bytes(10))
    return block(version, *maps, bytes(4 * 2041), vector(entry_version, count or n, extra * n, *columns, root=root))


def o2_geometry(chips=CHIPS, version=2, count=None, root=ROOT_6_32):
    n = len(chips)
    to_global = block(1, vector(1, n, chips["to_global"].astype(">f8").tobytes(), root=root))
    unused = block(1, vector(1, n, bytes(96 * n))), block(1, vector(1, 0)), block(1, vector(2, n, bytes(8 * n)))
    caches = block(1, block(4, bytes(4)), struct.pack(">I", count or n), to_global, *unused)
    angles = struct.pack(">I", count or n), chips["alpha"].astype(">f4").tobytes(), bytes(4 * ((count or n) - n))
    return block(version, block(1, caches), bytes(60), *angles)


def changed(records, field, value):
    records = records.copy()
    records[field][-1] = value
    return records


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("current", "bz"), [(-30000, -5), (12000, 2), (18000, 3), (0, 0)])
def test_a_uniform_field_is_proportional_to_the_current(version, current, bz):
    assert parse_field(snapshot(FIELD, o2_field(current, version))) == bz


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("current", "bz"),
    [(12000, 2.045), (-12000, -2.045), (11700, 1.994), (30000, 5.007), (-30600, -5.107), (0, 0), (-3.5, 0), (77, 0)],
)
def test_the_solenoids_field_is_the_measured_one(version, current, bz):
    assert round(parse_field(snapshot(FIELD, o2_field(current, version, is_uniform=False))), 3) == bz


def test_o2s_objects_and_our_format_give_the_same_records(tmp_path):
    write_conditions(tmp_path, Conditions(-5.0, CHIPS, TOPOLOGIES))
    ours = ConditionsReader(f"file://{tmp_path}").at()

    assert (ours.bz, ours.mean_vertex) == (-5, None)
    for chips in ours.chips, parse_geometry(snapshot(GEOMETRY, o2_geometry())):
        np.testing.assert_array_equal(chips, CHIPS, strict=True)
    for topologies in ours.dictionary, parse_dictionary(snapshot(DICTIONARY, o2_dictionary())):
        np.testing.assert_array_equal(topologies, TOPOLOGIES, strict=True)


def test_objects_are_read_by_their_streamers():
    newer_field = layout(FIELD, 3, "string mNote; bool mUniformField; double mL3Current")
    field = block(3, block(ROOT_6_36, b"\2hi"), struct.pack(">?d", True, 12000))
    newer_entry = layout("o2::itsmft::GroupStruct", 4, f"short mNew[2]; {ENTRY}")
    dictionary = o2_dictionary(entry_version=4, root=ROOT_6_36, extra=b"four")
    facing = changed(CHIPS, "alpha", np.float32(np.pi / 2))

    assert parse_field(snapshot(FIELD, field, layouts=[newer_field])) == 2
    assert (parse_dictionary(snapshot(DICTIONARY, dictionary, layouts=[newer_entry])) == TOPOLOGIES).all()
    assert (parse_geometry(snapshot(GEOMETRY, o2_geometry(facing, version=3, root=ROOT_6_36))) == facing).all()


def test_the_dictionarys_shapes_come_from_o2s_object_and_from_ours(tmp_path):
    stored = tmp_path / "ITS/Calib/ClusterDictionary/snapshot.root"
    write_conditions(tmp_path, Conditions(-5.0, CHIPS, TOPOLOGIES), shapes=SHAPES)
    o2s, ours = map(parse_dictionary_shapes, [snapshot(DICTIONARY, o2_dictionary()), stored.read_bytes()])

    assert (o2s.patterns.tolist(), o2s.groups.tolist()) == ([1, 2, 0xC0] * 2, [-1, 1])
    np.testing.assert_equal(astuple(ours), astuple(SHAPES))
    assert (parse_dictionary(stored.read_bytes()) == TOPOLOGIES).all()
    with pytest.raises(UserError, match="ClusterDictionary: entry 0 has a pattern of 200 by 200 pixels"):
        parse_dictionary_shapes(snapshot(DICTIONARY, o2_dictionary(spans=bytes([200, 200]))))


def test_version_1_of_our_dictionary_serves_tracking_but_not_clustering(tmp_path):
    write_conditions(tmp_path, Conditions(-5.0, CHIPS, TOPOLOGIES))
    content = (tmp_path / "ITS/Calib/ClusterDictionary/snapshot.root").read_bytes()
    content = content.replace(b"its-dictionary 2", b"its-dictionary 1").removesuffix(b"SEAL")

    assert (parse_dictionary(content) == TOPOLOGIES).all()
    with pytest.raises(UserError, match="no pixel patterns"):
        parse_dictionary_shapes(content)


def test_a_dictionary_may_be_empty(tmp_path):
    write_conditions(tmp_path, Conditions(0.0, CHIPS, TOPOLOGIES[:0]))

    assert len(ConditionsReader(f"file://{tmp_path}").at().dictionary) == 0
    assert len(parse_dictionary(snapshot(DICTIONARY, o2_dictionary(TOPOLOGIES[:0])))) == 0


@pytest.mark.parametrize(
    ("parse", "class_name", "data", "cause"),
    [
        (parse_field, GEOMETRY, o2_geometry(), f"GRPMagField: it holds a {GEOMETRY}"),
        (parse_field, FIELD, o2_field(version=3), "no streamer for version 3 of o2::parameters::GRPMagField"),
        (parse_field, FIELD, o2_field(np.nan), "not finite"),
        (parse_field, FIELD, o2_field(3e7), "its field is 5000 kG"),
        *(
            (parse_field, FIELD, o2_field(current, is_uniform=False), f"the solenoid's current is {current} A")
            for current in (78, 11600, -12400, 20000, 31000, np.nan)
        ),
        (parse_field, FIELD, o2_field() + b"x", "1 bytes too many"),
        (parse_geometry, "TGeoManager", b"anything", f"Geometry: it holds a TGeoManager, and a {GEOMETRY} is needed"),
        (parse_geometry, GEOMETRY, o2_geometry(version=3), "version 3 .* does not end in its chips' angles"),
        (parse_geometry, GEOMETRY, o2_geometry()[:-4], "ends early"),
        (parse_geometry, GEOMETRY, o2_geometry(count=3), "3 chips, but 2 matrices"),
        (parse_geometry, GEOMETRY, o2_geometry(CHIPS[:0]), "no chips"),
        (parse_geometry, GEOMETRY, o2_geometry(changed(CHIPS, "alpha", np.inf)), "alpha that is not finite"),
        (parse_geometry, GEOMETRY, o2_geometry(changed(CHIPS, "to_global", 0)), "chip 1 is not a rotation"),
        (parse_dictionary, DICTIONARY, o2_dictionary(version=5), "ClusterDictionary: .* no streamer for version 5"),
        (parse_dictionary, DICTIONARY, o2_dictionary(entry_version=4), "version 4 of o2::itsmft::GroupStruct"),
        (parse_dictionary, DICTIONARY, o2_dictionary(count=2**32 - 1), "ends early"),
        (parse_dictionary, DICTIONARY, o2_dictionary(count=1), "too many|ends early"),
        (parse_dictionary, DICTIONARY, o2_dictionary(np.zeros(2048, TOPOLOGY)), "2048 entries"),
        (parse_dictionary, DICTIONARY, o2_dictionary(changed(TOPOLOGIES, "variance_z", -1)), "entry 1 has a negative"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_o2_object_is_refused(parse, class_name, data, cause):
    with pytest.raises(UserError, match=cause):
        parse(snapshot(class_name, data))


def test_a_bad_snapshot_is_refused():
    whole = snapshot(FIELD, o2_field())
    cases = {"empty": b"", "not a ROOT": b"<html>", "cut short": whole[:-9], "no key": snapshot(FIELD, b"x", "other")}

    for cause, data in cases.items():
        with pytest.raises(UserError, match=f"GLO/Config/GRPMagField: .*{cause}"):
            parse_field(data)


def test_our_format_is_checked_too(tmp_path):
    write_conditions(tmp_path, Conditions(np.inf, CHIPS, TOPOLOGIES))
    field, geometry, _ = (path.read_bytes() for path in snapshot_formats(tmp_path))

    with pytest.raises(UserError, match="not finite"):
        parse_field(field)
    with pytest.raises(UserError, match="not its-dictionary"):
        parse_dictionary(geometry)
    with pytest.raises(UserError, match="version 7"):
        parse_geometry(geometry.replace(b"its-geometry 1", b"its-geometry 7").removesuffix(b"SEAL"))


def test_the_mean_vertex_is_the_same_from_root_and_from_our_format(tmp_path):
    write_conditions(tmp_path, Conditions(-5.0, CHIPS, TOPOLOGIES, MEAN_VERTEX))

    assert ConditionsReader(f"file://{tmp_path}").at().mean_vertex == MEAN_VERTEX
    assert astuple(parse_mean_vertex(O2_MEAN_VERTEX)) == pytest.approx(astuple(MEAN_VERTEX))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (struct.pack(">f", 36), struct.pack(">f", -36), "its variance of z is negative: -36"),
        (struct.pack(">f", 25e-6), struct.pack(">f", np.nan), "sigma_y that is not finite"),
        (struct.pack(">f", -0.03), struct.pack(">f", -30), "30 cm off the axis"),
        (b"\x40\0\0\x48\0\2", b"\x40\0\0\x48\0\7", "no streamer for version 7 of o2::dataformats::MeanVertexObject"),
        (b"\4mCov", b"\4mErr", "no member mCov"),
    ],
    ids=["negative", "nan", "far", "version", "member"],
)
def test_a_bad_mean_vertex_of_o2_is_refused(old, new, cause):
    with pytest.raises(UserError, match=f"GLO/Calib/MeanVertex: .*{cause}"):
        parse_mean_vertex(O2_MEAN_VERTEX.replace(old, new))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": 1.5, "y": -2}, "2.5 cm off the axis"),
        ({"y": np.nan}, "y that is not finite"),
        ({"z": -400}, "its z is -400 cm"),
        ({"sigma_x": -0.01}, "its sigma_x is -0.01 cm"),
        ({"sigma_z": 1e30}, "must be from 0 to 100"),
    ],
)
def test_a_bad_mean_vertex_in_our_format_is_refused(tmp_path, change, cause):
    write_conditions(tmp_path, Conditions(-5.0, CHIPS, TOPOLOGIES, replace(MEAN_VERTEX, **change)))

    with pytest.raises(UserError, match=cause):
        parse_mean_vertex((tmp_path / "GLO/Calib/MeanVertex/snapshot.root").read_bytes())


@pytest.mark.parametrize(
    ("decode", "data"),
    [
        (decode_field, o2_field()),
        (o2_objects.decode_geometry, o2_geometry()),
        (o2_objects.decode_dictionary, o2_dictionary()),
    ],
    ids=["field", "geometry", "dictionary"],
)
@settings(max_examples=150)
@given(st.data())
def test_a_damaged_object_raises_nothing_but_a_format_error(decode, data, draw):
    place = draw.draw(st.integers(0, len(data) - 1))
    damage = draw.draw(st.binary(min_size=1, max_size=4))
    layouts = (*LAYOUTS, *o2_objects.DICTIONARY_LAYOUTS)

    with contextlib.suppress(FormatError), np.errstate(invalid="ignore"):
        decode(data[:place] + damage + data[place + len(damage) :], layouts)
    with pytest.raises(FormatError):
        decode(data[:place], layouts)
