"""How the tracks of O2's AO2D files pass their collisions. Those files hold each track at its innermost cluster."""

import numpy as np

from o2flow.api.columns import momentum_columns
from o2flow.api.propagator import material_tubes
from o2flow.barrel.records import ASSOCIATION
from o2flow.compute.backend import Backend
from o2flow.its.records import Records
from o2flow.messages.table import Table
from o2flow.track.field import Field
from o2flow.track.propagator import Propagator
from o2flow.track.state import HYPOTHESES


def fitted_associations(
    backend: Backend, bz: float, states: Table, hypotheses: Records, vertices: Records, owners: Records
) -> Records:
    """`hypotheses` are O2's numbers of the particles. A track that has no way to a collision keeps its momentum."""
    associations, tubes = np.zeros(len(states), ASSOCIATION), material_tubes(None)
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
