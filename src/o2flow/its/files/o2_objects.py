"""O2's conditions objects for the ITS, from the big-endian bytes that ROOT streams.

uproot cannot build vectors that are stored member by member, so the layouts are spelled out here. Nor can it
build the mean vertex, whose position has a checksum in place of a class version; that follows the file's streamers.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.conditions.streamed import Cursor, open_object
from o2flow.its.records import CHIP, TOPOLOGY, MeanVertex, Records

GEOMETRY_CLASS = "o2::its::GeometryTGeo"
DICTIONARY_CLASS = "o2::itsmft::TopologyDictionary"
MEAN_VERTEX_CLASS = "o2::dataformats::MeanVertexObject"
MEAN_VERTEX = np.dtype([(field.name, "f8") for field in fields(MeanVertex)])

Streamers = Mapping[str, Mapping[int, Any]]  # uproot's descriptions of a file's classes, by name and version

_SMALL_TOPOLOGIES = 2041
_TOPOLOGY_MEMBERS = {
    "hash": ">u8",
    "error_x": ">f4",
    "error_z": ">f4",
    "variance_x": ">f4",
    "variance_z": ">f4",
    "x": ">f4",
    "z": ">f4",
    "pixels": ">i4",
    "pattern": "V2056",
    "frequency": ">f8",
    "is_group": "u1",
}


def decode_dictionary(data: bytes | memoryview) -> Records:
    dictionary = open_object(data, DICTIONARY_CLASS, versions=[4])
    dictionary.block("the map of common topologies")
    dictionary.block("the map of groups")
    dictionary.take(4 * _SMALL_TOPOLOGIES)
    entries = dictionary.vector("the list of topologies", element_version=3)
    dictionary.finish()
    count = entries.integer(4)
    columns = {member: entries.array(dtype, count) for member, dtype in _TOPOLOGY_MEMBERS.items()}
    entries.finish()
    topologies = np.empty(count, TOPOLOGY)
    for field in TOPOLOGY.names or ():
        topologies[field] = columns[field]
    return topologies


def decode_geometry(data: bytes | memoryview) -> Records:
    geometry = open_object(data, GEOMETRY_CLASS, versions=[2])
    caches = geometry.block("the geometry's base class", versions=[1]).block("the matrix caches", versions=[1])
    caches.block("the detector ID")
    count = caches.integer(4)
    matrices = caches.block("the local-to-global cache", versions=[1]).vector("the list of matrices", element_version=1)
    to_global = _per_chip(matrices, np.dtype((">f8", (3, 4))), count, "matrices")
    geometry.skip_to_last(4 + 4 * count)
    alpha = _per_chip(geometry, np.dtype(">f4"), count, "angles")
    chips = np.empty(count, CHIP)
    with np.errstate(invalid="ignore"):  # widening a signalling NaN warns; the caller refuses it
        chips["to_global"], chips["alpha"] = to_global, alpha
    return chips


def _per_chip(cursor: Cursor, dtype: np.dtype[Any], chips: int, what: str) -> NDArray[Any]:
    if (count := cursor.integer(4)) != chips:
        raise FormatError(f"the geometry has {chips} chips, but {count} {what}")
    values = cursor.array(dtype, count)
    cursor.finish()
    return values


def decode_mean_vertex(data: bytes | memoryview, streamers: Streamers) -> Records:
    whole = Cursor(data, MEAN_VERTEX_CLASS)
    members = _float_members(whole, MEAN_VERTEX_CLASS, streamers)
    whole.finish()
    x, y, z = (_member(members, f"mPos.fCoordinates.f{axis}", 1)[0] for axis in "XYZ")
    xx, _, yy, _, _, zz = _member(members, "mCov", 6)
    for axis, variance in zip("xyz", (xx, yy, zz), strict=True):
        if variance < 0:
            raise FormatError(f"its variance of {axis} is negative: {variance:g}")
    return np.array([(x, y, z, *np.sqrt([xx, yy, zz]))], MEAN_VERTEX)


def _member(members: Mapping[str, list[float]], name: str, size: int) -> list[float]:
    if len(members.get(name, ())) != size:
        raise FormatError(f"{MEAN_VERTEX_CLASS} has no member {name} of {size} floats")
    return members[name]


def _float_members(cursor: Cursor, class_name: str, streamers: Streamers) -> dict[str, list[float]]:
    """An object that is made of floats, arrays of floats and other such objects, by the members' dotted names."""
    content = cursor.sized(class_name)
    members: dict[str, list[float]] = {}
    for element in _streamer(content, class_name, streamers).elements:
        if element.classname == "TStreamerBase":
            members |= _float_members(content, element.name, streamers)
        elif element.classname == "TStreamerObjectAny":
            inner = _float_members(content, element.typename, streamers)
            members |= {f"{element.name}.{name}": values for name, values in inner.items()}
        elif element.typename == "float":
            with np.errstate(invalid="ignore"):
                members[element.name] = content.array(">f4", max(element.array_length, 1)).tolist()
        else:
            raise FormatError(f"{class_name} has a member of an unknown kind: {element.typename} {element.name}")
    content.finish()
    return members


def _streamer(content: Cursor, class_name: str, streamers: Streamers) -> Any:
    by_version = streamers.get(class_name, {})
    if version := content.integer(2):
        found = by_version.get(version)
    else:
        found = {each.member("fCheckSum"): each for each in by_version.values()}.get(content.integer(4))
    if found is None:
        raise FormatError(f"it has no streamer for its version of {class_name}")
    return found
