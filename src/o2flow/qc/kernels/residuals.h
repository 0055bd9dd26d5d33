// Unbiased residuals: how far a cluster lies from where the best fit to its track's other clusters expects it.
//
// Each three neighbouring clusters measure a kink, which only scattering and their own errors should cause. With the
// kinks' covariance C, and the matrix B that makes kinks of offsets d, the chi² is dᵀWd with W = BᵀC⁻¹B. Leaving
// cluster i out of the fit gives the residual (Wd)ᵢ / Wᵢᵢ, with the variance 1 / Wᵢᵢ.
#pragma once

#include "its/kernels/records.h"
#include "qc/kernels/histogram.h"
#include "track/kernels/material.h"

namespace qc {

constexpr int kKinks = kLayers - 2, kLeastPlaced = 5;
constexpr float kUnplacedVariance = 0.01f;  // Of a cluster that is absent, or whose place only its pattern gives.
constexpr float kResidualPt = 0.7f, kLargestPull = 15.f;

// The sums of a stave. They are whole numbers, so that they add up exactly in any order.
enum StaveSum { kCount, kWeight, kWeightedResidual, kSquaredPull };
constexpr float kWeightUnit = 1.e-7f;  // In 1/µm².
constexpr float kSquaredPullUnit = 0.01f;

struct Sensor {
  float origin[3], per_row[3], per_column[3], cosine, sine;
  int stave;
};

// A cluster's centre, from the pixel that is its address.
struct Shape {
  float row, column, variance_y, variance_z;
};

struct Setup {
  Span<const Sensor> sensors;
  Span<const Shape> shapes;  // Of every ID that its bits can hold.
  int first_chips[kLayers + 1];
  float radii[kLayers], scattering[kLayers];
  float curvature_per_q2pt;
};

struct Residuals {
  Histogram by_layer, pulls, by_stave;
};

// A track's clusters in one projection, and then their residuals.
struct Projection {
  double offset[kLayers], variance[kLayers];
  double residual[kLayers], weight[kLayers];

  // `scattering` is the variance of a kink at each layer.
  O2FLOW_FN void solve(const double* path, const double* scattering, bool may_bend) {
    double b[kKinks][kLayers] = {}, lower[kKinks][kKinks] = {}, inverse[kKinks];
    double m[kKinks][kLayers] = {}, kink[kKinks], bend[kKinks], bend2 = 0., bend_kink = 0.;
    // C = LLᵀ has two diagonals beside its main one. m, kink and bend are L⁻¹ times B, Bd and a curvature's kinks.
    O2FLOW_UNROLL
    for (int j = 0; j < kKinks; ++j) {
      b[j][j] = 1. / (path[j + 1] - path[j]), b[j][j + 2] = 1. / (path[j + 2] - path[j + 1]);
      b[j][j + 1] = -b[j][j] - b[j][j + 2];
      kink[j] = 0., bend[j] = path[j + 2] - path[j];
      double diagonal = scattering[j + 1];
      O2FLOW_UNROLL
      for (int i = j; i < j + 3; ++i) {
        m[j][i] = b[j][i], kink[j] += b[j][i] * offset[i], diagonal += square(b[j][i]) * variance[i];
      }
      O2FLOW_UNROLL
      for (int k = j < 2 ? 0 : j - 2; k < j; ++k) {
        double entry = k == j - 1 && k > 0 ? -lower[j][k - 1] * lower[k][k - 1] : 0.;
        O2FLOW_UNROLL
        for (int i = j; i < k + 3; ++i) entry += b[j][i] * b[k][i] * variance[i];
        lower[j][k] = entry *= inverse[k];
        diagonal -= square(entry), kink[j] -= entry * kink[k], bend[j] -= entry * bend[k];
        O2FLOW_UNROLL
        for (int i = 0; i < k + 3; ++i) m[j][i] -= entry * m[k][i];
      }
      inverse[j] = 1. / square_root(diagonal);
      kink[j] *= inverse[j], bend[j] *= inverse[j];
      O2FLOW_UNROLL
      for (int i = 0; i < j + 3; ++i) m[j][i] *= inverse[j];
      bend2 += square(bend[j]), bend_kink += bend[j] * kink[j];
    }
    const double per_bend2 = may_bend ? 1. / bend2 : 0.;
    O2FLOW_UNROLL
    for (int i = 0; i < kLayers; ++i) {
      double with_kink = 0., with_bend = 0., with_itself = 0.;
      O2FLOW_UNROLL
      for (int j = i < 2 ? 0 : i - 2; j < kKinks; ++j) {
        with_kink += m[j][i] * kink[j], with_bend += m[j][i] * bend[j], with_itself += square(m[j][i]);
      }
      weight[i] = with_itself - square(with_bend) * per_bend2;
      residual[i] = (with_kink - with_bend * bend_kink * per_bend2) / weight[i];
    }
  }

