"""The outputs of vertexing, as their consumers take them."""

import numpy as np
from numpy.typing import DTypeLike

from o2flow.barrel.aod.records import AOD_COLLISION, AOD_TRACK
from o2flow.barrel.chain import Vertexing
from o2flow.barrel.checks import check_collisions, check_v0s
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexEntry
from o2flow.barrel.records import ASSOCIATION, BEAM, PRIMARY_VERTEX
from o2flow.barrel.v0.records import V0
from o2flow.devices.barrel.data import COLLISIONS
from o2flow.devices.common.inputs import check_layouts
from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.its.records import MAX_FRAMES
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

AOD_FACTS = np.dtype([("first_orbit", "u4"), ("bz", "f4")])  # The rows' times count from that orbit.
TABLE_LAYOUTS: dict[str, DTypeLike] = {
    **{"collisions": PRIMARY_VERTEX, "associations": ASSOCIATION, "v0s": V0},
    **{"aod_collisions": AOD_COLLISION, "aod_tracks": AOD_TRACK, "aod_v0s": V0},
}


def vertexing_of(inputs: Arrays, tracks: int | None = None) -> Vertexing | None:
    """Checked, also against the number of tracks and their frames where those are known."""
    if not (present := [spec for spec in COLLISIONS if spec.binding in inputs]):
        return None
    for missing in (spec for spec in COLLISIONS if spec not in present):
        raise UserError(f"{present[0].data_type} has come without {missing.data_type}")
    check_layouts(inputs, TABLE_LAYOUTS | {"beam": BEAM})
    collisions, associations, beam = Table.of(inputs["collisions"]), Table.of(inputs["associations"]), inputs["beam"]
    frames = len(inputs["track_frames"]) if "track_frames" in inputs else MAX_FRAMES
    check_collisions(collisions, associations, beam, len(associations) if tracks is None else tracks, frames)
    if v0s := "v0s" in inputs:
        check_v0s(inputs["v0s"], len(associations), len(collisions))
    return Vertexing(collisions, associations, np.asarray(beam), Table.of(inputs["v0s"]) if v0s else None)


def primary_vertex_entry(timing: Timing, inputs: Arrays, tracks: int | None = None) -> PrimaryVertexEntry | None:
    if not (found := vertexing_of(inputs, tracks)):
        return None
    return PrimaryVertexEntry(*timing[:3], found.collisions, found.associations, found.beam, inputs.get("labels"))
