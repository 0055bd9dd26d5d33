"""The fit of given pairs of tracks, for files that hold only the rows of each V0's daughters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.records import BEAM, TRACK_INFO
from o2flow.barrel.v0.model import upload_setup
from o2flow.barrel.v0.records import V0, V0_PAIR
from o2flow.barrel.v0.settings import v0_settings
from o2flow.compute.backend import Backend
from o2flow.configs.detector import Detector
from o2flow.errors import UserError
from o2flow.messages.table import Rows, Table
from o2flow.track.state import WEAKEST_FIELD


def fit_pairs(
    backend: Backend,
    detector: Detector,
    bz: float,
    states: Rows,
    its_layers: NDArray[np.int32],
    vertices: Rows,
    pairs: NDArray[Any],
) -> NDArray[Any]:
    """One V0 for each pair, with no cut. All is on the host, and no level of the pool may be open.

    `its_layers` has a bit for each layer of a track that the ITS alone has fitted as a pion, and is 0 for any other.
    `type` and `hypotheses` say what the default cuts but the score would make of a pair, with the beam on the z axis.
    A pair without a fit, as all are without a field, has a `fitted_as` of 0, and NaN for its floats.
    """
    for name, rows in zip(V0_PAIR.names or (), (vertices, states, states), strict=True):
        if (wild := np.flatnonzero((pairs[name] < 0) | (pairs[name] >= len(rows)))).size:
            raise UserError(f"V0 {wild[0]} has {pairs[name][wild[0]]} for its {name} row, and there are {len(rows)}")
    v0s = np.zeros(len(pairs), V0)
    if len(pairs) and abs(bz) >= WEAKEST_FIELD:
        setup = upload_setup(backend, v0_settings({}), detector, bz)
        info = Table.empty(len(states), TRACK_INFO)
        info["its_layers"] = its_layers
        with backend.pool.level():
            tracks = {"states": Table.of(states).rebased().moved(backend.lend), "info": info.moved(backend.lend)}
            origins = Table.of(vertices).rebased().moved(backend.lend)
            given, fitted = backend.lend(np.ascontiguousarray(pairs)), backend.stand_in(v0s)
            beam, no_scores, no_count = backend.zeros(1, BEAM), backend.empty(0, np.float32), backend.empty(0, np.int32)
            backend.kernels("barrel").fit_v0s(
                len(pairs), given, no_scores, tracks, origins, beam, setup, fitted, no_count
            )
            backend.download_into(fitted, v0s)
    has_fit = (v0s["fitted_as"] != 0) & (states["q2pt"][pairs["positive"]] > 0)
    for name in V0.names or ():
        v0s[name][~has_fit] = np.nan if V0[name].base.kind == "f" else 0
    for name in V0_PAIR.names or ():
        v0s[name] = pairs[name]
    return v0s
