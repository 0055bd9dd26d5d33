"""dE/dx of tracks that cross the rows at right angles, whose charge per length is known."""

import numpy as np
import pytest
from tpc_samples import tpc_sample
from tpc_tracking import track, with_clusters

from o2flow.tpc.clusters import CLUSTER
from o2flow.tpc.geometry import CHAMBER_OF_ROW, PADS, ROW_PITCH, ROWS_PER_SECTOR, SECTORS, STEPS_PER_UNIT

EDGE_FLAG = 4


def truncated_mean(values, low, high):
    first, end, rising = low * len(values) // 128, high * len(values) // 128, np.sort(values)
    return (rising[:end].sum() - (first * rising[0] if first <= 2 else rising[:first].sum())) / (end - first)


@pytest.mark.parametrize(("typical", "truncation"), [(20, (2, 77)), (1500, (2, 77)), (100, (0, 128)), (100, (30, 100))])
def test_the_means_leave_out_edges_and_count_single_holes_as_the_least_charge(backend, typical, truncation):
    rng, shape = np.random.default_rng(typical), (SECTORS, ROWS_PER_SECTOR)
    clusters = np.zeros(shape, CLUSTER)
    at_edge, is_missed = np.zeros(shape, bool), np.zeros(shape, bool)
    at_edge[:, 20:23] = is_missed[::2, [10, 40, 80, 140]] = True
    clusters["padPacked"], clusters["qMax"] = (PADS - 1) * STEPS_PER_UNIT // 2, 30
    clusters["timeFlagsPacked"] = 300 * STEPS_PER_UNIT + (at_edge * EDGE_FLAG << 24)
    clusters["qTot"] = typical * ROW_PITCH * rng.lognormal(0, 0.35, shape)
    # A second, unrelated cluster in each row, or the rows with a hole would count as dead.
    others = clusters.copy()
    others["timeFlagsPacked"] = rng.integers(1000, 9000, shape) * STEPS_PER_UNIT
    rows = np.arange(clusters.size).reshape(shape)
    sample = with_clusters(tpc_sample(bz=0), np.append(rows[~is_missed], rows), np.append(clusters[~is_missed], others))

    tracks = track(backend, sample, truncation=truncation)

    sectors = tracks.rows[tracks.table["first_cluster"]] // ROWS_PER_SECTOR
    assert sorted(sectors) == list(range(SECTORS))
    for sector, measured in zip(sectors, tracks.table["dedx"]["total"], strict=True):
        values, parts = clusters["qTot"][sector] / ROW_PITCH * 50 / 73, []
        for chamber in range(4):
            own = values[(chamber == CHAMBER_OF_ROW) & ~at_edge[sector] & ~is_missed[sector]]
            parts.append(np.append(own, [own.min()] * is_missed[sector, chamber == CHAMBER_OF_ROW].sum()))
        expected = [truncated_mean(part, *truncation) for part in (*parts, np.concatenate(parts))]
        np.testing.assert_allclose(measured, expected, rtol=1e-3, atol=0.1)
