// The index table: hits sorted by frame, layer, z row and azimuth column, with about one hit per bin.
#pragma once

#include "its/kernels/coverage.h"

namespace its {

// All that a search reads, in one 16-byte load.
template <class F>
struct alignas(16) alignas(F) HitOf {
  F x, y, z;
  IntLike<F> variances;  // The upper halves of two floats.

  O2FLOW_FN F variance_y() const { return float_of(variances & ~0xffff); }
  O2FLOW_FN F variance_z() const { return float_of((variances & 0xffff) << 16); }
};
using Hit = HitOf<float>;
using Hits = HitOf<Floats>;

constexpr int kGridsPerFrame = 16;
static_assert(kGridsPerFrame >= kMaxLayers, "each layer needs a grid");

struct alignas(8) Source {
  int cluster, grid;

  O2FLOW_FN int frame() const { return u32(grid) / kGridsPerFrame; }
  O2FLOW_FN int layer() const { return u32(grid) % kGridsPerFrame; }
};

O2FLOW_FN Ints layer_of_grid(Ints grid) { return grid & (kGridsPerFrame - 1); }
O2FLOW_FN Ints frame_of_grid(Ints grid) { return grid / kGridsPerFrame; }

// The bins of one layer in one frame.
template <class F>
struct alignas(16) alignas(F) GridOf {
  IntLike<F> first_bin, rows, columns;
  F rows_per_cm;

  template <class Layer>
  O2FLOW_FN Ints row_of(const Layer& layer, Floats z) const {
    return to_int(clamped((z - layer.z_min) * rows_per_cm, Floats(0.f), Floats(to_float(rows - 1))));
  }
};
using Grid = GridOf<float>;
using Grids = GridOf<Floats>;

struct HitTable {
  Span<const Hit> hits;
  Span<const Source> sources;
  Span<const int> bins;
  Span<const Grid> grids;
  Span<const int> frame_starts;  // Among all clusters, with the noise and the used ones.
  Span<const Coverage> coverages;
  Span<const ChipsOff> chips_off;

  O2FLOW_FN DeadParts dead_parts() const { return {coverages[0], chips_off[0]}; }
  O2FLOW_FN const Coverage& coverage() const { return coverages[0]; }
  O2FLOW_FN Grid grid(int frame, int layer) const { return grids[frame * kGridsPerFrame + layer]; }
  O2FLOW_FN int size() const { return bins[bins.size - 1]; }
  O2FLOW_FN int first_hit(const Grid& grid) const { return bins[grid.first_bin]; }
  O2FLOW_FN int end_hit(const Grid& grid) const { return bins[grid.first_bin + grid.rows * grid.columns]; }
  O2FLOW_FN int hits_before(int frame) const { return first_hit(grid(frame, 0)); }
  O2FLOW_FN int hits_on(int frame, int layer) const {
    return end_hit(grid(frame, layer)) - first_hit(grid(frame, layer));
  }

  O2FLOW_FN Hits hit(Ints index) const { return gather(hits.data, index); }
  O2FLOW_FN Ints grid_number(Ints index) const { return gather(&sources.data->grid, 2 * index); }
  // A layer of the frame that a grid's number lies in. An idle lane may have stepped past the innermost.
  O2FLOW_FN Grids grid_beside(Ints number, Ints layer) const {
    return gather_alike(grids.data, number - layer_of_grid(number) + at_least(layer, 0));
  }

  // Hits per cm² around this z.
  template <class Grid, class Layer>
  O2FLOW_FN Floats density(const Grid& grid, const Layer& layer, Floats z) const {
    const Ints row = grid.first_bin + grid.row_of(layer, z) * grid.columns;
    const Ints in_row = gather(bins.data, row + grid.columns) - gather(bins.data, row);
    return to_float(in_row + 1) * grid.rows_per_cm * ((0.5f / kPi) * reciprocal(layer.radius));
  }
};

// Small frames are searched too briefly for a CPU to see what comes next. This fetches the next ones bit by bit.
class Lookahead {
 public:
  O2FLOW_FN void advance(const HitTable& table, int frame) {
    constexpr int kHits = 48, kBins = 80, kMostSteps = 40;
    if (frame + 2 >= table.frame_starts.size) return;
    const Grid next = table.grid(frame + 1, 0);
    hit = at_least(hit, table.first_hit(next)), bin = at_least(bin, next.first_bin);
    if (hit < table.first_hit(next) + kMostSteps * kHits) {
      fetch(table.hits.data + hit, kHits), fetch(table.sources.data + hit, kHits);
      hit += kHits;
    }
    if (bin < next.first_bin + kMostSteps * kBins) fetch(table.bins.data + bin, kBins), bin += kBins;
  }

 private:
  int hit = 0, bin = 0;

  template <class T>
  O2FLOW_FN static void fetch(const T* first, int count) {
    constexpr int kCacheLine = 64;
    for (int item = 0; item < count; item += kCacheLine / sizeof(T)) prefetch(first + item);
  }
};

// The frames of a table are the readout frames, or pairs of them, of which the first may be a single one.
struct FrameGrouping {
  int offset, shift;

