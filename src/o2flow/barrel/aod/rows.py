"""The stage from tracks, collisions and V0s to the rows of AO2D's tables (rows.h)."""

import numpy as np

from o2flow.barrel.aod.records import AOD_COLLISION, AOD_TRACK, AodRows
from o2flow.barrel.records import Collisions, Tracks
from o2flow.barrel.v0.records import V0, V0s
from o2flow.compute.backend import Backend
from o2flow.compute.primitives import exclusive_scan, list_flagged


def aod_rows(
    backend: Backend, tracks: Tracks, collisions: Collisions, v0s: V0s | None, truncates: bool = True
) -> AodRows:
    """It neither copies from the host nor waits."""
    kernels, count, links = backend.kernels("barrel"), tracks.count, collisions.associations
    rows = AodRows(
        backend.empty_table(collisions.count.limit, AOD_COLLISION),
        backend.empty_table(count.limit, AOD_TRACK),
        backend.empty_table(v0s.count.limit if v0s else 0, V0),
    )
    with backend.pool.level():
        room = collisions.count.limit + 1
        tallies, is_orphan = backend.zeros(3 * room, np.int32), backend.empty(count.limit + 1, np.int32)
        names = "counts", "rows_from_first", "rows_to_last"
        groups = {name: tallies[part * room : (part + 1) * room] for part, name in enumerate(names)}
        kernels.survey_aod_groups(count, links, count, groups, is_orphan)
        order, orphans = list_flagged(backend, is_orphan, count)
        exclusive_scan(backend, groups["counts"], collisions.count)
        kernels.list_aod_groups(collisions.count, links, count, groups, orphans.value, order)
        cut = {"is_on": int(truncates)}
        kernels.fill_aod_collisions(collisions.count, collisions.vertices, cut, rows.collisions)
        kernels.fill_aod_states(count, order, tracks.states, cut, rows.tracks)
        places = is_orphan  # The flags have served.
        kernels.fill_aod_extras(count, order, tracks.info, links, rows.collisions, cut, rows.tracks, places)
        if v0s:
            kernels.fill_aod_v0s(v0s.count, v0s.table, places, rows.v0s)
    return rows
