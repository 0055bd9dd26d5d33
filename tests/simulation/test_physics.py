import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.configs.loader import load_detector
from o2flow.simulation.barrel import build_barrel, place_chips
from o2flow.simulation.collisions import PARTICLE, PION
from o2flow.simulation.transport import scattering_angle, stopping_power, transport
from o2flow.track.helix import Helices, curvature

DETECTOR = load_detector()
BARREL = build_barrel(DETECTOR)
FIRST_CHIPS = [0, 108, 252, 432, 3120, 6480, 14712]


def helix(x=0.0, y=0.0, phi=0.0, k=0.0):
    return Helices(*np.array([[x], [y], [0], [phi], [0.5], [k]]))


def pion_hits(pt, bz, count=4000):
    rng = np.random.default_rng(0)
    pions = np.zeros(count, PARTICLE)
    pions["pt"], pions["charge"], pions["mass"], pions["decay_length"] = pt, 1, PION.mass, PION.decay_length
    pions["phi"], pions["z"] = rng.uniform(-np.pi, np.pi, count), rng.uniform(-5, 5, count)
    hits, *_ = transport(
        rng, pions, DETECTOR.beam_pipe, BARREL, bz, np.zeros((sum(each.chips for each in DETECTOR.layers), 2))
    )
    return pions, hits, np.searchsorted(FIRST_CHIPS, hits["chip"], side="right") - 1


def test_a_positive_particle_turns_left_in_a_negative_field():
    k = curvature(np.array([1 / 0.149896229]), -5)[0]

    end = helix(k=k).advanced(np.array([50 * np.pi]))

    assert np.ravel([end.x, end.y, end.z, end.phi]) == pytest.approx([100, 100, 25 * np.pi, np.pi / 2])


def test_a_tight_helix_misses_a_wide_cylinder():
    assert np.isnan(helix(k=1 / 10).path_to_radius(20.1))


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(-7, 7), st.floats(-0.04, 0.04), st.floats(2, 40))
def test_the_path_to_a_radius_ends_on_it(x, y, phi, k, radius):
    start = helix(x, y, phi, k)

    end = start.advanced(start.path_to_radius(radius))

    assert np.hypot(end.x, end.y) == pytest.approx(radius)


@given(st.floats(-7, 7), st.floats(-0.7, 0.7), st.floats(-0.1, 0.1), st.floats(-3, 3))
def test_the_path_to_a_plane_ends_on_it(alpha, incidence, k, distance):
    start = helix(phi=alpha + incidence, k=k)

    end = start.advanced(start.path_to_plane(np.array([alpha]), np.array([distance])))

    assert end.x * np.cos(alpha) + end.y * np.sin(alpha) == pytest.approx(distance, abs=1e-9)


def test_material_effects_have_their_textbook_sizes():
    mass = np.array([PION.mass])

    assert scattering_angle(np.array([10.0]), mass, np.array([0.01])) == pytest.approx(1.122e-4, rel=0.01)
    assert stopping_power(3.5 * mass, mass) == pytest.approx(1.75e-3, rel=0.05)


def test_the_chips_are_those_of_its2():
    chips = place_chips(BARREL)
    rotation, middle = chips["to_global"][:, :, :3], chips["to_global"][:, :, 3]

    assert len(chips) == 24120
    assert [layer.first_chip for layer in BARREL] == FIRST_CHIPS
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert rotation[:, 0, 1] * np.cos(chips["alpha"]) + rotation[:, 1, 1] * np.sin(chips["alpha"]) == pytest.approx(-1)
    for layer, places in zip(DETECTOR.layers, np.split(middle, FIRST_CHIPS[1:]), strict=True):
        assert np.hypot(places[:, 0], places[:, 1]).mean() == pytest.approx(layer.radius, abs=0.04)
        assert places[:, 2].max() + 1.5 == pytest.approx(layer.half_length, abs=0.02)


def test_layers_have_small_gaps_and_overlaps():
    pions, hits, layer = pion_hits(pt=1, bz=-5)

    for number in range(7):
        per_particle = np.bincount(hits["particle"][layer == number], minlength=len(pions))
        assert 0.002 < (per_particle == 0).mean() < 0.13
        assert 0.02 < (per_particle == 2).mean() < 0.25


@pytest.mark.parametrize("bz", [-5, 0, 2])
def test_hits_follow_the_field(bz):
    pions, hits, _ = pion_hits(pt=1, bz=bz)
    x, y, _ = hits["position"].T

    bend = np.sin(np.arctan2(y, x) - pions["phi"][hits["particle"]])

    assert np.median(2 * bend / np.hypot(x, y)) == pytest.approx(-0.2998e-3 * bz, abs=1e-5)


def test_slow_particles_scatter_more():
    def spread(pt):
        pions, hits, layer = pion_hits(pt, bz=0)
        return (hits["position"][:, 2] - pions["z"][hits["particle"]])[layer == 3].std()

    assert spread(1.0) == pytest.approx(0.023, rel=0.2)  # 1.3 mrad from pipe and inner layers, over 17 cm
    assert spread(0.5) == pytest.approx(2.05 * spread(1.0), rel=0.1)
