// Links the ends of segments that lie on one helix: the parts of a broken track, the two sides of the central
// electrode, and the legs of a looper. An end keeps its best partner only if it is that one's best too.
#pragma once

#include "tpc/tracking/gaps.h"
#include "tpc/tracking/segments.h"

namespace tpc {

constexpr int kLinkBins = 32;         // Ends are sorted by place, and by time in steps of so many bins.
constexpr int kLinkAzimuths = 36;     // And by side, and by whether they are inner or outer.
constexpr float kWidestLoop = 130.f;  // A circle of a larger radius in cm does not come back.

constexpr float kCentreTolerance = 0.2f;  // Between two legs, in radii.
// A false link between legs would cost a track, so those must be more certain.
constexpr float kMostPartCost = 25.f, kMostLegCost = 10.f;

// What a search reads of an end. The place of a leg is its circle's centre, which the next leg shares.
struct alignas(16) Probe {
  float x, y, drift, slope;

  O2FLOW_FN static Probe of(const track::Helix<float>& helix, bool legs) {
    const float radius = legs ? 1.f / helix.k : 0.f;
    return {helix.x - helix.uy * radius, helix.y + helix.ux * radius, helix.z, helix.slope};
  }
};

// Whether the legs of loopers are linked, or else the parts of one leg.
struct Linking {
  int legs;
  int first_step, steps;  // Of time.
  Span<End> ends;
  Span<int> partners;

  O2FLOW_FN int first_key(int is_outer, int side, int place) const {
    return ((2 * is_outer + side) * kLinkAzimuths + (place + kLinkAzimuths) % kLinkAzimuths) * steps;
  }

