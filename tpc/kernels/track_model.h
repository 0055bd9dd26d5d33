// The Kalman filter that predicts a track's next cluster. The encoder and the decoder both run it, and must agree to
// the bit with each other and with O2. So no formula may be simplified, not even where it differs from the textbook's.
//
// NaN never ends a track: every test for failure is written so that it is false for NaN.
#pragma once

#include "compute/kernels/math.h"
#include "tpc/kernels/detector.h"
#include "tpc/kernels/trajectory.h"

enum Parameter { Y, Z, Snp, Tgl, Q2pt, kParameters };

struct Covariance {
  float lower[15];

  O2FLOW_FN static constexpr int index(int i, int j) { return i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i; }
  O2FLOW_FN float& operator()(int i, int j) { return lower[index(i, j)]; }
  O2FLOW_FN float operator()(int i, int j) const { return lower[index(i, j)]; }
};

// Derivatives of the parameters after a step by those before it.
struct Jacobian {
  float y_snp, y_q2pt, z_snp, z_tgl, z_q2pt, snp_q2pt;
};

class TrackModel {
 public:
  O2FLOW_FN TrackModel(const Detector& detector, u8 q2pt_code, int sector, int row, u16 pad, u32 time)
      : detector_(detector), material_(detector.materials[q2pt_code]), first_z_(z_of(sector, time)), sector_(sector),
        row_(row) {
    const float x = detector.rows[row].x, y = y_of(detector.rows[row], sector, pad);
    const float q2pt = float(q2pt_code - 127) * (20.f / 127.f), per_pt = at_least(magnitude(q2pt), 1e-4f);
    const float pt = 1.f / per_pt, charge = q2pt >= 0.f ? 1.f : -1.f;
    state_[Y] = y;
    state_[Q2pt] = q2pt;
    c_(Y, Y) = c_(Z, Z) = 100.f;
    c_(Snp, Snp) = 1.f;
    c_(Tgl, Tgl) = c_(Q2pt, Q2pt) = 10.f;
    reference_ = {x, y, 0.f, pt, 0.f, 0.f, charge, pt, pt, 0.f, 1.f, 1.f, 0.f, 1.f, charge * per_pt};
  }

  O2FLOW_FN int sector() const { return sector_; }
  O2FLOW_FN int row() const { return row_; }
  O2FLOW_FN u32 predicted_pad() const { return pad_at(detector_.rows[row_], sector_, state_[Y]); }
  O2FLOW_FN u32 predicted_time() const { return time_at(sector_, state_[Z] + first_z_); }

  // Takes in the cluster of the present row. After false, here or from move_to, the track has ended.
  O2FLOW_FN bool measure(u16 pad, u32 time) {
    const PadRow& row = detector_.rows[row_];
    const float y = y_of(row, sector_, pad), z = z_of(sector_, time) - first_z_;
    const float drift = magnitude(249.725f - magnitude(z)), sine2 = square(reference_.sine);
    const float capped_sine2 = sine2 > 0.95f * 0.95f ? 0.95f * 0.95f : sine2, secant2 = 1.f / (1.f - capped_sine2);
    const float variance_y = variance(row.y_error, drift, capped_sine2 * secant2);
    const float variance_z = variance(row.z_error, drift, square(reference_.tan_lambda) * secant2);
    if (++measurements_ == 1) {
      state_[Y] = y;
      state_[Z] = z;
      c_(Y, Y) = variance_y;
      c_(Z, Z) = variance_z;
      return true;
    }
    limit_sine();
    const float miss_y = y - state_[Y], miss_z = z - state_[Z];
    const float total_y = c_(Y, Y) + variance_y, total_z = c_(Z, Z) + variance_z;
    if (measurements_ == 2) {
      update_projections(miss_y, miss_z, 1.f / total_y, 1.f / total_z);
    } else if (measurements_ == 3) {
      update(miss_y, miss_z, 1.f / total_y, 0.f, 1.f / total_z);
    } else {
      const float determinant = total_z * total_y - c_(Z, Y) * c_(Z, Y);
      if (magnitude(determinant) < 1e-10f) return false;
      const float inverse = 1.f / determinant;
      update(miss_y, miss_z, total_z * inverse, -c_(Z, Y) * inverse, total_y * inverse);
    }
    return true;
  }

