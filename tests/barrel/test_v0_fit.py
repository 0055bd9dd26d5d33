"""The fit of given pairs, on decays whose errors are exactly known."""

from dataclasses import replace

import numpy as np
import pytest
from drawn_decays import KINDS, PION, PROTON, bethe, draw_decays
from drawn_tracks import DETECTOR

from o2flow.barrel.records import PRIMARY_VERTEX
from o2flow.barrel.v0.fitter import fit_pairs
from o2flow.barrel.v0.model import fitted_through
from o2flow.barrel.v0.records import V0_PAIR, V0Hypothesis, V0Type
from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError

CPU = CpuBackend()
ORIGIN = (0.2, -0.1, 3.0)
NO_MATERIAL = replace(
    DETECTOR,
    beam_pipe=replace(DETECTOR.beam_pipe, x_over_x0=0, areal_density=0),
    layers=tuple(replace(layer, x_over_x0=0, areal_density=0) for layer in DETECTOR.layers),
)


def fit(backend, decays, bz=-5.0, detector=DETECTOR, layers=0, origin=ORIGIN, change=None):
    vertices, pairs = np.zeros(1, PRIMARY_VERTEX), np.zeros(len(decays.point), V0_PAIR)
    vertices["x"], vertices["y"], vertices["z"] = origin
    pairs["positive"], pairs["negative"] = np.arange(2 * len(pairs)).reshape(-1, 2).T
    if change:
        change(pairs)
    its_layers = np.broadcast_to(layers, decays.states.shape).ravel()
    return fit_pairs(backend, detector, bz, decays.states.ravel(), its_layers, vertices, pairs)


def drawn(kind, radii, **options):
    return draw_decays(kind, np.tile(ORIGIN, (len(radii), 1)), radii, **options)


def points_of(v0s):
    return np.stack([v0s[axis] for axis in "xyz"], axis=1)


def momenta_of(v0s):
    return np.stack([[v0s[f"{side}_p{axis}"] for axis in "xyz"] for side in ("positive", "negative")]).transpose(
        2, 0, 1
    )


def spread(values):
    return np.diff(np.percentile(values, [15.87, 84.13]))[0] / 2