  template <class I>
  O2FLOW_FN I group_of(I frame) const {
    return (frame + offset) >> shift;
  }
};

O2FLOW_KERNEL(group_starts, int group, const FrameGrouping& grouping, Span<const int> of_frames, Span<int> of_groups) {
  of_groups[group] = of_frames[clamped((group << grouping.shift) - grouping.offset, 0, int(of_frames.size) - 1)];
}

// Each grid gets at most one bin more than it has hits, so its place follows from the counts alone. `multi_pixel` gets,
// by frame and layer, the hits that are no single pixels.
O2FLOW_KERNEL(lay_out_grids, Team team, Span<const SpacePoint> points, Span<const u8> is_noise,
              Span<const int> frame_starts, const Model& model, Span<Grid> grids, Span<int> multi_pixel) {
  O2FLOW_TEAM_LOCAL int counts[2][kMaxLayers];
  const int frame = team.item;
  for (int layer = team.rank(); layer < kMaxLayers; layer += team.size()) counts[0][layer] = counts[1][layer] = 0;
  team.sync();
  const int end = frame_starts[frame + 1];
  for (int first = frame_starts[frame] + team.rank(); first < end; first += kLoadsInFlight * team.size()) {
    int* counters[kLoadsInFlight];
    bool is_hit[kLoadsInFlight];
    O2FLOW_UNROLL
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int index = first + load * team.size(), valid = at_most(index, end - 1);
      counters[load] = &counts[points[valid].pixels() != 1][points[valid].layer()];
      is_hit[load] = !is_noise[valid] & (index < end);
    }
    O2FLOW_UNROLL
    for (int load = 0; load < kLoadsInFlight; ++load) {
      if (is_hit[load]) team.add(*counters[load], 1);
    }
  }
  team.sync();
  if (team.rank() != 0) return;
  int first_bin = frame_starts[frame] + frame * model.n_layers;
  for (int layer = 0; layer < model.n_layers; ++layer) {
    // Bins are long in z: a layer's thickness spreads a track's window over more z than azimuth.
    constexpr float kRowsPerColumn = 0.125f;
    const int bins = counts[0][layer] + counts[1][layer] + 1;
    const int rows = at_least(int(square_root(float(bins) * kRowsPerColumn)), 1);
    const float length = model.layers[layer].z_max - model.layers[layer].z_min;
    grids[frame * kGridsPerFrame + layer] = {first_bin, rows, bins / rows, float(rows) / length};
    first_bin += bins;
    multi_pixel[frame * model.n_layers + layer] = counts[1][layer];
  }
}

O2FLOW_KERNEL_ON_LANES(find_bins, Run run, Span<const SpacePoint> points, Span<const u8> is_noise,
                       const FrameGrouping& grouping, Span<const Grid> grids, const Model& model, Span<int> bins) {
  for_each_item(run, [&](Mask is_real, Ints index) {
    const SpacePointOf<Floats> point = gather(points.data, index);
    const Grids grid = gather_alike(grids.data, grouping.group_of(point.frame) * kGridsPerFrame + point.layer());
    const Floats columns = to_float(grid.columns);
    const Ints column = to_int(clamped(turns_of(point.x, point.y) * columns, 0.f, columns - 1.f));
    const Ints bin = grid.first_bin + grid.row_of(model.layer(point.layer()), point.z) * grid.columns + column;
    each_lane(is_real, [&](Own own) { bins[own(index)] = is_noise[own(index)] ? -1 : own(bin); });
  });
}

O2FLOW_KERNEL(fill_table, int index, Span<const SpacePoint> points, const FrameGrouping& grouping,
              Span<const int> order, Span<const int> count, const Model& model, Span<Hit> hits, Span<Source> sources,
              Span<int> is_free) {
  constexpr int kAhead = 24;
  prefetch(points.data + order[at_most(index + kAhead, count[0] - 1)]);
  const SpacePoint point = points[order[index]];
  const Layer& layer = model.layers[point.layer()];
  const u32 variance_y = bits_of(point.variance_y + layer.extra_variance_y);
  const u32 variance_z = bits_of(point.variance_z + layer.extra_variance_z);
  hits[index] = {point.x, point.y, point.z, int((variance_y & 0xffff0000u) | variance_z >> 16)};
  sources[index] = {order[index], grouping.group_of(point.frame) * kGridsPerFrame + point.layer()};
  is_free[index] = 1;
}

// `places` are the scanned is_free flags of the old table.
O2FLOW_KERNEL_ON_LANES(keep_free_hits, Run run, const HitTable& old, Span<const int> places, Span<Hit> hits,
                       Span<Source> sources, Span<int> is_free) {
  fill({places[run.first], places[run.end]}, is_free.data, 1);
  for (; run.first < run.end; run.first += lane_count()) {
    const Ints place = load_items(places.data, run), next = load_items(places.data + 1, run);
    each_lane(next != place, [&](Own own) {
      hits[own(place)] = old.hits[run.first + own.lane];
      sources[own(place)] = old.sources[run.first + own.lane];
    });
  }
}

O2FLOW_KERNEL(move_bins, int bin, Span<const int> places, Span<int> bins) { bins[bin] = places[bins[bin]]; }

O2FLOW_KERNEL(count_hits, int index, const HitTable& table, int n_layers, Span<int> counts) {
  counts[index] = table.hits_on(index / n_layers, index % n_layers);
}

O2FLOW_KERNEL(mask_frames, int index, Span<const Source> sources, Span<const u8> is_masked, Span<int> is_free) {
  is_free[index] = !is_masked[sources[index].frame()];
}

O2FLOW_KERNEL(flag_clusters, int index, Span<const Source> sources, Span<u8> flags) {
  flags[sources[index].cluster] = 1;
}

O2FLOW_KERNEL(keep_flagged_clusters, int index, Span<const Source> sources, Span<const u8> flags, Span<int> is_free) {
  is_free[index] = flags[sources[index].cluster];
}

}  // namespace its