  O2FLOW_FN bool move_to(int sector, int row, bool starts_leg) {
    if (starts_leg) turn_round();
    limit_sine();
    const bool keeps_frame = sector % kSectorsPerSide == sector_ % kSectorsPerSide;
    if (!keeps_frame && !rotate(detector_.frames[sector_], detector_.frames[sector])) return false;
    sector_ = sector;
    row_ = row;
    return detector_.rows[row].x == reference_.x || propagate(detector_.rows[row].x);
  }

 private:
  const Detector& detector_;
  const Material material_;
  const float first_z_;
  int sector_, row_, measurements_ = 0;
  float state_[kParameters] = {};
  Covariance c_ = {};
  Trajectory reference_;

  O2FLOW_FN float field() const { return detector_.conditions.curvature_per_q2pt; }

  O2FLOW_FN static float variance(const ErrorTerms& terms, float drift, float slope2) {
    return square(terms.constant + terms.per_drift * drift + terms.per_slope_squared * slope2);
  }

  O2FLOW_FN void limit_sine() {
    state_[Snp] = state_[Snp] > kMaxSine ? kMaxSine : state_[Snp] < -kMaxSine ? -kMaxSine : state_[Snp];
  }

  // Returns the path that counts: none, if the particle would have stopped on it.
  O2FLOW_FN float lose_energy(float signed_path) {
    const float path = magnitude(signed_path) < material_.max_path ? magnitude(signed_path) : 0.f;
    const float factor = 1.f + material_.loss * path;
    reference_.slow_down(factor);
    state_[Q2pt] *= factor;
    O2FLOW_UNROLL
    for (int other = Y; other < Q2pt; ++other) c_(Q2pt, other) *= factor;
    c_(Q2pt, Q2pt) = c_(Q2pt, Q2pt) * factor * factor + path * material_.straggle;
    return path;
  }

  O2FLOW_FN void turn_round() {
    const float path = reference_.turn_round(field());
    O2FLOW_UNROLL
    for (int flipped = Snp; flipped < kParameters; ++flipped) {
      c_(flipped, Y) = -c_(flipped, Y);
      c_(flipped, Z) = -c_(flipped, Z);
    }
    lose_energy(path);
  }

  O2FLOW_FN bool rotate(Frame from, Frame to) {
    const Trajectory& old = reference_;
    const float co = to.cosine * from.cosine + to.sine * from.sine, si = to.sine * from.cosine - to.cosine * from.sine;
    if (magnitude(state_[Snp]) >= kMaxSine || magnitude(old.px) < kMinMomentum) return false;
    Trajectory turned = old;
    turned.x = old.x * co + old.y * si;
    turned.y = -old.x * si + old.y * co;
    turned.px = old.px * co + old.py * si;
    turned.py = -old.px * si + old.py * co;
    if (magnitude(turned.py) > kMaxSine * old.pt) return false;
    const float snp_factor = turned.px / old.px;
    float path_per_p;
    if (!turned.move_to(old.x * co + si * state_[Y], field(), path_per_p)) return false;
    state_[Y] = -old.x * si + co * state_[Y];
    state_[Snp] = -square_root(1.f - state_[Snp] * state_[Snp]) * si + state_[Snp] * co;

    // The error in y has become partly one in x, which is projected back along the track.
    const Covariance c = c_;
    const float x_y = c(Y, Y) * co * si, x_z = c(Z, Y) * si, x_snp = c(Snp, Y) * snp_factor * si;
    const float x_tgl = c(Tgl, Y) * si, x_q2pt = c(Q2pt, Y) * si, x_x = c(Y, Y) * si * si;
    const float y_by_x = -turned.py / turned.px, z_by_x = -turned.pz / turned.px, snp_by_x = turned.q2pt * field();
    const float new_x_y = x_y + x_x * y_by_x, new_x_z = x_z + x_x * z_by_x, new_x_snp = x_snp + x_x * snp_by_x;
    c_(Y, Y) = c(Y, Y) * (co * co) + y_by_x * (x_y + new_x_y);
    c_(Z, Z) += z_by_x * (x_z + new_x_z);
    c_(Snp, Y) = c(Snp, Y) * co * snp_factor + (x_snp * y_by_x + new_x_y * snp_by_x);
    c_(Snp, Snp) = c(Snp, Snp) * (snp_factor * snp_factor) + snp_by_x * (x_snp + new_x_snp);
    c_(Tgl, Z) += x_tgl * z_by_x;
    c_(Q2pt, Y) = c(Q2pt, Y) * co + x_q2pt * y_by_x;
    c_(Q2pt, Snp) = c(Q2pt, Snp) * snp_factor + x_q2pt * snp_by_x;
    reference_ = turned;
    return true;
  }

