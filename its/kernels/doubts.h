// Takes clusters off a track if they may well be another particle's. Most such clusters are a delta electron's, beside
// the track's own or merged with it, or a daughter's, beyond the point where the particle has decayed or interacted.
#pragma once

#include "its/kernels/kinks.h"

// The logarithm of the odds that a cluster is foreign is a sum of these. docs/tracking.md says where they come from.
constexpr float kForeignScore = -6.3f;
constexpr float kPerExcessSize = 3.2f, kPerMisfit = 1.7f;
constexpr float kEndsEarlyScore = 2.f, kStopsScore = 1.8f, kBeginsLateScore = 1.2f;
constexpr float kBesideRivalScore = 2.2f;  // Where there is one delta electron, there may be more.
constexpr float kPerHoleScore = 1.5f;      // Between the outermost cluster and the next.
constexpr float kRivalPerExcessSize = 2.5f;
constexpr float kWeightOfPion = 1.5f;  // In degrees of freedom, against the scattering that the track itself shows.

// The odds from which a cluster is given up. A track with every layer is worth a greater risk.
constexpr float kDoubtfulOdds = 0.1f, kDoubtfulOddsIfComplete = 0.33f;
// A track that cannot spare the cluster is given up at these. One on the outer layers is mostly a secondary's, and
// those are too rare to lose lightly.
constexpr float kFakeOdds = 0.3f, kFakeOddsIfOuter = 0.6f;

// A free hit is a rival if it fits no worse than this, lies so near, and is on the same sensor. One on an overlapping
// sensor is the same particle's.
constexpr float kRivalChi2 = 20.f, kRivalReach = 0.3f, kSensorDepth = 0.01f;

class ClusterJudge {
 public:
  // `found_layers` has a bit for each layer that the track has had. A dropped cluster leaves no hole and no new end.
  O2FLOW_FN ClusterJudge(const TrackPoints& track, int found_layers, const HitTable& unused, const Model& model,
                         float curvature)
      : track(track), found_layers(found_layers), unused(unused), model(model), line(track, model, curvature) {
    for (int place = 0; place < line.points; ++place) pixels += track.on(line.layers[place]).pixels;
  }

  // The layer of the cluster that is likeliest foreign, and the odds of that.
  O2FLOW_FN int worst_layer(float& odds) const {
    int worst = track.innermost;
    odds = 0.f;
    for (int place = 0; place < line.points; ++place) {
      const float own_odds = odds_of(place);
      if (own_odds > odds) odds = own_odds, worst = line.layers[place];
    }
    return worst;
  }

 private:
  const TrackPoints& track;
  const int found_layers;
  const HitTable& unused;
  const Model& model;
  const BrokenLine line;
  int pixels = 0;

  O2FLOW_FN float odds_of(int place) const {
    const SpacePoint point = track.on(line.layers[place]);
    const float usual_pixels = 1.f + float(pixels - point.pixels) / float(line.points - 1);
    const auto excess_size = [&](int size) { return logarithm(at_least(float(size) / usual_pixels, 1.f)); };
    const float chi2 = line.left[place].chi2() + line.z[place].chi2();
    // A slow kaon or proton misses everywhere, and the other points tell by how much.
    const float scale = (kWeightOfPion + line.chi2 - chi2) / (kWeightOfPion + float(2 * line.points - 7));
    const float misfit = logarithm(1.f + at_most(chi2 / at_least(scale, 1.f), 1e6f) * (1.f / 6.f));
    float score =
        kForeignScore + kPerExcessSize * excess_size(point.pixels) + kPerMisfit * misfit + score_of_end(point);
    float rival_chi2 = chi2 + kRivalChi2;
    const int rival = find_rival(place, point, rival_chi2);
    if (rival < 0) return exponential(score);
    score += kBesideRivalScore * at_most(1.f - (rival_chi2 - chi2) / kRivalChi2, 1.f);
    const float larger = excess_size(point.pixels) - excess_size(track.points[rival].pixels);
    return exponential(score) + exponential(kRivalPerExcessSize * larger) * heavy_tail(chi2) / heavy_tail(rival_chi2);
  }

