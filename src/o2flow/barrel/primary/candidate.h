// A vertex in the making: how likely it makes a track, and its fit.
#pragma once

#include "barrel/primary/lines.h"
#include "barrel/primary/sums.h"

namespace barrel {

constexpr float kFitUnit = 0.01f;  // cm; in it, the sums of a fit are of a size that fixed point holds.
// The transverse misses of a vertex's tracks may show that their errors are too small, as when the detector is badly
// aligned. The errors as given count for so many tracks.
constexpr float kScalePrior = 30.f;

// A symmetric 3 × 3 matrix, as its lower triangle by rows.
template <class F>
struct SymmetricOf {
  F lower[6];

  O2FLOW_FN F at(int i, int j) const { return lower[track::lower_index(i, j)]; }
  O2FLOW_FN F row_times(int i, const F* v) const { return at(i, 0) * v[0] + at(i, 1) * v[1] + at(i, 2) * v[2]; }
  O2FLOW_FN F between(const F* a, const F* b) const {
    return a[0] * row_times(0, b) + a[1] * row_times(1, b) + a[2] * row_times(2, b);
  }

  O2FLOW_FN SymmetricOf inverse() const {
    const double xx = lower[0], yx = lower[1], yy = lower[2], zx = lower[3], zy = lower[4], zz = lower[5];
    const double minors[6] = {yy * zz - zy * zy, zx * zy - yx * zz, xx * zz - zx * zx,
                              yx * zy - zx * yy, yx * zx - xx * zy, xx * yy - yx * yx};
    const double scale = 1. / (xx * minors[0] + yx * minors[1] + zx * minors[3]);
    SymmetricOf result;
    for (int entry = 0; entry < 6; ++entry) result.lower[entry] = float(minors[entry] * scale);
    return result;
  }
};
using Symmetric = SymmetricOf<float>;

// How a line passes a point.
struct Miss {
  Floats left, z, chi2;

  template <class F>
  O2FLOW_FN Miss(const Lines& line, const F* at)
      : left(line.left - (at[1] * line.ux - at[0] * line.uy)),
        z((line.z - at[2]) + line.slope * (at[0] * line.ux + at[1] * line.uy)),
        chi2(left * (line.weight[0] * left + 2.f * line.weight[1] * z) + line.weight[2] * z * z) {}
};

// Densities of a track's miss, times the vertex's size.
struct Density {
  Floats core, halo;
  Floats weight;  // For the fit, if the track is of the core.

  O2FLOW_FN Floats total() const { return core + halo; }
};

// Positions count from the rough beam.
struct Candidate {
  float at[3];
  float size;           // How many tracks it stands for; 0 if it has been given up.
  float inverse_scale;  // Of its tracks' variances.
  float time, time_range;
  int frame;
  Symmetric information;  // From its tracks alone, in units of kFitUnit.
  float pull[3];          // The same times the step that they would take from `at`.

  // `blur` is a variance of its position.
  O2FLOW_FN Density density(const Lines& line, const Miss& miss, float blur = 0.f) const {
    const Floats shrink = blur > 0.f ? inverse_scale / (1.f + blur * line.weight[0]) : Floats(inverse_scale);
    const Floats tail = 1.f / (1.f + miss.chi2 * shrink * (1.f / kTail));
    const Floats distance2 = line.halo_width2 + square(miss.left) + square(miss.z) * line.inverse_secant2;
    return {size * line.core * shrink * tail * square(square(tail)),
            size * line.halo / (distance2 * square_root(distance2)), (1.f + 2.f / kTail) * tail * shrink};
  }

  O2FLOW_FN Floats total_density(const Lines& line) const { return density(line, Miss(line, at)).total(); }

  O2FLOW_FN Symmetric covariance(const Beam& beam) const {
    constexpr float kNone = 1e-4f;  // Parallel tracks leave a direction open.
    Symmetric all = information;
    all.lower[0] += square(kFitUnit) / beam.variance_x + kNone;
    all.lower[2] += square(kFitUnit) / beam.variance_y + kNone;
    all.lower[5] += kNone;
    return all.inverse();
  }

  // To the best position. Returns the chi² of that step.
  O2FLOW_FN float step(const Beam& beam) {
    const float all[3] = {pull[0] + kFitUnit * (beam.x - at[0]) / beam.variance_x,
                          pull[1] + kFitUnit * (beam.y - at[1]) / beam.variance_y, pull[2]};
    const Symmetric cov = covariance(beam);
    const float way[3] = {cov.row_times(0, all), cov.row_times(1, all), cov.row_times(2, all)};
    for (int axis = 0; axis < 3; ++axis)
      at[axis] += kFitUnit * way[axis], pull[axis] -= information.row_times(axis, way);
    return cov.between(all, all);
  }
};

struct FitSums {
  enum { kPull = 6, kSize = 9, kSpread, kTerms };
  Sums<kTerms> sums;

  // `share` is the chance that the track is of the vertex's core.
  O2FLOW_FN void add(Mask lanes, const Lines& line, const Miss& miss, Floats share, Floats weight) {
    const Floats scale = share * weight * square(kFitUnit);
    const Floats dd = scale * line.weight[0], dz = scale * line.weight[1], zz = scale * line.weight[2];
    const Floats left[2] = {-line.uy, line.ux}, along[2] = {-line.slope * line.ux, -line.slope * line.uy};
    const Floats of_left[3] = {dd * left[0] + dz * along[0], dd * left[1] + dz * along[1], dz};
    const Floats of_z[3] = {dz * left[0] + zz * along[0], dz * left[1] + zz * along[1], zz};
    const Floats misses[2] = {miss.left * (1.f / kFitUnit), miss.z * (1.f / kFitUnit)};
    const Floats across = line.weight[0] - square(line.weight[1]) / line.weight[2];
    const Floats values[kTerms] = {of_left[0] * left[0] + of_z[0] * along[0],
                                   of_left[1] * left[0] + of_z[1] * along[0],
                                   of_left[1] * left[1] + of_z[1] * along[1],
                                   of_z[0],
                                   of_z[1],
                                   zz,
                                   of_left[0] * misses[0] + of_z[0] * misses[1],
                                   of_left[1] * misses[0] + of_z[1] * misses[1],
                                   dz * misses[0] + zz * misses[1],
                                   share,
                                   share * weight * square(miss.left) * across};
    sums.add(lanes, values);
  }

  // All threads of the team get the same result.
  O2FLOW_FN void give_to(Team team, Candidate& candidate) {
    sums.close(team);
    const auto sum = [&](int term) { return sums.totals[term]; };
    for (int entry = 0; entry < 6; ++entry) candidate.information.lower[entry] = sum(entry);
    for (int axis = 0; axis < 3; ++axis) candidate.pull[axis] = sum(kPull + axis);
    candidate.size = sum(kSize) * (1.f / (1.f - kHaloShare));
    const float scale = (sum(kSpread) / candidate.inverse_scale + kScalePrior) / (sum(kSize) + kScalePrior);
    candidate.inverse_scale = 1.f / clamped(scale, 1.f, 25.f);
  }
};

}  // namespace barrel
