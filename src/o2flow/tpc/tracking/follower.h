// Follows tracks from row to row, one in each lane, and weighs the hits that they meet.
//
// It needs neither the collision's time nor the field's shape. It works in y and in the drift, counted from its seed's,
// with a circle and a line that are filtered apart. The score is the logarithm of how much likelier the rows look with
// the track than without it, so a hit is worth less where the row is crowded or the errors are wide.
#pragma once

#include "tpc/tracking/hits.h"
#include "track/kernels/material.h"

namespace tpc {

constexpr float kSteepest = 0.985f;  // The sine of the angle to the rows' normal at which a leg ends.

constexpr float kSeedCurvature = 0.012f;  // 1/cm: the error that it starts with.
constexpr float kWidestError = 2.f;       // cm: a track whose place is less certain is lost.
constexpr float kWindow = 3.5f;           // In errors of a faint, split cluster.
constexpr float kTrustedChi2 = 6.f;       // A hit that adds more keeps only a part of its weight.
// One row in ten has no cluster of the track, and most at a sector's edge or in a dead row. A hit's cost is the rest of
// its likelihood's norm: ln(2π / 0.9).
constexpr float kMissedRowGain = -2.3f, kBlindRowGain = -0.05f, kHitCost = 2.f;
constexpr float kTailGain = -4.2f;  // 6% of the clusters lie twice as far off, since they have merged with another.

// Two hits in neighbouring rows.
struct alignas(16) Pair {
  int anchor, partner;
  int row, time;  // The anchor's, which is the inner one.
};

struct Match {
  Ints hit;  // -1 for none.
  Floats gain;
};

O2FLOW_FN Floats y_of(Hit hit, const RowGeometryOf<Floats>& pads, Ints sector) {
  return side_of(sector) * pads.pad_width * (to_float(hit.pad()) * (1.f / kTicksPerUnit) - pads.middle_pad);
}

// A Follower between two kernels.
template <class F>
struct alignas(16) alignas(F) PausedOf {
  F words[24];
};

struct Follower {
  Floats x, y, snp, csp, k;                   // In the sector's frame, looking outward.
  Floats drift, slope;                        // Since the anchor, and per length in the bending plane.
  Floats yy, ys, ss, yk, sk, kk, dd, dt, tt;  // Their covariances: s is snp, d the drift, and t the slope.
  Floats shift_x, shift_y, shift_drift;       // From the measured point to the true one, here.
  Floats anchor_drift;                        // A guess, for the errors and the correction.
  Floats faintness;                           // A running mean over its hits.
  Ints sector, row, anchor_time;

  O2FLOW_FN Ints sector_row() const { return sector * kRowsPerSector + row; }

  // At the partner.
  O2FLOW_FN static Follower through(const Chamber& chamber, const HitTable& table, const Pair* pairs, Ints number) {
    const auto member = [&](const int* first) { return gather(first, 4 * number); };
    const Hit first{gather(table.hits.data, member(&pairs->anchor))},
        second{gather(table.hits.data, member(&pairs->partner))};
    Follower own{};
    own.sector = sector_of(member(&pairs->row)), own.row = row_of(member(&pairs->row)) + 1;
    own.anchor_time = member(&pairs->time);
    const RowGeometryOf<Floats> below = gather(chamber.rows.data, own.row - 1),
                                pads = gather(chamber.rows.data, own.row);
    own.x = pads.x, own.y = y_of(second, pads, own.sector);
    own.drift = to_float(second.ticks_after(own.anchor_time)) * (chamber.cm_per_bin / kTicksPerUnit);
    const Floats inverse_gap = reciprocal(pads.x - below.x);
    const Floats slope_y = (own.y - y_of(first, below, own.sector)) * inverse_gap, slope_z = own.drift * inverse_gap;
    own.csp = reciprocal(bounded_root(1.f + square(slope_y)));
    own.snp = slope_y * own.csp, own.slope = slope_z * own.csp;
    own.faintness = 0.5f * (first.faintness() + second.faintness());
    own.guess_drift(chamber);
    const ErrorModel errors(pads.pitch, slope_y, slope_z, own.whole_drift(), own.faintness);
    const Variances a = first.variances(errors), b = second.variances(errors);
    const Floats slope_per_drift = own.csp * inverse_gap, snp_per_y = square(own.csp) * slope_per_drift;
    own.yy = b.y, own.ys = b.y * snp_per_y, own.ss = (a.y + b.y) * square(snp_per_y);
    own.kk = square(kSeedCurvature);
    own.dd = b.z, own.dt = b.z * slope_per_drift, own.tt = (a.z + b.z) * square(slope_per_drift);
    return own;
  }

  // As if it came from the middle of the detector. The measured position stays as it is.
  O2FLOW_FN void guess_drift(const Chamber& chamber) {
    anchor_drift = clamped(kDriftLength + slope * x * (1.f + 0.3f * snp * snp), 0.f, kDriftLength) - drift;
    if (!chamber.correction.is_present()) return;
    x -= shift_x, y -= shift_y, drift -= shift_drift;
    look_up_shift(chamber, y, drift);
    x += shift_x, y += shift_y, drift += shift_drift;
  }

