// The published fit: outward, then inward. No vertex enters it.
#pragma once

#include "its/finding/ambiguities.h"
#include "track/kernels/filter.h"

namespace its {

using track::Filter, track::Outcome;

constexpr float kMaxQ2pt = 50.f;         // 1/GeV; so soft a particle gets through no layers.
constexpr double kLeastIncidence = 0.2;  // A grazing track crosses at most 5 thicknesses of a layer.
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

// The number of the lowest bit that is set, and of the highest, among fewer than 24.
O2FLOW_FN Ints highest_bit(Ints bits) { return Ints(bits_of(to_float(bits)) >> 23) - 127; }
O2FLOW_FN Ints lowest_bit(Ints bits) { return highest_bit(bits & -bits); }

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

O2FLOW_FN track::Measurement measurement(const SpacePointOf<Floats>& point, const Layers& layer) {
  return {track::Plane::through(to_double(point.x), to_double(point.y), point.alpha), to_double(point.z),
          to_double(point.variance_y + layer.extra_variance_y), to_double(point.variance_z + layer.extra_variance_z)};
}

// Crosses `share` of a layer, where the path is 1/cosine of its thickness in the bending plane.
O2FLOW_FN void cross_layer(Filter& filter, const FitSetup& setup, Ints layer, Doubles share, Doubles cosine,
                           bool outward) {
  const Helix<Doubles>& helix = filter.helix;
  const auto material = setup.material.at(layer, to_float(helix.x), to_float(helix.y), to_float(helix.z));
  const Doubles path = share * square_root(helix.secant2()) / at_least(magnitude(cosine), kLeastIncidence);
  filter.cross({path * to_double(material.scattering), path * to_double(material.areal_density)}, setup.particle,
               setup.model.curvature_per_q2pt, outward ? 1. : -1.);
}

// One pass from `start`, which it replaces by the start of the opposite pass. A state lies inside its sensor, so
// half of that layer's material is behind it.
O2FLOW_FN void fit_pass(Mask is_real, Outcome& outcome, const TrackPoints& track, const FitSetup& setup, bool outward,
                        Helix<Doubles>& start, track::StateOf<Floats>& state, Floats& chi2) {
  const FitCuts& cuts = setup.cuts;
  const Model& model = setup.model;
  Filter filter(start, model.curvature_per_q2pt);
  const Ints first = outward ? track.innermost() : track.outermost();
  const Ints last = outward ? track.outermost() : track.innermost();
  Ints number = first, taken = 0;
  for (Mask goes_on = is_real && outcome.is_good(); any_lane(goes_on);) {
    const Layers layer = model.layer(number);
    const track::Measurement hit = measurement(track.on(number), layer);
    const Mask has_hit = track.has(number);
    Arc<Doubles> arc = filter.helix.arc_to(hit.x, hit.y);
    Mask is_sound = true, crosses = true;
    change_where<Doubles>(!has_hit, arc, [&](Arc<Doubles>& to_layer) {
      is_sound = filter.helix.arc_to_radius(to_double(layer.radius), to_layer);
      crosses = layer.surely_covers(to_float(filter.helix.z + filter.helix.slope * to_layer.length), 0.f);
    });
    taken += to_int(has_hit);
    Doubles added = 0.;
    change_where<Doubles>(goes_on && (has_hit || crosses), filter, [&](Filter& moved) {
      moved.advance(arc, !cuts.shift_reference);
      const Helix<Doubles>& helix = moved.helix;
      const Doubles radial = (helix.x * helix.ux + helix.y * helix.uy) / to_double(layer.radius);
      change_where<Doubles>(has_hit, moved, [&](Filter& updated) {
        added = updated.attach(hit, arc.miss);
        if (cuts.shift_reference) updated.move_reference_to_state();
      });
      const Doubles share = where(number == first || number == last, Doubles(0.5), 1.);
      cross_layer(moved, setup, number, share, where(has_hit, moved.cosine_to(hit), radial), outward);
    });
    outcome.fail(goes_on && !is_sound && !has_hit, track::kTurnsBack);
    outcome.fail(goes_on && has_hit && !(added >= 0.), track::kBadCovariance);
    outcome.fail(goes_on && has_hit && taken > kSeedPoints && added > cuts.max_cluster_chi2, track::kPointChi2);
    goes_on = goes_on && outcome.is_good() && number != last;
    number = where(goes_on, number + (outward ? 1 : -1), number);
  }
  if (!cuts.shift_reference) filter.move_reference_to_state();
  start = filter.reversed();
  chi2 = to_float(filter.chi2);
  const Mask is_forward =
      filter.finish(measurement(track.on(last), model.layer(last)), model.curvature_per_q2pt, !outward, state);
  outcome.fail(!is_forward, track::kTurnsBack);
  outcome.fail(!(magnitude(state.q2pt) < kMaxQ2pt), track::kTooSoft);
  outcome.fail(!(chi2 < cuts.max_chi2_per_ndf * to_float(2 * track.length - kParameters)), track::kTrackChi2);
}

O2FLOW_KERNEL_ON_LANES(fit_tracks, Run run, const FoundTracks& found, Span<const int> order,
                       Span<const SpacePoint> points, const FitSetup& setup, int first_frame, Span<Track> tracks,
                       Span<int> is_good, const Tally& tally) {
  const int n_layers = setup.model.n_layers;
  for_each_item(run, [&](Mask is_real, Ints index) {
    const Ints numbers = gather(order.data, index);
    const FoundTrackOf<Floats> records = gather(found.tracks.data, numbers);
    const TrackPoints track(points, found, numbers, n_layers);
    Helix<Doubles> start = track.seed(setup, records.curvature);
    Outcome outcome{int(track::kNone)};
    outcome.fail((records.flags & FoundTrack::kIsFake) != 0, track::kForeignClusters);
    for (int pass = 0; pass < 2 + setup.cuts.repeat_outward; ++pass) {
      track::StateOf<Floats> state;
      Floats chi2;
      fit_pass(is_real, outcome, track, setup, pass != 1, start, state, chi2);
      each_lane(is_real && outcome.is_good(), [&](Own own) {
        Track& result = tracks[own(index)];
        (pass == 1 ? result.inner : result.outer) = own(state);
        if (pass == 1) result.chi2 = own(chi2);
      });
    }
    each_lane(is_real, [&](Own own) {
      const FoundTrack record = own(records);
      Track& result = tracks[own(index)];
      const float min_pt =
          setup.limits[record.iteration].min_pt[at_most(n_layers - own(track.length), kLengthClasses - 1)];
      int failure = own(outcome.failure);
      if (!failure && !(magnitude(result.inner.q2pt) * min_pt <= 1.f)) failure = track::kTooSoft;
      if (failure) tally.add(run.first, Counted(kFailedFits + failure), 1);
      is_good[own(index)] = !failure;
      result.iteration = record.iteration;
      result.frame = first_frame + points[found.keys[own(numbers)]].frame;
      result.next_frame = record.flags & FoundTrack::kLeavesFrame;
      u64 sizes = 0;
      for (int layer = 0; layer < n_layers; ++layer) {
        const int cluster = found.clusters[own(track.first_cluster) + layer];
        if (cluster >= 0) sizes |= u64(at_most(points[cluster].pixels(), (1 << kSizeBits) - 1)) << kSizeBits * layer;
      }
      result.cluster_sizes = sizes;
    });
  });
}

}  // namespace its
