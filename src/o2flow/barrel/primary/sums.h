// Sums over the tracks of a team's lanes that do not depend on their order.
#pragma once

#include "compute/kernels/lanes.h"

namespace barrel {

// Each term is rounded to the unit of fixed point. A million such add up exactly in a double.
template <int count>
struct Sums {
  static constexpr float kMostTerm = 1e5f;
  static constexpr double kRounder = 1.5 * (1ll << 52) / kFixedPointUnit;
  Doubles of_lanes[count];
  float totals[count];

  O2FLOW_FN Sums() {
    O2FLOW_UNROLL
    for (Doubles& sum : of_lanes) sum = 0.;
  }

  O2FLOW_FN void add(Mask lanes, const Floats (&terms)[count]) {
    O2FLOW_UNROLL
    for (int term = 0; term < count; ++term) {
      const Floats value = where(lanes, clamped(terms[term], Floats(-kMostTerm), Floats(kMostTerm)), Floats(0.f));
      of_lanes[term] += (to_double(value) + kRounder) - kRounder;
    }
  }

  // All threads of the team then have the same totals.
  O2FLOW_FN void close(Team team) {
    i64 exact[count];
    O2FLOW_UNROLL
    for (int term = 0; term < count; ++term) {
      double sum = 0.;
      each_lane(true, [&](Own own) { sum += own(of_lanes[term]); });
      exact[term] = i64(sum * kFixedPointUnit);
    }
    team.sum_each(exact);
    O2FLOW_UNROLL
    for (int term = 0; term < count; ++term) totals[term] = float(from_fixed_point(exact[term]));
  }
};

}  // namespace barrel
