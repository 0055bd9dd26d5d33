// Follows a track from row to row, and weighs the hits that it meets.
//
// It needs neither the collision's time nor the field's shape. It works in y and in the drift, counted from its seed's,
// with a circle and a line that are filtered apart. The score is the logarithm of how much likelier the rows look with
// the track than without it, so a hit is worth less where the row is crowded or the errors are wide.
#pragma once

#include "tpc/tracking/hits.h"

namespace tpc {

constexpr float kSteepest = 0.985f;  // The sine of the angle to the rows' normal at which a leg ends.

struct Match {
  int hit;  // -1 for none.
  float gain;
};

struct Follower {
  float x, y, snp, k;                        // In the sector's frame, looking outward.
  float drift, slope;                        // Since the seed's first hit, and per length in the bending plane.
  float yy, ys, ss, yk, sk, kk, dd, dt, tt;  // The covariances of those: s is snp, d the drift, and t the slope.
  float shift_x, shift_y, shift_drift;       // From the measured point to the true one, here.
  float seed_drift;                          // A guess at the whole drift of the seed's first hit.
  float faintness, log_density;              // Running means: of its own hits, and of all hits per cm².
  int sector, row, seed_time;

  O2FLOW_FN int sector_row() const { return sector * kRowsPerSector + row; }
  O2FLOW_FN float whole_drift() const { return clamped(seed_drift + drift, 0.f, kDriftLength); }

  O2FLOW_FN static float y_of(Hit hit, const RowGeometry& pads, int sector) {
    return side_of(sector) * pads.pad_width * (float(hit.pad()) * (1.f / kTicksPerUnit) - pads.middle_pad);
  }

  // At the second of two hits in neighbouring rows.
  O2FLOW_FN static Follower through(const Chamber& chamber, int sector, int row, int time, Hit first, Hit second,
                                    float log_density) {
    const RowGeometry below = chamber.rows[row], pads = chamber.rows[row + 1];
    const float inverse_gap = 1.f / (pads.x - below.x), y = y_of(second, pads, sector);
    const float drift = float(second.ticks_after(time)) * (chamber.cm_per_bin / kTicksPerUnit);
    const float tangent = (y - y_of(first, below, sector)) * inverse_gap,
                csp = 1.f / square_root(1.f + square(tangent));
    Follower own{};
    own.x = pads.x, own.y = y, own.snp = tangent * csp, own.drift = drift, own.slope = drift * inverse_gap * csp;
    own.sector = sector, own.row = row + 1, own.seed_time = time, own.log_density = log_density;
    own.faintness = 0.5f * (first.faintness() + second.faintness());
    own.guess_drift(chamber);
    const ErrorModel errors(pads.pitch, tangent, drift * inverse_gap, own.whole_drift(), own.faintness);
    const Variances a = first.variances(errors), b = second.variances(errors);
    const float snp_per_y = csp * csp * csp * inverse_gap, slope_per_drift = csp * inverse_gap;
    own.yy = b.y, own.ys = b.y * snp_per_y, own.ss = (a.y + b.y) * square(snp_per_y), own.kk = square(TUNE(1, 0.012f));
    own.dd = b.z, own.dt = b.z * slope_per_drift, own.tt = (a.z + b.z) * square(slope_per_drift);
    return own;
  }

  // As if it came from the middle of the detector. The measured position stays as it is.
  O2FLOW_FN void guess_drift(const Chamber& chamber) {
    const float measured_y = y - shift_y, measured_drift = drift - shift_drift;
    seed_drift = clamped(kDriftLength + slope * x * (1.f + 0.3f * snp * snp), 0.f, kDriftLength) - drift;
    if (!chamber.correction.is_present()) return;
    look_up_shift(chamber, measured_y, measured_drift);
    x = chamber.rows[row].x + shift_x, y = measured_y + shift_y, drift = measured_drift + shift_drift;
  }

  O2FLOW_FN void widen(float factor) {
    yy *= factor, ys *= factor, ss *= factor, yk *= factor, sk *= factor, kk *= factor;
    dd *= factor, dt *= factor, tt *= factor;
  }