  O2FLOW_FN float score_of_end(const SpacePoint& point) const {
    if (found_layers % (1 << point.layer) == 0) return point.layer > 0 ? kBeginsLateScore : 0.f;
    if (found_layers >> point.layer > 1) return 0.f;
    const auto expects_hit = [&](int number) {
      const Layer& layer = model.layers[number];
      return layer.surely_covers(point.z + line.slope * (layer.radius - model.layers[point.layer].radius), line.slope);
    };
    float score = 0.f;
    for (int layer = point.layer - 1; !(found_layers >> layer & 1); --layer) {
      if (expects_hit(layer)) score += kPerHoleScore;
    }
    if (point.layer == model.n_layers - 1) return score;
    return score + kEndsEarlyScore + (expects_hit(model.n_layers - 1) ? kStopsScore : 0.f);
  }

  // The free cluster that fits best in the point's stead, or -1 if none gets below `least_chi2`.
  O2FLOW_FN int find_rival(int place, const SpacePoint& point, float& least_chi2) const {
    const Layer& layer = model.layers[point.layer];
    const Residual left = line.left[place], z = line.z[place];
    const float spread = square_root(least_chi2 * at_least(left.variance, z.variance));
    const float reach = at_most(2.f * spread, kRivalReach);
    const Window window{point.x, point.y, reach / layer.r_min, point.z - reach, point.z + reach};
    int rival = -1;
    Budget budget;
    unused.search(unused.grid(point.frame, point.layer), layer, window, budget, [&](int index, const Hit& hit) {
      const float dx = hit.x - point.x, dy = hit.y - point.y, dz = hit.z - point.z;
      if (!(dx * dx + dy * dy + dz * dz < reach * reach)) return;
      const float along = dx * line.ux[place] + dy * line.uy[place];
      const float chi2 = left.chi2(dy * line.ux[place] - dx * line.uy[place]) + z.chi2(dz - line.slope * along);
      if (!(chi2 < least_chi2)) return;
      const auto normal = direction_of<double>(point.alpha);
      if (!(magnitude(dx * normal.cosine + dy * normal.sine) < kSensorDepth)) return;
      least_chi2 = chi2;
      rival = unused.sources[index].cluster;
    });
    return rival;
  }
};

// One at a time, since a foreign cluster makes its neighbours look bad too. A track that reaches into the next frame
// is left alone: which clusters are free there depends on frames that its slice may lack.
O2FLOW_KERNEL(drop_doubtful_clusters, int index, const FoundTracks& found, Span<const SpacePoint> points,
              const HitTable& unused, const FitSetup& setup, const Tally& tally) {
  const Model& model = setup.model;
  FoundTrack& record = found.tracks[index];
  const TrackLimits limits = setup.limits[record.iteration];
  int* clusters = &found.clusters[i64(index) * model.n_layers];
  if (TrackPoints(points, clusters, model.n_layers).leaves(points[found.keys[index]].frame)) return;
  int found_layers = 0;
  for (int layer = 0; layer < model.n_layers; ++layer) found_layers |= (clusters[layer] >= 0) << layer;
  for (int dropped = 0;; ++dropped) {
    const TrackPoints track(points, clusters, model.n_layers);
    float odds;
    const int layer = ClusterJudge(track, found_layers, unused, model, record.curvature).worst_layer(odds);
    if (!(odds > (track.length == model.n_layers ? kDoubtfulOddsIfComplete : kDoubtfulOdds))) return;
    int outermost = track.outermost;
    while (outermost == layer || !track.has(outermost)) --outermost;
    if (track.length <= limits.min_length || !(limits.start_layers >> outermost & 1)) {
      // Clusters that have been dropped still bear witness that there was a particle.
      record.is_fake = dropped == 0 && odds > (track.outermost == model.n_layers - 1 ? kFakeOddsIfOuter : kFakeOdds);
      return;
    }
    clusters[layer] = -1;
    tally.add(index, kDoubtful, 1);
  }
}
