"""How the tracks of O2's AO2D files pass their collisions. Those files hold each track at its innermost cluster."""

import numpy as np

from o2flow.api.columns import momentum_columns
from o2flow.barrel.records import ASSOCIATION
from o2flow.compute.backend import Backend
from o2flow.configs.loader import load_detector
from o2flow.its.records import Records
from o2flow.messages.table import Table
from o2flow.track.field import Field
from o2flow.track.material import tubes_of
from o2flow.track.propagator import Propagator
from o2flow.track.state import HYPOTHESES

# For tracks of the TPC alone: the ITS's outer shell, supports, the TPC's vessel, its field cage, rods, and gas.
_BEYOND_THE_ITS = [
    (43.5, 47, 0.0383, 1.63),
    (47, 56, 0.0329, 1.15),
    (56, 76, 0.0058, 0.20),
    (76, 81, 0.0117, 0.40),
    (81, 85, 0.0049, 0.17),
    (85, 247, 0.0063, 0.19),
]


def fitted_associations(
    backend: Backend, bz: float, states: Table, hypotheses: Records, vertices: Records, owners: Records
) -> Records:
    """`hypotheses` are O2's numbers of the particles. A track that has no way to a collision keeps its momentum."""
    associations, tubes = np.zeros(len(states), ASSOCIATION), [*tubes_of(load_detector()), *_BEYOND_THE_ITS]
    associations["dca_xy"] = associations["dca_z"] = associations["dca_cov"] = np.nan
    ends, particles = np.asarray(states), dict(enumerate(HYPOTHESES))
    for number in np.unique(hypotheses):
        rows = np.flatnonzero((hypotheses == number) & (owners >= 0))
        carrier, own = (
            Propagator(backend, Field.uniform(bz), particles.get(number, "pion"), tubes),
            vertices[owners[rows]],
        )
        result = carrier.to_point(ends[rows], own["x"], own["y"], own["z"], own["cov"])
        rows, values = rows[result.failures == 0], result.values[result.failures == 0]
        for table, names in (ends, ends.dtype.names), (associations, ("dca_xy", "dca_z", "dca_cov")):
            for name in names or ():
                table[name][rows] = values[name]
    momenta = momentum_columns(ends, bz)
    for name in "pt", "eta", "phi":
        associations[name] = momenta[name]
    return associations