  // To the next row outward (1) or inward (-1). False where the leg ends, or can no longer be told from others.
  O2FLOW_FN bool step(const Chamber& chamber, int sense) {
    int next = row + sense;
    if (magnitude(y - shift_y) > (x - shift_x) * kHalfSectorTangent) {
      if (!cross_sectors()) return false;
      for (next = row; next < kRowsPerSector && chamber.rows[next].x < x - shift_x;) ++next;
      next -= sense < 0;
    }
    if (next < 0 || next >= kRowsPerSector) return false;
    row = next;
    const float row_x = chamber.rows[row].x, csp = square_root(1.f - snp * snp);
    if (chamber.correction.is_present()) {
      const float path = (row_x + shift_x - x) / csp, old_x = shift_x, old_y = shift_y, old_drift = shift_drift;
      look_up_shift(chamber, y + snp * path - shift_y, drift + slope * path - shift_drift);
      // The drift is a guess, so only a part of a change can be trusted.
      const float along = (shift_x - old_x) / csp;
      yy += TUNE(2, 0.3f) * square(shift_y - old_y - along * snp),
          dd += TUNE(2, 0.3f) * square(shift_drift - old_drift - along * slope);
    }
    const float dx = row_x + shift_x - x, snp_there = snp + k * dx;
    if (!(magnitude(snp_there) < kSteepest)) return false;
    const float secant = 2.f / (csp + square_root(1.f - snp_there * snp_there)), path = dx * secant;
    x += dx, y += 0.5f * path * (snp + snp_there), drift += slope * path, snp = snp_there;

    const float y_per_snp = path * secant * secant, y_per_k = 0.5f * dx * y_per_snp;
    const float new_ys = ys + y_per_snp * ss + y_per_k * sk, new_yk = yk + y_per_snp * sk + y_per_k * kk;
    yy += y_per_snp * (ys + new_ys) + y_per_k * (yk + new_yk);
    ys = new_ys + dx * new_yk, yk = new_yk;
    ss += dx * (2.f * sk + dx * kk), sk += dx * kk;
    dd += path * (2.f * dt + path * tt), dt += path * tt;
    suffer(chamber, magnitude(path));
    return yy < TUNE(3, 4.f) && dd < TUNE(3, 4.f) && magnitude(drift) < kDriftLength + 10.f;
  }

  O2FLOW_FN void measure_density(const Chamber& chamber, const HitTable& table, float weight) {
    const float area = 2.f * chamber.rows[row].half_width() * ((1 << kBlockShift) / kTicksPerUnit) * chamber.cm_per_bin;
    const float count = float(table.count_in_block(sector_row(), seed_time + ticks(chamber)));
    log_density += weight * (logarithm((count + TUNE(4, 3.f)) / area) - log_density);
  }

  // Takes in the row's likeliest hit, if that is likelier than none.
  template <bool free_hits_only>
  O2FLOW_FN Match attach(const Chamber& chamber, const HitTable& table) {
    const RowGeometry pads = chamber.rows[row];
    const float measured_y = y - shift_y, beyond_pads = magnitude(measured_y) - pads.half_width();
    const bool is_blind =
        table.is_dead[sector_row()] || (beyond_pads > 0.f ? true : square(beyond_pads) < 2.f * yy + 0.04f);
    Match best{-1, is_blind ? TUNE(5, -0.05f) : TUNE(6, -2.3f)};

    const float secant = rough_inverse_root(1.f - snp * snp), cm_per_tick = chamber.cm_per_bin / kTicksPerUnit;
    const ErrorModel errors(pads.pitch, snp * secant, slope * secant, whole_drift(), faintness);
    const Variances wide = errors.of(1.4f * faintness, true, false, false);
    const float reach_y = TUNE(7, 3.5f) * rough_root(yy + wide.y),
                reach_drift = TUNE(7, 3.5f) * rough_root(dd + wide.z);
    const int own_ticks = ticks(chamber), time = seed_time + own_ticks;
    const int reach = int(at_most(reach_drift / cm_per_tick, float(kWidestSearch)));
    const float drift_at_time = float(own_ticks) * cm_per_tick + shift_drift - drift;
    const float y_per_pad = side_of(sector) * pads.pad_width * (1.f / kTicksPerUnit);
    const float y_at_pad_0 = -y_per_pad * kTicksPerUnit * pads.middle_pad - measured_y;

    float miss_y = 0.f, miss_drift = 0.f, best_chi2 = 0.f, its_faintness = 0.f;
    Variances spread{};
    const Run near = table.around(sector_row(), time - reach, time + reach);
    for (int index = near.first; index < near.end; ++index) {
      const Hit hit = table.hits[index];
      const float off_y = y_at_pad_0 + y_per_pad * float(hit.pad());
      if (!(magnitude(off_y) < reach_y)) continue;
      const int later = hit.ticks_after(time);
      if (later < -reach || later > reach || (free_hits_only && table.owners[index])) continue;
      const Variances own = hit.variances(errors), both{own.y + yy, own.z + dd};
      const float off_drift = drift_at_time + float(later) * cm_per_tick, product = both.y * both.z;
      const float chi2 = (off_y * off_y * both.z + off_drift * off_drift * both.y) / product;
      // A few clusters lie twice as far off, since they have merged with another.
      const float shape = at_least(-0.5f * chi2, TUNE(8, -4.2f) - 0.125f * chi2);
      const float gain = shape - 0.5f * logarithm(product) - log_density - TUNE(9, 2.f);
      if (!(gain > best.gain)) continue;
      best = {index, gain};
      miss_y = off_y, miss_drift = off_drift, best_chi2 = chi2, spread = both, its_faintness = hit.faintness();
    }
    if (best.hit < 0) return best;

    const float trust = at_most(TUNE(10, 6.f) / best_chi2, 1.f), per_y = trust / spread.y, per_drift = trust / spread.z;
    const float gain_y = yy * per_y, gain_snp = ys * per_y, gain_k = yk * per_y;
    y += gain_y * miss_y, k += gain_k * miss_y;
    snp = clamped(snp + gain_snp * miss_y, -kSteepest, kSteepest);
    kk -= gain_k * yk, sk -= gain_snp * yk, ss -= gain_snp * ys;
    yk -= gain_y * yk, ys -= gain_y * ys, yy -= gain_y * yy;
    const float gain_drift = dd * per_drift, gain_slope = dt * per_drift;
    drift += gain_drift * miss_drift, slope += gain_slope * miss_drift;
    tt -= gain_slope * dt, dt -= gain_drift * dt, dd -= gain_drift * dd;
    faintness += 0.125f * (its_faintness - faintness);
    return best;
  }