  O2FLOW_FN void widen(float factor) {
    yy *= factor, ys *= factor, ss *= factor, yk *= factor, sk *= factor, kk *= factor;
    dd *= factor, dt *= factor, tt *= factor;
  }

  // To the next row outward (1) or inward (-1). False where the leg ends, or can no longer be told from others.
  O2FLOW_FN Mask step(const Chamber& chamber, Mask goes_on, int sense) {
    Ints next = row + sense;
    if (const Mask leaves = goes_on && magnitude(y - shift_y) > (x - shift_x) * kHalfSectorTangent; any_lane(leaves)) {
      change_where(leaves, *this, [](Follower& own) { own.turn_to_next_sector(); });
      goes_on = goes_on && (!leaves || csp > square_root(1.f - kSteepest * kSteepest));
      Ints above = row;
      O2FLOW_KEEP_LOOP
      for (Mask rises = leaves && goes_on; any_lane(rises); above += to_int(rises)) {
        rises = rises && above < kRowsPerSector && row_x(chamber, above) < x - shift_x;
      }
      next = where(leaves, above - int(sense < 0), next);
    }
    row = clamped(next, 0, kRowsPerSector - 1);
    const Floats target = row_x(chamber, row);
    if (chamber.correction.is_present()) {
      const Floats path = (target + shift_x - x) * reciprocal(csp);
      look_up_shift(chamber, y + snp * path - shift_y, drift + slope * path - shift_drift);
    }
    const Floats dx = target + shift_x - x, new_snp = snp + k * dx, new_csp = bounded_root(1.f - new_snp * new_snp);
    const Floats secant = 2.f * reciprocal(csp + new_csp), path = dx * secant;
    x += dx, y += 0.5f * path * (snp + new_snp), drift += slope * path, snp = new_snp, csp = new_csp;

    const Floats y_per_snp = path * secant * secant, y_per_k = 0.5f * dx * y_per_snp;
    const Floats new_ys = ys + y_per_snp * ss + y_per_k * sk, new_yk = yk + y_per_snp * sk + y_per_k * kk;
    yy += y_per_snp * (ys + new_ys) + y_per_k * (yk + new_yk);
    ys = new_ys + dx * new_yk, yk = new_yk;
    ss += dx * (2.f * sk + dx * kk), sk += dx * kk;
    dd += path * (2.f * dt + path * tt), dt += path * tt;
    suffer(chamber, magnitude(path));
    return goes_on && next == row && magnitude(snp) < kSteepest && at_least(yy, dd) < square(kWidestError) &&
           magnitude(drift) < kDriftLength + 10.f;
  }

