// Finds the beam without any vertex. Lines that come from one point miss another by the sine of their direction, so
// a histogram of direction and miss holds that curve, and a Hough transform finds the point.
#pragma once

#include "its/kernels/model.h"

namespace its {

// Where collisions are looked for.
struct Beam {
  float x, y;
  float sigma;      // Of a collision about (x, y).
  float tolerance;  // How much wider than the cuts to search, since the beam may be this far off.

  O2FLOW_FN Beam widened(float extra_sigma) const {
    return {x, y, at_least(sigma, extra_sigma), at_least(tolerance, extra_sigma)};
  }
};

// survey.py describes the members.
struct SurveyCuts {
  float bin_width, found_sigma, found_tolerance;
  int min_lines;
};

// It does not depend on how the frames are sliced.
struct Survey {
  static constexpr int kDirections = 32, kMisses = 64;  // The directions make half a turn.
  int lines[kDirections][kMisses];

  O2FLOW_FN void add(float ux, float uy, float miss_in_bins) {
    const int direction = at_most(int(turns_of(ux, uy) * (2 * kDirections)), 2 * kDirections - 1);
    const float bin = (direction < kDirections ? miss_in_bins : -miss_in_bins) + kMisses / 2;
    if (bin > 0.f && bin < kMisses) atomic_add(lines[direction % kDirections][int(bin)], 1);
  }
};

// Its positions are in bins, from where the beam was assumed.
struct HoughSpace {
  static constexpr int kDirections = Survey::kDirections, kMisses = Survey::kMisses;
  static constexpr int kHomeReach = 2;     // Bins within which the beam has not moved.
  static constexpr int kLinesToLeave = 3;  // That a point further off must have in excess.
  static constexpr float kReach = 4.f;     // Of Tukey's weights.
  static constexpr int kFitSteps = 4;
  static constexpr double kPullShare = 0.02, kLeastPull = 0.1;  // Of the lines' weight, and in lines.
  float ux[kDirections], uy[kDirections];
  int near[kDirections][kMisses];  // The lines within a bin of each bin's lower edge.

  struct Point {
    float x, y;
    int lines;
  };

  O2FLOW_FN float miss(int direction, float x, float y) const {
    return x * uy[direction] - y * ux[direction] + kMisses / 2;
  }

  O2FLOW_FN void fill(Team team, const Survey& survey) {
    for (int direction = team.rank(); direction < kDirections; direction += team.size()) {
      const Direction<double> way = direction_of((direction + 0.5) * (double(kPi) / kDirections));
      ux[direction] = float(way.cosine), uy[direction] = float(way.sine);
    }
    for (int place = team.rank(); place < kDirections * kMisses; place += team.size()) {
      const int* lines = survey.lines[place / kMisses];
      const int bin = place % kMisses;
      near[place / kMisses][bin] = lines[bin] + (bin > 0 ? lines[bin - 1] : 0);
    }
    team.sync();
  }

  O2FLOW_FN Point winner(Team team) const {
    i64 best = 0;
    for (int place = team.rank(); place < kMisses * kMisses; place += team.size()) {
      const int x = place % kMisses - kMisses / 2, y = place / kMisses - kMisses / 2, distance2 = x * x + y * y;
      if (distance2 >= square(kMisses / 2 - 1)) continue;
      int votes = distance2 <= square(kHomeReach) ? kLinesToLeave : 0;
      for (int direction = 0; direction < kDirections; ++direction) {
        votes += near[direction][int(miss(direction, float(x), float(y)) + 0.5f)];
      }
      // The nearer of two with equal votes wins.
      best = at_least(best, i64(votes) << 24 | (1023 - distance2) << 12 | place);
    }
    const int place = int(team.max(best) & 0xfff);
    return {float(place % kMisses - kMisses / 2), float(place / kMisses - kMisses / 2), 0};
  }

  // One step of a least-squares fit. A weak pull holds the point where the lines are all but parallel.
  O2FLOW_FN Point refined(Team team, const Survey& survey, const Point& point) const {
    i64 terms[6] = {};
    for (int place = team.rank(); place < kDirections * kMisses; place += team.size()) {
      const int direction = place / kMisses, lines = survey.lines[direction][place % kMisses];
      const float off = float(place % kMisses) + 0.5f - miss(direction, point.x, point.y);
      if (lines == 0 || !(magnitude(off) < kReach)) continue;
      const float weight = float(lines) * square(1.f - square(off / kReach)), a = uy[direction], b = -ux[direction];
      const float values[6] = {weight * a * a,   weight * a * b,   weight * b * b,
                               weight * a * off, weight * b * off, float(lines)};
      for (int term = 0; term < 6; ++term) terms[term] += to_fixed_point(values[term]);
    }
    double sums[6];
    team.sum_each(terms);
    for (int term = 0; term < 6; ++term) sums[term] = from_fixed_point(terms[term]);
    const double pull = at_least(kPullShare * (sums[0] + sums[2]), double(kLeastPull));
    const double xx = sums[0] + pull, xy = sums[1], yy = sums[2] + pull, determinant = xx * yy - xy * xy;
    return {point.x + float((yy * sums[3] - xy * sums[4]) / determinant),
            point.y + float((xx * sums[4] - xy * sums[3]) / determinant), int(sums[5])};
  }
};

O2FLOW_KERNEL(assume_beam, int, const Beam& beam, Span<Beam> beams) { beams[0] = beam; }

// With few lines, the beam moves only if it is clearly elsewhere, and is no surer than before.
O2FLOW_KERNEL(locate_beam, Team team, Span<const Survey> surveys, const SurveyCuts& cuts, Span<Beam> beams) {
  O2FLOW_TEAM_LOCAL HoughSpace hough;
  hough.fill(team, surveys[0]);
  HoughSpace::Point point = hough.winner(team);
  const bool has_left = square(point.x) + square(point.y) > square(HoughSpace::kHomeReach);
  for (int step = 0; step < HoughSpace::kFitSteps; ++step) point = hough.refined(team, surveys[0], point);
  if (team.rank() != 0) return;
  Beam& beam = beams[0];
  const bool is_sure = point.lines >= cuts.min_lines;
  if (is_sure || has_left) beam.x += point.x * cuts.bin_width, beam.y += point.y * cuts.bin_width;
  if (is_sure) beam.sigma = at_most(beam.sigma, cuts.found_sigma), beam.tolerance = cuts.found_tolerance;
}

}  // namespace its
