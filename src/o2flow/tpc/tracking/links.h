// Links the ends of segments that lie on one helix: the parts of a broken track, the two sides of the central
// electrode, and the legs of a looper. An end keeps its best partner only if it is that one's best too.
#pragma once

#include "tpc/tracking/points.h"

namespace tpc {

constexpr int kLinkBins = 32;           // Ends are sorted by place, and by time in steps of so many bins.
constexpr int kLinkAzimuths = 36;       // And by side, and by whether they are inner or outer.
constexpr float kWidestGap = 70.f;      // cm, within a leg.
constexpr float kLongestOverlap = 8.f;  // cm
constexpr float kWidestLoop = 130.f;    // A circle of a larger radius in cm does not come back.
constexpr int kMostParts = 4, kMostLegs = 64;

// Segment n has the inner end 2n and the outer end 2n + 1. Each looks away from its segment.
struct alignas(16) End {
  track::Helix<float> helix;                // Its z is the drift from time 0, which needs no collision's time.
  float left2, angle2, k2, drift2, slope2;  // Variances.
  float scattering;                         // The variance of the angle in 1 cm of gas.
  int side, place;
  int priority;
};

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
  keys[item] = linking.partners[item] = linking.ends[item].place = -1;
  if (!segment.count) return;
  const Track& track = segments.tracks[item / 2];
  const bool is_outer = item % 2;
  const track::State& state = is_outer ? track.outer : track.inner;
  const int sector_row = segments.rows[segment.first + (is_outer ? segment.count - 1 : 0)];
  const int row = sector_row % kRowsPerSector;
  const float k = state.q2pt * chamber.curvature_per_q2pt, sign = is_outer ? 1.f : -1.f;
  if (linking.legs ? !(magnitude(k) * kWidestLoop > 1.f) : is_outer ? row >= kRowsPerSector - 4 : row < 4) return;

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
  linking.ends[item] = end;
  keys[item] = linking.first_key(is_outer, end.side, end.place) + linking.step_of(chamber, helix.z);
}

struct Gap {
  float length;
  float cost;  // Twice the logarithm of how unlikely the link is: its chi², and how little that says.
};

