// The last word: each track's collision, the vertices' fit with the beam, and the DCAs.
#pragma once

#include "barrel/primary/survey.h"

namespace barrel {

constexpr float kStrayShare = 0.002f;    // Of a collision's tracks, in a frame that only touches its time.
constexpr float kLeastCertainty = 0.9f;  // Below it, a track is ambiguous.
constexpr float kMostContributorChi2 = 25.f;
constexpr int kFinalRounds = 2;

struct Choice {
  int candidate;    // Or -1.
  float certainty;  // The chance that this is right.
  int contributes;

  O2FLOW_FN static Choice of(const Line& line, int frame, const Candidates& candidates) {
    Choice choice{-1, 0.f, false};
    float best = line.orphan, total = line.orphan;
    for (Run near = candidates.of_frames(frame - 1, frame + 2); near.first < near.end; ++near.first) {
      const Candidate& candidate = candidates.all[near.first];
      const int in_time = overlap(line, candidate);
      if (in_time < 0) continue;
      const Miss miss(line, candidate.at);
      const Density density = candidate.density(line, miss);
      const float own = density.total() * (in_time ? 1.f : kStrayShare);
      total += own;
      if (!(own > best)) continue;
      const bool fits = line.may_contribute && in_time && miss.chi2 * candidate.inverse_scale < kMostContributorChi2;
      best = own, choice = {near.first, 0.f, fits && density.core > density.halo};
    }
    choice.certainty = choice.candidate < 0 ? 0.f : best / total;
    return choice;
  }
};

O2FLOW_KERNEL(choose_candidates, int row, const Tracks& tracks, Span<const Line> lines, const Candidates& candidates,
              Span<Choice> choices) {
  choices[row] = Choice::of(lines[row], tracks.info.get(&TrackInfo::frame, row), candidates);
}

// What the fit adds to a candidate.
struct Fitted {
  Symmetric cov;  // In units of kFitUnit.
  float chi2;
  int contributors;
};

O2FLOW_KERNEL(fit_candidates, Team team, const Tracks& tracks, Span<const Line> lines, const Candidates& candidates,
              Span<const FreePosition> positions, Span<const Survey> survey, const PrimaryCuts& cuts,
              Span<const Choice> choices, Span<float> weights, Span<Fitted> fits, Span<int> is_kept) {
  Candidate own = candidates.all[team.item];
  const Beam beam = survey[0].constraint(positions[team.item], cuts);
  const int first = tracks.frame_starts[at_least(own.frame - 1, 0)];
  const int end = own.size > 0.f ? tracks.frame_starts[at_most(own.frame + 2, candidates.frames())] : first;
  const auto each_contributor = [&](auto work) {
    for (int row = first + team.rank(); row < end; row += team.size()) {
      if (choices[row].candidate == team.item && choices[row].contributes) work(row, lines[row]);
    }
  };
  for (int round = 0; round < kFinalRounds; ++round) {
    FitSums sums;
    each_contributor([&](int row, const Line& line) {
      const Miss miss(line, own.at);
      const Density density = own.density(line, miss);
      const float share = choices[row].certainty * density.core / density.total();
      sums.add(line, miss, share, density.weight), weights[row] = share * density.weight;
    });
    sums.give_to(team, own);
    own.step(beam);
    own.size = at_least(own.size, 1e-3f);
  }
  i64 totals[2] = {}, narrowest = -1;
  each_contributor([&](int row, const Line& line) {
    totals[0] += 1, totals[1] += to_fixed_point(Miss(line, own.at).chi2);
    narrowest = at_least(narrowest, i64(0x7fffffff - bits_of(line.time_range)) << 32 | (end - row));
  });
  team.sum_each(totals);
  narrowest = team.max(narrowest);
  if (team.rank() > 0) return;
  if (narrowest >= 0) {
    const Line& line = lines[end - int(narrowest & 0xffffffff)];
    if (line.time_range < 0.9f * own.time_range) own.time = line.time, own.time_range = line.time_range;
  }
  is_kept[team.item] = totals[0] >= cuts.least_contributors;
  if (!is_kept[team.item]) own.size = 0.f;
  candidates.all[team.item] = own;
  fits[team.item] = {own.covariance(beam), float(from_fixed_point(totals[1])), int(totals[0])};
}

// `places` are the scanned is_kept flags. `rows` are the candidates' among the vertices, or -1.
O2FLOW_KERNEL(publish_vertices, int row, const Candidates& candidates, Span<const Fitted> fits, Span<const int> places,
              Span<const Beam> rough, Table<PrimaryVertex> vertices, Span<int> rows) {
  const Candidate& own = candidates.all[row];
  rows[row] = -1;
  if (own.size == 0.f) return;
  Run others = candidates.of_frames(own.frame, own.frame + 1);
  int place = places[others.first];
  for (; others.first < others.end; ++others.first) {
    const Candidate& other = candidates.all[others.first];
    const bool is_lower = other.at[2] < own.at[2] || (other.at[2] == own.at[2] && others.first < row);
    place += other.size > 0.f && (other.time < own.time || (other.time == own.time && is_lower));
  }
  const Fitted& fit = fits[row];
  PrimaryVertex vertex{rough[0].x + own.at[0],
                       rough[0].y + own.at[1],
                       own.at[2],
                       {},
                       own.time,
                       own.time_range * 0.57735f,
                       fit.chi2,
                       own.frame,
                       fit.contributors};
  for (int entry = 0; entry < 6; ++entry) vertex.cov[entry] = square(kFitUnit) * fit.cov.lower[entry];
  vertices.store_row(rows[row] = place, vertex);
}

O2FLOW_KERNEL(find_vertex_starts, int frame, Span<const int> candidate_starts, Span<const int> places,
              Span<int> starts) {
  starts[frame] = places[candidate_starts[frame]];
}

O2FLOW_KERNEL(publish_associations, int row, const Tracks& tracks, Span<const Line> lines, const Candidates& candidates,
              Span<const Fitted> fits, Span<const int> rows, Span<const Choice> choices, Span<const float> weights,
              Span<const Beam> rough, Span<const Beam> beam, Table<Association> associations) {
  const Line line = lines[row];
  Choice choice = choices[row];
  if (choice.candidate >= 0 && rows[choice.candidate] < 0) {
    choice = Choice::of(line, tracks.info.get(&TrackInfo::frame, row), candidates), choice.contributes = false;
  }
  const bool has_vertex = choice.candidate >= 0;
  const float on_beam[3] = {beam[0].x - rough[0].x, beam[0].y - rough[0].y, 0.f};
  const Miss miss(line, has_vertex ? candidates.all[choice.candidate].at : on_beam);
  const Symmetric of_beam{{beam[0].variance_x / square(kFitUnit), 0.f, beam[0].variance_y / square(kFitUnit)}};
  const Symmetric cov = has_vertex ? fits[choice.candidate].cov : of_beam;
  const float left[3] = {-line.uy, line.ux, 0.f}, along[3] = {-line.slope * line.ux, -line.slope * line.uy, 1.f};
  // The vertex's covariance as the track sees it.
  float dd = square(kFitUnit) * cov.between(left, left), dz = square(kFitUnit) * cov.between(left, along);
  float zz = square(kFitUnit) * cov.between(along, along), dca[2] = {miss.left, miss.z};
  const float* const w = line.weight;
  if (choice.contributes) {  // Taking the track out of the fit multiplies both by (1 - covariance × weight)⁻¹.
    const float own = weights[row];
    const float a = 1.f - own * (dd * w[0] + dz * w[1]), b = -own * (dd * w[1] + dz * w[2]);
    const float c = -own * (dz * w[0] + zz * w[1]), d = 1.f - own * (dz * w[1] + zz * w[2]);
    const float inverse = 1.f / at_least(a * d - b * c, 1e-5f);
    dca[0] = (d * miss.left - b * miss.z) * inverse, dca[1] = (a * miss.z - c * miss.left) * inverse;
    const float mixed = (d * dz - b * zz) * inverse;
    dd = at_least((d * dd - b * dz) * inverse, 0.f), zz = at_least((a * zz - c * dz) * inverse, 0.f), dz = mixed;
  }
  const float inverse = 1.f / (w[0] * w[2] - w[1] * w[1]);
  const float values[5] = {dca[0], dca[1], w[2] * inverse + dd, dz - w[1] * inverse, w[0] * inverse + zz};
  const bool is_followed = line.core > 0.f;
  for (int value = 0; value < 5; ++value) {
    associations.column<float>(associations.offset_of(&Association::dca_xy) + 4 * value)[row] =
        is_followed ? values[value] : no_value();
  }
  associations.set(&Association::vertex, row, has_vertex ? rows[choice.candidate] : -1);
  associations.set(&Association::flags, row,
                   kContributor * choice.contributes + kAmbiguous * (choice.certainty < kLeastCertainty) +
                       kNoApproach * !is_followed);
}

}  // namespace barrel
