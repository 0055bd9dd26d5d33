// Material, and what it does to a particle. Momenta are per unit of charge.
#pragma once

#include "track/kernels/state.h"

namespace track {

template <class F>
struct MaterialOf {
  F scattering;  // Variance of the angle, for beta * p = 1 GeV.
  F areal_density;
};

// For each layer, a thin shell of cells in z and azimuth, at normal incidence.
struct MaterialMap {
  Span<const MaterialOf<float>> cells;  // [layer, row, column]
  int rows, columns;
  float z_min, rows_per_cm;

  O2FLOW_FN MaterialOf<Floats> at(Ints layer, Floats x, Floats y, Floats z) const {
    Ints cell = layer;
    if (rows * columns > 1) {
      const Ints row = to_int(clamped((z - z_min) * rows_per_cm, 0.f, float(rows - 1)));
      cell = (layer * rows + row) * columns + to_int(clamped(turns_of(x, y) * float(columns), 0.f, float(columns - 1)));
    }
    return {gather(&cells.data->scattering, 2 * cell), gather(&cells.data->areal_density, 2 * cell)};
  }
};

// 1/p², from the square of the curvature and 1 + tgl². Without a field, curvature_per_q2pt is 0.
template <class T>
O2FLOW_FN T inverse_momentum2(T curvature2, T secant2, float curvature_per_q2pt) {
  if (curvature_per_q2pt == 0.f) return square(T(kQ2ptWithoutField)) * reciprocal(secant2);
  return curvature2 * reciprocal(square(T(curvature_per_q2pt)) * secant2);
}

template <class T, class F>
O2FLOW_FN T inverse_beta2(T inverse_p2, ParticleOf<F> particle) {
  return T(1) + T(particle.mass2) * inverse_p2;
}

// 1/(beta p)², which scales MaterialOf::scattering.
template <class T, class F>
O2FLOW_FN T inverse_beta_p2(T inverse_p2, ParticleOf<F> particle) {
  return inverse_p2 * inverse_beta2(inverse_p2, particle);
}

// dE/dx = kLossUnit * (kLossOverBeta2 / beta² + kLossPlateau) follows Bethe's formula for silicon to 10% for
// beta * gamma from 0.3 to 20. There is no bremsstrahlung.
constexpr double kLossUnit = 1.53e-4, kLossOverBeta2 = 6.3, kLossPlateau = 4.;  // GeV cm²/g
constexpr double kMostLoss = 0.3;  // Of the momentum, in one crossing: beyond it, a loss is far from linear.

// The fraction of its momentum that a particle loses in 1 g/cm².
template <class T, class F>
O2FLOW_FN T momentum_loss(T inverse_p2, ParticleOf<F> particle) {
  const T bracket = T(kLossOverBeta2) * inverse_beta2(inverse_p2, particle) + T(kLossPlateau);
  return T(kLossUnit) * T(particle.charge) * bracket * square_root(inverse_beta_p2(inverse_p2, particle));
}

// What material does to a particle that it meets (`sense` 1), or has met (-1).
template <class T>
struct MaterialEffect {
  T angle2, loss, factor;  // The variance of the scattering, the share of the momentum, and the curvature's growth.

  template <class F>
  O2FLOW_FN MaterialEffect(const MaterialOf<T>& crossed, T inverse_p2, ParticleOf<F> particle, T sense)
      : angle2(crossed.scattering * inverse_beta_p2(inverse_p2, particle)),
        loss(at_most(crossed.areal_density * momentum_loss(inverse_p2, particle), T(kMostLoss))),
        factor(reciprocal(T(1) - sense * loss)) {}
};

// That loss goes as 1/p to this power.
template <class T, class F>
O2FLOW_FN T loss_exponent(T inverse_p2, ParticleOf<F> particle) {
  const T slowness = inverse_beta2(inverse_p2, particle), steep = T(kLossOverBeta2) * slowness;
  return T(1) + (T(1) - T(1) / slowness) * (T(1) + T(2) * steep / (steep + T(kLossPlateau)));
}

}  // namespace track
