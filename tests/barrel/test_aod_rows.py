"""The stage that makes AO2D's rows."""

import numpy as np
import pytest
from random_results import random_results, rows_of

from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.compute.cpu import CpuBackend

KEPT_BITS = {"x": 19, "alpha": 19, "y": 23, "z": 23, "snp": 15, "tgl": 15, "q2pt": 13}


def truncated(values, bits):
    mantissas, exponents = np.frexp(np.asarray(values, np.float32).astype(float))
    return np.ldexp(np.trunc(np.ldexp(mantissas, bits + 1)), exponents - bits - 1)


@pytest.fixture(scope="module")
def results():
    return random_results(tracks=9000, vertices=14, v0s=200)


def test_tracks_are_grouped_by_collision_and_v0s_keep_their_daughters(backend, results):
    rows = rows_of(backend, results)

    order = np.argsort(results.associations["vertex"], kind="stable")
    assert (rows.tracks["row"] == order).all()
    assert (rows.tracks["collision"] == results.associations["vertex"][order]).all()
    for name in "dca_xy", "dca_z", "dca_cov", "pt", "eta", "phi":
        assert (rows.tracks[name] == results.associations[name][order]).all()
    v0s = np.asarray(rows.v0s)
    v0s["positive"], v0s["negative"] = order[v0s["positive"]], order[v0s["negative"]]
    assert v0s.tobytes() == results.v0s.tobytes()


def test_floats_keep_as_many_bits_as_in_o2(backend, results):
    rows, whole = rows_of(backend, results), rows_of(backend, results, truncates=False)

    states, info = results.states[rows.tracks["row"]], results.info[rows.tracks["row"]]
    for name, bits in KEPT_BITS.items():
        assert (rows.tracks[name] == truncated(states[name], bits)).all(), name
        assert (whole.tracks[name] == states[name]).all()
    for name, bits in {"x": 19, "y": 19, "z": 19, "cov": 10, "chi2": 10}.items():
        assert (rows.collisions[name] == truncated(results.vertices[name], bits)).all(), name
    sigmas, (row, column) = np.sqrt(states["cov"][:, [0, 2, 5, 9, 14]]), np.tril_indices(5, -1)
    correlations = 128 * states["cov"][:, row * (row + 1) // 2 + column] / (sigmas[:, row] * sigmas[:, column])
    assert (rows.tracks["sigma"] == truncated(sigmas, 15)).all()
    assert (rows.tracks["correlations"].view(np.int8) == np.trunc(correlations).clip(-127, 127)).all()
    per_cluster = info["its_chi2"] / np.bitwise_count(info["its_layers"])
    assert (rows.tracks["its_chi2_per_cluster"] == truncated(per_cluster, 7)).all()


def test_a_full_correlation_does_not_change_its_sign_and_no_error_gives_no_nan(backend):
    results = random_results(tracks=3, vertices=0)
    results.states["cov"] = 0
    results.states["cov"][:2, :3] = (4, 6, 9), (4, -6, 9)

    tracks = rows_of(backend, results).tracks

    assert tracks["correlations"].view(np.int8).tolist() == [[first] + [0] * 9 for first in (127, -127, 0)]
    assert tracks["sigma"].tolist() == [[2, 3, 0, 0, 0]] * 2 + [[0] * 5]


def test_flags_sizes_and_times_have_o2s_meaning(backend, results):
    rows = rows_of(backend, results)

    tracks, collisions = rows.tracks, rows.collisions
    info, links = results.info[tracks["row"]], results.associations[tracks["row"]]
    assert (tracks["flags"] == 1 + 2 * (links["flags"] & 1) + 4 * (links["vertex"] < 0) + (2 << 28)).all()
    given, stored = (each["its_cluster_sizes"][:, None] >> 4 * np.arange(8) & 15 for each in (info, tracks))
    assert (stored == np.maximum(given, info["its_layers"][:, None] >> np.arange(8) & 1)).all()
    starts = 1000 * BC_MICROSECONDS * np.append(collisions["crossing"], 0)
    assert abs(collisions["time"]).max() <= 500 * BC_MICROSECONDS
    np.testing.assert_allclose(starts[:-1] + collisions["time"], 1000 * results.vertices["time"], atol=0.01)
    np.testing.assert_allclose(starts[tracks["collision"]] + tracks["time"], 1000 * info["time"], atol=0.01)
    np.testing.assert_allclose(tracks["time_range"], 1000 * info["time_range"], rtol=2**-15)


@pytest.mark.parametrize("sizes", [(9000, 14, 200), (0, 0, 0), (50, 0, 0), (1, 40, 3), (5000, 2000, 0)], ids=str)
def test_the_bits_depend_on_no_back_end_and_no_room(backend, sizes):
    results = random_results(*sizes)

    found, expected = rows_of(backend, results, spare_room=777), rows_of(CpuBackend(threads=1), results)

    assert (expected.tracks["row"] == np.argsort(results.associations["vertex"], kind="stable")).all()
    for name, table in vars(expected).items():
        assert getattr(found, name).tobytes() == table.tobytes()
