"""The conditions object that gives the field: O2's GRPMagField, or our snapshot of the central value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_FIELD
from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import TableKind
from o2flow.io.formats import Format
from o2flow.io.root.layouts import Layouts
from o2flow.io.root.objects import read_object
from o2flow.track.solenoid import central_field

FIELD_PATH = "GLO/Config/GRPMagField"

_CLASS = "o2::parameters::GRPMagField"
_RECORD = np.dtype([("bz", "f8")])


def decode_field(data: bytes | memoryview, layouts: Layouts) -> NDArray[Any]:
    field = read_object(data, _CLASS, layouts)
    return np.array([(central_field(field.number("mL3Current"), bool(field.number("mUniformField"))),)], _RECORD)


FIELD = TableKind(FIELD_PATH, Format("field", 1), _CLASS, dtype=_RECORD, decode_o2=decode_field)


def parse_field(data: bytes) -> float:
    """Bz in kG, from a whole snapshot file."""
    with FIELD.reading():
        records = FIELD.parse(data)
        if len(records) != 1:
            raise FormatError(f"it holds {len(records)} fields, not one")
        if abs(bz := float(records["bz"][0])) > MAX_FIELD:
            raise FormatError(f"its field is {bz:g} kG, and must lie within ±{MAX_FIELD:g} kG")
        return bz
