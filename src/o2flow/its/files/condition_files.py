"""Snapshots of field, geometry, dictionary and mean vertex: O2's objects, and our own format under the same paths.

Ours exists because uproot cannot write O2's classes. It is a TTree under the key of O2's object.
"""

import io
import math
import os
from collections.abc import Callable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.configs.detector import MAX_FIELD
from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading, writing
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_tree, open_root, stored_format
from o2flow.io.root.writer import RootWriter
from o2flow.its.files import o2_objects
from o2flow.its.records import CHIP, NO_TOPOLOGY, TOPOLOGY, Conditions, MeanVertex, Records

FIELD_PATH = "GLO/Config/GRPMagField"
GEOMETRY_PATH = "ITS/Config/Geometry"
DICTIONARY_PATH = "ITS/Calib/ClusterDictionary"
MEAN_VERTEX_PATH = "GLO/Calib/MeanVertex"

_SNAPSHOT = "snapshot.root"
_OBJECT_KEY = "ccdb_object"
_FIELD_RECORD = np.dtype([("bz", "f8")])
_MEAN_VERTEX_RECORD = np.dtype([(field.name, "f8") for field in fields(MeanVertex)])
_ROTATION_TOLERANCE = 1e-3
_BEAM_PIPE_RADIUS, _MAX_LENGTH = 1.8, 100.0  # cm


@dataclass(frozen=True)
class _Kind:
    path: str
    dtype: np.dtype[Any]
    own_format: Format
    o2_class: str
    decode_o2: Callable[..., Records]  # from the object's bytes, and the file's streamers if it needs them
    needs_streamers: bool = False


def _decode_field(data: memoryview) -> Records:
    return np.array([(o2_objects.decode_field(data),)], _FIELD_RECORD)


def _decode_mean_vertex(data: memoryview, streamers: o2_objects.Streamers) -> Records:
    position, variances = o2_objects.decode_mean_vertex(data, streamers)
    for axis, variance in zip("xyz", variances, strict=True):
        if variance < 0:
            raise FormatError(f"its variance of {axis} is negative: {variance:g}")
    return np.array([(*position, *map(math.sqrt, variances))], _MEAN_VERTEX_RECORD)


_FIELD = _Kind(FIELD_PATH, _FIELD_RECORD, Format("field", 1), o2_objects.FIELD_CLASS, _decode_field)
_GEOMETRY = _Kind(GEOMETRY_PATH, CHIP, Format("its-geometry", 1), o2_objects.GEOMETRY_CLASS, o2_objects.decode_geometry)
_DICTIONARY = _Kind(
    DICTIONARY_PATH, TOPOLOGY, Format("its-dictionary", 1), o2_objects.DICTIONARY_CLASS, o2_objects.decode_dictionary
)
_MEAN_VERTEX = _Kind(
    MEAN_VERTEX_PATH,
    _MEAN_VERTEX_RECORD,
    Format("mean-vertex", 1),
    o2_objects.MEAN_VERTEX_CLASS,
    _decode_mean_vertex,
    needs_streamers=True,
)


def parse_field(data: bytes) -> float:
    """Bz in kG, from a whole snapshot file."""
    with reading(f"the conditions object {FIELD_PATH}"):
        records = _parse(data, _FIELD)
        if len(records) != 1:
            raise FormatError(f"it holds {len(records)} fields, not one")
        if abs(bz := float(records["bz"][0])) > MAX_FIELD:
            raise FormatError(f"its field is {bz:g} kG, and must lie within ±{MAX_FIELD:g} kG")
        return bz