  O2FLOW_FN int step_of(const Chamber& chamber, float drift) const {
    return int(clamped(drift / (chamber.cm_per_bin * kLinkBins), float(first_step), float(first_step + steps - 1))) -
           first_step;
  }
};

O2FLOW_KERNEL(describe_ends, int item, const Chamber& chamber, const Segments& segments,
              Span<const track::Particle> particles, const Linking& linking, Span<int> keys) {
  const Segment& segment = segments.list[item / 2];
  keys[item] = linking.partners[item] = -1;
  if (!segment.count) return;
  const Track& track = segments.tracks[item / 2];
  const bool is_outer = item % 2;
  const track::State& state = is_outer ? track.outer : track.inner;
  const int sector_row = segments.row_of_hit(segment.first + (is_outer ? segment.count - 1 : 0));
  const int row = sector_row % kRowsPerSector;
  const float k = state.q2pt * chamber.curvature_per_q2pt, sign = is_outer ? 1.f : -1.f;
  if (!linking.legs && (is_outer ? row >= kRowsPerSector - 4 : row < 4)) return;

  const SectorFrame frame = chamber.frames[sector_row / kRowsPerSector];
  const float csp2 = 1.f - state.snp * state.snp, csp = bounded_root(csp2);
  const float inverse_p2 = chamber.inverse_momentum2(k, state.tgl);
  End end;
  end.helix = {state.x * frame.cosine - state.y * frame.sine,
               state.x * frame.sine + state.y * frame.cosine,
               kDriftLength - frame.side * state.z + track.time0 * chamber.cm_per_bin,
               sign * (csp * frame.cosine - state.snp * frame.sine),
               sign * (csp * frame.sine + state.snp * frame.cosine),
               sign * k,
               -sign * frame.side * state.tgl};
  end.left2 = state.cov[0] * csp2, end.angle2 = state.cov[5] / at_least(csp2, 1e-4f);
  end.k2 = state.cov[14] * square(chamber.curvature_per_q2pt), end.drift2 = state.cov[2], end.slope2 = state.cov[9];
  end.scattering =
      kGasScattering * inverse_p2 * (1.f + particles[track.hypothesis].mass2 * inverse_p2) * end.helix.secant2();
  end.side = frame.side < 0.f, end.priority = segment.priority;
  const track::Helix<float>& helix = end.helix;
  const Probe probe = Probe::of(helix, linking.legs);
  const float turns = turns_of(probe.x, probe.y);
  end.place = int(clamped(turns * kLinkAzimuths, 0.f, kLinkAzimuths - 1.f));
  linking.ends[item] = end;  // A chain of legs also reads the far ends.
  if (linking.legs && !(magnitude(k) * kWidestLoop > 1.f)) return;
  keys[item] = linking.first_key(is_outer, end.side, end.place) + linking.step_of(chamber, helix.z);
}

// `order` lists the ends by their keys.
O2FLOW_KERNEL(list_probes, int item, const Linking& linking, Span<const int> order, Span<Probe> probes) {
  probes[item] = Probe::of(linking.ends[order[item]].helix, linking.legs);
}

// Wide and cheap cuts.
O2FLOW_FN bool may_link(const track::Helix<float>& helix, Probe own, Probe other, bool legs, bool crosses) {
  const float dx = other.x - own.x, dy = other.y - own.y, distance2 = dx * dx + dy * dy;
  const float turned_slope = crosses ? -other.slope : other.slope, leeway = 0.15f * helix.secant2();
  if (legs)
    return (magnitude(own.slope + turned_slope) < leeway) & (distance2 * square(helix.k) < square(kCentreTolerance));
  const float along = dx * helix.ux + dy * helix.uy, off = dy * helix.ux - dx * helix.uy - 0.5f * helix.k * distance2;
  const float rise = magnitude(other.drift - own.drift);
  return (magnitude(own.slope + turned_slope) < leeway) & (along > -kLongestOverlap) &
         (distance2 < square(kWidestGap)) & (magnitude(off) < 3.f + 0.1f * along) &
         (rise * rise < 9.f + 2.f * distance2 * (square(own.slope) + 0.01f));
}

O2FLOW_KERNEL(find_partners, int item, const Chamber& chamber, const Linking& linking, Span<const int> order,
              Span<const int> starts, Span<const Probe> probes) {
  constexpr int kMostTried = 12;  // Pb-Pb gives about one.
  const int own = order[item];
  const End end = linking.ends[own];
  const Probe probe = probes[item];
  const float reach = linking.legs ? at_most(kLongestTurn, 2.f * kPi / magnitude(end.helix.k)) : kWidestGap;
  const float rise = clamped(probe.slope * reach, -kDriftLength, kDriftLength);
  const float margin = 4.f + at_most(magnitude(probe.slope) * kLongestOverlap, kDriftLength);
  int tried[kMostTried], count = 0;
  for (int side = 0; side < 2; ++side) {
    const bool crosses = side != end.side;
    if (crosses && (linking.legs || probe.slope < -0.05f)) continue;
    const int first =
        linking.step_of(chamber, probe.drift - margin + (crosses ? -magnitude(rise) : at_most(rise, 0.f)));
    const int last = linking.step_of(chamber, probe.drift + margin + at_least(rise, 0.f));
    for (int aside = -1; aside <= 1; ++aside) {
      const int key = linking.first_key((own & 1) == linking.legs, side, end.place + aside);
      for (int index = starts[key + first], stop = starts[key + last + 1]; index < stop && count <= kMostTried;
           ++index) {
        if (may_link(end.helix, probe, probes[index], linking.legs, crosses)) tried[count++ % kMostTried] = index;
      }
    }
  }
  float least_cost = linking.legs ? kMostLegCost : kMostPartCost;
  int best = -1, its_priority = 0;
  // Among too many, no link could be trusted.
  for (int index = 0; index < count && count <= kMostTried; ++index) {
    const int other = order[tried[index]];
    const End& candidate = linking.ends[other];
    const float cost = other / 2 == own / 2 ? 1e30f : gap_between(end, candidate, linking.legs).cost;
    if (cost < least_cost || (cost == least_cost && candidate.priority > its_priority)) {
      least_cost = cost, best = other, its_priority = candidate.priority;
    }
  }
  linking.partners[own] = best;
}

// The end that it is linked to, or -1.
O2FLOW_FN int linked_to(const Linking& linking, int end) {
  const int partner = linking.partners[end];
  return partner >= 0 && linking.partners[partner] == end ? partner : -1;
}

}  // namespace tpc
