// The published fit: outward, then inward. No vertex enters it.
#pragma once

#include "its/kernels/fitter.h"
#include "its/kernels/selection.h"

struct FitCuts {
  float max_cluster_chi2, max_chi2_per_ndf;
};

struct TrackPoints {
  Span<const SpacePoint> points;
  const int* clusters;
  int innermost, outermost, length;

  O2FLOW_FN TrackPoints(Span<const SpacePoint> points, const int* clusters, int n_layers)
      : points(points), clusters(clusters), innermost(-1), outermost(-1), length(0) {
    for (int layer = 0; layer < n_layers; ++layer) {
      if (!has(layer)) continue;
      if (length++ == 0) innermost = layer;
      outermost = layer;
    }
  }

  O2FLOW_FN bool has(int layer) const { return clusters[layer] >= 0; }
  O2FLOW_FN SpacePoint on(int layer) const { return points[clusters[layer]]; }

  // The circle through both ends and the point nearest half way.
  O2FLOW_FN Helix<double> seed(const Model& model) const {
    const float half_way = 0.5f * (model.layers[innermost].radius + model.layers[outermost].radius);
    const auto distance = [&](int layer) { return magnitude(model.layers[layer].radius - half_way); };
    int middle = -1;
    for (int layer = innermost + 1; layer < outermost; ++layer) {
      if (has(layer) && (middle < 0 || distance(layer) < distance(middle))) middle = layer;
    }
    const SpacePoint a = on(innermost), b = on(middle), c = on(outermost);
    const double k = model.has_field() ? curvature_through<double>(a.x, a.y, b.x, b.y, c.x, c.y) : 0.;
    return helix_between<double>(a.x, a.y, a.z, b.x, b.y, b.z, k);
  }
};

// One pass from `start`, which it replaces by the start of the opposite pass. A state lies inside its sensor, so
// half of that layer's material is behind it.
O2FLOW_FN bool fit_pass(const TrackPoints& track, const Model& model, const FitCuts& cuts, bool outward,
                        Helix<double>& start, TrackState& state, float& chi2) {
  Fitter fitter(start, model);
  const int first = outward ? track.innermost : track.outermost, last = outward ? track.outermost : track.innermost;
  for (int layer = first, taken = 0;; layer += outward ? 1 : -1) {
    if (!track.has(layer)) {
      if (!fitter.skip(model.layers[layer], outward)) return false;
      continue;
    }
    const Measurement hit(track.on(layer), model.layers[layer]);
    const double added = fitter.attach(hit);
    if (!(added >= 0.) || (++taken > 3 && added > cuts.max_cluster_chi2)) return false;
    fitter.cross(model.layers[layer], layer == first || layer == last ? 0.5 : 1., fitter.cosine_to(hit), outward);
    if (layer != last) continue;
    start = fitter.reversed();
    chi2 = float(fitter.chi2);
    return fitter.finish(hit, outward, state) && chi2 < cuts.max_chi2_per_ndf * float(2 * track.length - 5);
  }
}

O2FLOW_KERNEL(fit_tracks, int index, const FoundTracks& found, Span<const int> order, Span<const SpacePoint> points,
              const Model& model, const FitCuts& cuts, Span<Track> tracks, Span<int> is_good) {
  const TrackPoints track(points, &found.clusters[i64(order[index]) * model.n_layers], model.n_layers);
  Track& result = tracks[index];
  Helix<double> start = track.seed(model);
  bool good = true;
  for (int pass = 0; pass < 2 && good; ++pass) {
    good = fit_pass(track, model, cuts, pass == 0, start, pass == 0 ? result.outer : result.inner, result.chi2);
  }
  is_good[index] = good;
  u64 sizes = 0;
  for (int layer = track.innermost; layer <= track.outermost; ++layer) {
    if (track.has(layer)) sizes |= u64(at_most(int(track.on(layer).pixels), 15)) << 4 * layer;
  }
  result.cluster_sizes = sizes;
  result.frame = track.on(track.innermost).frame;
  result.next_frame = 0;
  result.iteration = found.iteration[order[index]];
}

O2FLOW_KERNEL(gather_tracks, int index, Span<const int> good, Span<const Track> fitted, const FoundTracks& found,
              Span<const int> order, int n_layers, Span<Track> tracks, Span<int> clusters, Span<int> frame_counts) {
  tracks[index] = fitted[good[index]];
  for (int layer = 0; layer < n_layers; ++layer) {
    clusters[i64(index) * n_layers + layer] = found.clusters[i64(order[good[index]]) * n_layers + layer];
  }
  atomic_add(frame_counts[fitted[good[index]].frame], 1);
}