 private:
  O2FLOW_FN int ticks(const Chamber& chamber) const {
    return int(clamped((drift - shift_drift) * (kTicksPerUnit / chamber.cm_per_bin), -1e6f, 1e6f));
  }

  O2FLOW_FN void look_up_shift(const Chamber& chamber, float measured_y, float measured_drift) {
    const track::VectorOf<float> shift =
        chamber.correction.at<float>(sector_row(), measured_y, seed_drift + measured_drift);
    shift_x = shift.x, shift_y = shift.y, shift_drift = -side_of(sector) * shift.z;
  }

  // The gas, and the part of the field's change that a circle and a line cannot follow.
  O2FLOW_FN void suffer(const Chamber& chamber, float path) {
    const float secant2 = 1.f + slope * slope, inverse_p2 = chamber.inverse_momentum2(k, slope);
    // A bright track is a slow one, whatever its momentum.
    const float slowness = at_least(1.f + square(kPionMass) * inverse_p2, TUNE(11, 0.25f) / square(faintness + 0.01f));
    const float angle2 = TUNE(12, 1.5f) * kGasScattering * inverse_p2 * slowness * path * secant2;
    const float loss2 = TUNE(13, 1e-10f) * inverse_p2 * slowness * slowness * slowness;
    ss += angle2 * (1.f - snp * snp);
    kk += k * k * path * (TUNE(14, 1e-6f) + at_most(loss2, 1e-3f));
    tt += secant2 * (angle2 + TUNE(15, 0.01f) * k * k * path);
    // An error in y is one in the length of the way.
    dd += square(slope * snp) * yy * TUNE(16, 0.05f);
  }

  O2FLOW_FN bool cross_sectors() {
    const int turn = y > 0.f ? 1 : -1;
    const float sine = float(turn) * kSectorSine, csp = square_root(1.f - snp * snp);
    const float new_csp = csp * kSectorCosine + snp * sine, old_x = x, old_shift = shift_x;
    if (!(square(at_least(new_csp, 0.f)) > 1.f - kSteepest * kSteepest)) return false;
    x = x * kSectorCosine + y * sine, y = y * kSectorCosine - old_x * sine;
    shift_x = shift_x * kSectorCosine + shift_y * sine, shift_y = shift_y * kSectorCosine - old_shift * sine;
    snp = snp * kSectorCosine - csp * sine;
    const float ratio = csp / new_csp, inverse = new_csp / csp;
    yy *= ratio * ratio, yk *= ratio, ss *= inverse * inverse, sk *= inverse;
    sector = sector_beside(sector, turn);
    return true;
  }
};

}  // namespace tpc
