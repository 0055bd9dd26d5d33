// A delta electron often leaves a second cluster beside a track's own. Where the two fit almost equally well, the
// choice would be a coin toss, so the track keeps neither.
#pragma once

#include "its/kernels/fit.h"

constexpr float kDoubtfulChi2 = 1.5f;  // A smaller difference gives odds of under two to one.

// The nearest unused hit on the same sensor, or -1. One on an overlapping sensor is the same particle's, and no rival.
O2FLOW_FN int rival_of(const SpacePoint& point, const HitTable& table, const Model& model) {
  const Layer& layer = model.layers[point.layer];
  const float reach = layer.rival_distance;
  const Window window{point.x, point.y, reach / layer.r_min, point.z - reach, point.z + reach};
  float nearest2 = reach * reach;
  int rival = -1;
  Budget budget;
  table.search(table.grid(point.frame, point.layer), layer, window, budget, [&](int index, const Hit& hit) {
    const float distance2 = square(hit.x - point.x) + square(hit.y - point.y) + square(hit.z - point.z);
    if (!(distance2 < nearest2)) return;
    nearest2 = distance2;
    rival = table.sources[index].cluster;
  });
  return rival;
}

O2FLOW_KERNEL(find_rivals, int track, const FoundTracks& found, Span<const SpacePoint> points, const HitTable& unused,
              const Model& model, Span<int> rivals, Span<int> has_rival) {
  int any = 0;
  for (i64 slot = i64(track) * model.n_layers; slot < i64(track + 1) * model.n_layers; ++slot) {
    rivals[slot] = found.clusters[slot] < 0 ? -1 : rival_of(points[found.clusters[slot]], unused, model);
    any |= rivals[slot] >= 0;
  }
  has_rival[track] = any;
}

O2FLOW_KERNEL(drop_doubtful_clusters, int index, Span<const int> tracks, const FoundTracks& found,
              Span<const int> rivals, Span<const SpacePoint> points, const FitSetup& setup) {
  const Model& model = setup.model;
  const i64 first_slot = i64(tracks[index]) * model.n_layers;
  int* clusters = &found.clusters[first_slot];
  const TrackPoints track(points, clusters, model.n_layers);
  const Helix<double> seed = track.seed(setup, found.tracks[tracks[index]].curvature);
  const auto chi2_of_track = [&] {
    Helix<double> start = seed;
    TrackState state;
    float chi2;
    return fit_pass(track, setup, true, start, state, chi2) ? chi2 : 1e30f;
  };
  const float own_chi2 = chi2_of_track();
  int doubtful = 0, length = track.length;
  for (int layer = 0; layer < model.n_layers && length > kMinTrackLength; ++layer) {
    if (rivals[first_slot + layer] < 0) continue;
    const int own = clusters[layer];
    clusters[layer] = rivals[first_slot + layer];
    if (magnitude(chi2_of_track() - own_chi2) < kDoubtfulChi2) doubtful |= 1 << layer, --length;
    clusters[layer] = own;
  }
  for (int layer = 0; layer < model.n_layers; ++layer) {
    if (doubtful >> layer & 1) clusters[layer] = -1;
  }
}
