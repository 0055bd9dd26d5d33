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
struct V0 {
  int vertex, positive, negative;
  int type;
  int hypotheses;  // All whose mass window, with its side bands, it lies in.
  int fitted_as;   // The one for whose daughters the next members hold. 0 if a given pair has no fit: all floats are
                   // NaN.
  float x, y, z;
  float cov[6];  // The lower triangle by rows: xx, yx, yy, zx, zy, zz.
  float positive_px, positive_py, positive_pz, negative_px, negative_py, negative_pz;
  float chi2;               // That the daughters meet, with one degree of freedom.
  float daughter_distance;  // Where they pass closest.
  float cos_pointing;       // Between its momentum and the line from its primary vertex.
  float pointing_chi2;      // That it comes from there, with two degrees of freedom.
  float pt, eta, phi;       // phi is from 0 to 2π.
  float radius;             // From the z axis.
  float decay_length;       // From its primary vertex.
  float mass_k0s, mass_lambda, mass_antilambda, mass_photon;  // Each with the energy loss of its own daughters.
  float armenteros_alpha, armenteros_qt;
};

}  // namespace barrel
