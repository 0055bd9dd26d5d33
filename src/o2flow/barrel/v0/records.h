// What comes out of the search for V0s. Units: cm, GeV, rad.
#pragma once

#include "barrel/kernels/records.h"

namespace barrel {

// The bits of a V0's type, as AO2D's fV0Type has them.
constexpr int kStandardV0 = 1;
constexpr int kPhotonV0 = 2;     // Only the photon's mass was asked for. O2 does that with tracks of the TPC alone.
constexpr int kCollinearV0 = 4;  // Its daughters start all but parallel, so a refit should take them as such.

// What a V0 may be, as bits.
constexpr int kPhoton = 1, kK0Short = 2, kLambda = 4, kAntiLambda = 8;

// Rows of the primary vertices and of the tracks.
struct V0Pair {
  int vertex, positive, negative;
};

// V0s are in order of their vertex, then of their positive and their negative track.
template <class F>
struct V0Of {
  IntLike<F> vertex, positive, negative;
  IntLike<F> type;
  IntLike<F> hypotheses;  // All whose cuts it passes. Their windows of mass include side bands.
  IntLike<F> fitted_as;   // The likeliest, for which the next members hold. 0 for a given pair without a fit.
  F x, y, z;
  F cov[6];  // The lower triangle by rows: xx, yx, yy, zx, zy, zz.
  F positive_px, positive_py, positive_pz, negative_px, negative_py, negative_pz;
  F chi2;               // That the daughters meet: 1 degree of freedom. A photon's also start parallel: 3.
  F daughter_distance;  // Between the two tracks there.
  F cos_pointing;       // Between its momentum and the line from its primary vertex, before that enters the fit.
  F pointing_chi2;      // That it comes from there: 2 degrees of freedom.
  F pt, eta, phi;       // phi is from 0 to 2π.
  F radius;             // From the z axis.
  F decay_length;       // From its primary vertex.
  F mass_k0s, mass_lambda, mass_antilambda, mass_photon;  // Each from the fit with its daughters, if there is one.
  F armenteros_alpha, armenteros_qt;
};
using V0 = V0Of<float>;

}  // namespace barrel
