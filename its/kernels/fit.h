// The published fit: outward, then inward. No vertex enters it.
#pragma once

#include "its/kernels/fitter.h"
#include "its/kernels/selection.h"

// settings.py describes the members.
struct FitCuts {
  float max_cluster_chi2, max_chi2_per_ndf;
  int reseed_if_shorter, shift_reference, repeat_outward;
};

// What an iteration asks of a finished track.
struct TrackLimits {
  int min_length, start_layers;
  float min_pt[4];  // By the number of layers that the track lacks; the last is for any more too.
};

struct FitSetup {
  Model model;
  alignas(8) FitCuts cuts;
  MaterialMap material;
  Span<const TrackLimits> limits;  // By iteration.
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

  O2FLOW_FN bool leaves(int frame) const {
    bool elsewhere = false;
    for (int layer = innermost; layer <= outermost; ++layer) elsewhere |= has(layer) && on(layer).frame != frame;
    return elsewhere;
  }

  // From the innermost point to that nearest half way. A short track's curvature is that of the circle through
  // those and the outermost point, and a long one's its road's.
  O2FLOW_FN Helix<double> seed(const FitSetup& setup, float road_curvature) const {
    const Model& model = setup.model;
    const float half_way = 0.5f * (model.layers[innermost].radius + model.layers[outermost].radius);
    const auto distance = [&](int layer) { return magnitude(model.layers[layer].radius - half_way); };
    int middle = -1;
    for (int layer = innermost + 1; layer < outermost; ++layer) {
      if (has(layer) && (middle < 0 || distance(layer) < distance(middle))) middle = layer;
    }
    const SpacePoint a = on(innermost), b = on(middle), c = on(outermost);
    const bool reseed = length < setup.cuts.reseed_if_shorter;
    const double k = reseed ? curvature_through<double>(a.x, a.y, b.x, b.y, c.x, c.y) : road_curvature;
    return helix_between<double>(a.x, a.y, a.z, b.x, b.y, b.z, model.has_field() ? k : 0.);
  }
};

// One pass from `start`, which it replaces by the start of the opposite pass. A state lies inside its sensor, so
// half of that layer's material is behind it.
O2FLOW_FN bool fit_pass(const TrackPoints& track, const FitSetup& setup, bool outward, Helix<double>& start,
                        TrackState& state, float& chi2) {
  const FitCuts& cuts = setup.cuts;
  Fitter fitter(start, setup.model, cuts.shift_reference);
  const int first = outward ? track.innermost : track.outermost, last = outward ? track.outermost : track.innermost;
  for (int layer = first, taken = 0;; layer += outward ? 1 : -1) {
    if (!track.has(layer)) {
      if (!fitter.skip(setup.material, layer, outward)) return false;
      continue;
    }
    const Measurement hit(track.on(layer), setup.model.layers[layer]);
    const double added = fitter.attach(hit);
    if (!(added >= 0.) || (++taken > 3 && added > cuts.max_cluster_chi2)) return false;
    fitter.cross(setup.material, layer, layer == first || layer == last ? 0.5 : 1., fitter.cosine_to(hit), outward);
    if (layer != last) continue;
    if (!cuts.shift_reference) fitter.move_reference_to_state();
    start = fitter.reversed();
    chi2 = float(fitter.chi2);
    return fitter.finish(hit, outward, state) && chi2 < cuts.max_chi2_per_ndf * float(2 * track.length - 5);
  }
}

O2FLOW_KERNEL(fit_tracks, int index, const FoundTracks& found, Span<const int> order, Span<const SpacePoint> points,
              const FitSetup& setup, Span<Track> tracks, Span<int> is_good) {
  const int n_layers = setup.model.n_layers, number = order[index];
  const TrackPoints track(points, &found.clusters[i64(number) * n_layers], n_layers);
  Track& result = tracks[index];
  Helix<double> start = track.seed(setup, found.tracks[number].curvature);
  bool good = !found.tracks[number].is_fake;
  for (int pass = 0; pass < 2 + setup.cuts.repeat_outward && good; ++pass) {
    float chi2;
    good = fit_pass(track, setup, pass != 1, start, pass != 1 ? result.outer : result.inner, chi2);
    if (good && pass == 1) result.chi2 = chi2;
  }
  result.iteration = found.tracks[number].iteration;
  const float min_pt = setup.limits[result.iteration].min_pt[at_most(n_layers - track.length, 3)];
  is_good[index] = good && magnitude(result.inner.q2pt) * min_pt <= 1.f;
  result.cluster_sizes = 0;
  result.frame = points[found.keys[number]].frame;
  result.next_frame = track.leaves(result.frame);
  for (int layer = track.innermost; layer <= track.outermost; ++layer) {
    if (track.has(layer)) result.cluster_sizes |= u64(at_most(int(track.on(layer).pixels), 15)) << 4 * layer;
  }
}

// Frames and clusters get their numbers in the whole timeframe, in which this slice begins at the given ones.
O2FLOW_KERNEL(gather_tracks, int index, Span<const int> good, Span<const Track> fitted, const FoundTracks& found,
              Span<const int> order, int n_layers, int first_frame, int first_cluster, Span<Track> tracks,
              Span<int> clusters, Span<int> frame_counts) {
  tracks[index] = fitted[good[index]];
  tracks[index].frame += first_frame;
  for (int layer = 0; layer < n_layers; ++layer) {
    const int cluster = found.clusters[i64(order[good[index]]) * n_layers + layer];
    clusters[i64(index) * n_layers + layer] = cluster < 0 ? -1 : first_cluster + cluster;
  }
  atomic_add(frame_counts[fitted[good[index]].frame], 1);
}
