"""ALICE's solenoid by its current. A positive current gives a positive Bz. Units: A, kG."""

from typing import NamedTuple

from o2flow.errors import FormatError


class Mapping(NamedTuple):
    current: int
    central: float
    terms: tuple[float, float, float]  # Of the three-term model, fitted to the map inside the TPC's outer radius.
    file: str  # O2's


# The field was mapped at these two currents, and is not proportional to them.
_MAPPINGS = (
    Mapping(30_000, 5.00675, (5.0079, -0.0037, -0.0971), "sol5k.txt"),
    Mapping(12_000, 2.04504, (2.0454, 0.0013, -0.0330), "sol2k.txt"),
)
_CURRENT_TOLERANCE = 0.03  # Within it, a map is scaled.
_LARGEST_CURRENT_WHEN_OFF = 77
_UNIFORM_FIELD, _UNIFORM_CURRENT = 5.0, 30_000


def nearest_mapping(current: float) -> Mapping | None:
    """By O2's rule. None if the magnet is off."""
    if abs(current) <= _LARGEST_CURRENT_WHEN_OFF:
        return None
    for mapping in _MAPPINGS:
        if abs(abs(current) / mapping.current - 1) < _CURRENT_TOLERANCE:
            return mapping
    raise FormatError(
        f"the solenoid's current is {current:g} A, and its field is known only when it is off, or within "
        f"{_CURRENT_TOLERANCE:.0%} of ±12,000 or ±30,000 A. The magnet may have been ramping at that time."
    )


def central_field(current: float, is_uniform: bool) -> float:
    """Bz as O2 takes it. Only simulations have a uniform field."""
    if is_uniform:
        return _UNIFORM_FIELD * current / _UNIFORM_CURRENT
    mapping = nearest_mapping(current)
    return mapping.central * (current / mapping.current) if mapping else 0.0