def parse_geometry(data: bytes) -> Records:
    """CHIP records, from a whole snapshot file."""
    with reading(f"the conditions object {GEOMETRY_PATH}"):
        chips = _parse(data, _GEOMETRY)
        if not len(chips):
            raise FormatError("it has no chips")
        rotation = chips["to_global"][:, :, :3].clip(-2, 2)  # no product of damaged values can overflow
        deviation = np.abs(rotation @ rotation.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
        if deviation.max() > _ROTATION_TOLERANCE:
            raise FormatError(f"the matrix of chip {deviation.argmax()} is not a rotation")
        return chips


def parse_dictionary(data: bytes) -> Records:
    """TOPOLOGY records, from a whole snapshot file."""
    with reading(f"the conditions object {DICTIONARY_PATH}"):
        topologies = _parse(data, _DICTIONARY)
        if len(topologies) > NO_TOPOLOGY:
            raise FormatError(f"it has {len(topologies)} entries, and pattern IDs end at {NO_TOPOLOGY - 1}")
        negative = (topologies["variance_x"] < 0) | (topologies["variance_z"] < 0) | (topologies["pixels"] < 0)
        if negative.any():
            raise FormatError(f"entry {negative.argmax()} has a negative variance or pixel count")
        return topologies


def parse_mean_vertex(content: bytes) -> MeanVertex:
    """From a whole snapshot file."""
    with reading(f"the conditions object {MEAN_VERTEX_PATH}"):
        records = _parse(content, _MEAN_VERTEX)
        if len(records) != 1:
            raise FormatError(f"it holds {len(records)} vertices, not one")
        vertex = MeanVertex(*records[0].tolist())
        if (radius := math.hypot(vertex.x, vertex.y)) > _BEAM_PIPE_RADIUS:
            raise FormatError(f"it lies {radius:g} cm off the axis, outside the beam pipe of {_BEAM_PIPE_RADIUS} cm")
        if abs(vertex.z) > _MAX_LENGTH:
            raise FormatError(f"its z is {vertex.z:g} cm, more than {_MAX_LENGTH:g} cm from the detector's middle")
        for name in ("sigma_x", "sigma_y", "sigma_z"):
            if not 0 <= (sigma := getattr(vertex, name)) <= _MAX_LENGTH:
                raise FormatError(f"its {name} is {sigma:g} cm, and must be from 0 to {_MAX_LENGTH:g}")
        return vertex


def _parse(data: bytes, kind: _Kind) -> Records:
    with open_root(io.BytesIO(data)) as directory:
        if (stored := stored_format(directory)) is None:
            streamers = [directory.file.streamers] if kind.needs_streamers else []
            records = kind.decode_o2(_o2_object(directory, kind.o2_class), *streamers)
        else:
            kind.own_format.check(stored)
            records = _read_table(find_tree(directory, _OBJECT_KEY), kind.dtype)
    for field in kind.dtype.names or ():
        if not np.isfinite(records[field]).all():
            raise FormatError(f"it has a value of {field} that is not finite")
    return records


def _o2_object(directory: Any, class_name: str) -> memoryview:
    if _OBJECT_KEY not in directory:
        raise FormatError(f"it has no key {_OBJECT_KEY!r}")
    key = directory.key(_OBJECT_KEY)
    if key.fClassName != class_name:
        raise FormatError(f"it holds a {key.fClassName}, and a {class_name} is needed")
    return memoryview(key.get_uncompressed_chunk_cursor()[0].raw_data)


def _read_table(tree: Any, dtype: np.dtype[Any]) -> Records:
    columns = {field: find_branch(tree, field).array(library="np") for field in dtype.names or ()}
    records = np.empty(min(map(len, columns.values())), dtype)
    for field, column in columns.items():
        if column.shape != records[field].shape or column.dtype != records[field].dtype:
            raise FormatError(f"branch {field!r} has the wrong type or length")
        records[field] = column
    return records


def snapshot_formats(directory: Path) -> dict[Path, Format]:
    """Where a folder keeps field, geometry and dictionary, and our format of each."""
    return {directory / kind.path / _SNAPSHOT: kind.own_format for kind in (_FIELD, _GEOMETRY, _DICTIONARY)}


def snapshot_files(directory: Path) -> list[Path]:
    return list(snapshot_formats(directory))


def read_conditions(directory: Path) -> Conditions:
    """From a folder of snapshots, for use outside a workflow."""
    field, geometry, dictionary = map(_read_snapshot, snapshot_files(directory))
    optional = directory / MEAN_VERTEX_PATH / _SNAPSHOT
    mean_vertex = parse_mean_vertex(_read_snapshot(optional)) if os.path.lexists(optional) else None
    return Conditions(parse_field(field), parse_geometry(geometry), parse_dictionary(dictionary), mean_vertex)


def _read_snapshot(path: Path) -> bytes:
    with reading(path), open_regular_file(path) as stream:
        return stream.read()


def write_conditions(directory: Path, conditions: Conditions, provenance: Provenance = VERSION_ONLY) -> None:
    """Writes the snapshots in our format: three, and the mean vertex if there is one."""
    _write_table(directory, _FIELD, np.array([(conditions.bz,)], _FIELD_RECORD), provenance)
    _write_table(directory, _GEOMETRY, conditions.chips, provenance)
    _write_table(directory, _DICTIONARY, conditions.dictionary, provenance)
    if conditions.mean_vertex:
        write_mean_vertex(directory, conditions.mean_vertex)


def write_mean_vertex(directory: Path, vertex: MeanVertex) -> None:
    """Adds it to a folder of snapshots, in our format."""
    _write_table(directory, _MEAN_VERTEX, np.array([astuple(vertex)], _MEAN_VERTEX_RECORD))


def _write_table(directory: Path, kind: _Kind, records: Records, provenance: Provenance = VERSION_ONLY) -> None:
    folder = directory / kind.path
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with RootWriter(folder / _SNAPSHOT, kind.own_format, provenance) as file:
        file.extend(_OBJECT_KEY, {field: np.ascontiguousarray(records[field]) for field in kind.dtype.names or ()})
