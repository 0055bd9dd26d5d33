"""The field of the conditions, as O2's keys change it for the TPC's tracking."""

import math

from o2flow.errors import UserError
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.tpc.keys import FIELD_KEY, NOMINAL_BZ, NOMINAL_CURRENT
from o2flow.track.field import Field

_SAME_FIELD = 0.03  # The key scales with the current, and so lies 2% below the true field at 12 kA.


def field_for_tracking(field: Field, configured_bz: float, is_uniform: bool) -> Field:
    is_uniform = is_uniform or (field.form == "uniform" and field.central != 0)
    if configured_bz == NOT_RECORDED or math.isclose(configured_bz, field.central, rel_tol=_SAME_FIELD):
        return Field.uniform(field.central) if is_uniform else field
    try:
        return (
            Field.uniform(configured_bz) if is_uniform else Field.solenoid(configured_bz / NOMINAL_BZ * NOMINAL_CURRENT)
        )
    except UserError as error:
        raise UserError(f"{FIELD_KEY}={configured_bz:g} is no field of the solenoid: {error}") from None
