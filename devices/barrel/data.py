"""The messages of vertexing and of AO2D's rows. The bindings are the names in barrel/chain.py."""

from dataclasses import replace

from o2flow.framework.declaring.specs import DataSpec

COLLISIONS = (
    DataSpec("collisions", "GLO/PVTX/0"),  # a table of PRIMARY_VERTEX
    DataSpec("associations", "GLO/PVTX_TRMTC/0"),  # a table of ASSOCIATION, with a row for each track
    DataSpec("beam", "GLO/PVTX_BEAM/0"),  # one BEAM
)
V0S = (DataSpec("v0s", "GLO/V0S/0"),)  # a table of V0
AOD_ROWS = (
    DataSpec("aod_collisions", "AOD/COLLISION/0"),
    DataSpec("aod_tracks", "AOD/TRACK_IU/0"),
    DataSpec("aod_v0s", "AOD/V0/0"),
    DataSpec("aod_facts", "AOD/FACTS/0"),  # one AOD_FACTS
    DataSpec("aod_upc_spans", "AOD/UPCSPANS/0"),
)


def optional(*specs: DataSpec) -> tuple[DataSpec, ...]:
    """As inputs of a device that also works without their producer."""
    return tuple(replace(spec, optional=True) for spec in specs)