  O2FLOW_FN void fill(int layer, int stave, const Residuals& histograms) const {
    const float microns = float(residual[layer]) * kMicrons, per_micron2 = float(weight[layer]) / square(kMicrons);
    const float pull = microns * bounded_root(per_micron2);
    if (!(per_micron2 > 0.f && per_micron2 < 1.f && magnitude(pull) < kLargestPull)) return;
    histograms.by_layer.fill(float(layer), microns);
    histograms.pulls.fill(float(layer), pull);
    const auto add = [&](StaveSum sum, float value) {
      const Histogram& sums = histograms.by_stave;
      sums.cells[sums.cell(stave + 1, sum + 1)] += double(i64(value + (value < 0.f ? -0.5f : 0.5f)));
    };
    add(kCount, 1.f), add(kWeight, per_micron2 * (1.f / kWeightUnit));
    add(kWeightedResidual, microns * per_micron2 * (1.f / kWeightUnit));
    add(kSquaredPull, pull * pull * (1.f / kSquaredPullUnit));
  }
};

struct Clusters {
  Span<const u32> data;
  Span<const u16> chips;
  Span<const int> of_tracks;
};

// `across` is to the left of the track, in the plane of its bending.
O2FLOW_KERNEL(count_residuals, int block, const Sample& sample, Table<const track::State> states,
              const Clusters& clusters, const Setup& setup, const Residuals& across, const Residuals& along) {
  // All of a block's clusters are fetched first, so that the waits for memory overlap.
  int rows[kBlock], chips[kBlock][kLayers], chosen = 0;
  u32 words[kBlock][kLayers];
  const Run run = sample.block(block);
  for (int row = run.first; row < run.end; ++row) {
    const bool is_stiff = magnitude(states.get(&track::State::q2pt, row)) < 1.f / kResidualPt;
    rows[chosen] = row, chosen += is_stiff || setup.curvature_per_q2pt == 0.f;
  }
  for (int place = 0; place < chosen; ++place) {
    for (int layer = 0; layer < kLayers; ++layer) {
      const int index = clusters.of_tracks[i64(rows[place]) * kLayers + layer];
      const bool exists = index >= 0 && index < clusters.chips.size;
      chips[place][layer] = exists ? clusters.chips[index] : -1,
      words[place][layer] = exists ? clusters.data[index] : 0;
      prefetch(setup.sensors.data + clamped(chips[place][layer], 0, int(setup.sensors.size) - 1));
    }
  }
  for (int place = 0; place < chosen; ++place) {
    const track::State state = states.load_row(rows[place]);
    const Direction<double> frame = direction_of(double(state.alpha));
    const double snp = state.snp, csp = square_root(1. - snp * snp), k = setup.curvature_per_q2pt * state.q2pt;
    const double ux = frame.cosine * csp - frame.sine * snp, uy = frame.sine * csp + frame.cosine * snp;
    const double x = state.x * frame.cosine - state.y * frame.sine, y = state.x * frame.sine + state.y * frame.cosine;
    const float secant2 = 1.f + square(state.tgl), inverse_p2 = square(state.q2pt) / secant2;
    const track::Particle pion{square(0.13957f), 1.f};
    const double per_scattering = track::inverse_beta_p2(inverse_p2, pion) * square_root(secant2);
    const float first_radius = square_root(square(state.x) + square(state.y));

    Projection left, up;
    double path[kLayers], turning[kLayers], tilting[kLayers];
    int staves[kLayers], placed = 0;
    for (int layer = 0; layer < kLayers; ++layer) {
      turning[layer] = setup.scattering[layer] * per_scattering * secant2, tilting[layer] = turning[layer] * secant2;
      const int chip = chips[place][layer];
      if (chip < setup.first_chips[layer] || chip >= setup.first_chips[layer + 1]) {
        // Such a layer only scatters, for which its rough place will do.
        const double before = layer ? path[layer - 1] + 0.1 : -1e3;
        path[layer] = at_least(double(setup.radii[layer] - first_radius), before), staves[layer] = -1;
        left.offset[layer] = up.offset[layer] = 0., left.variance[layer] = up.variance[layer] = 100.;
        continue;
      }
      const its::CompactCluster cluster{u16(words[place][layer]), u16(words[place][layer] >> 16), u16(chip)};
      const Sensor& sensor = setup.sensors[chip];
      const Shape shape = setup.shapes[cluster.topology()];
      const float row = float(cluster.row()) + shape.row, column = float(cluster.column()) + shape.column;
      const auto global = [&](int axis) {
        return sensor.origin[axis] + (sensor.per_row[axis] * row + sensor.per_column[axis] * column);
      };
      const double dx = global(0) - x, dy = global(1) - y, chord2 = dx * dx + dy * dy, turn2 = k * k * chord2;
      const double ahead = dx * ux + dy * uy, aside = dy * ux - dx * uy;
      path[layer] = square_root(chord2) * (1. + turn2 * (1. / 24 + turn2 * (3. / 640)));
      const double vx = ux * (1. - k * aside) - uy * k * ahead, vy = uy * (1. - k * aside) + ux * k * ahead;
      const double incidence2 = square(vx * sensor.cosine + vy * sensor.sine);
      left.offset[layer] = aside - 0.5 * k * chord2, left.variance[layer] = shape.variance_y * incidence2;
      up.offset[layer] = global(2) - state.z - state.tgl * path[layer];
      up.variance[layer] = shape.variance_z + shape.variance_y * (1. - incidence2) * square(state.tgl);
      staves[layer] = shape.variance_y < kUnplacedVariance ? sensor.stave : -1, placed += staves[layer] >= 0;
    }
    if (placed < kLeastPlaced) continue;
    left.solve(path, turning, k != 0.), up.solve(path, tilting, false);
    for (int layer = 0; layer < kLayers; ++layer) {
      if (staves[layer] >= 0) left.fill(layer, staves[layer], across), up.fill(layer, staves[layer], along);
    }
  }
}

}  // namespace qc
