"""The ITS's conditions in snapshot files: geometry, dictionary and mean vertex, and a folder of them with the field."""

import math
from dataclasses import astuple
from pathlib import Path

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import TableKind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.files import o2_objects
from o2flow.its.records import CHIP, NO_TOPOLOGY, TOPOLOGY, Conditions, MeanVertex, Records
from o2flow.track.field_object import FIELD

GEOMETRY_PATH = "ITS/Config/Geometry"
DICTIONARY_PATH = "ITS/Calib/ClusterDictionary"
MEAN_VERTEX_PATH = "GLO/Calib/MeanVertex"

_ROTATION_TOLERANCE = 1e-3
_BEAM_PIPE_RADIUS, _MAX_LENGTH = 1.8, 100.0  # cm

_GEOMETRY = TableKind(
    GEOMETRY_PATH,
    Format("its-geometry", 1),
    o2_objects.GEOMETRY_CLASS,
    dtype=CHIP,
    decode_o2=o2_objects.decode_geometry,
)
_DICTIONARY = TableKind(
    DICTIONARY_PATH,
    Format("its-dictionary", 2),
    o2_objects.DICTIONARY_CLASS,
    o2_objects.DICTIONARY_LAYOUTS,
    dtype=TOPOLOGY,
    decode_o2=o2_objects.decode_dictionary,
)
_MEAN_VERTEX = TableKind(
    MEAN_VERTEX_PATH,
    Format("mean-vertex", 1),
    o2_objects.MEAN_VERTEX_CLASS,
    dtype=o2_objects.MEAN_VERTEX,
    decode_o2=o2_objects.decode_mean_vertex,
)


def parse_geometry(data: bytes) -> Records:
    """CHIP records, from a whole snapshot file."""
    with _GEOMETRY.reading():
        chips = _GEOMETRY.parse(data)
        if not len(chips):
            raise FormatError("it has no chips")
        rotation = chips["to_global"][:, :, :3].clip(-2, 2)  # no product of damaged values can overflow
        deviation = np.abs(rotation @ rotation.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
        if deviation.max() > _ROTATION_TOLERANCE:
            raise FormatError(f"the matrix of chip {deviation.argmax()} is not a rotation")
        return chips


def parse_dictionary(data: bytes) -> Records:
    """TOPOLOGY records, from a whole snapshot file."""
    with _DICTIONARY.reading():
        topologies = _DICTIONARY.parse(data)
        if len(topologies) > NO_TOPOLOGY:
            raise FormatError(f"it has {len(topologies)} entries, and pattern IDs end at {NO_TOPOLOGY - 1}")
        negative = (topologies["variance_x"] < 0) | (topologies["variance_z"] < 0) | (topologies["pixels"] < 0)
        if negative.any():
            raise FormatError(f"entry {negative.argmax()} has a negative variance or pixel count")
        return topologies


def parse_dictionary_shapes(content: bytes) -> DictionaryShapes:
    """From a whole snapshot file."""
    with _DICTIONARY.reading():
        if _DICTIONARY.is_table(content):
            raise FormatError("it has no pixel patterns, which clustering needs. `o2flow-sim --digits` writes them.")
        return o2_objects.decode_shapes(_DICTIONARY.object_in(content))


def parse_mean_vertex(content: bytes) -> MeanVertex:
    """From a whole snapshot file."""
    with _MEAN_VERTEX.reading():
        records = _MEAN_VERTEX.parse(content)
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


def snapshot_formats(directory: Path) -> dict[Path, Format]:
    """Where a folder keeps field, geometry and dictionary, and our format of each."""
    return {kind.file_in(directory): kind.own_format for kind in (FIELD, _GEOMETRY, _DICTIONARY)}


def write_conditions(
    directory: Path,
    conditions: Conditions,
    provenance: Provenance = VERSION_ONLY,
    shapes: DictionaryShapes | None = None,
) -> None:
    """Writes the snapshots in our format: three, and the mean vertex if there is one. Clustering needs the shapes."""
    FIELD.write(directory, [(conditions.bz,)], provenance)
    _GEOMETRY.write(directory, conditions.chips, provenance)
    if shapes:
        _DICTIONARY.write_object(directory, o2_objects.dictionary_members(conditions.dictionary, shapes), provenance)
    else:
        _DICTIONARY.write(directory, conditions.dictionary, provenance)
    if conditions.mean_vertex:
        _MEAN_VERTEX.write(directory, [astuple(conditions.mean_vertex)])
