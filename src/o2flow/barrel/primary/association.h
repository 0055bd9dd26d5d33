// The last word: each track's collision, the vertices' fit with the beam, and the DCAs.
#pragma once

#include "barrel/primary/survey.h"

namespace barrel {

constexpr float kStrayShare = 0.002f;    // Of a collision's tracks, in a frame that only touches its time.
constexpr float kLeastCertainty = 0.9f;  // Below it, a track is ambiguous.
constexpr float kMostContributorChi2 = 25.f;
constexpr int kFinalRounds = 2, kMostRow = 0x7fffffff;

template <class F>
struct ChoiceOf {
  IntLike<F> candidate;  // Or -1.
  F certainty;           // The chance that this is right.
  IntLike<F> fitted_in;  // The candidate, if the track is in its fit, or else -1.
};
using Choice = ChoiceOf<float>;

O2FLOW_FN ChoiceOf<Floats> choose(const Lines& line, int frame, const Candidates& candidates) {
  ChoiceOf<Floats> choice{-1, 0.f, -1};
  Floats best = line.orphan, total = line.orphan;
  for (Run near = candidates.of_frames(frame - 1, frame + 2); near.first < near.end; ++near.first) {
    const Candidate& candidate = candidates.all[near.first];
    const Ints in_time = overlap(line, candidate);
    const Miss miss(line, candidate.at);
    const Density density = candidate.density(line, miss);
    const Floats own = where(in_time < 0, Floats(0.f), density.total() * where(in_time > 0, Floats(1.f), kStrayShare));
    const Mask fits = line.may_contribute != 0 && in_time > 0 && density.core > density.halo &&
                      miss.chi2 * candidate.inverse_scale < kMostContributorChi2;
    assign_where(own > best, choice, ChoiceOf<Floats>{near.first, 0.f, where(fits, Ints(near.first), -1)});
    total += own, best = at_least(own, best);
  }
  choice.certainty = where(choice.candidate < 0, Floats(0.f), best / total);
  return choice;
}

O2FLOW_KERNEL(choose_candidates, Team team, const Tracks& tracks, Table<const Line> lines, const Candidates& candidates,
              Table<Choice> choices) {
  for_each_run(team, tracks, team.item, team.item + 1, [&](Run rows, Mask) {
    choices.store_rows(rows, choose(lines_at(tracks, lines, rows), team.item, candidates));
  });
}

// A candidate after its fit.
template <class F>
struct alignas(16) alignas(F) FittedOf {
  F at[3];
  SymmetricOf<F> cov;  // In cm².
  F chi2;
  IntLike<F> contributors, vertex;  // Its row among the vertices, or -1.
};
using Fitted = FittedOf<float>;

O2FLOW_KERNEL(fit_candidates, Team team, const Tracks& tracks, Table<const Line> lines, const Candidates& candidates,
              Span<const FreePosition> positions, Span<const Survey> survey, const PrimaryCuts& cuts,
              Table<const Choice> choices, Span<float> weights, Span<Fitted> fits, Span<int> is_kept) {
  Candidate own = candidates.all[team.item];
  const Beam beam = survey[0].constraint(positions[team.item], cuts);
  const int first_frame = at_least(own.frame - 1, 0), end_frame = at_most(own.frame + 2, candidates.frames());
  const auto each_contributor = [&](auto work) {
    for_each_run(team, tracks, first_frame, end_frame, [&](Run rows, Mask is_real) {
      const Mask lanes = is_real && choices.load_lanes(&Choice::fitted_in, rows) == team.item;
      if (any_lane(lanes)) work(rows, lanes, lines_at(tracks, lines, rows));
    });
  };
  for (int round = 0; round < kFinalRounds; ++round) {
    FitSums sums;
    each_contributor([&](Run rows, Mask lanes, const Lines& line) {
      const Miss miss(line, own.at);
      const Density density = own.density(line, miss);
      const Floats share = choices.load_lanes(&Choice::certainty, rows) * density.core / density.total();
      const Floats weight = share * density.weight;
      const Ints row = rows.first + lane_numbers();
      sums.add(lanes, line, miss, share, density.weight);
      if (round == kFinalRounds - 1) each_lane(lanes, [&](Own lane) { weights[lane(row)] = lane(weight); });
    });
    sums.give_to(team, own);
    own.step(beam);
    own.size = at_least(own.size, 1e-3f);
  }
  Sums<2> totals;
  i64 narrowest = -1;  // The first of the tracks that know their time better than the candidate.
  each_contributor([&](Run rows, Mask lanes, const Lines& line) {
    totals.add(lanes, {1.f, Miss(line, own.at).chi2});
    const Ints row = rows.first + lane_numbers();
    each_lane(lanes && line.time_range < 0.9f * own.time_range, [&](Own lane) {
      narrowest = at_least(narrowest, i64(kMostRow - bits_of(lane(line.time_range))) << 32 | (kMostRow - lane(row)));
    });
  });
  totals.close(team);
  narrowest = team.max(narrowest);
  if (team.rank() > 0) return;
  if (narrowest >= 0) {
    const Line line = lines.load_row(kMostRow - int(narrowest & kMostRow));
    own.time = line.time, own.time_range = line.time_range;
  }
  Fitted fit{{own.at[0], own.at[1], own.at[2]}, own.covariance(beam), totals.totals[1], int(totals.totals[0]), -1};
  for (float& entry : fit.cov.lower) entry *= square(kFitUnit);
  is_kept[team.item] = fit.contributors >= cuts.least_contributors;
  if (!is_kept[team.item]) own.size = 0.f;
  candidates.all[team.item] = own, fits[team.item] = fit;
}

// `places` are the scanned is_kept flags.
O2FLOW_KERNEL(publish_vertices, int row, const Candidates& candidates, Span<Fitted> fits, Span<const int> places,
              Span<const Beam> rough, Table<PrimaryVertex> vertices) {
  const Candidate& own = candidates.all[row];
  if (own.size == 0.f) return;
  Run others = candidates.of_frames(own.frame, own.frame + 1);
  int place = places[others.first];
  for (; others.first < others.end; ++others.first) {
    const Candidate& other = candidates.all[others.first];
    const bool is_lower = other.at[2] < own.at[2] || (other.at[2] == own.at[2] && others.first < row);
    place += other.size > 0.f && (other.time < own.time || (other.time == own.time && is_lower));
  }
  Fitted& fit = fits[row];
  PrimaryVertex vertex{rough[0].x + own.at[0],
                       rough[0].y + own.at[1],
                       own.at[2],
                       {},
                       own.time,
                       own.time_range * 0.57735f,
                       fit.chi2,
                       own.frame,
                       fit.contributors};
  for (int entry = 0; entry < 6; ++entry) vertex.cov[entry] = fit.cov.lower[entry];
  vertices.store_row(fit.vertex = place, vertex);
}

O2FLOW_KERNEL(find_vertex_starts, int frame, Span<const int> candidate_starts, Span<const int> places,
              Span<int> starts) {
  starts[frame] = places[candidate_starts[frame]];
}

// `weight` is the track's in the vertex's fit, from which it is taken out again.
O2FLOW_FN void store_dca(Run rows, const Lines& line, const FittedOf<Floats>& vertex, Floats weight,
                         Table<Association> associations) {
  const Miss miss(line, vertex.at);
  const Floats left[3] = {-line.uy, line.ux, 0.f}, along[3] = {-line.slope * line.ux, -line.slope * line.uy, 1.f};
  // The vertex's covariance as the track sees it. Without the track, it and the miss grow by (1 - it × weight)⁻¹.
  const Floats dd = vertex.cov.between(left, left), dz = vertex.cov.between(left, along),
               zz = vertex.cov.between(along, along);
  const Floats* const w = line.weight;
  const Floats a = 1.f - weight * (dd * w[0] + dz * w[1]), b = -weight * (dd * w[1] + dz * w[2]);
  const Floats c = -weight * (dz * w[0] + zz * w[1]), d = 1.f - weight * (dz * w[1] + zz * w[2]);
  const Floats growth = 1.f / at_least(a * d - b * c, 1e-5f), inverse = 1.f / (w[0] * w[2] - w[1] * w[1]);
  const auto if_followed = [&](Floats value) { return where(line.core > 0.f, value, no_value()); };
  const Floats cov[3] = {if_followed(w[2] * inverse + at_least((d * dd - b * dz) * growth, 0.f)),
                         if_followed((d * dz - b * zz) * growth - w[1] * inverse),
                         if_followed(w[0] * inverse + at_least((a * zz - c * dz) * growth, 0.f))};
  associations.store(&Association::dca_xy, rows, if_followed((d * miss.left - b * miss.z) * growth));
  associations.store(&Association::dca_z, rows, if_followed((a * miss.z - c * miss.left) * growth));
  associations.store(&Association::dca_cov, rows, cov);
}

// Contributors stay with their vertex. The other tracks choose again, among the vertices that are left.
O2FLOW_KERNEL(publish_associations, Team team, const Tracks& tracks, Table<const Line> lines,
              const Candidates& candidates, Span<const Fitted> fits, Table<const Choice> choices,
              Span<const float> weights, Span<const Beam> rough, Span<const Beam> beam,
              Table<Association> associations) {
  const FittedOf<Floats> on_beam{{beam[0].x - rough[0].x, beam[0].y - rough[0].y, 0.f},
                                 {{beam[0].variance_x, 0.f, beam[0].variance_y, 0.f, 0.f, 0.f}},
                                 0.f,
                                 0,
                                 -1};
  const auto fit_of = [&](Ints candidate) {
    FittedOf<Floats> fit = on_beam;
    if (any_lane(candidate >= 0)) assign_where(candidate >= 0, fit, gather_alike(fits.data, at_least(candidate, 0)));
    return fit;
  };
  for_each_run(team, tracks, team.item, team.item + 1, [&](Run rows, Mask is_real) {
    const Lines line = lines_at(tracks, lines, rows);
    const auto earlier = choices.load_rows<ChoiceOf<Floats>>(rows);
    const Mask contributes = fit_of(where(is_real, earlier.fitted_in, -1)).vertex >= 0;
    ChoiceOf<Floats> choice = choose(line, team.item, candidates);
    assign_where(contributes, choice, earlier);
    const FittedOf<Floats> vertex = fit_of(choice.candidate);
    const Floats weight = gather_where(contributes, weights.data, rows.first + lane_numbers());
    store_dca(rows, line, vertex, where(contributes, weight, 0.f), associations);
    associations.store(&Association::vertex, rows, vertex.vertex);
    associations.store(&Association::flags, rows,
                       kContributor * to_int(contributes) + kAmbiguous * to_int(choice.certainty < kLeastCertainty) +
                           kNoApproach * to_int(line.core == 0.f));
  });
}

}  // namespace barrel