  // Takes in the row's likeliest hit, if that is likelier than none.
  O2FLOW_FN Match attach(const Chamber& chamber, const HitTable& table, Mask wanted, Mask free_hits_only) {
    const RowGeometryOf<Floats> pads = gather(chamber.rows.data, row);
    const float cm_per_tick = chamber.cm_per_bin / kTicksPerUnit, ticks_per_cm = 1.f / cm_per_tick;
    const Ints ticks = to_int(clamped((drift - shift_drift) * ticks_per_cm, -1e6f, 1e6f)), time = anchor_time + ticks;
    const Floats crowding = table.crowding_at(sector_row(), time);
    const Floats measured_y = y - shift_y, inside = pads.half_width() - magnitude(measured_y);
    const Mask is_blind = HitTable::is_dead(crowding) || inside * magnitude(inside) < 2.f * yy + 0.04f;
    Match best{-1, where(is_blind, Floats(kBlindRowGain), kMissedRowGain)};

    const Floats secant = reciprocal(csp);
    const ErrorModel errors(pads.pitch, snp * secant, slope * secant, whole_drift(), faintness);
    const Variances wide = errors.of(1.4f * faintness, true, false, false);
    const Floats pads_per_cm = kTicksPerUnit * reciprocal(pads.pad_width), side = side_of(sector);
    const Floats pad = side * measured_y * pads_per_cm + kTicksPerUnit * pads.middle_pad;
    const Floats pad_reach = kWindow * rough_root(yy + wide.y) * pads_per_cm;
    const Ints reach = to_int(clamped(kWindow * rough_root(dd + wide.z) * ticks_per_cm, 0.f, float(kWidestSearch)));
    const Ints first_pad = to_int(clamped(pad - pad_reach, 0.f, 4095.f));
    const WindowOf<Ints> window{time - reach, 2 * reach, first_pad,
                                to_int(clamped(pad + pad_reach, 0.f, 4095.f)) - first_pad};

    const Floats y_per_pad = side * pads.pad_width * (1.f / kTicksPerUnit);
    const Floats drift_at_time = to_float(ticks) * cm_per_tick + shift_drift - drift;
    struct {
      Floats miss_y, miss_drift, weight_y, weight_drift, chi2, faintness;
    } taken{0.f, 0.f, 0.f, 0.f, 0.f, faintness};
    table.search(wanted, sector_row(), window, [&](Mask is_there, Ints index) {
      if (any_lane(free_hits_only)) is_there = is_there && (!free_hits_only || gather(table.owners.data, index) == 0);
      const Hit hit{gather(table.hits.data, index)};
      const Variances own = hit.variances(errors);
      const Floats spread_y = own.y + yy, spread_drift = own.z + dd, product = spread_y * spread_drift;
      const Floats inverse = reciprocal(product), weight_y = spread_drift * inverse, weight_drift = spread_y * inverse;
      const Floats miss_y = (to_float(hit.pad()) - pad) * y_per_pad;
      const Floats miss_drift = drift_at_time + to_float(hit.ticks_after(time)) * cm_per_tick;
      const Floats chi2 = miss_y * miss_y * weight_y + miss_drift * miss_drift * weight_drift;
      const Floats shape = at_least(-0.5f * chi2, kTailGain - 0.125f * chi2);
      const Floats gain = shape - 0.5f * logarithm(product) - crowding - kHitCost;
      const Mask is_best = is_there && gain > best.gain;
      assign_where(is_best, best, {index, gain});
      assign_where(is_best, taken, {miss_y, miss_drift, weight_y, weight_drift, chi2, hit.faintness()});
    });

    const Floats trust = kTrustedChi2 * reciprocal(at_least(taken.chi2, kTrustedChi2));
    const Floats per_y = trust * taken.weight_y, gain_y = yy * per_y, gain_snp = ys * per_y, gain_k = yk * per_y;
    y += gain_y * taken.miss_y, k += gain_k * taken.miss_y;
    snp = clamped(snp + gain_snp * taken.miss_y, -kSteepest, kSteepest), csp = bounded_root(1.f - snp * snp);
    kk -= gain_k * yk, sk -= gain_snp * yk, ss -= gain_snp * ys;
    yk -= gain_y * yk, ys -= gain_y * ys, yy -= gain_y * yy;
    const Floats per_drift = trust * taken.weight_drift, gain_drift = dd * per_drift, gain_slope = dt * per_drift;
    drift += gain_drift * taken.miss_drift, slope += gain_slope * taken.miss_drift;
    tt -= gain_slope * dt, dt -= gain_drift * dt, dd -= gain_drift * dd;
    faintness += 0.125f * (taken.faintness - faintness);
    return best;
  }

 private:
  O2FLOW_FN Floats whole_drift() const { return clamped(anchor_drift + drift, 0.f, kDriftLength); }

  O2FLOW_FN static Floats row_x(const Chamber& chamber, Ints row) {
    return gather(&chamber.rows.data->x, 4 * at_most(row, kRowsPerSector - 1));
  }

  O2FLOW_FN void look_up_shift(const Chamber& chamber, Floats measured_y, Floats measured_drift) {
    const auto shift = chamber.correction.at<Floats>(sector_row(), measured_y, anchor_drift + measured_drift);
    shift_x = shift.x, shift_y = shift.y, shift_drift = -side_of(sector) * shift.z;
  }

  // The gas, and the part of the field's change that a circle and a line cannot follow.
  O2FLOW_FN void suffer(const Chamber& chamber, Floats path) {
    constexpr float kPionMass = 0.13957f, kTails = 1.5f;
    constexpr float kBendingPerCm = 1e-6f, kTiltPerCm = 5e-3f;  // Variances, in units of the curvature's square.
    const Floats secant2 = 1.f + slope * slope, inverse_p2 = chamber.inverse_momentum2(k, slope);
    const Floats inverse_beta_p2 = track::inverse_beta_p2(inverse_p2, track::Particle{square(kPionMass), 1.f});
    const Floats angle2 = kTails * kGasScattering * inverse_beta_p2 * path * secant2, bent = k * k * path;
    ss += angle2 * csp * csp, kk += kBendingPerCm * bent, tt += secant2 * (angle2 + kTiltPerCm * bent);
  }

  O2FLOW_FN void turn_to_next_sector() {
    const Floats sine = where(y > 0.f, Floats(kSectorSine), -kSectorSine), old_csp = csp;
    const Ints first = where(sector < kSectorsPerSide, Ints(0), kSectorsPerSide);
    const Ints turned = sector - first + where(y > 0.f, Ints(1), kSectorsPerSide - 1);
    sector = first + where(turned < kSectorsPerSide, turned, turned - kSectorsPerSide);
    const auto turn = [&](Floats& along, Floats& across) {
      const Floats old = along;
      along = old * kSectorCosine + across * sine, across = across * kSectorCosine - old * sine;
    };
    turn(x, y), turn(shift_x, shift_y), turn(csp, snp);
    const Floats ratio = old_csp * reciprocal(csp), inverse = reciprocal(ratio);
    yy *= ratio * ratio, yk *= ratio, ss *= inverse * inverse, sk *= inverse;
  }
};

}  // namespace tpc
