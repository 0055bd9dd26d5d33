// dE/dx as O2 defines it, the mean of about the lowest 60% of the charges, and the mass that it suggests.
#pragma once

#include "tpc/tracking/points.h"

namespace tpc {

constexpr int kPion = 2;  // In O2's numbering.
constexpr int kLeastCharges = 4;

// Of qTot and of qMax.
struct ChargePair {
  int total, peak;

  O2FLOW_FN static ChargePair of(u32 word) { return {int(word & 0xffff), int(word >> 16)}; }
  O2FLOW_FN u32 word() const { return u32(total) | u32(peak) << 16; }
};

struct ChargeRange {
  ChargePair low{1 << kChargeBits, 1 << kChargeBits}, high{0, 0};

  O2FLOW_FN void cover(ChargePair own) {
    low = {at_most(low.total, own.total), at_most(low.peak, own.peak)};
    high = {at_least(high.total, own.total), at_least(high.peak, own.peak)};
  }
};

// The highest of the lowest so many, which lies in the range. Both halves of a word are searched at once, two bits at a
// time.
O2FLOW_FN ChargePair highest_of_lowest(const u32* charges, int count, int lowest, ChargeRange range) {
  constexpr u32 kTops = 0x80008000, kOnes = 0x00010001;
  const int widest = at_least(range.high.total - range.low.total, range.high.peak - range.low.peak);
  u32 limits = range.low.word();
  for (int bit = (63 - leading_zeros(u64(widest | 1))) & ~1; bit >= 0; bit -= 2) {
    const u32 step = kOnes << bit, below_first = (limits + step - kOnes) | kTops;
    u32 lower[3] = {};
    for (int index = 0; index < count; ++index) {
      O2FLOW_UNROLL
      for (int trial = 0; trial < 3; ++trial)
        lower[trial] += (below_first + trial * step - charges[index]) >> 15 & kOnes;
    }
    O2FLOW_UNROLL
    for (const u32 own : lower) limits += (((u32(lowest - 1) * kOnes | kTops) - own) >> 15 & kOnes) << bit;
  }
  return ChargePair::of(limits);
}

O2FLOW_FN ChargePair sums_of_lowest(const u32* charges, int count, int lowest, ChargePair highest) {
  ChargePair sums{lowest * highest.total, lowest * highest.peak};
  for (int index = 0; index < count; ++index) {
    const ChargePair own = ChargePair::of(charges[index]);
    sums.total += at_most(own.total - highest.total, 0), sums.peak += at_most(own.peak - highest.peak, 0);
  }
  return sums;
}

// Which of the sorted charges count, in 128ths of them all.
struct Truncation {
  int low, high;

  // `range` holds the highest that counts, which is returned.
  O2FLOW_FN ChargePair means(const u32* charges, int count, ChargeRange range, ChargePair least, float& total,
                             float& peak) const {
    const int first = low * count / 128, end = at_least(high * count / 128, first + 1);
    const ChargePair limit = highest_of_lowest(charges, count, end, range),
                     kept = sums_of_lowest(charges, count, end, limit);
    // Up to two are taken to have the least charge, which spares the usual truncation a second search.
    ChargePair dropped{first * least.total, first * least.peak};
    if (first > 2)
      dropped = sums_of_lowest(charges, count, first, highest_of_lowest(charges, count, first, {least, limit}));
    const float scale = count < kLeastCharges ? 0.f : kChargeStep / float(end - first);
    total = scale * float(kept.total - dropped.total), peak = scale * float(kept.peak - dropped.peak);
    return limit;
  }
};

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
              const Batch& batch, Span<const track::Particle> particles, int forced, const Truncation& truncation) {
  constexpr int kMostMissed = 15;  // In a chamber, so that a count fits in a byte.
  const Segment& segment = segments.list[batch.first_segment + order[item]];
  Track& track = segments.tracks[batch.first_segment + order[item]];
  const int* next = &batch.charges[segment.first - batch.first_hit];
  const int* const end = next + segment.count;
  u32 charges[kMostClusters + kChambers * kMostMissed];
  int count = 0;
  ChargeRange limits, of_all;
  Ionisation& dedx = track.dedx = {};
  for (int part = 0; part < kChambers; ++part) {
    constexpr u32 kBothCharges = ((1 << kChargeBits) - 1) * 0x10001;
    const int first = count;
    int holes = 0;
    ChargeRange range;
    for (; next < end && (*next >> kChargeBits & 3) <= part; ++next) {
      if (!*next) continue;
      range.cover(ChargePair::of(charges[count++] = *next & kBothCharges));
      holes += *next >> kHoleBit;
    }
    if (count == first) continue;
    dedx.clusters |= u32(count - first) << 8 * part;
    for (holes = at_most(holes, kMostMissed); holes > 0; --holes) charges[count++] = range.low.word();
    dedx.rows |= u32(count - first) << 8 * part;
    limits.cover(truncation.means(charges + first, count - first, range, range.low, dedx.total[part], dedx.peak[part]));
    of_all.cover(range.low);
  }
  if (count) truncation.means(charges, count, limits, of_all.low, dedx.total[kChambers], dedx.peak[kChambers]);
  const float ionisation = track.dedx.total[kChambers];
  const bool can_tell = ionisation > 0.f && chamber.has_field();
  const float inverse_p2 = chamber.inverse_momentum2(segment.guide.k, segment.guide.slope);
  track.hypothesis = forced >= 0 ? forced : can_tell ? likeliest_particle(ionisation, inverse_p2, particles) : kPion;
}

}  // namespace tpc
