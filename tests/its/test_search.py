"""The search's shortcuts against the plain ways: its windows in the index table, and its arcs."""

import numpy as np
import pytest
from compiling import compiled
from hypothesis import given
from hypothesis import strategies as st

SOURCE = """
#include "its/finding/road_filter.h"
using namespace its;
// Each lane has a window of (azimuth, half angle, lowest z, highest z) on a layer from z = 0 to 1. Counts the visits of
// each hit by each lane, and those of the sifted ones, for which even hits pass.
extern "C" void visit(int rows, int columns, const int* bins, const Hit* hits, const float* windows,
                      int (*counts)[2][4]) {
  HitTable table{};
  table.hits.data = hits, table.bins.data = bins;
  Layer layer{};
  layer.z_max = 1.f;
  const auto column = [&](int number) { return gather(windows, 4 * lane_numbers() + number); };
  const Direction<Doubles> centre = direction_of(to_double(column(0)));
  const Window window{to_float(centre.cosine), to_float(centre.sine), column(1), column(2), column(3)};
  const Grid grid{0, rows, columns, float(rows)};
  const auto count = [&](const Visit& at, int kind) {
    each_lane(at.is_real, [&](Own own) { ++counts[own(at.index)][kind][own(at.owner)]; });
  };
  search(table, true, grid, layer, window, kMostHitsInRow, [&](const Visit& at) { count(at, 0); });
  O2FLOW_LANES_LOCAL(StackRoom<SiftedHit>, room);
  SiftedHits sifted{{room}};
  sifted.all.open(true, grid, layer, window);
  const auto is_even = [](const Visit& at) { return (at.index & 1) == 0; };
  for (Visit at; sifted.next(table, kMostHitsInRow, at, is_even);) count(at, 1);
}
// A helix at x = `radius`, with the direction and curvature given, goes past a point, and to a cylinder through that.
extern "C" void arcs(const double* given, Arc<double>* exact, Arc<float>* quick) {
  const double radius = given[0], ux = given[1], uy = given[2], k = given[3], x = given[4], y = given[5];
  const Helix<double> helix{radius, 0., 0., ux, uy, k, 0.};
  exact[0] = helix.arc_to(x, y);
  helix.arc_to_radius(square_root(x * x + y * y), exact[1]);
  const Helix<Floats> in_lanes{float(radius), 0.f, 0.f, float(ux), float(uy), float(k), 0.f};
  Arc<Floats> inward;
  arc_inward(in_lanes, float(square_root(x * x + y * y)), inward);
  quick[0] = Own{0}(arc_past(in_lanes, float(x), float(y))), quick[1] = Own{0}(inward);
}
"""
LANES = 4  # Of the baseline build.


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compiled(SOURCE, tmp_path_factory.mktemp("search"))


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 30), st.sampled_from([0.01, 0.5, 4]))
def test_a_search_visits_each_hit_of_a_window_once(library, seed, rows, columns, widest):
    rng = np.random.default_rng(seed)
    turns, z = rng.random((2, 200))
    bin_of_hit = (z * rows).astype(int) * columns + (turns * columns).astype(int)
    order = np.argsort(bin_of_hit)
    turns, z = turns[order, None], z[order, None]
    bins = np.searchsorted(bin_of_hit[order], np.arange(rows * columns + 1)).astype(np.int32)
    azimuth, half = rng.choice([0, 2 * np.pi, 1, 4], LANES) + rng.normal(0, 0.05, LANES), widest * rng.random(LANES)
    low, high = np.sort(rng.uniform(-0.3, 1.3, (2, LANES)), axis=0)
    windows, counts = np.stack([azimuth, half, low, high], axis=1, dtype=np.float32), np.zeros((200, 2, LANES), "i4")
    library.visit(rows, columns, bins.ctypes, np.zeros((200, 4), np.float32).ctypes, windows.ctypes, counts.ctypes)

    aside = abs(np.angle(np.exp(1j * (2 * np.pi * turns - azimuth))))
    visits, sifted = counts.swapaxes(0, 1)
    assert np.all(visits >= (aside < half) & (low < z) & (z < high))
    assert np.all(visits <= (aside < half + 6.3 / columns) & (low - 1 / rows < z) & (z < high + 1 / rows))
    assert np.array_equal(sifted, visits * (np.arange(200) % 2 == 0)[:, None])


@given(st.integers(-300, 300).map(lambda n: n * 1e-4), st.floats(0.05, 0.9), st.floats(-0.5, 0.5))
def test_the_quick_arcs_follow_the_exact_ones(library, k, share, miss):
    radius, k = 40, k or 1e-9
    half_turn = np.arcsin(k * radius / 2)  # Of a track that goes through the axis.
    start, turned = -np.exp(-1j * half_turn), 2 * half_turn * share
    point = radius + start * (np.exp(0.5j * turned) * 2 * np.sin(turned / 2) / k + 1j * miss * np.exp(1j * turned))
    exact, quick = np.zeros((2, 5)), np.zeros((2, 5), np.float32)
    library.arcs(
        np.array([radius, start.real, start.imag, k, point.real, point.imag]).ctypes, exact.ctypes, quick.ctypes
    )
    np.testing.assert_allclose(quick[0, 0], miss, atol=1e-4)
    np.testing.assert_allclose(quick[0, 1:4], exact[0, 1:4], rtol=2e-4)
    np.testing.assert_allclose(quick[:, 1:], exact[:, 1:], rtol=1e-2)
