// Takes clusters off a track if they may well be another particle's. Most such clusters are a delta electron's, beside
// the track's own or merged with it, or a daughter's, beyond the point where the particle has decayed or interacted.
#pragma once

#include "its/finding/kinks.h"

namespace its {

// configs/its_outliers.toml describes the members, and gives their values.
struct OutlierWeights {
  float constant, per_excess_size, per_misfit, ends_early, stops, per_hole, begins_late, beside_competitor;
  float swap_per_excess_size, pion_prior;
  float max_extra_chi2, max_distance, max_depth;
  float drop, drop_if_complete, reject, reject_if_outer;
};

constexpr float kLargestChi2 = 1e6f;  // Keeps the odds finite.

// The free cluster that fits best in a point's stead.
struct Competitor {
  float chi2;
  int pixels;
};

struct OutlierFinder {
  using Points = SpacePointOf<Floats>;
  const TrackPoints& track;
  const Ints found_layers;  // A bit for each that the track has had. A dropped cluster leaves no hole and no new end.
  const HitTable& unused;
  const Model& model;
  const OutlierWeights& weights;
  const BrokenLine& line;
  Competitor* const competitors;
  const DeadParts dead = unused.dead_parts();

  // The layer of the cluster that is likeliest a wrong hit, and the odds of that.
  O2FLOW_FN Ints worst_layer(Mask wanted, Floats& odds, Span<float> all_odds) const {
    Ints worst = track.innermost(), ahead = track.layers;
    odds = 0.f;
    for (int place = 0; any_lane(wanted = wanted && ahead != 0); ++place, ahead &= ahead - 1) {
      const Ints layer = where(ahead != 0, lowest_bit(ahead), track.outermost());
      const Floats own_odds = odds_of(wanted, place, track.on(layer));
      if (all_odds.size) {
        each_lane(wanted, [&](Own own) { all_odds[own(track.first_cluster) + own(layer)] = own(own_odds); });
      }
      const Mask is_worse = wanted && own_odds > odds;
      odds = where(is_worse, own_odds, odds), worst = where(is_worse, layer, worst);
    }
    return worst;
  }

 private:
  O2FLOW_FN Floats odds_of(Mask wanted, int place, const Points& point) const {
    const Layers layer = model.layer(point.layer());
    const Floats others = to_float(track.length - 1);
    const Floats per_usual_pixels = others * reciprocal(others + to_float(line.pixels - point.pixels()));
    const auto excess_size = [&](Ints size) { return logarithm(at_least(to_float(size) * per_usual_pixels, 1.f)); };
    const Floats chi2 = line.left[place].chi2() + line.z[place].chi2();
    const Floats freedom = to_float(2 * (track.length - 1) - kParameters);  // Of the other points.
    // A slow kaon or proton misses everywhere, and the other points tell by how much.
    const Floats scale = (weights.pion_prior + line.chi2 - chi2) * reciprocal(weights.pion_prior + freedom);
    const Floats misfit =
        logarithm(1.f + at_most(chi2 * reciprocal(at_least(scale, 1.f)), kLargestChi2) * (1.f / kTailFreedom));
    const Floats own_excess = excess_size(point.pixels());
    const Floats score = weights.constant + weights.per_excess_size * own_excess + weights.per_misfit * misfit +
                         score_of_end(point, layer);
    if (!find_competitors(wanted, place, point, layer, chi2 + weights.max_extra_chi2)) return exponential(score);
    const Floats competitor_chi2 = gather(&competitors->chi2, 2 * lane_numbers());
    const Floats larger = own_excess - excess_size(gather(&competitors->pixels, 2 * lane_numbers()));
    const Floats beside =
        weights.beside_competitor * at_most(1.f - (competitor_chi2 - chi2) * reciprocal(weights.max_extra_chi2), 1.f);
    const Floats swapped =
        exponential(weights.swap_per_excess_size * larger) * heavy_tail(chi2) * reciprocal(heavy_tail(competitor_chi2));
    return where(competitor_chi2 < chi2 + weights.max_extra_chi2, exponential(score + beside) + swapped,
                 exponential(score));
  }

  O2FLOW_FN Floats score_of_end(const Points& point, const Layers& own) const {
    const Ints number = point.layer(), inside = found_layers & ((1 << number) - 1);
    const auto z_on = [&](const auto& layer) { return point.z + line.slope * (layer.radius - own.radius); };
    const auto is_dead = [&](Ints other) -> Mask {
      if (!dead.exist) return false;
      const Layers layer = model.layer(other);
      return dead.hold(other, layer, point.x, point.y, z_on(layer));
    };
    const Mask begins_late = inside == 0 && number > 0 && !is_dead(number - 1);
    const Floats as_first = where(begins_late, Floats(weights.begins_late), 0.f);
    const Mask is_last = inside != 0 && (found_layers >> number) == 1;
    if (!any_lane(is_last)) return as_first;
    const auto expects_hit = [&](int other) {
      const Layer& layer = model.layers[other];
      return dead.expect_hit(other, layer, point.x, point.y, z_on(layer), line.slope);
    };
    Floats score = 0.f;
    for (int other = 1; other < model.n_layers - 1; ++other) {
      const Mask is_hole = other > highest_bit(inside) && other < number && expects_hit(other);
      score = where(is_hole, score + weights.per_hole, score);
    }
    const int last = model.n_layers - 1;
    const Floats stops = where(expects_hit(last), Floats(weights.stops), 0.f);
    const Mask is_at_end = number == last || (number == last - 1 && is_dead(last));
    return where(is_last, where(is_at_end, score, score + weights.ends_early + stops), as_first);
  }

