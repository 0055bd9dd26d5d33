// The detector as reconstruction sees it (model.py).
#pragma once

#include "its/kernels/records.h"
#include "track/kernels/helix.h"
#include "track/kernels/material.h"

namespace its {

using track::Arc, track::Helix, track::arc_over_chord, track::arc_per_chord, track::curvature_through,
    track::helix_between;

constexpr int kMaxLayers = 12;

template <class F>
struct LayerOf {
  F radius, r_min, r_max, z_min, z_max;
  F scattering;            // Variance of the angle at normal incidence, for beta * p = 1 GeV.
  F scattering_to_origin;  // Sum of scattering * radius² over this layer, those further in, and the beam pipe.
  F areal_density;
  F birth_score;  // The logarithm of the chance that a displaced particle is born just inside this layer.
  F extra_variance_y, extra_variance_z;
  IntLike<F> first_chip;

  O2FLOW_FN F half_thickness() const { return 0.5f * (r_max - r_min); }

  // False near the ends too, where a track may pass without a hit.
  O2FLOW_FN Mask surely_covers(Floats z, Floats slope) const {
    const Floats margin = 0.015f * (z_max - z_min) + magnitude(slope) * half_thickness();
    return z > z_min + margin && z < z_max - margin;
  }
};
using Layer = LayerOf<float>;
using Layers = LayerOf<Floats>;

struct Model {
  int n_layers;
  float curvature_per_q2pt;                 // 0 without a field.
  float q2pt2_per_curvature2, least_q2pt2;  // The first is 0 without a field, and the second with one.
  Layer layers[kMaxLayers];

  O2FLOW_FN bool has_field() const { return curvature_per_q2pt != 0.f; }
  // An idle lane may have stepped past the innermost.
  O2FLOW_FN Layers layer(Ints number) const { return gather_alike(layers, at_least(number, 0)); }

  O2FLOW_FN int layer_of_chip(int chip) const {
    int number = 0;
    for (int next = 1; next < n_layers; ++next) number += chip >= layers[next].first_chip;
    return number;
  }

  // 1/p², from the square of the curvature and 1 / (1 + tgl²).
  O2FLOW_FN Floats inverse_p2(Floats curvature2, Floats cosine2) const {
    return (curvature2 * q2pt2_per_curvature2 + least_q2pt2) * cosine2;
  }

  // 1/p², from the square of the curvature and 1 + tgl².
  template <class T>
  O2FLOW_FN T inverse_momentum2(T curvature2, T secant2) const {
    return track::inverse_momentum2(curvature2, secant2, curvature_per_q2pt);
  }
};

// The search takes every particle for a pion.
O2FLOW_FN track::Particle pion() { return {0.13957f * 0.13957f, 1.f}; }

}  // namespace its
