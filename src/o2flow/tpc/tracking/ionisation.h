// dE/dx as O2 defines it, the mean of about the lowest 60% of the charges, and the mass that it suggests.
#pragma once

#include "tpc/tracking/points.h"

namespace tpc {

constexpr int kPion = 2;  // In O2's numbering.
constexpr int kLeastCharges = 4;

struct ChargeSums {
  int total, peak;
};

// The sums of the lowest so many. Both halves of a word are searched at once, bit by bit, for the last that counts.
O2FLOW_FN ChargeSums sums_of_lowest(const u32* charges, int count, int lowest) {
  constexpr u32 kTops = 0x80008000, kOnes = 0x00010001;
  if (lowest == 0) return {0, 0};
  u32 limits = 0;
  for (int bit = kChargeBits - 1; bit >= 0; --bit) {
    const u32 below_trial = ((limits | kOnes << bit) - kOnes) | kTops;
    u32 lower = 0;
    for (int index = 0; index < count; ++index) lower += (below_trial - charges[index]) >> 15 & kOnes;
    limits |= (((u32(lowest - 1) * kOnes | kTops) - lower) >> 15 & kOnes) << bit;
  }
  const int total_limit = int(limits & 0xffff), peak_limit = int(limits >> 16);
  ChargeSums sums{lowest * total_limit, lowest * peak_limit};
  for (int index = 0; index < count; ++index) {
    sums.total += at_most(int(charges[index] & 0xffff) - total_limit, 0);
    sums.peak += at_most(int(charges[index] >> 16) - peak_limit, 0);
  }
  return sums;
}

// The logarithm of the expected dE/dx, in the ALEPH form with the constants of O2's tracker.
O2FLOW_FN float log_expected_ionisation(float inverse_p2, track::Particle particle) {
  const float log_slowness = logarithm(1.f + particle.mass2 * inverse_p2);
  const float inverse_beta_power = exponential(0.5f * 2.38125f * log_slowness);
  const float rise =
      logarithm(0.00522579f + exponential(0.5f * 0.980554f * logarithm(particle.mass2 * inverse_p2 + 1e-20f)));
  const float shape = at_least((4.26696f - rise) * inverse_beta_power - 1.f, 1.f);
  return logarithm(50.f * 0.193105f * shape) + 2.3f * logarithm(particle.charge);
}

// A pion, unless another fits clearly better: the gain may not be calibrated, and most are pions.
O2FLOW_FN int likeliest_particle(float ionisation, float inverse_p2, Span<const track::Particle> particles) {
  constexpr int kMuon = 1;
  constexpr float kHandicap = 0.25f, kLargestCharge = 0.5f * kChargeStep * (1 << kChargeBits);
  const float measured = logarithm(at_most(ionisation, kLargestCharge));
  int best = kPion;
  float least_miss = 1e30f;
  for (int particle = 0; particle < particles.size; ++particle) {
    const float expected = at_most(log_expected_ionisation(inverse_p2, particles[particle]), logarithm(kLargestCharge));
    const float miss =
        magnitude(measured - expected) + (particle == kPion ? 0.f : kHandicap * (particle > 4 ? 1.5f : 1.f));
    if (particle != kMuon && miss < least_miss) least_miss = miss, best = particle;
  }
  return best;
}

// A single row without a cluster counts as its chamber's least charge, since that was likely below the threshold.
// `forced` is the particle that all are taken for, or -1.
O2FLOW_KERNEL(measure_ionisation, int item, Span<const int> order, const Chamber& chamber, const Segments& segments,
              const Batch& batch, Span<const u8> is_dead, Span<const track::Particle> particles, int forced) {
  constexpr int kMostMissed = 15;  // In a chamber, so that a count fits in a byte.
  const Segment& segment = segments.list[batch.first_segment + order[item]];
  Track& track = segments.tracks[batch.first_segment + order[item]];
  const u16* const rows = &segments.rows[segment.first];
  const u32* const charges = &batch.charges[segment.first - batch.first_hit];
  const int count = segment.count;

  u32 measured = 0, missed = 0;
  for (int index = 0; index < count; ++index) {
    if (!charges[index]) continue;
    const int row = rows[index], shift = 8 * chamber_of(row % kRowsPerSector);
    measured += 1 << shift;
    const bool follows_hole = index > 0 && row - rows[index - 1] == 2 && charges[index - 1] && !is_dead[row - 1];
    if (follows_hole && (missed >> shift & 255) < kMostMissed) missed += 1 << shift;
  }
  track.dedx.clusters = measured, track.dedx.rows = measured + missed;

  u32 values[kMostClusters + kChambers * kMostMissed];
  u64 next = 0;  // For each chamber in 16 bits: where its next value goes.
  int all = 0;
  for (int part = 0; part < kChambers; ++part)
    next |= u64(all) << 16 * part, all += (measured + missed) >> 8 * part & 255;
  const u64 starts = next;
  for (int index = 0; index < count; ++index) {
    if (!charges[index]) continue;
    const int shift = 16 * chamber_of(rows[index] % kRowsPerSector);
    values[next >> shift & 0xffff] = charges[index], next += u64(1) << shift;
  }
  for (int part = 0; part <= kChambers; ++part) {
    u32* const own = values + (part < kChambers ? starts >> 16 * part & 0xffff : 0);
    int size = part < kChambers ? measured >> 8 * part & 255 : all;
    if (const int holes = part < kChambers ? missed >> 8 * part & 255 : 0) {
      u32 total = 0xffff, peak = 0xffff;
      for (int index = 0; index < size; ++index)
        total = at_most(total, own[index] & 0xffff), peak = at_most(peak, own[index] >> 16);
      for (int hole = 0; hole < holes; ++hole) own[size++] = total | peak << 16;
    }
    const int first = 2 * size / 128, end = 77 * size / 128;
    const ChargeSums dropped = sums_of_lowest(own, size, first), kept = sums_of_lowest(own, size, end);
    const float scale = size < kLeastCharges ? 0.f : kChargeStep / float(end - first);
    track.dedx.total[part] = scale * float(kept.total - dropped.total);
    track.dedx.peak[part] = scale * float(kept.peak - dropped.peak);
  }
  const float ionisation = track.dedx.total[kChambers];
  const bool can_tell = ionisation > 0.f && chamber.curvature_per_q2pt != 0.f;
  const float inverse_p2 = chamber.inverse_momentum2(segment.guide.k, segment.guide.slope);
  track.hypothesis = forced >= 0 ? forced : can_tell ? likeliest_particle(ionisation, inverse_p2, particles) : kPion;
}

}  // namespace tpc
