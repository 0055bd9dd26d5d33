// The detector, the field and the cuts, as the search for V0s takes them (model.py).
#pragma once

#include "barrel/kernels/shells.h"

namespace barrel {

constexpr float kK0ShortMass = 0.497611f, kLambdaMass = 1.115683f;

// Its half width is constant + per_pt * pT + soft * exp(-fall * pT).
struct MassWindow {
  float constant, per_pt, soft, fall;

  O2FLOW_FN Floats at(Floats pt) const { return constant + per_pt * pt + soft * exponential(-fall * pt); }
};

// settings.py describes the members.
struct V0Cuts {
  float min_daughter_chi2, min_daughter_dca;
  int min_clusters, takes_outer_tracks, max_contributors;
  float min_score, max_chi2, max_pointing_chi2, min_decay_sigmas, max_daughter_distance;
  float min_radius, max_radius, max_beyond_cluster, max_before_cluster;
  float min_pt, max_tgl, min_cos_pointing, min_cos_pointing_xy, max_dca_xy;
  int checks_mass;
  MassWindow photon, k0s, lambdas;
};

struct V0Setup {
  Shells shells;
  Span<const float> fitted_through;  // For each pattern of layers, as follow_back takes it.
  V0Cuts cuts;

  O2FLOW_FN float radius_per_pt() const { return 1.f / magnitude(shells.curvature_per_q2pt); }
};

}  // namespace barrel
