// The Kalman filter that predicts a track's next cluster. The encoder and the decoder both run it, and must agree to
// the bit with each other and with O2. So no formula may be simplified, not even where it differs from the textbook's.
//
// NaN never ends a track: every test for failure is written so that it is false for NaN.
#pragma once

#include "tpc/codec/detector.h"
#include "tpc/codec/estimate.h"
#include "tpc/codec/trajectory.h"

namespace tpc {

// One track in each lane. Once a track has failed, the other values of its lane mean nothing.
class TrackModel : Estimate {
 public:
  // Begins new tracks in these lanes, with their first clusters.
  O2FLOW_SHARED_FN void start(Mask lanes, const Detector& detector, Ints q2pt_code, const Point& first) {
    change(lanes, [&](TrackModel& model) {
      model = {};
      model.material_ = gather(detector.materials.data, q2pt_code);
      model.begin_at(gather(detector.rows.data, first.row), to_float(q2pt_code - kQ2ptSteps) * (kMaxQ2pt / kQ2ptSteps),
                     first);
    });
  }

  O2FLOW_FN Mask has_failed() const { return has_failed_ != 0; }
  O2FLOW_FN Ints predicted_pad(const PadRow<Floats>& row) const { return pad_at(row, sector_, state_[Y]); }
  O2FLOW_FN Ints predicted_time() const { return time_at(sector_, state_[Z] + first_z_); }

  O2FLOW_SHARED_FN void move_to(Mask lanes, const Detector& detector, Ints sector, Floats x, Mask starts_leg) {
    const float field = detector.curvature_per_q2pt;
    change(lanes && starts_leg, [&](TrackModel& model) { model.turn_round(field); });
    limit_sine();
    const Mask changes_frame = wrapped(sector, kSectorsPerSide) != wrapped(sector_, kSectorsPerSide);
    change(lanes && changes_frame, [&](TrackModel& model) {
      model.rotate(gather(detector.frames.data, sector_), gather(detector.frames.data, sector), field);
    });
    sector_ = sector;
    const Mask moves = lanes && x != reference_.x;
    change(moves, [&](TrackModel& model) { model.propagate(moves, x, field); });
  }

  // Takes in the cluster of the row that the track has moved to.
  O2FLOW_SHARED_FN void measure(Mask lanes, const PadRow<Floats>& row, Ints pad, Ints time) {
    const Measurement seen = measurement_of(row, pad, time);
    measurements_ += 1;
    limit_sine();
    const Floats miss_y = seen.y - state_[Y], miss_z = seen.z - state_[Z];
    const Floats total_y = c_(Y, Y) + seen.variance_y, total_z = c_(Z, Z) + seen.variance_z;
    const Floats determinant = total_z * total_y - c_(Z, Y) * c_(Z, Y), inverse = 1.f / determinant;
    fail_where(measurements_ > 3 && magnitude(determinant) < 1e-10f);
    Weights weights = {total_z * inverse, -c_(Z, Y) * inverse, total_y * inverse};
    change_where(lanes && measurements_ <= 3, weights,
                 [&](Weights& early) { early = {1.f / total_y, 0.f, 1.f / total_z}; });
    change_estimate(lanes && measurements_ == 2,
                    [&](Estimate& own) { own.update_projections(miss_y, miss_z, weights.y, weights.z); });
    change_estimate(lanes && measurements_ > 2,
                    [&](Estimate& own) { own.update(miss_y, miss_z, weights.y, weights.yz, weights.z); });
  }

 private:
  struct Measurement {
    Floats y, z, variance_y, variance_z;
  };

  struct Weights {
    Floats y, yz, z;
  };

  Material<Floats> material_;
  Floats first_z_;
  Ints sector_, measurements_, has_failed_;
  Trajectory reference_;

  template <class Change>
  O2FLOW_FN void change(Mask lanes, Change how) {
    change_where(lanes, *this, how);
  }

  template <class Change>
  O2FLOW_FN void change_estimate(Mask lanes, Change how) {
    change_where(lanes, static_cast<Estimate&>(*this), how);
  }

  O2FLOW_FN void fail_where(Mask lanes) { has_failed_ = where(lanes, 1, has_failed_); }
  O2FLOW_FN void limit_sine() { state_[Snp] = at_least(Floats(-kMaxSine), at_most(Floats(kMaxSine), state_[Snp])); }

