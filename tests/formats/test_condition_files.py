import contextlib
import io
import struct
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.devices.its.conditions import ConditionsReader
from o2flow.errors import FormatError, UserError
from o2flow.its.files import o2_objects
from o2flow.its.files.condition_files import (
    parse_dictionary,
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


def block(version, *parts):
    content = struct.pack(">H", version) + b"".join(parts)
    return struct.pack(">I", 1 << 30 | len(content)) + content


def vector(element_version, count, *columns):
    return block(0x4009, struct.pack(">HI", element_version, count), *columns)


def o2_field(current=-30000.0, version=2, is_uniform=True):
    return block(version, struct.pack(">ff?", current, -6000, is_uniform), bytes(2 if version > 1 else 0))


def o2_dictionary(entries=TOPOLOGIES, version=4, entry_version=3, count=None):
    floats = [entries[name].astype(">f4").tobytes() for name in ("variance_x", "variance_z", "x", "z")]
    n = len(entries)
    columns = [bytes(8 * n), bytes(2 * 4 * n), *floats, entries["pixels"].astype(">i4").tobytes()]
    columns += [bytes(2056 * n), bytes(8 * n), entries["is_group"].astype("u1").tobytes()]
    maps = block(0x4009, bytes(22)), block(0x4009, bytes(10))
    return block(version, *maps, bytes(4 * 2041), vector(entry_version, count or n, *columns))


def o2_geometry(chips=CHIPS, version=2, count=None):
    n = len(chips)
    to_global = block(1, vector(1, n, chips["to_global"].astype(">f8").tobytes()))
    unused = block(1, vector(1, n, bytes(96 * n))), block(1, vector(1, 0)), block(1, vector(2, n, bytes(8 * n)))
    caches = block(1, block(4, bytes(4)), struct.pack(">I", count or n), to_global, *unused)
    return block(version, block(1, caches), bytes(60), struct.pack(">I", n), chips["alpha"].astype(">f4").tobytes())


def snapshot(class_name, data, key="ccdb_object"):
    """uproot has no public call that stores bytes under a class name of our choice."""
    stream = io.BytesIO()
    file = uproot.recreate(stream)
    file._cascading.add_object(file.file.sink, class_name, key, "", data, len(data))
    return stream.getvalue()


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


def test_a_dictionary_may_be_empty(tmp_path):
    write_conditions(tmp_path, Conditions(0.0, CHIPS, TOPOLOGIES[:0]))

    assert len(ConditionsReader(f"file://{tmp_path}").at().dictionary) == 0
    assert len(parse_dictionary(snapshot(DICTIONARY, o2_dictionary(TOPOLOGIES[:0])))) == 0


@pytest.mark.parametrize(
    ("parse", "class_name", "data", "cause"),
    [
        (parse_field, GEOMETRY, o2_geometry(), f"GRPMagField: it holds a {GEOMETRY}"),
        (parse_field, FIELD, o2_field(version=3), "class version 3"),
        (parse_field, FIELD, o2_field(np.nan), "not finite"),
        (parse_field, FIELD, o2_field(3e7), "its field is 5000 kG"),
        *(
            (parse_field, FIELD, o2_field(current, is_uniform=False), f"the solenoid's current is {current} A")
            for current in (78, 11600, -12400, 20000, 31000, np.nan)
        ),
        (parse_field, FIELD, o2_field() + b"x", "1 bytes too many"),
        (parse_geometry, "TGeoManager", b"anything", f"Geometry: it holds a TGeoManager, and a {GEOMETRY} is needed"),
        (parse_geometry, GEOMETRY, o2_geometry(version=1), "class version 1"),
        (parse_geometry, GEOMETRY, o2_geometry()[:-4], "ends early"),
        (parse_geometry, GEOMETRY, o2_geometry(count=2**31), "chips, but 2 matrices"),
        (parse_geometry, GEOMETRY, o2_geometry(CHIPS[:0]), "no chips"),
        (parse_geometry, GEOMETRY, o2_geometry(changed(CHIPS, "alpha", np.inf)), "alpha that is not finite"),
        (parse_geometry, GEOMETRY, o2_geometry(changed(CHIPS, "to_global", 0)), "chip 1 is not a rotation"),
        (parse_dictionary, DICTIONARY, o2_dictionary(version=5), "ClusterDictionary: .* class version 5"),
        (parse_dictionary, DICTIONARY, o2_dictionary(entry_version=4), "class version 4"),
        (parse_dictionary, DICTIONARY, o2_dictionary(count=2**32 - 1), "ends early"),
        (parse_dictionary, DICTIONARY, o2_dictionary(count=1), "too many"),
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
        (b"\x40\0\0\x48\0\2", b"\x40\0\0\x48\0\7", "no streamer for its version of o2::dataformats::MeanVertexObject"),
        (b"\4mCov", b"\4mErr", "no member mCov of 6 floats"),
        (b"\5float", b"\5short", "a member of an unknown kind: short fX"),
    ],
    ids=["negative", "nan", "far", "version", "member", "type"],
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

    with contextlib.suppress(FormatError):
        decode(data[:place] + damage + data[place + len(damage) :])
    with pytest.raises(FormatError):
        decode(data[:place])
