"""The Kalman update and whole fits, against known answers."""

from dataclasses import replace

import numpy as np
import pytest
from track_inputs import SIGMAS, integrated, matrices, misfit, parameters, random_states, solenoid, states_of

from o2flow import Field, TrackFailure
from o2flow.simulation.collisions import PROTON
from o2flow.simulation.transport import stopping_power
from o2flow.track.helix import Helices, curvature
from o2flow.track.propagator import Propagator


def fit(backend, states, field=None, material=(), particle="pion", max_chi2=np.inf, **points):
    points = {"alpha": 0, "x": 0, "z": 0, "variance_y": 1e-4, "variance_z": 1e-4} | points
    return Propagator(backend, field or Field.uniform(5), particle, material).fit(states, points, max_chi2)


def test_one_update_by_hand(backend):
    """Equal errors meet half way, and one of 3 against 4 goes 9/25 of it. snp follows y by their correlation."""
    start = states_of(sigmas=[0.01, 0.03, 0.001, 0.001, 0.1], q2pt=1)
    start["cov"][0, 3] = 0.5 * 0.01 * 0.001

    (end,) = fit(backend, start, y=[[0.02]], z=0.05, variance_y=0.01**2, variance_z=0.04**2).values

    assert [end[name] for name in ("y", "z", "snp", "tgl", "q2pt")] == pytest.approx(
        [0.01, 0.018, 5e-4, 0, 1], abs=1e-7
    )
    assert end["cov"][[0, 2, 3, 5, 14]] == pytest.approx([5e-5, 0.024**2, 2.5e-6, 0.875e-6, 0.01], rel=1e-3)
    assert end["chi2"] == pytest.approx(2 + 1)


def test_an_update_is_the_textbooks(backend):
    starts, rng = random_states(21), np.random.default_rng(5)
    starts["snp"] *= 4
    misses, noise, cov = rng.normal(0, 0.03, (21, 2)), np.diag([0.02**2, 0.06**2]), matrices(starts)
    weight = np.linalg.inv(cov[:, :2, :2] + noise)
    gain = cov[:, :, :2] @ weight
    y, z = (parameters(starts)[:, :2] + misses).T[..., None]
    alpha = starts["alpha"][:, None]

    ends = fit(backend, starts, alpha=alpha, x=40, y=y, z=z, variance_y=noise[0, 0], variance_z=noise[1, 1]).values

    shifts = parameters(ends) - parameters(starts)
    assert (np.abs(shifts - (gain @ misses[..., None])[..., 0]) < 0.005 * SIGMAS).all()
    assert misfit(matrices(ends), cov - gain @ cov[:, :2]) < 0.005
    assert ends["chi2"] == pytest.approx(np.einsum("ni,nij,nj->n", misses, weight, misses), rel=0.005)


@pytest.mark.parametrize("order", [1, -1])
def test_without_a_field_a_fit_is_a_least_squares_line(backend, order):
    x, y = np.arange(10.0, 60, 10), np.array([0.11, 0.19, np.nan, 0.42, 0.49])
    start = states_of(sigmas=[10, 10, 0.3, 0.3, 1], q2pt=2)
    known = ~np.isnan(y)
    line, cov = np.polyfit(x[known] - x[::order][-1], y[known], 1, w=np.full(4, 100), cov="unscaled")

    (end,) = fit(backend, start, Field.uniform(0), x=x[::order], y=[y[::order]]).values

    assert (end["x"], end["q2pt"]) == (x[::order][-1], 2)
    assert (end["snp"], end["y"]) == pytest.approx(line, rel=1e-3)
    assert end["cov"][[5, 3, 0]] == pytest.approx(cov[[0, 0, 1], [0, 1, 1]], rel=1e-3)


def test_a_fit_in_the_solenoid_has_honest_errors_and_one_in_a_uniform_field_does_not(backend):
    count, rows, rng = 400, np.linspace(85, 205, 25), np.random.default_rng(6)
    starts = random_states(count, x=80)
    alpha, truth = starts["alpha"].astype(float), [parameters(starts)]
    for before, row in zip([80, *rows], rows, strict=False):
        truth.append(integrated(solenoid, truth[-1], (before, alpha), (row, alpha), steps=1))
    y, z = np.transpose(truth[1:])[:2] + rng.normal(0, 0.01, (2, count, len(rows)))
    starts["q2pt"] *= 1.05
    starts["cov"] = states_of(sigmas=[1, 1, 0.05, 0.05, 0.5])["cov"]

    def pulls_and_chi2(field):
        ends = fit(backend, starts, field, alpha=alpha[:, None], x=rows, y=y, z=z).values
        pulls = (parameters(ends) - truth[-1]) / np.sqrt(np.diagonal(matrices(ends), axis1=1, axis2=2))
        return np.sqrt(np.mean(pulls**2, axis=0)), ends["chi2"].mean() / (2 * len(rows) - 5)

    pulls, chi2 = pulls_and_chi2(Field.solenoid(30_000))
    assert pulls == pytest.approx(np.ones(5), abs=0.12)
    assert chi2 == pytest.approx(1, abs=0.04)
    assert pulls_and_chi2(Field.uniform(5.0079))[0][4] > 1.5


def test_a_slow_proton_needs_its_own_mass(backend):
    """It is followed through thin shells by Bethe's formula, and fitted inward."""
    radii, mass = np.arange(4.0, 41, 6), PROTON.mass
    helix, momentum, hits = Helices(*np.zeros((6, 1))), 0.3, []
    for radius in radii:
        helix = replace(helix, curvature=curvature(np.array([1 / momentum]), 5))
        helix = helix.advanced(helix.path_to_radius(radius))
        hits.append(np.arctan2(helix.y, helix.x)[0])
        lost = stopping_power(momentum, mass) * 0.1 / np.cos(helix.phi[0] - hits[-1])
        momentum = np.sqrt((np.hypot(momentum, mass) - lost) ** 2 - mass**2)
    start = states_of(sigmas=[0.1, 0.1, 0.1, 0.1, 1], x=40, alpha=hits[-1], snp=np.sin(helix.phi - hits[-1]))
    start["q2pt"] = 1 / momentum

    def first_momentum(particle):
        material = [(radius - 0.01, radius + 0.01, 0.004, 0.1) for radius in radii]
        carrier = Propagator(backend, Field.uniform(5), particle, material)
        points = {"alpha": hits[::-1], "x": radii[::-1], "y": np.zeros((1, 7)), "z": 0}
        inner = carrier.fit(start, points | {"variance_y": 1e-7, "variance_z": 1e-7}).values
        return 1 / carrier.to_point(inner, 0, 0, 0).values["q2pt"][0]

    assert first_momentum("proton") == pytest.approx(0.3, rel=0.005)
    assert first_momentum("pion") < 0.29


def test_a_failed_fit_has_its_reason(backend):
    starts = states_of(6, q2pt=[0, 0, 0, 0, 40, 0])
    starts["cov"][2, 1] = 1  # More than the two variances allow.
    y = np.array([[0, 0], [0, 5], [0.1, 0], [0, np.inf], [0, 0], [np.nan, np.nan]])

    result = fit(backend, starts, x=[0, 30], y=y, z=[0.1, 0.1], max_chi2=20)

    reasons = ["NONE", "POINT_CHI2", "BAD_COVARIANCE", "BAD_INPUT", "TURNS_BACK", "NONE"]
    assert [TrackFailure(why).name for why in result.failures] == reasons
    assert sum(result.counts.values()) == np.isnan(result.values["chi2"]).sum() == 4
    assert result.values[["x", "y", "chi2"]][-1].item() == (0, 0, 0)
