// The published fit: outward, then inward. No vertex enters it.
#pragma once

#include "its/finding/ambiguities.h"
#include "its/kernels/bits.h"
#include "its/kernels/marks.h"
#include "track/kernels/filter.h"

namespace its {

using track::Filter, track::Outcome;

constexpr float kMaxQ2pt = 50.f;         // 1/GeV; so soft a particle gets through no layers.
constexpr float kLeastIncidence = 0.2f;  // A grazing track crosses at most 5 thicknesses of a layer.
constexpr int kParameters = 5;
constexpr int kSeedPoints = 3;  // They fix the helix, so a cut on their chi² would only judge the seed.
constexpr int kLengthClasses = 4;
constexpr int kSizeBits = 4;  // For each layer's cluster.

// settings.py describes the members.
struct FitCuts {
  float max_cluster_chi2, max_chi2_per_ndf;
  int reseed_if_shorter, shift_reference, repeat_outward;
};

// What an iteration asks of a finished track.
struct TrackLimits {
  int min_length, start_layers;
  float min_pt[kLengthClasses];  // By the number of layers that the track lacks; the last is for any more too.
};

struct FitSetup {
  Model model;
  FitCuts cuts;
  track::Particle particle;
  track::MaterialMap material;
  Span<const TrackLimits> limits;  // By iteration.
};

struct TrackPoints {
  Span<const SpacePoint> points;
  const int* clusters;
  Ints first_cluster, layers, length;  // `layers` has a bit for each that has a cluster.

  O2FLOW_FN TrackPoints(Span<const SpacePoint> points, const FoundTracks& found, Ints track, int n_layers)
      : points(points), clusters(found.clusters.data), first_cluster(track * n_layers), layers(0), length(0) {
    for (int layer = 0; layer < n_layers; ++layer) {
      const Ints own = cluster(layer), has_cluster = to_int(own >= 0);
      prefetch(points.data, own);
      layers |= has_cluster << layer, length += has_cluster;
    }
  }

  O2FLOW_FN Ints innermost() const { return lowest_bit(layers); }
  O2FLOW_FN Ints outermost() const { return highest_bit(layers); }
  O2FLOW_FN Mask has(Ints layer) const { return (layers >> layer & 1) != 0; }
  O2FLOW_FN Ints cluster(Ints layer) const { return gather(clusters, first_cluster + layer); }
  // Any point, for a layer without one.
  O2FLOW_FN SpacePointOf<Floats> on(Ints layer) const { return gather(points.data, at_least(cluster(layer), 0)); }

