"""Propagation, against answers by hand and against an integration of the Lorentz force."""

from functools import partial

import numpy as np
import pytest
from track_inputs import (
    SIGMAS,
    C,
    carried_errors,
    integrated,
    mapped_field,
    matrices,
    misfit,
    parameters,
    polynomial,
    random_states,
    smooth_terms,
    solenoid,
    states_of,
)

from o2flow import Field, TrackFailure
from o2flow.simulation.transport import scattering_angle, stopping_power
from o2flow.track.helix import Helices, curvature, direction, position
from o2flow.track.propagator import Propagator
from o2flow.track.state import HYPOTHESES

STATES = random_states(21)  # They fill no whole number of lanes.
ONE_METRE = -1 / (C * 5 * 100)  # The q/pT that turns left with that radius in 5 kG.
NO_ERRORS = np.zeros(5)


def propagator(backend, bz=5, particle="pion", material=()):
    return Propagator(backend, Field.uniform(bz), particle, material)


def field_and_formula(name, folder):
    if name == "solenoid":
        return Field.solenoid(30_000), solenoid
    terms = smooth_terms(0.03 * (name == "uneven"), (0.4, -0.3) if name == "tilted" else (0, 0))
    if name in ("uniform", "none"):
        terms *= name == "uniform"
        return Field.uniform(terms[2, 0]), polynomial(terms)
    return mapped_field(folder / "map.txt", terms), polynomial(terms)


@pytest.mark.parametrize(
    ("name", "most_misfit"), [("none", 1e-5), ("uniform", 1e-5), ("tilted", 0.03), ("solenoid", 5e-3), ("uneven", 5e-3)]
)
@pytest.mark.parametrize(("x", "turn"), [(180, 0), (120, 0.35), (-30, -0.2)])
def test_states_and_errors_follow_the_lorentz_force(backend, tmp_path, name, most_misfit, x, turn):
    field, formula = field_and_formula(name, tmp_path)
    alpha = (STATES["alpha"] + turn).astype(float)
    follow = partial(integrated, formula, start=(40, STATES["alpha"].astype(float)), end=(x, alpha), steps=50)

    result = Propagator(backend, field, "pion", ()).to_plane(STATES, x, alpha)

    assert not result.counts
    assert (result.values["x"] == x).all()
    assert (np.abs(parameters(result.values) - follow(parameters(STATES))) < 0.01 * SIGMAS).all()
    assert misfit(matrices(result.values), carried_errors(follow, STATES)) < most_misfit


def test_the_jacobian_is_exact_without_a_gradient_or_a_slanted_plane(backend, tmp_path):
    field, formula = field_and_formula("tilted", tmp_path)
    carrier, starts = Propagator(backend, field, "pion", ()), STATES.copy()
    starts["snp"] = 0
    ends = carrier.to_point(starts, *position(carrier.to_plane(starts, 180).values), 0).values
    start, end = ((states["x"].astype(float), states["alpha"].astype(float)) for states in (starts, ends))
    assert misfit(matrices(ends), carried_errors(partial(integrated, formula, start=start, end=end), starts)) < 1e-3


def test_a_quarter_circle_and_back(backend):
    start = states_of(q2pt=ONE_METRE, tgl=0.5)

    there = propagator(backend).to_radius(start, 100 * np.sqrt(2)).values
    back = propagator(backend).to_point(there, 0, 0, 0).values

    assert np.ravel(position(there)) == pytest.approx([100, 100], abs=1e-4)
    assert (there["x"][0], there["y"][0], there["z"][0]) == pytest.approx((141.4214, 0, 25 * np.pi), abs=1e-4)
    assert direction(there) == pytest.approx(np.pi / 2, abs=1e-6)
    assert parameters(back) == pytest.approx(parameters(start), abs=1e-4)
    assert misfit(matrices(back), matrices(start)) < 1e-2


@pytest.mark.parametrize(("x", "radius"), [(50, 20), (-50, 20), (-10, 20), (0, 20), (10, 20)])
def test_a_cylinder_is_crossed_outward_from_anywhere(backend, x, radius):
    there = propagator(backend, 0).to_radius(states_of(x=x, y=12, q2pt=1), radius).values
    assert np.ravel(position(there)) == pytest.approx([16, 12], abs=1e-5)


@pytest.mark.parametrize("turn", [1, -1])
def test_the_closest_approach_of_a_circle(backend, turn):
    """It is at (100, 0), heading along x. A quarter turn earlier it has passed (0, ±100), 2 cm inside the point."""
    start = states_of(x=100, z=7, tgl=0.5, q2pt=turn * ONE_METRE)
    (found,) = propagator(backend).to_point(start, -2, 100 * turn, 1).values
    assert (found["dca_xy"], found["dca_z"]) == pytest.approx((2 * turn, 6 - 25 * np.pi), abs=1e-4)
    assert (found["alpha"], found["snp"]) == pytest.approx((-turn * np.pi / 2, 0), abs=1e-6)


def test_the_distances_have_the_errors_of_track_and_point(backend):
    point, root = np.array([3.0, -2, 1]), np.random.default_rng(4).normal(0, 0.05, (3, 3))

    def distances(values, point=point):
        columns = dict(zip(("y", "z", "snp", "tgl", "q2pt"), np.moveaxis(values, -1, 0), strict=True))
        helices = Helices.of_states(columns | {"x": 40, "alpha": STATES["alpha"]}, curvature(columns["q2pt"], 5))
        return np.stack(helices.approach(dict(zip("xyz", point, strict=True)))[1:], axis=-1)

    moves = [
        (distances(parameters(STATES), point + 1e-3 * way) - distances(parameters(STATES))) / 1e-3 for way in root.T
    ]
    expected = carried_errors(distances, STATES) + np.einsum("kni,knj->nij", moves, moves)

    found = propagator(backend).to_point(STATES, *point, (root @ root.T)[np.tril_indices(3)]).values

    assert np.stack([found["dca_xy"], found["dca_z"]], 1) == pytest.approx(distances(parameters(STATES)), abs=1e-5)
    assert misfit(found["dca_cov"][:, [[0, 1], [1, 2]]], expected) < 1e-4