// It is the same from either end. Both are carried to the middle of the gap, and compared there.
O2FLOW_FN Gap gap_between(const End& a, const End& b, bool legs) {
  constexpr Gap kNoLink{0.f, 1e30f};
  const float k2 = a.k2 + b.k2 + TUNE(33, 1e-3f) * (square(a.helix.k) + square(b.helix.k)) + 1e-12f;
  const float k_chi2 = square(a.helix.k + b.helix.k) / k2;
  if (!(k_chi2 < 25.f)) return kNoLink;
  const auto length_to = [&](const End& from, const End& to) {
    if (!legs) return from.helix.arc_to(to.helix.x, to.helix.y).length;
    const float turn = turn_to(from.helix, to.helix.x, to.helix.y);
    return (turn > 1.9f * kPi ? turn - 2.f * kPi : turn) / magnitude(from.helix.k);
  };
  const float lengths[2] = {length_to(a, b), length_to(b, a)};
  const float length =
      (lengths[0] * b.k2 + lengths[1] * a.k2 + 0.5e-12f * (lengths[0] + lengths[1])) / (a.k2 + b.k2 + 1e-12f);
  if (!(length > -kLongestOverlap && length < (legs ? TUNE(34, 400.f) : kWidestGap))) return kNoLink;

  const float half = 0.5f * length, reach = magnitude(half);
  track::Helix<float> at[2] = {a.helix, b.helix};
  O2FLOW_UNROLL
  for (track::Helix<float>& helix : at) {
    const float angle2 = square(0.25f * half * helix.k);  // Of a quarter, in two steps that are each rational.
    const track::Arc<float> arc =
        helix.arc_of_tangent(0.5f * half * (1.f + angle2 * (1.f / 3 + angle2 * (2.f / 15 + 0.07f * angle2))));
    helix.advance(arc), helix.advance(arc);
  }
  const float ux = at[0].ux - at[1].ux, uy = at[0].uy - at[1].uy, norm2 = ux * ux + uy * uy;
  if (!(norm2 > 3.f)) return kNoLink;
  const float left2 = square((at[1].y - at[0].y) * ux - (at[1].x - at[0].x) * uy) / norm2;
  const float angle = at[0].ux * at[1].uy - at[0].uy * at[1].ux;
  // Between legs it may have left the gas, and met the field cages.
  const float middle2 = 0.25f * (square(at[0].x + at[1].x) + square(at[0].y + at[1].y));
  const float walls = middle2 < square(80.f) || middle2 > square(258.f) ? TUNE(35, 1500.f) : 0.f;
  const float scattered = (a.scattering + b.scattering) * (TUNE(36, 2.f) * reach + walls + 2.f) +
                          square(TUNE(37, 0.01f) * length) * square(at[0].k - at[1].k) * 0.25f;
  const float turned = a.angle2 + b.angle2, bent = a.k2 + b.k2;
  const float angle_variance = TUNE(38, 2.f) * (turned + square(half) * bent) + scattered + 1e-6f;
  const float left_variance =
      TUNE(38, 2.f) * (a.left2 + b.left2 + square(half) * (turned + 0.25f * square(half) * bent)) +
      0.33f * square(half) * scattered + 0.01f;
  const float slope_variance =
      TUNE(38, 2.f) * (a.slope2 + b.slope2) + scattered * 0.5f * (a.helix.secant2() + b.helix.secant2()) + 1e-6f;
  float drift_miss = at[0].z - at[1].z, slope_miss = a.helix.slope + b.helix.slope;
  float drift_variance = TUNE(38, 2.f) * (a.drift2 + b.drift2) + square(half) * slope_variance + 0.01f +
                         0.25f * square(a.helix.slope - b.helix.slope) * square(lengths[0] - lengths[1]);
  if (a.side != b.side) {  // Both drift longer as they near the electrode, and meet it anywhere in the gap.
    const float slope = 0.5f * (a.helix.slope + b.helix.slope);
    slope_miss = magnitude(a.helix.slope - b.helix.slope) + 2.f * at_least(-slope, 0.f);
    drift_miss = at_least(magnitude(a.helix.z - b.helix.z) - magnitude(slope * length), 0.f);
  }
  const float chi2 = k_chi2 + left2 / left_variance + angle * angle / angle_variance +
                     square(slope_miss) / slope_variance + square(drift_miss) / drift_variance;
  if (!(chi2 < TUNE(39, 25.f))) return kNoLink;
  return {length,
          chi2 + logarithm(k2 * angle_variance * slope_variance * 1e12f) + logarithm(left_variance * drift_variance)};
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
    return (magnitude(own.slope + turned_slope) < leeway) & (distance2 * square(helix.k) < square(TUNE(44, 0.2f)));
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
  const float reach = linking.legs ? at_most(TUNE(34, 400.f), 2.f * kPi / magnitude(end.helix.k)) : kWidestGap;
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
  float least_cost = linking.legs ? TUNE(40, 10.f) : TUNE(41, 25.f);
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

// Calls visit(segment, first, end) for the stretches of the list that the chain from this segment is made of.
template <class Visit>
O2FLOW_FN void walk_parts(const Segments& segments, const Linking& linking, int head, Visit visit) {
  int total = 0, last_row = -1;
  for (int part = 0, end = 2 * head; part < kMostParts && end >= 0; ++part, end = linked_to(linking, end + 1)) {
    const Segment& segment = segments.list[end / 2];
    int first = segment.first;
    const int stop = first + segment.count;
    const auto is_passed = [&](int row) {
      return row <= last_row && row / kRowsPerSector == last_row / kRowsPerSector;
    };
    while (first < stop - 1 && is_passed(segments.rows[first])) ++first;
    if ((total += stop - first) > kMostClusters) return;
    visit(end / 2, first, stop);
    last_row = segments.rows[stop - 1];
  }
}

O2FLOW_KERNEL(join_parts, int item, const Chamber& chamber, const Segments& segments, const Linking& linking) {
  if (linked_to(linking, 2 * item) >= 0 || linked_to(linking, 2 * item + 1) < 0) return;
  Segment whole{};
  whole.source = item;
  int previous = -1;
  walk_parts(segments, linking, item, [&](int part, int first, int end) {
    whole.count += end - first, whole.faintness += float(end - first) * segments.list[part].faintness;
    whole.sides |= segments.list[part].sides, whole.priority = at_least(whole.priority, segments.list[part].priority);
    if (previous >= 0 && linking.ends[2 * previous + 1].side != linking.ends[2 * part].side) {
      const End &a = linking.ends[2 * previous + 1], &b = linking.ends[2 * part];
      const float slope = (a.helix.slope * b.slope2 + b.helix.slope * a.slope2) / (a.slope2 + b.slope2);
      const float at_electrode = 0.5f * (a.helix.z + b.helix.z + slope * gap_between(a, b, false).length);
      whole.crossing_time = (at_electrode - kDriftLength) / chamber.cm_per_bin;
    }
    previous = part;
  });
  whole.faintness /= float(whole.count);
  segments.add(whole);
}

O2FLOW_KERNEL(copy_parts, int item, int first_segment, const Segments& segments, const Linking& linking) {
  const Segment whole = segments.list[first_segment + item];
  int place = whole.first;
  walk_parts(segments, linking, whole.source, [&](int part, int first, int end) {
    for (int index = first; index < end; ++index, ++place) {
      segments.hits[place] = segments.hits[index], segments.rows[place] = segments.rows[index];
    }
    segments.list[part].count = 0;
  });
}

// Of a chain of legs, only the first is kept. A particle loses momentum on its way, and most move away from the central
// electrode, since they come from near it. One item for each end that begins a chain.
O2FLOW_KERNEL(merge_legs, int item, const Segments& segments, const Linking& linking) {
  if (linked_to(linking, item) >= 0 || linked_to(linking, item ^ 1) < 0) return;
  int legs = 1, last = item ^ 1;
  for (int next; legs <= kMostLegs && (next = linked_to(linking, last)) >= 0; ++legs) last = next ^ 1;
  if (legs > kMostLegs) return;
  const End &a = linking.ends[item], &b = linking.ends[last];
  if (a.place < 0 || b.place < 0) return;
  const float growth = (magnitude(b.helix.k) - magnitude(a.helix.k)) /
                       bounded_root(a.k2 + b.k2 + TUNE(42, 1e-4f) * (square(a.helix.k) + square(b.helix.k)));
  const float evidence = growth + (a.helix.z > b.helix.z   ? TUNE(43, 3.f)
                                   : a.helix.z < b.helix.z ? -TUNE(43, 3.f)
                                                           : 0.f);
  if (!(evidence > 0.f)) return;
  segments.tracks[item / 2].legs = legs;
  for (int next = linked_to(linking, item ^ 1); next >= 0; next = linked_to(linking, next ^ 1))
    segments.list[next / 2].count = 0;
}

}  // namespace tpc
