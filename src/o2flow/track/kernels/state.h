// What describes a track outside a filter (state.py). Units: cm, GeV, kG, rad.
#pragma once

#include "compute/kernels/lanes.h"

namespace track {

// O2's parameters on the plane at `x` of the frame turned by alpha, and the lower triangle of their covariance.
template <class F>
struct StateOf {
  F x, alpha, y, z, snp, tgl, q2pt;
  F cov[15];
};
using State = StateOf<float>;

// A mass hypothesis. Curvature measures momentum per charge, so the mass is per charge too.
struct Particle {
  float mass2, charge;
};

// O2's stand-in for a momentum that no field measures.
constexpr float kQ2ptWithoutField = 1.f / 0.6f;

}  // namespace track
