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
template <class F>
struct ParticleOf {
  F mass2, charge;
};
using Particle = ParticleOf<float>;

// Where entry (i, j) of a symmetric matrix lies in its lower triangle by rows.
O2FLOW_FN int lower_index(int i, int j) { return i < j ? j * (j + 1) / 2 + i : i * (i + 1) / 2 + j; }

enum Failure {
  kNone,
  kBadInput,         // A number that is not finite, or out of its range.
  kTurnsBack,        // It does not reach a surface, or does not cross it forward.
  kOutsideField,     // Where the field has no value.
  kStopped,          // In material.
  kTooManySteps,     // The way is longer than any detector.
  kBadCovariance,    // It is not positive.
  kPointChi2,        // One point adds too much.
  kTrackChi2,        // All together do.
  kTooSoft,          // Its pT is below a cut.
  kForeignClusters,  // It was given up before the fit, since its clusters are not all one particle's.
};

// The first failure of each lane.
struct Outcome {
  Ints failure;

  O2FLOW_FN Mask is_good() const { return failure == int(kNone); }
  O2FLOW_FN void fail(Mask lanes, Failure reason) { failure = where(lanes && is_good(), Ints(int(reason)), failure); }
};

// O2's stand-in for a momentum that no field measures.
constexpr float kQ2ptWithoutField = 1.f / 0.6f;

}  // namespace track
