"""O2's geometry, dictionary and mean vertex as records."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.cursor import Cursor, block_bytes
from o2flow.io.root.layouts import NUMBER_TYPES, STREAMER_VERSION, Layouts, layout, part_of
from o2flow.io.root.objects import BY_MEMBER, Streamed, read_object
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.records import CHIP, TOPOLOGY, MeanVertex, Records

GEOMETRY_CLASS = "o2::its::GeometryTGeo"
DICTIONARY_CLASS = "o2::itsmft::TopologyDictionary"
MEAN_VERTEX_CLASS = "o2::dataformats::MeanVertexObject"
MEAN_VERTEX = np.dtype([(field.name, "f8") for field in fields(MeanVertex)])

_PATTERN_BYTES = 2050  # the two spans, and a bitmap of up to 128 by 128 pixels
_PATTERN = layout("o2::itsmft::ClusterPattern", 1, f"unsigned char mBitmap[{_PATTERN_BYTES}]", 0x0EED5C73)
_ENTRY = layout(  # a file of ROOT 6.36 may lack this streamer
    "o2::itsmft::GroupStruct",
    3,
    "unsigned long mHash; float mErrX; float mErrZ; float mErr2X; float mErr2Z; float mXCOG; float mZCOG;"
    f"int mNpixels; {_PATTERN.name} mPattern; double mFrequency; bool mIsGroup",
    0xBC412E46,
)
DICTIONARY_LAYOUTS = (part_of(DICTIONARY_CLASS, f"vector<{_ENTRY.name}> mVectorOfIDs"), _ENTRY, _PATTERN)
_TOPOLOGY_MEMBERS = {
    "x": "mXCOG",
    "z": "mZCOG",
    "variance_x": "mErr2X",
    "variance_z": "mErr2Z",
    "pixels": "mNpixels",
    "is_group": "mIsGroup",
}
_MATRIX_CACHES = "o2::detectors::DetMatrixCache"
_KNOWN_GEOMETRY_VERSION = 2


def decode_dictionary(data: bytes | memoryview, layouts: Layouts) -> Records:
    columns = read_object(data, DICTIONARY_CLASS, layouts).columns("mVectorOfIDs")
    topologies = np.empty(len(_column(columns, "mXCOG")), TOPOLOGY)
    for field, member in _TOPOLOGY_MEMBERS.items():
        topologies[field] = _column(columns, member)
    return topologies


def decode_shapes(dictionary: Streamed) -> DictionaryShapes:
    columns, patterns = dictionary.columns("mVectorOfIDs"), [np.empty(0, np.uint8)]
    for entry, pattern in enumerate(columns["mPattern"]):
        rows, width = (stored := pattern().numbers("mBitmap"))[:2].tolist()
        if (size := _pattern_size(rows, width)) > len(stored) or not rows * width:
            raise FormatError(f"entry {entry} has a pattern of {rows} by {width} pixels")
        patterns.append(stored[:size])
    groups = np.where(_column(columns, "mIsGroup"), (_column(columns, "mHash") >> 32).astype(np.int32), -1)
    return DictionaryShapes(np.concatenate(patterns, dtype=np.uint8), groups)


def dictionary_members(topologies: Records, shapes: DictionaryShapes) -> dict[str, bytes]:
    """Without the tables by which O2 looks a shape up."""
    columns = {member: topologies[field] for field, member in _TOPOLOGY_MEMBERS.items()}
    columns |= {"mErrX": np.sqrt(columns["mErr2X"]), "mErrZ": np.sqrt(columns["mErr2Z"])}
    columns |= {"mHash": shapes.groups.clip(0).astype(np.uint64) << 32, "mFrequency": np.zeros(len(topologies))}
    stream, patterns = Cursor(shapes.patterns.tobytes(), "the patterns"), []
    for _ in topologies:
        pattern = bytes(stream.take(_pattern_size(*stream.rest[:2])))
        patterns.append(block_bytes(_PATTERN.version, pattern.ljust(_PATTERN_BYTES, b"\0")))
    parts = (
        b"".join(patterns) if each.is_block else columns[each.name].astype(NUMBER_TYPES[each.type]).tobytes()
        for each in _ENTRY.members
    )
    head = _ENTRY.version.to_bytes(2) + len(topologies).to_bytes(4)
    return {"mVectorOfIDs": block_bytes(BY_MEMBER | STREAMER_VERSION, head, *parts)}


def _pattern_size(rows: int, columns: int) -> int:
    return 2 + (rows * columns + 7) // 8


def decode_geometry(data: bytes | memoryview, layouts: Layouts) -> Records:
    if any(each.name == GEOMETRY_CLASS for each in layouts):
        geometry = read_object(data, GEOMETRY_CLASS, layouts)
        return _chips(geometry, geometry.numbers("mCacheRefAlpha"))
    return _geometry_without_streamer(Cursor(data, GEOMETRY_CLASS), layouts)


def _geometry_without_streamer(whole: Cursor, layouts: Layouts) -> Records:
    """O2 streams the two outer classes with compiled code, so ROOT stores no streamer of them.

    Version 2 ends in a vector of the chips' angles. Another version is read if its matrices bear that out.
    """
    geometry = whole.sized(GEOMETRY_CLASS)
    whole.finish()
    version = geometry.integer(2)
    base = geometry.sized("the geometry's base class")
    base.take(2)
    caches = Streamed(base.sized(_MATRIX_CACHES), _MATRIX_CACHES, layouts)
    count = caches.number("mSize")
    geometry.take(max(len(geometry.rest) - 4 * (count + 1), 0))
    if geometry.integer(4) == count:
        chips = _chips(caches, geometry.array(">f4", count))
        normal_x, normal_y = chips["to_global"][:, :2, 1].clip(-2, 2).T
        facing = np.cos(chips["alpha"]) * normal_x + np.sin(chips["alpha"]) * normal_y
        if version == _KNOWN_GEOMETRY_VERSION or (np.abs(facing) > 0.999).all():
            return chips
    raise FormatError(f"version {version} of {GEOMETRY_CLASS} has no streamer, and does not end in its chips' angles")


def _chips(caches: Streamed, alpha: NDArray[Any]) -> Records:
    matrices = _column(caches.object("mL2G").columns("mCache"), "fM", 12)
    for what, values in ("matrices", matrices), ("angles", alpha):
        if len(values) != (count := caches.number("mSize")):
            raise FormatError(f"the geometry has {count} chips, but {len(values)} {what}")
    chips = np.empty(len(alpha), CHIP)
    chips["to_global"], chips["alpha"] = matrices.reshape(-1, 3, 4), alpha
    return chips


def decode_mean_vertex(data: bytes | memoryview, layouts: Layouts) -> Records:
    vertex = read_object(data, MEAN_VERTEX_CLASS, layouts)
    position = vertex.object("mPos").object("fCoordinates")
    if len(covariance := vertex.numbers("mCov")) != 6:
        raise FormatError(f"its covariance has {len(covariance)} values, not 6")
    variances = covariance[[0, 2, 5]].astype("f8")
    for axis, variance in zip("xyz", variances, strict=True):
        if variance < 0:
            raise FormatError(f"its variance of {axis} is negative: {variance:g}")
    return np.array([(*(position.number(f"f{axis}") for axis in "XYZ"), *np.sqrt(variances))], MEAN_VERTEX)


def _column(columns: Mapping[str, NDArray[Any]], name: str, *shape: int) -> NDArray[Any]:
    if name not in columns or np.shape(columns[name])[1:] != shape:
        raise FormatError(f"its entries have no member {name} of {np.prod(shape, dtype=int)} numbers")
    return columns[name]
