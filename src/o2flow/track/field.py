"""The magnetic field, in its three forms (kernels/field.h). Units: cm, kG, A."""

import math
import numbers
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_FIELD
from o2flow.errors import UserError
from o2flow.track.field_map import CENTRAL_BZ, read_map
from o2flow.track.solenoid import nearest_mapping

_SAME_MAP = 0.01  # How far a map's central field may lie from that measured.


@dataclass(frozen=True, eq=False)
class Field:
    """A magnetic field. Make one with Field.uniform, Field.solenoid or Field.from_map, which raise UserError.

    A current must be within 3% of ±30,000 or ±12,000 A, or at most 77 A, which means no field. That is O2's rule.
    """

    form: str
    central: float  # Bz at the origin
    linear: float = 0
    quadratic: float = 0
    cells: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32), repr=False)

    @classmethod
    def uniform(cls, bz: float) -> Self:
        """Along z, in kG."""
        if not abs(_number("bz", bz)) <= MAX_FIELD:
            raise UserError(f"bz must be from {-MAX_FIELD:g} to {MAX_FIELD:g} kG, not {bz!r}")
        return cls("uniform", float(bz))

    @classmethod
    def solenoid(cls, current: float) -> Self:
        """ALICE's solenoid at this current in A, in three terms. It has values up to 260 cm in r and |z|."""
        if not (mapping := nearest_mapping(_number("the current", current))):
            return cls.uniform(0)
        central, linear, quadratic = (term * (float(current) / mapping.current) for term in mapping.terms)
        return cls("solenoid", central, linear, quadratic)

    @classmethod
    def from_map(cls, path: str | os.PathLike[str], current: float) -> Self:
        """O2's sol5k.txt or sol2k.txt, scaled to this current in A. It has values up to r = 500 and |z| = 550 cm."""
        cells = read_map(Path(path))
        if not (mapping := nearest_mapping(_number("the current", current))):
            return cls.uniform(0)
        if not math.isclose(cells[CENTRAL_BZ], mapping.central, rel_tol=_SAME_MAP):
            raise UserError(
                f"{path} has {cells[CENTRAL_BZ]:g} kG at its centre, and the map for {current:g} A has "
                f"{mapping.central:g} kG: that is O2's {mapping.file}"
            )
        cells *= np.float32(current / mapping.current)
        return cls("map", float(cells[CENTRAL_BZ]), cells=cells)


def _number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise UserError(f"{name} must be a number, not {value!r}")
    return float(value)
