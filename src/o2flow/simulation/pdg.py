"""Masses and charges by PDG code."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from particle import PDGID, InvalidParticle, Particle, ParticleNotFound

_ATOMIC_MASS_UNIT = 0.931494


def masses(codes: NDArray[np.integer]) -> NDArray[np.float64]:
    """In GeV. That of a hypernucleus follows from its nucleons, and any other unknown one is 0."""
    return _for_each(_mass, codes)


def charges(codes: NDArray[np.integer]) -> NDArray[np.int8]:
    """Those of quarks count as 0."""
    return _for_each(lambda code: PDGID(code).charge or 0, codes).clip(-127, 127).astype(np.int8)


def _for_each(property_of: Callable[[int], float], codes: NDArray[np.integer]) -> NDArray[np.float64]:
    distinct, which = np.unique(codes, return_inverse=True)
    return np.array([property_of(code) for code in distinct.tolist()], np.float64)[which]


@cache
def _mass(code: int) -> float:
    try:
        return (Particle.from_pdgid(abs(code)).mass or 0) / 1000
    except (InvalidParticle, ParticleNotFound):
        return (PDGID(code).A or 0) * _ATOMIC_MASS_UNIT
