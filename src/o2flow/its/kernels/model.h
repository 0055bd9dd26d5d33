// The detector as reconstruction sees it (model.py), and what its material does to a particle.
#pragma once

#include "its/kernels/records.h"

namespace its {

constexpr int kMaxLayers = 12;
constexpr float kPionMass2 = 0.13957f * 0.13957f;
constexpr float kQ2ptWithoutField = 1.f / 0.6f;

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
  float curvature_per_q2pt;  // 0 without a field.
  Layer layers[kMaxLayers];

  O2FLOW_FN bool has_field() const { return curvature_per_q2pt != 0.f; }
  // An idle lane may have stepped past the innermost.
  O2FLOW_FN Layers layer(Ints number) const { return gather_alike(layers, at_least(number, 0)); }

  O2FLOW_FN int layer_of_chip(int chip) const {
    int number = 0;
    for (int next = 1; next < n_layers; ++next) number += chip >= layers[next].first_chip;
    return number;
  }

  // 1/p², from the square of the curvature and 1 + tgl².
  template <class T>
  O2FLOW_FN T inverse_momentum2(T curvature2, T secant2) const {
    if (!has_field()) return square(T(kQ2ptWithoutField)) / secant2;
    return curvature2 / (square(T(curvature_per_q2pt)) * secant2);
  }
};

template <class T>
O2FLOW_FN T inverse_beta2(T inverse_momentum2) {
  return T(1) + T(kPionMass2) * inverse_momentum2;
}

// 1/(beta p)², which scales Layer::scattering.
template <class T>
O2FLOW_FN T softness(T inverse_momentum2) {
  return inverse_momentum2 * inverse_beta2(inverse_momentum2);
}

// The fraction of its momentum that a pion loses in 1 g/cm². The bracket follows Bethe's logarithm for silicon to
// 10% between 0.07 and 3 GeV.
template <class T>
O2FLOW_FN T momentum_loss(T inverse_momentum2) {
  return T(1.53e-4) * (T(6.3) * inverse_beta2(inverse_momentum2) + T(4)) * square_root(softness(inverse_momentum2));
}

}  // namespace its