  O2FLOW_FN void begin_at(const PadRow<Floats>& row, Floats q2pt, const Point& first) {
    const Floats per_pt = at_least(magnitude(q2pt), 1e-4f), pt = 1.f / per_pt;
    const Floats charge = where(q2pt >= 0.f, Floats(1.f), Floats(-1.f)), y = y_of(row, first.sector, first.pad);
    reference_ = {row.x, y, 0.f, pt, 0.f, 0.f, charge, pt, pt, 0.f, 1.f, 1.f, 0.f, 1.f, charge * per_pt};
    first_z_ = z_of(first.sector, first.time);
    sector_ = first.sector;
    measurements_ = 1;
    const Measurement seen = measurement_of(row, first.pad, first.time);
    state_[Y] = seen.y;
    state_[Z] = seen.z;
    state_[Q2pt] = q2pt;
    c_(Y, Y) = seen.variance_y;
    c_(Z, Z) = seen.variance_z;
    c_(Snp, Snp) = 1.f;
    c_(Tgl, Tgl) = c_(Q2pt, Q2pt) = 10.f;
  }

  O2FLOW_FN Measurement measurement_of(const PadRow<Floats>& row, Ints pad, Ints time) const {
    const Floats z = z_of(sector_, time) - first_z_, drift = magnitude(249.725f - magnitude(z));
    const Floats sine2 = at_most(Floats(0.95f * 0.95f), square(reference_.sine)), secant2 = 1.f / (1.f - sine2);
    return {y_of(row, sector_, pad), z, variance(row.y_error, drift, sine2 * secant2),
            variance(row.z_error, drift, square(reference_.tan_lambda) * secant2)};
  }

  O2FLOW_FN static Floats variance(const ErrorTerms<Floats>& terms, Floats drift, Floats slope2) {
    return square(terms.constant + terms.per_drift * drift + terms.per_slope_squared * slope2);
  }

  // Returns the path that counts: none, if the particle would have stopped on it.
  O2FLOW_FN Floats lose_energy(Floats signed_path) {
    const Floats path = where(magnitude(signed_path) < material_.max_path, magnitude(signed_path), Floats(0.f));
    const Floats factor = 1.f + material_.loss * path;
    reference_.slow_down(factor);
    state_[Q2pt] *= factor;
    O2FLOW_UNROLL
    for (int other = Y; other < Q2pt; ++other) c_(Q2pt, other) *= factor;
    c_(Q2pt, Q2pt) = c_(Q2pt, Q2pt) * factor * factor + path * material_.straggle;
    return path;
  }

  O2FLOW_FN void turn_round(float field) {
    const Floats path = reference_.turn_round(field);
    O2FLOW_UNROLL
    for (int flipped = Snp; flipped < kParameters; ++flipped) {
      c_(flipped, Y) = -c_(flipped, Y);
      c_(flipped, Z) = -c_(flipped, Z);
    }
    lose_energy(path);
  }

  O2FLOW_FN void rotate(const Frame<Floats>& from, const Frame<Floats>& to, float field) {
    const Trajectory& old = reference_;
    const Floats co = to.cosine * from.cosine + to.sine * from.sine;
    const Floats si = to.sine * from.cosine - to.cosine * from.sine;
    fail_where(magnitude(state_[Snp]) >= kMaxSine || magnitude(old.px) < kMinMomentum);
    Trajectory turned = old;
    turned.x = old.x * co + old.y * si;
    turned.y = -old.x * si + old.y * co;
    turned.px = old.px * co + old.py * si;
    turned.py = -old.px * si + old.py * co;
    fail_where(magnitude(turned.py) > kMaxSine * old.pt);
    const Floats snp_factor = turned.px / old.px;
    Floats path_per_p;
    fail_where(!turned.move_to(old.x * co + si * state_[Y], field, path_per_p));
    state_[Y] = -old.x * si + co * state_[Y];
    state_[Snp] = -square_root(1.f - state_[Snp] * state_[Snp]) * si + state_[Snp] * co;

    // The error in y has become partly one in x, which is projected back along the track.
    const Covariance c = c_;
    const Floats x_y = c(Y, Y) * co * si, x_z = c(Z, Y) * si, x_snp = c(Snp, Y) * snp_factor * si;
    const Floats x_tgl = c(Tgl, Y) * si, x_q2pt = c(Q2pt, Y) * si, x_x = c(Y, Y) * si * si;
    const Floats y_by_x = -turned.py / turned.px, z_by_x = -turned.pz / turned.px, snp_by_x = turned.q2pt * field;
    const Floats new_x_y = x_y + x_x * y_by_x, new_x_z = x_z + x_x * z_by_x, new_x_snp = x_snp + x_x * snp_by_x;
    c_(Y, Y) = c(Y, Y) * (co * co) + y_by_x * (x_y + new_x_y);
    c_(Z, Z) += z_by_x * (x_z + new_x_z);
    c_(Snp, Y) = c(Snp, Y) * co * snp_factor + (x_snp * y_by_x + new_x_y * snp_by_x);
    c_(Snp, Snp) = c(Snp, Snp) * (snp_factor * snp_factor) + snp_by_x * (x_snp + new_x_snp);
    c_(Tgl, Z) += x_tgl * z_by_x;
    c_(Q2pt, Y) = c(Q2pt, Y) * co + x_q2pt * y_by_x;
    c_(Q2pt, Snp) = c(Q2pt, Snp) * snp_factor + x_q2pt * snp_by_x;
    reference_ = turned;
  }

