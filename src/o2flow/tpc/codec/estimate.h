// A track's parameters and their covariance, with the Kalman filter's algebra.
//
// The order of the operations is part of the format: see docs/method/compression.md.
#pragma once

#include "compute/kernels/lanes.h"

namespace tpc {

enum Parameter { Y, Z, Snp, Tgl, Q2pt, kParameters };

struct Covariance {
  Floats lower[15];

  O2FLOW_FN static constexpr int index(int i, int j) { return i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i; }
  O2FLOW_FN Floats& operator()(int i, int j) { return lower[index(i, j)]; }
  O2FLOW_FN Floats operator()(int i, int j) const { return lower[index(i, j)]; }
};

// Derivatives of the parameters after a step by those before it.
struct Jacobian {
  Floats y_snp, y_q2pt, z_snp, z_tgl, z_q2pt, snp_q2pt;
};

struct Estimate {
  Floats state_[kParameters];
  Covariance c_;

  // Up to the second cluster, z depends on tan(lambda) alone.
  O2FLOW_FN void transport_early_covariance(const Jacobian& j) {
    const Covariance c = c_;
    const Floats snp_y = c(Snp, Y) + j.y_q2pt * c(Q2pt, Snp);
    c_(Tgl, Y) = c(Tgl, Y) + j.y_snp * c(Tgl, Snp) + j.y_q2pt * c(Q2pt, Tgl);
    c_(Tgl, Z) = c(Tgl, Z) + j.z_tgl * c(Tgl, Tgl);
    c_(Tgl, Snp) = c(Tgl, Snp) + c(Q2pt, Tgl) * j.snp_q2pt;
    c_(Q2pt, Y) = c(Q2pt, Y) + j.y_snp * c(Q2pt, Snp) + j.y_q2pt * c(Q2pt, Q2pt);
    c_(Q2pt, Z) = c(Q2pt, Z) + j.z_tgl * c(Q2pt, Tgl);
    c_(Q2pt, Snp) = c(Q2pt, Snp) + j.snp_q2pt * c(Q2pt, Q2pt);
    c_(Y, Y) += j.y_snp * (j.y_snp * c(Snp, Snp)) + j.y_q2pt * (j.y_q2pt * c(Q2pt, Q2pt)) +
                2.f * (j.y_snp * snp_y + j.y_q2pt * c(Q2pt, Y));
    c_(Z, Y) += j.y_snp * c(Snp, Z) + j.y_q2pt * c(Q2pt, Z) + j.z_tgl * c_(Tgl, Y);
    c_(Z, Z) += j.z_tgl * (c(Tgl, Z) + c_(Tgl, Z));
    c_(Snp, Y) = snp_y + j.y_snp * c(Snp, Snp) + j.snp_q2pt * c_(Q2pt, Y);
    c_(Snp, Z) = c(Snp, Z) + j.z_tgl * c(Tgl, Snp) + j.snp_q2pt * c_(Q2pt, Z);
    c_(Snp, Snp) += j.snp_q2pt * (c(Q2pt, Snp) + c_(Q2pt, Snp));
  }

  O2FLOW_FN void transport_covariance(const Jacobian& j) {
    Floats jc[kParameters][kParameters];
    O2FLOW_UNROLL
    for (int k = Y; k < kParameters; ++k) {
      jc[Y][k] = c_(Y, k) + c_(Snp, k) * j.y_snp + c_(Q2pt, k) * j.y_q2pt;
      jc[Z][k] = c_(Z, k) + c_(Snp, k) * j.z_snp + c_(Tgl, k) * j.z_tgl + c_(Q2pt, k) * j.z_q2pt;
      jc[Snp][k] = c_(Snp, k) + c_(Q2pt, k) * j.snp_q2pt;
      jc[Tgl][k] = c_(Tgl, k);
      jc[Q2pt][k] = c_(Q2pt, k);
    }
    O2FLOW_UNROLL
    for (int i = Y; i < kParameters; ++i) {
      c_(i, Y) = jc[i][Y] + jc[i][Snp] * j.y_snp + jc[i][Q2pt] * j.y_q2pt;
      if (i >= Z) c_(i, Z) = jc[i][Z] + jc[i][Snp] * j.z_snp + jc[i][Tgl] * j.z_tgl + jc[i][Q2pt] * j.z_q2pt;
      if (i >= Snp) c_(i, Snp) = jc[i][Snp] + jc[i][Q2pt] * j.snp_q2pt;
    }
  }

  // The second cluster corrects the bending plane and the drift direction apart.
  O2FLOW_FN void update_projections(Floats miss_y, Floats miss_z, Floats weight_y, Floats weight_z) {
    const Covariance c = c_;
    const Floats gain_y = c(Y, Y) * weight_y, gain_snp = c(Snp, Y) * weight_y, gain_q2pt = c(Q2pt, Y) * weight_y;
    const Floats gain_z = c(Z, Z) * weight_z, gain_tgl = c(Tgl, Z) * weight_z;
    state_[Y] += gain_y * miss_y;
    state_[Z] += gain_z * miss_z;
    state_[Snp] += gain_snp * miss_y;
    state_[Tgl] += gain_tgl * miss_z;
    state_[Q2pt] += gain_q2pt * miss_y;
    c_(Y, Y) -= gain_y * c(Y, Y);
    c_(Z, Z) -= gain_z * c(Z, Z);
    c_(Snp, Y) -= gain_snp * c(Y, Y);
    c_(Snp, Snp) -= gain_snp * c(Snp, Y);
    c_(Tgl, Z) -= gain_tgl * c(Z, Z);
    c_(Tgl, Tgl) -= gain_tgl * c(Tgl, Z);
    c_(Q2pt, Y) -= gain_y * c(Q2pt, Y);
    c_(Q2pt, Snp) -= gain_q2pt * c(Snp, Y);
    c_(Q2pt, Q2pt) -= gain_q2pt * c(Q2pt, Y);
  }

  O2FLOW_FN void update(Floats miss_y, Floats miss_z, Floats weight_y, Floats weight_yz, Floats weight_z) {
    const Covariance c = c_;
    O2FLOW_UNROLL
    for (int i = Y; i < kParameters; ++i) {
      const Floats gain_y = c(i, Y) * weight_y + c(i, Z) * weight_yz;
      const Floats gain_z = c(i, Y) * weight_yz + c(i, Z) * weight_z;
      state_[i] += gain_y * miss_y + gain_z * miss_z;
      O2FLOW_UNROLL
      for (int k = Y; k < kParameters; ++k) {
        if (k <= i) c_(i, k) -= gain_y * c(k, Y) + gain_z * c(k, Z);
      }
    }
  }
};

}  // namespace tpc
