"""What follows from a particle's descent, by ALICE's definitions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]

PRIMARY_EMISSION, DECAY, PAIR_PRODUCTION, UNKNOWN_PROCESS = 0, 4, 5, 44  # of ROOT's TMCProcess
_ENCODED = 5  # in the top three bits of a status, whose lowest nine are then HepMC's
FINAL_STATE = int(np.uint32(_ENCODED << 29 | 1).view(np.int32))

_PHOTON, _K0_LONG, _LEAST_NUCLEUS = 22, 130, 1_000_000_001
_LONG_LIVED = (11, 12, 13, 14, 16, _PHOTON, _K0_LONG, 211, 310, 321, 2112, 2212, 3112, 3122, 3222, 3312, 3322, 3334)
_DECAY_AT_ONCE = (111, 3212)  # π0 and Σ0, which the transport may be left to decay


@dataclass(frozen=True)
class Ancestry:
    pdg: Integers
    status: Integers
    process: Integers
    links: Integers  # [particle, (mother, second mother, first daughter, last daughter)]: rows, or -1

    @cached_property
    def is_generated(self) -> Mask:
        """Rather than made in transport."""
        return np.asarray((self.process == PRIMARY_EMISSION) | (self.links[:, :2] < 0).all(axis=1))

    @cached_property
    def is_physical_primary(self) -> Mask:
        """Long-lived, and of the collision or of a decay other than a strange particle's weak one."""
        kinds = np.abs(np.append(self.pdg, 0).astype(np.int64))  # The last stands for no particle.
        kind, mother, daughter = kinds[:-1], self.links[:, 0], self.links[:, 2]
        hepmc = np.where(self.status >> 29 & 7 == _ENCODED, (self.status & 511 ^ 256) - 256, self.status)
        is_final = (hepmc <= 1) | (self.is_generated & (kind == _K0_LONG))
        is_copied_photon = (kind == _PHOTON) & (kinds[daughter] == _PHOTON)
        if_generated = (kinds[mother] != _K0_LONG) & ~is_copied_photon
        is_heavy = kinds // 10 ** np.log10(np.maximum(kinds, 1)).astype(np.int64) >= 4
        if_transported = np.isin(kinds[mother], _DECAY_AT_ONCE) & self.is_generated[mother]
        if_transported |= is_heavy[mother] & is_heavy[self._first_outside(~self.is_generated)]
        is_long_lived = np.isin(kind, _LONG_LIVED) | (kind >= _LEAST_NUCLEUS)
        return np.asarray(is_long_lived & is_final & np.where(self.is_generated, if_generated, if_transported))

    def worth_keeping(self, is_wanted: Mask) -> Mask:
        """The wanted particles, the generated ones, their decay chains and the pairs that those convert to; the
        ancestors of all these; and the ends of their ranges of daughters."""
        of_decay_chain = np.append(self.is_generated[self._first_outside(self.process == DECAY)], True)
        is_pair = (self.process == PAIR_PRODUCTION) & of_decay_chain[self.links[:, 0]]
        is_kept = np.append(is_wanted | self.is_generated | self.is_physical_primary | is_pair, True)
        is_kept |= of_decay_chain
        new = np.flatnonzero(is_kept[:-1])
        while len(new):
            mothers = self.links[new, :2]
            new = np.unique(mothers[~is_kept[mothers]])
            is_kept[new] = True
        is_kept[self.links[is_kept[:-1], 2:]] = True
        return is_kept[:-1]

    def _first_outside(self, is_inside: Mask) -> Integers:
        """Each particle's first ancestor, or itself, that is generated or not inside. Each round doubles the reach."""
        mother = self.links[:, 0]
        reached = np.where(is_inside & ~self.is_generated & (mother >= 0), mother, np.arange(len(mother)))
        for _ in range(len(mother).bit_length()):
            reached, before = reached[reached], reached
            if np.array_equal(reached, before):
                break
        return reached