@pytest.mark.parametrize("particle", HYPOTHESES)
def test_a_shell_scatters_by_highlands_formula_where_it_lies(backend, particle):
    """At beta * gamma = 3, or an electron of 0.5 GeV. The mean square lever is 6² + 6²/12."""
    mass, charge = HYPOTHESES[particle]
    momentum = max(3 * mass, 0.5 * (particle == "electron"))
    start = states_of(sigmas=NO_ERRORS, q2pt=charge / momentum)

    (cov,) = matrices(propagator(backend, 0, particle, [(3, 9, 0.01, 0)]).to_plane(start, 12).values)

    assert np.sqrt(cov[2, 2]) == pytest.approx(charge * scattering_angle(momentum, mass, 0.01), rel=0.01)
    assert cov[3, 3] == pytest.approx(cov[2, 2])
    assert np.array([cov[0, 2], cov[0, 0], cov[1, 1]]) / cov[2, 2] == pytest.approx([6, 39, 39], rel=1e-5)


def test_a_slanted_track_crosses_more(backend):
    """Beside the axis by 0.6 of the radius, the path is 1/0.8 of the thickness, and with tgl = 0.75 so again."""
    starts = states_of(3, NO_ERRORS, y=[0, 6, 0], tgl=[0, 0, 0.75], q2pt=[1, 1, 1.25])
    cov = matrices(propagator(backend, 0, material=[(9.99, 10.01, 0.01, 0)]).to_plane(starts, 20).values)
    assert cov[:, 2, 2] / cov[0, 2, 2] == pytest.approx([1, 1.25, 1.25**3], rel=1e-4)


@pytest.mark.parametrize("particle", ["muon", "pion", "kaon", "proton", "alpha"])
@pytest.mark.parametrize("beta_gamma", [0.5, 3])
def test_energy_is_lost_by_bethes_formula_and_regained_backward(backend, particle, beta_gamma):
    mass, charge = HYPOTHESES[particle]
    momentum, carrier = beta_gamma * mass, propagator(backend, 0.5, particle, [(5, 5.1, 0, 0.1)])

    there = carrier.to_plane(states_of(q2pt=charge / momentum), 10).values
    back = carrier.to_plane(there, 0).values

    lost = np.hypot(momentum, mass) - np.hypot(charge / there["q2pt"].astype(float), mass)
    assert lost == pytest.approx(0.1 * charge**2 * stopping_power(momentum, mass), rel=0.12)
    assert abs(back["q2pt"] * momentum / charge - 1) < 0.06 * (there["q2pt"] * momentum / charge - 1)


def test_a_slow_proton_loses_much_and_its_error_grows_as_its_neighbours_part(backend):
    starts = states_of(3, [0, 0, 0, 0, 0.3], q2pt=[3.29, 3.3, 3.31])
    ends = propagator(backend, material=[(45, 46, 0, 1)], particle="proton").to_plane(starts, 60).values
    assert 0.1 < 1 - 3.3 / ends["q2pt"][1] < 0.25
    assert np.sqrt(ends["cov"][1, 14]) / 0.3 == pytest.approx((ends["q2pt"][2] - ends["q2pt"][0]) / 0.02, rel=0.05)


def test_each_failure_is_named_and_counted_and_spares_its_neighbours(backend):
    cases = [
        ("NONE", {}, 100),
        ("TURNS_BACK", {"q2pt": ONE_METRE, "x": 20}, 240),
        ("OUTSIDE_FIELD", {}, 270),
        ("OUTSIDE_FIELD", {"tgl": 3}, 100),
        ("STOPPED", {"q2pt": 7}, 30),
        *(("BAD_INPUT", bad, 100) for bad in ({"snp": 1}, {"z": np.inf}, {"alpha": 13}, {"cov": -1}, {"cov": np.nan})),
        ("BAD_INPUT", {}, np.nan),
    ]
    starts = np.concatenate([states_of(**{"q2pt": 0.2} | columns) for _, columns, _ in cases])
    carrier = Propagator(backend, Field.solenoid(30_000), "proton", [(10, 11, 0.01, 0.5)])

    for call in (carrier.to_plane, carrier.to_radius):
        result = call(starts, [x for _, _, x in cases])

        assert [TrackFailure(why).name for why in result.failures] == [name for name, _, _ in cases]
        assert {why.name: count for why, count in result.counts.items()} == {
            "BAD_INPUT": 6,
            "TURNS_BACK": 1,
            "OUTSIDE_FIELD": 2,
            "STOPPED": 1,
        }
        assert np.isnan(parameters(result.values[1:])).all()
        assert result.values[0] == call(starts[:1], 100).values[0]


def test_errors_that_turn_negative_fail(backend):
    start = states_of()
    start["cov"][0, 3] = -1e-3  # More than the variances of y and snp allow.
    assert propagator(backend).to_plane(start, 10).counts == {TrackFailure.BAD_COVARIANCE: 1}


def test_ways_without_an_end_fail(backend):
    carrier = propagator(backend, 0)
    assert carrier.to_plane(states_of(), 1e5).counts == {TrackFailure.TOO_MANY_STEPS: 1}
    assert carrier.to_plane(states_of(), 10, alpha=2).counts == {TrackFailure.TURNS_BACK: 1}
    assert carrier.to_radius(states_of(x=30, y=5), 4).counts == {TrackFailure.TURNS_BACK: 1}