  O2FLOW_FN void propagate(Mask lanes, Floats x, float field) {
    const Trajectory& from = reference_;
    Trajectory to = from;
    Floats path_per_p;
    fail_where(!to.move_to(x, field, path_per_p));
    const Floats dx = x - from.x, cosines = from.cosine + to.cosine, per_cosines = 1.f / cosines;
    const Floats half_arc = dx * per_cosines;
    const Floats lever = half_arc * to.secant * (1.f + from.cosine * to.cosine + from.sine * to.sine);
    Jacobian j = {from.secant * lever, -field * half_arc * lever, 0.f, path_per_p * to.pt, 0.f, -dx * field};

    const Floats d_snp = state_[Snp] - from.sine, d_tgl = state_[Tgl] - from.tan_lambda;
    const Floats d_q2pt = state_[Q2pt] - from.q2pt;
    state_[Snp] = to.sine + d_snp + j.snp_q2pt * d_q2pt;
    fail_where(measurements_ >= 10 && magnitude(state_[Snp]) > kMaxSine);
    state_[Y] = to.y + (state_[Y] - from.y) + j.y_snp * d_snp + j.y_q2pt * d_q2pt;
    state_[Z] = to.z + (state_[Z] - from.z) + j.z_tgl * d_tgl;
    state_[Tgl] = to.tan_lambda + d_tgl;
    state_[Q2pt] = to.q2pt + d_q2pt;

    const Mask is_early = measurements_ <= 2;
    const Floats sines = from.sine + to.sine, slope = sines * per_cosines, bend = -from.q2pt * field * dx;
    const Floats half_turn_cosine2 = 1.f - 0.25f * bend * bend * (1.f + slope * slope);
    fail_where(!is_early && half_turn_cosine2 < 1e-8f);
    change_estimate(lanes && is_early, [&](Estimate& own) { own.transport_early_covariance(j); });
    change_estimate(!is_early, [&](Estimate& own) {
      const Floats half_turn_cosine = square_root(half_turn_cosine2);
      const Floats norm = square_root(sines * sines + cosines * cosines);
      const Floats tangents = from.sine * from.secant + to.sine * to.secant;
      j.z_snp = dx * from.tan_lambda * slope * (2.f + slope * tangents) / (half_turn_cosine * norm);
      j.z_q2pt = (2.f * half_turn_cosine * to.secant * dx / norm - j.z_tgl) * from.tan_lambda / from.q2pt;
      own.state_[Z] += j.z_snp * d_snp + j.z_q2pt * d_q2pt;
      own.transport_covariance(j);
    });

    reference_ = to;
    const Floats scattering = lose_energy(path_per_p * reference_.p) * material_.scatter;
    c_(Snp, Snp) += scattering * reference_.cosine * reference_.cosine;
    c_(Tgl, Tgl) += scattering;
  }
};

// Gives each track of the run a lane. begin(lanes, track) and step(lanes) return those whose tracks go on.
template <class Begin, class Step>
O2FLOW_FN void follow_in_lanes(Run run, Begin begin, Step step) {
  Ints track = run.first;
  Mask busy = false;
  while (run.first < run.end || any_lane(busy)) {
    if (run.first < run.end && any_lane(!busy)) {
      const Mask fresh = refill(run, busy, track), begun = begin(fresh, track);
      busy = busy || begun;
    }
    if (any_lane(busy)) busy = step(busy);
  }
}

}  // namespace tpc
