"""The field at the centre of ALICE's solenoid, from its current. A positive current gives a positive Bz."""

from o2flow.errors import FormatError

# kG by A. The field was mapped at these two currents, and is not proportional to them.
_MEASURED_FIELDS = {30_000: 5.00675, 12_000: 2.04504}
_CURRENT_TOLERANCE = 0.03  # Within it, a map is scaled.
_LARGEST_CURRENT_WHEN_OFF = 77  # A
_UNIFORM_FIELD, _UNIFORM_CURRENT = 5.0, 30_000  # kG, A


def central_field(current: float, is_uniform: bool) -> float:
    """Bz in kG, as O2 takes it. Only simulations have a uniform field."""
    if is_uniform:
        return _UNIFORM_FIELD * current / _UNIFORM_CURRENT
    if abs(current) <= _LARGEST_CURRENT_WHEN_OFF:
        return 0.0
    for mapped_current, field in _MEASURED_FIELDS.items():
        if abs(abs(current) / mapped_current - 1) < _CURRENT_TOLERANCE:
            return field * (current / mapped_current)
    raise FormatError(
        f"the solenoid's current is {current:g} A, and its field is known only when it is off, or within "
        f"{_CURRENT_TOLERANCE:.0%} of ±12,000 or ±30,000 A. The magnet may have been ramping at that time."
    )