@pytest.mark.parametrize(("kind", "bz"), [("k0s", -5), ("lambda", 5), ("antilambda", -2), ("k0s", 2)])
def test_exact_tracks_give_the_decay_and_all_that_follows_from_it(backend, kind, bz):
    decays = drawn(kind, np.linspace(0.3, 17, 150), bz=bz, is_exact=True)

    v0s = fit(backend, decays, bz, NO_MATERIAL)

    (positive, negative), total = decays.momenta.transpose(1, 0, 2), decays.momenta.sum(axis=1)
    p, pt = np.linalg.norm(total, axis=1), np.hypot(*total.T[:2])
    expected = {
        f"mass_{kind}": KINDS[kind][0],
        "pt": pt,
        "eta": np.arcsinh(total[:, 2] / pt),
        "phi": np.arctan2(total[:, 1], total[:, 0]) % (2 * np.pi),
        "radius": np.hypot(*decays.point.T[:2]),
        "decay_length": np.linalg.norm(decays.point - ORIGIN, axis=1),
        "armenteros_alpha": ((positive - negative) * total).sum(axis=1) / p**2,
        "armenteros_qt": np.linalg.norm(np.cross(positive, total), axis=1) / p,
        "cos_pointing": 1,
        "chi2": 0,
        "pointing_chi2": 0,
        "daughter_distance": 0,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(v0s[name], values, atol=3e-4, err_msg=name)
    np.testing.assert_allclose(points_of(v0s), decays.point, atol=3e-4)
    np.testing.assert_allclose(momenta_of(v0s), decays.momenta, atol=1e-4)
    assert (v0s["fitted_as"] == V0Hypothesis[kind.upper()]).all()
    assert (v0s["type"] == V0Type.STANDARD).all()


@pytest.mark.parametrize("kind", ["k0s", "lambda"])
@pytest.mark.parametrize("radii", [(0.5, 1.2), (5, 15)], ids=["through the beam pipe", "beyond the inner barrel"])
def test_the_errors_are_right_and_the_vertex_sharpens_the_momenta(backend, kind, radii):
    decays = drawn(kind, np.linspace(*radii, 1500))

    v0s = fit(backend, decays)

    own = v0s["fitted_as"] == V0Hypothesis[kind.upper()]
    pulls = (points_of(v0s) - decays.point) / np.sqrt(v0s["cov"][:, [0, 2, 5]])
    assert own.mean() > 0.9
    assert [spread(pull[own]) for pull in pulls.T] == pytest.approx([1, 1, 1], abs=0.1)
    assert np.median(v0s["chi2"][own]) == pytest.approx(0.455, rel=0.2)
    assert np.median(v0s["pointing_chi2"][own]) == pytest.approx(1.386, rel=0.15)
    assert np.median(v0s[f"mass_{kind}"]) == pytest.approx(KINDS[kind][0], abs=6e-4)
    true_pt = np.hypot(decays.momenta[..., 0], decays.momenta[..., 1])
    fitted, measured = np.linalg.norm(momenta_of(v0s)[..., :2], axis=2), 1 / abs(decays.states["q2pt"])
    assert spread(fitted / true_pt) < 0.95 * spread(measured / true_pt)
    assert v0s.tobytes() == fit(CPU, decays).tobytes()


@pytest.mark.parametrize("bz", [-5, 2])
def test_a_conversion_is_found_where_its_circles_only_touch(backend, bz):
    decays = drawn("photon", np.linspace(4.6, 12, 1000), bz=bz, pt=(0.4, 1.5))

    v0s = fit(backend, decays, bz)

    is_photon = v0s["fitted_as"] == V0Hypothesis.PHOTON
    photons, miss = v0s[is_photon], np.linalg.norm(points_of(v0s) - decays.point, axis=1)[is_photon]
    assert is_photon.mean() > 0.93
    assert np.mean(miss**2 / photons["cov"][:, [0, 2, 5]].sum(axis=1)) == pytest.approx(1, abs=0.3)
    assert np.median(photons["chi2"]) == pytest.approx(2.37, rel=0.3)
    assert np.percentile(photons["mass_photon"], 95) < 0.01
    assert ((v0s["type"] & V0Type.COLLINEAR != 0) == (v0s["hypotheses"] == V0Hypothesis.PHOTON)).all()
    assert v0s.tobytes() == fit(CPU, decays, bz).tobytes()


def test_a_proton_that_was_fitted_as_a_pion_gets_its_energy_back(backend):
    decays = drawn("lambda", np.full(600, 0.8), pt=(0.35, 0.5))
    protons, secant = decays.states[:, 0], np.hypot(1, decays.states["tgl"][:, 0])
    p, step = secant / protons["q2pt"], fitted_through(DETECTOR)[0x7F] * secant / 20
    for mass, sense in ((PROTON, -1), (PION, 1)):
        for _ in range(20):
            p = p + sense * step * bethe(p, mass) * np.hypot(p, mass) / p
    protons["q2pt"] = secant / p
    true = np.linalg.norm(decays.momenta[:, 0], axis=1)

    v0s = fit(backend, decays, layers=decays.layers, origin=(1, 1, 9))  # From there, no constraint helps.

    own = v0s["fitted_as"] == V0Hypothesis.LAMBDA
    assert own.mean() > 0.8
    assert np.median(p / true) < 0.96
    assert np.median((np.linalg.norm(momenta_of(v0s)[:, 0], axis=1) / true)[own]) == pytest.approx(1, abs=0.007)
    assert np.median(v0s["mass_lambda"]) == pytest.approx(KINDS["lambda"][0], abs=3e-4)


def test_the_curvature_is_measured_behind_more_material_if_a_track_has_more_layers():
    through = fitted_through(DETECTOR)
    assert (
        through[0]
        == 0
        < through[0b0001111]
        < through[0b1111111]
        < sum(one.areal_density for one in DETECTOR.layers) / 2
    )


def test_a_pair_without_a_fit_is_marked_and_spoils_no_other(backend):
    decays = drawn("k0s", np.full(40, 1.0))
    whole = fit(backend, decays)
    decays.states["z"][0, 0], decays.states["q2pt"][1, 1], decays.states["snp"][2, 0] = np.nan, 0, 1.5
    decays.states["cov"][3], decays.states["q2pt"][4], decays.states["q2pt"][5] = 0, 1, (-1, 1)
    decays.states["cov"][3, :, 0] = np.inf

    v0s = fit(backend, decays)

    assert not v0s["fitted_as"][:6].any() and np.isnan(v0s["mass_k0s"][:6]).all() and np.isnan(v0s["cov"][:6]).all()
    assert (v0s["positive"] == whole["positive"]).all()
    assert v0s[6:].tobytes() == whole[6:].tobytes()
    assert np.isnan(fit(backend, decays, bz=0)["pt"]).all()


@pytest.mark.parametrize(("name", "row"), [("vertex", 1), ("positive", -1), ("negative", 6)])
def test_a_row_that_does_not_exist_is_named(name, row):
    with pytest.raises(UserError, match=f"V0 2 has {row} for its {name} row"):
        fit(CPU, drawn("k0s", np.ones(3)), change=lambda pairs: pairs[name].__setitem__(2, row))
