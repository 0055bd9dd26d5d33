"""The messages of vertexing. The bindings are the fields of barrel.chain.Vertexing."""

from dataclasses import replace

from o2flow.framework.declaring.specs import DataSpec

COLLISIONS = (
    DataSpec("collisions", "GLO/PVTX/0"),  # a table of PRIMARY_VERTEX
    DataSpec("associations", "GLO/PVTX_TRMTC/0"),  # a table of ASSOCIATION, with a row for each track
    DataSpec("beam", "GLO/PVTX_BEAM/0"),  # one BEAM
)
V0S = (DataSpec("v0s", "GLO/V0S/0"),)  # a table of V0


def optional(*specs: DataSpec) -> tuple[DataSpec, ...]:
    """As inputs of a device that also works without their producer."""
    return tuple(replace(spec, optional=True) for spec in specs)