  O2FLOW_FN bool propagate(float x) {
    const Trajectory& from = reference_;
    Trajectory to = from;
    float path_per_p;
    if (!to.move_to(x, field(), path_per_p)) return false;
    const float dx = x - from.x, cosines = from.cosine + to.cosine, per_cosines = 1.f / cosines;
    const float half_arc = dx * per_cosines;
    const float lever = half_arc * to.secant * (1.f + from.cosine * to.cosine + from.sine * to.sine);
    Jacobian j = {from.secant * lever, -field() * half_arc * lever, 0.f, path_per_p * to.pt, 0.f, -dx * field()};

    const float d_snp = state_[Snp] - from.sine, d_tgl = state_[Tgl] - from.tan_lambda;
    const float d_q2pt = state_[Q2pt] - from.q2pt;
    state_[Snp] = to.sine + d_snp + j.snp_q2pt * d_q2pt;
    if (measurements_ >= 10 && magnitude(state_[Snp]) > kMaxSine) return false;
    state_[Y] = to.y + (state_[Y] - from.y) + j.y_snp * d_snp + j.y_q2pt * d_q2pt;
    state_[Z] = to.z + (state_[Z] - from.z) + j.z_tgl * d_tgl;
    state_[Tgl] = to.tan_lambda + d_tgl;
    state_[Q2pt] = to.q2pt + d_q2pt;

    if (measurements_ <= 2) {
      transport_early_covariance(j);
    } else {
      const float sines = from.sine + to.sine, slope = sines * per_cosines, bend = -from.q2pt * field() * dx;
      const float half_turn_cosine2 = 1.f - 0.25f * bend * bend * (1.f + slope * slope);
      if (half_turn_cosine2 < 1e-8f) return false;
      const float half_turn_cosine = square_root(half_turn_cosine2);
      const float norm = square_root(sines * sines + cosines * cosines);
      const float tangents = from.sine * from.secant + to.sine * to.secant;
      j.z_snp = dx * from.tan_lambda * slope * (2.f + slope * tangents) / (half_turn_cosine * norm);
      j.z_q2pt = (2.f * half_turn_cosine * to.secant * dx / norm - j.z_tgl) * from.tan_lambda / from.q2pt;
      state_[Z] += j.z_snp * d_snp + j.z_q2pt * d_q2pt;
      transport_covariance(j);
    }

    reference_ = to;
    const float scattering = lose_energy(path_per_p * reference_.p) * material_.scatter;
    c_(Snp, Snp) += scattering * reference_.cosine * reference_.cosine;
    c_(Tgl, Tgl) += scattering;
    return true;
  }

  // Up to the second cluster, z depends on tan(lambda) alone.
  O2FLOW_FN void transport_early_covariance(const Jacobian& j) {
    const Covariance c = c_;
    const float snp_y = c(Snp, Y) + j.y_q2pt * c(Q2pt, Snp);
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
    float jc[kParameters][kParameters];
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
  O2FLOW_FN void update_projections(float miss_y, float miss_z, float weight_y, float weight_z) {
    const Covariance c = c_;
    const float gain_y = c(Y, Y) * weight_y, gain_snp = c(Snp, Y) * weight_y, gain_q2pt = c(Q2pt, Y) * weight_y;
    const float gain_z = c(Z, Z) * weight_z, gain_tgl = c(Tgl, Z) * weight_z;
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

  O2FLOW_FN void update(float miss_y, float miss_z, float weight_y, float weight_yz, float weight_z) {
    const Covariance c = c_;
    O2FLOW_UNROLL
    for (int i = Y; i < kParameters; ++i) {
      const float gain_y = c(i, Y) * weight_y + c(i, Z) * weight_yz, gain_z = c(i, Y) * weight_yz + c(i, Z) * weight_z;
      state_[i] += gain_y * miss_y + gain_z * miss_z;
      O2FLOW_UNROLL
      for (int k = Y; k < kParameters; ++k) {
        if (k <= i) c_(i, k) -= gain_y * c(k, Y) + gain_z * c(k, Z);
      }
    }
  }
};
