"""The conditions object that gives the field: O2's GRPMagField, or our snapshot of the central value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_FIELD
from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.conditions.streamed import open_object
from o2flow.io.formats import Format
from o2flow.track.solenoid import central_field

FIELD_PATH = "GLO/Config/GRPMagField"

_CLASS = "o2::parameters::GRPMagField"
_RECORD = np.dtype([("bz", "f8")])
_MEMBERS_V1 = [("solenoid_current", ">f4"), ("dipole_current", ">f4"), ("is_uniform", "u1")]
_MEMBERS = {1: _MEMBERS_V1, 2: [*_MEMBERS_V1, ("cached_rounded_field", "V2")]}  # by class version


def decode_field(data: bytes | memoryview) -> NDArray[Any]:
    field = open_object(data, _CLASS, versions=_MEMBERS)
    (members,) = field.array(_MEMBERS[field.version], 1)
    field.finish()
    return np.array([(central_field(float(members["solenoid_current"]), bool(members["is_uniform"])),)], _RECORD)


FIELD = Kind(FIELD_PATH, _RECORD, Format("field", 1), _CLASS, decode_field)


def parse_field(data: bytes) -> float:
    """Bz in kG, from a whole snapshot file."""
    with FIELD.reading():
        records = FIELD.parse(data)
        if len(records) != 1:
            raise FormatError(f"it holds {len(records)} fields, not one")
        if abs(bz := float(records["bz"][0])) > MAX_FIELD:
            raise FormatError(f"its field is {bz:g} kG, and must lie within ±{MAX_FIELD:g} kG")
        return bz