  // From the innermost point to that nearest half way. A short track's curvature is that of the circle through
  // those and the outermost point, and a long one's its road's.
  O2FLOW_FN Helix<Doubles> seed(const FitSetup& setup, Floats road_curvature) const {
    const Model& model = setup.model;
    const Floats half_way = 0.5f * (model.layer(innermost()).radius + model.layer(outermost()).radius);
    Ints middle = 0;
    Floats least = 1e30f;
    for (int layer = 1; layer < model.n_layers - 1; ++layer) {
      const Floats distance = magnitude(model.layers[layer].radius - half_way);
      const Mask is_nearer = has(layer) && layer > innermost() && layer < outermost() && distance < least;
      middle = where(is_nearer, layer, middle), least = where(is_nearer, distance, least);
    }
    const auto position = [&](Ints layer) {
      const SpacePointOf<Floats> point = on(layer);
      const struct {
        Doubles x, y, z;
      } result{to_double(point.x), to_double(point.y), to_double(point.z)};
      return result;
    };
    const auto a = position(innermost()), b = position(middle), c = position(outermost());
    const Mask reseed = length < setup.cuts.reseed_if_shorter;
    const Doubles k = where(reseed, curvature_through(a.x, a.y, b.x, b.y, c.x, c.y), to_double(road_curvature));
    return helix_between<Doubles>(a.x, a.y, a.z, b.x, b.y, b.z, model.has_field() ? k : 0.);
  }
};

// For angles within two turns of zero. Good to 1e-5, which is enough to turn a point's errors by.
O2FLOW_FN Direction<Floats> rough_direction_of(Floats angle) {
  const Floats x = angle * 0.0625f, x2 = x * x;
  Floats s = x * (1.f + x2 * (-1.f / 6 + x2 * (1.f / 120 - x2 * (1.f / 5040))));
  Floats c = 1.f + x2 * (-0.5f + x2 * (1.f / 24 + x2 * (-1.f / 720 + x2 * (1.f / 40320))));
  O2FLOW_UNROLL
  for (int doubling = 0; doubling < 4; ++doubling) {
    const Floats doubled = 2.f * s * c;
    c = (c - s) * (c + s), s = doubled;
  }
  return {c, s};
}

O2FLOW_FN track::Measurement measurement(const SpacePointOf<Floats>& point, const Layer& layer) {
  const Direction<Floats> normal = rough_direction_of(point.alpha);
  return {{to_double(point.x), to_double(point.y), {to_double(normal.cosine), to_double(normal.sine)}, point.alpha},
          to_double(point.z),
          to_double(point.variance_y + layer.extra_variance_y),
          to_double(point.variance_z + layer.extra_variance_z)};
}

// Crosses `share` of a layer, where the path is 1/cosine of its thickness in the bending plane.
O2FLOW_FN void cross_layer(Filter& filter, const FitSetup& setup, int layer, Floats share, Floats cosine,
                           bool outward) {
  const Helix<Doubles>& helix = filter.helix;
  const auto material = setup.material.at(layer, to_float(helix.x), to_float(helix.y), to_float(helix.z));
  const Floats path =
      share * bounded_root(to_float(helix.secant2())) * reciprocal(at_least(magnitude(cosine), kLeastIncidence));
  filter.cross_roughly({path * material.scattering, path * material.areal_density}, setup.particle,
                       setup.model.curvature_per_q2pt, outward ? 1.f : -1.f);
}

// One pass from `start`, which it replaces by the start of the opposite pass. A state lies inside its sensor, so
// half of that layer's material is behind it. A lane that has nothing to do on a layer takes a step of no length.
O2FLOW_FN void fit_pass(Mask is_real, Outcome& outcome, const TrackPoints& track, const FitSetup& setup, bool outward,
                        Helix<Doubles>& start, track::StateOf<Floats>& state, Floats& chi2) {
  const FitCuts& cuts = setup.cuts;
  const Model& model = setup.model;
  Filter filter(start, model.curvature_per_q2pt);
  const Ints innermost = track.innermost(), outermost = track.outermost();
  Ints taken = 0;
  for (int step = 0; step < model.n_layers; ++step) {
    const int number = outward ? step : model.n_layers - 1 - step;
    const Mask goes_on = is_real && outcome.is_good() && innermost <= number && outermost >= number;
    if (!any_lane(goes_on)) continue;
    const Layer& layer = model.layers[number];
    const track::Measurement hit = measurement(track.on(number), layer);
    const Helix<Doubles>& helix = filter.helix;
    const Mask has_hit = goes_on && track.has(number);
    Arc<Doubles> arc = helix.arc_to(hit.x, hit.y);
    Mask moves = has_hit;
    if (const Mask lacks_hit = goes_on && !has_hit; any_lane(lacks_hit)) {
      Arc<Doubles> to_layer;
      outcome.fail(lacks_hit && !helix.arc_to_radius(double(layer.radius), to_layer), track::kTurnsBack);
      const Floats z = to_float(helix.z + helix.slope * to_layer.length);
      moves = has_hit || (lacks_hit && layer.surely_covers(z, 0.f));
      assign_where<Doubles>(lacks_hit, arc, to_layer);
    }
    assign_where<Doubles>(!moves, arc, Arc<Doubles>{0., 0., 1., 0., 0.});
    filter.advance(arc, !cuts.shift_reference);
    const Floats radial = to_float(helix.x * helix.ux + helix.y * helix.uy) * reciprocal(layer.radius);
    const Doubles added = filter.attach(hit, arc.miss, where(has_hit, Doubles(1.), 0.));
    if (cuts.shift_reference) filter.move_reference_to_state();
    const Floats share = where(moves, where(innermost == number || outermost == number, Floats(0.5f), 1.f), 0.f);
    cross_layer(filter, setup, number, share, where(has_hit, to_float(filter.cosine_to(hit)), radial), outward);
    taken += to_int(has_hit);
    outcome.fail(has_hit && !(added >= 0.), track::kBadCovariance);
    outcome.fail(has_hit && taken > kSeedPoints && added > cuts.max_cluster_chi2, track::kPointChi2);
  }
  if (!cuts.shift_reference) filter.move_reference_to_state();
  start = filter.reversed();
  chi2 = to_float(filter.chi2);
  const SpacePointOf<Floats> last = track.on(outward ? outermost : innermost);
  const track::Plane plane = track::Plane::through(to_double(last.x), to_double(last.y), last.alpha);
  outcome.fail(!filter.finish(plane, model.curvature_per_q2pt, !outward, state), track::kTurnsBack);
  outcome.fail(!(magnitude(state.q2pt) < kMaxQ2pt), track::kTooSoft);
  outcome.fail(!(chi2 < cuts.max_chi2_per_ndf * to_float(2 * track.length - kParameters)), track::kTrackChi2);
}

// Tracks are fitted in the order of their key clusters, and so of their frames. These two find that order.
O2FLOW_KERNEL(mark_tracks, int index, const FoundTracks& found, const Marks& keys, const Tally& tally) {
  if (found.tracks[index].flags & FoundTrack::kIsFake) {
    return tally.add(index, Counted(kFailedFits + track::kForeignClusters), 1);
  }
  keys.set(found.keys[index]);
}

O2FLOW_KERNEL(order_tracks, int index, const FoundTracks& found, const Marks& keys, Span<int> order) {
  if (!(found.tracks[index].flags & FoundTrack::kIsFake)) order[keys.below(found.keys[index])] = index;
}

O2FLOW_KERNEL_ON_LANES(fit_tracks, Run run, const FoundTracks& found, Span<const int> order,
                       Span<const SpacePoint> points, const FitSetup& setup, int first_frame, Table<Track> tracks,
                       Span<int> is_good, const Tally& tally) {
  const int n_layers = setup.model.n_layers;
  for (Run rows = run; rows.first < rows.end; rows.first += lane_count()) {
    const Ints row = rows.first + lane_numbers(), numbers = gather(order.data, at_most(row, rows.end - 1));
    const Mask is_real = row < rows.end;
    const Ints later = gather(order.data, at_most(row + lane_count(), rows.end - 1));
    prefetch(found.tracks.data, later), prefetch(found.keys.data, later),
        prefetch(found.clusters.data, later * n_layers);
    const FoundTrackOf<Floats> records = gather(found.tracks.data, numbers);
    const TrackPoints track(points, found, numbers, n_layers);
    Helix<Doubles> start = track.seed(setup, records.curvature);
    Outcome outcome{int(track::kNone)};
    Floats q2pt = 0.f;
    for (int pass = 0; pass < 2 + setup.cuts.repeat_outward; ++pass) {
      track::StateOf<Floats> state;
      Floats chi2;
      fit_pass(is_real, outcome, track, setup, pass != 1, start, state, chi2);
      tracks.store(pass == 1 ? &Track::inner : &Track::outer, rows, state);
      if (pass == 1) tracks.store(&Track::chi2, rows, chi2), q2pt = state.q2pt;
    }
    const auto frame_of_key = [&](int number) { return points[found.keys[number]].frame; };
    tracks.store(&Track::frame, rows, first_frame + gather_with(numbers, frame_of_key));
    tracks.store(&Track::next_frame, rows, records.flags & FoundTrack::kLeavesFrame);
    tracks.store(&Track::iteration, rows, records.iteration);
    each_lane(is_real, [&](Own own) {
      const float min_pt =
          setup.limits[own(records.iteration)].min_pt[at_most(n_layers - own(track.length), kLengthClasses - 1)];
      int failure = own(outcome.failure);
      if (!failure && !(magnitude(own(q2pt)) * min_pt <= 1.f)) failure = track::kTooSoft;
      if (failure) tally.add(run.first, Counted(kFailedFits + failure), 1);
      is_good[own(row)] = !failure;
      u64 sizes = 0;
      for (int layer = 0; layer < n_layers; ++layer) {
        const int cluster = found.clusters[own(track.first_cluster) + layer];
        const int pixels = at_most(points[at_least(cluster, 0)].pixels(), (1 << kSizeBits) - 1);
        sizes |= u64(pixels * (cluster >= 0)) << kSizeBits * layer;
      }
      tracks.column<u64>(tracks.offset_of(&Track::cluster_sizes))[own(row)] = sizes;
    });
  }
}

}  // namespace its
