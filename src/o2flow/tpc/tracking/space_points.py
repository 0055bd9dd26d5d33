"""The places of clusters in space, for collisions at given times (space_points.h)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters, checked_total, starts_of
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.drift import Drift
from o2flow.tpc.tracking.setup import Setup, TrackingConditions
from o2flow.track.field import Field

_COLUMNS = {"x": np.float32, "y": np.float32, "z": np.float32, "rows": np.uint16}


def space_points(
    backend: Backend,
    clusters: NativeClusters | ClustersByRow,
    drift: Drift,
    correction: CorrectionMap | None,
    collision_times: NDArray[np.float32],
    indices: NDArray[np.int32] | None = None,
    is_global: bool = True,
) -> dict[str, NDArray[Any]]:
    """Of all clusters, or of those at the indices, which must be valid. There is one time, or one for each point."""
    total, chamber = checked_total(clusters), Setup(backend, TrackingConditions(Field.uniform(0), drift, correction))
    size = total if indices is None else len(indices)

    def work() -> dict[str, NDArray[Any]]:
        with backend.pool.level():
            wanted = {
                "indices": backend.lend(np.zeros(0, np.int32) if indices is None else indices),
                "collision_times": backend.lend(collision_times),
                "is_global": int(is_global),
            }
            points = {name: backend.empty(size, dtype) for name, dtype in _COLUMNS.items()}
            given = backend.lend(clusters.clusters).view(CLUSTER), backend.upload(starts_of(clusters.counts))
            backend.kernels("tpc").place_clusters(size, chamber.chamber, *given, wanted, points)
            return {name: backend.download(array) for name, array in points.items()}

    return backend.pool.run(work, 0)