  // False if no lane has a free cluster that gets below `most_chi2`.
  O2FLOW_FN bool find_competitors(Mask wanted, int place, const Points& points, const Layers& layer,
                                  Floats most_chi2) const {
    const Residual &left = line.left[place], &z = line.z[place];
    const Floats reach =
        at_most(2.f * bounded_root(most_chi2 * reciprocal(at_most(left.weight, z.weight))), weights.max_distance);
    const Window window{points.x, points.y, reach * reciprocal(layer.r_min), points.z - reach, points.z + reach};
    const Grids grid = unused.grid_beside(points.frame * kGridsPerFrame, points.layer());
    bool has_any = false;
    search(unused, wanted, grid, layer, window, kMostHitsInRow, [&](const Visit& at) {
      const Points point = at.owners(points);
      const Floats dx = at.hit.x - point.x, dy = at.hit.y - point.y, dz = at.hit.z - point.z;
      const Mask is_near = dx * dx + dy * dy + dz * dz < at.owners(reach * reach);
      if (!any_lane(at.is_real && is_near)) return;
      const Floats ux = at.owners(line.ux[place]), uy = at.owners(line.uy[place]), along = dx * ux + dy * uy;
      const Floats chi2 =
          at.owners(left).chi2(dy * ux - dx * uy) + at.owners(z).chi2(dz - at.owners(line.slope) * along);
      const Direction<Floats> normal = rough_direction_of(point.alpha);
      const Mask is_on_sensor = magnitude(dx * normal.cosine + dy * normal.sine) < weights.max_depth;
      const Mask is_better = chi2 < at.owners(most_chi2), fits = at.is_real && is_near && is_on_sensor && is_better;
      if (!any_lane(fits)) return;
      if (!has_any) each_lane(true, [&](Own own) { competitors[own.lane] = {own(most_chi2), 0}; });
      has_any = true;
      in_turn(fits, at.owner, [&](Own own) {
        Competitor& competitor = competitors[own(at.owner)];
        if (!(own(chi2) < competitor.chi2)) return;
        competitor = {own(chi2), track.points[unused.sources[own(at.index)].cluster].pixels()};
      });
    });
    return has_any;
  }
};

// One at a time, since a wrong hit makes its neighbours look bad too. A track that reaches into the next frame
// is left alone: which clusters are free there depends on frames that its slice may lack.
// `all_odds` is empty, or gets the odds by [track, layer], to which the weights can then be fitted.
// The first round judges each track once, and lists those that lose a cluster. The second finishes these.
O2FLOW_KERNEL_ON_LANES(drop_outliers, Run run, int is_second_round, const FoundTracks& found,
                       Span<const SpacePoint> points, const HitTable& unused, const FitSetup& setup,
                       const OutlierWeights& weights, Span<float> all_odds, Span<int> list, Span<int> listed,
                       const Tally& tally) {
  O2FLOW_LANES_LOCAL(Competitor, competitors);
  const Model& model = setup.model;
  Run left = run;
  Ints item = run.first;
  int dropped = 0;
  for (Mask is_busy = false; left.first < left.end || any_lane(is_busy);) {
    const Mask is_fresh = refill(left, is_busy, item);
    const Ints index = is_second_round ? gather(list.data, item) : item;
    const FoundTrackOf<Floats> records = gather(found.tracks.data, index);
    const TrackPoints track(points, found, index, model.n_layers);
    const Mask wanted = (is_busy || is_fresh) && (records.flags & FoundTrack::kLeavesFrame) == 0;
    Floats odds;
    const BrokenLine line(track, model, records.curvature);
    const OutlierFinder finder{track, records.layers, unused, model, weights, line, competitors};
    const Ints worst = finder.worst_layer(wanted, odds, all_odds);
    const Floats threshold = where(track.length == model.n_layers, Floats(weights.drop_if_complete), weights.drop);
    const Floats fake = where(track.has(model.n_layers - 1), Floats(weights.reject_if_outer), weights.reject);
    const Ints outermost_other = highest_bit(track.layers ^ (1 << worst));
    Ints has_dropped = 0;
    each_lane(wanted && odds > threshold, [&](Own own) {
      FoundTrack& record = found.tracks[own(index)];
      const TrackLimits& limits = setup.limits[record.iteration];
      if (own(track.length) > limits.min_length && limits.start_layers >> own(outermost_other) & 1) {
        found.clusters[own(track.first_cluster) + own(worst)] = -1;
        own.set(has_dropped, 1);
        if (!is_second_round) list[atomic_add(listed[0], 1)] = own(index);
      } else if (own(track.layers) == record.layers && own(odds) > own(fake)) {
        // Clusters that have been dropped would still bear witness that there was a particle.
        record.flags |= FoundTrack::kIsFake;
      }
    });
    dropped += count_lanes(has_dropped != 0);
    if (is_second_round) is_busy = has_dropped != 0;
  }
  tally.add(run, kOutliers, dropped);
}

}  // namespace its
