// The index table: hits sorted by frame, layer, z row and azimuth column, with about one hit per bin.
#pragma once

#include "its/kernels/model.h"

// All that a search reads, in one 16-byte load.
struct alignas(16) Hit {
  float x, y, z;
  u32 variances;  // The upper halves of two floats.

  O2FLOW_FN float variance_y() const { return float_of(variances & 0xffff0000u); }
  O2FLOW_FN float variance_z() const { return float_of(variances << 16); }
};
O2FLOW_RECORD(Hit)

constexpr int kGridsPerFrame = 16;
static_assert(kGridsPerFrame >= kMaxLayers, "each layer needs a grid");

struct alignas(8) Source {
  int cluster, grid;

  O2FLOW_FN int frame() const { return u32(grid) / kGridsPerFrame; }
  O2FLOW_FN int layer() const { return u32(grid) % kGridsPerFrame; }
};
O2FLOW_RECORD(Source)

// The bins of one layer in one frame.
struct alignas(16) Grid {
  int first_bin, rows, columns;
  float rows_per_cm;

  O2FLOW_FN int row_of(const Layer& layer, float z) const {
    return int(clamped((z - layer.z_min) * rows_per_cm, 0.f, float(rows - 1)));
  }
};
O2FLOW_RECORD(Grid)

struct Window {
  float x, y;  // Any point at the azimuth of the centre.
  float half_angle, z_low, z_high;

  O2FLOW_FN float area(const Layer& layer) const { return 2.f * half_angle * layer.radius * (z_high - z_low); }
};

// The hits that one item may still examine. A burst of noise then costs a bounded time, and is reported.
struct Budget {
  int hits = 50000;

  O2FLOW_FN bool exceeded() const { return hits < 0; }
};

struct HitTable {
  Span<const Hit> hits;
  Span<const Source> sources;
  Span<const int> bins;
  Span<const Grid> grids;

  O2FLOW_FN Grid grid(int frame, int layer) const { return grids[frame * kGridsPerFrame + layer]; }
  O2FLOW_FN int first_hit(const Grid& grid) const { return bins[grid.first_bin]; }
  O2FLOW_FN int end_hit(const Grid& grid) const { return bins[grid.first_bin + grid.rows * grid.columns]; }

  // Hits per cm² around this z.
  O2FLOW_FN float density(const Grid& grid, const Layer& layer, float z) const {
    const int row = grid.first_bin + grid.row_of(layer, z) * grid.columns;
    return float(bins[row + grid.columns] - bins[row] + 1) * grid.rows_per_cm / (2.f * kPi * layer.radius);
  }

  // Calls visit(index, hit) for the hits of every bin that touches the window.
  template <class Visit>
  O2FLOW_FN void search(const Grid& grid, const Layer& layer, const Window& window, Budget& budget, Visit visit) const {
    if (!(window.z_low < layer.z_max && window.z_high > layer.z_min)) return;
    const float centre = clamped(turns_of(window.x, window.y), 0.f, 1.f) + 1.f;
    const float half = clamped(window.half_angle * (0.5f / kPi), 0.f, 0.5f) + 1e-5f;
    int first = int((centre - half) * float(grid.columns));
    const int width = at_most(int((centre + half) * float(grid.columns)) - first + 1, grid.columns);
    if (first >= grid.columns) first -= grid.columns;
    const int wrapped = first + width - grid.columns;
    const int last_row = grid.row_of(layer, window.z_high);
    for (int row = grid.row_of(layer, window.z_low); row <= last_row; ++row) {
      const int* columns = &bins[grid.first_bin + row * grid.columns];
      const int begin = columns[first], before_wrap = columns[at_most(first + width, grid.columns)] - begin;
      const int count = before_wrap + (wrapped > 0 ? columns[wrapped] - columns[0] : 0);
      budget.hits = at_least(budget.hits - count, -1);
      if (budget.exceeded()) return;
      for (int step = 0; step < count; ++step) {
        const int index = step < before_wrap ? begin + step : columns[0] + step - before_wrap;
        visit(index, Hit(hits[index]));
      }
    }
  }
};

// The frames of a table are the readout frames, or pairs of them, of which the first may be a single one.
struct FrameGrouping {
  int offset, shift;

  O2FLOW_FN int group_of(int frame) const { return (frame + offset) >> shift; }
};

O2FLOW_KERNEL(group_starts, int group, const FrameGrouping& grouping, Span<const int> of_frames, Span<int> of_groups) {
  of_groups[group] = of_frames[clamped((group << grouping.shift) - grouping.offset, 0, int(of_frames.size) - 1)];
}

// Each grid gets at most one bin more than it has hits, so its place follows from the counts alone.
O2FLOW_KERNEL(lay_out_grids, Team team, Span<const SpacePoint> points, Span<const int> frame_starts, const Model& model,
              Span<Grid> grids) {
  O2FLOW_TEAM_LOCAL int counts[kMaxLayers];
  const int frame = team.item;
  for (int layer = team.rank(); layer < kMaxLayers; layer += team.size()) counts[layer] = 0;
  team.sync();
  for (int index = frame_starts[frame] + team.rank(); index < frame_starts[frame + 1]; index += team.size()) {
    team.add(counts[points[index].layer], 1);
  }
  team.sync();
  if (team.rank() != 0) return;
  int first_bin = frame_starts[frame] + frame * model.n_layers;
  for (int layer = 0; layer < model.n_layers; ++layer) {
    // Bins are long in z: a layer's thickness spreads a track's window over more z than azimuth.
    const int bins = counts[layer] + 1, rows = at_least(int(square_root(float(bins) * 0.125f)), 1);
    const float length = model.layers[layer].z_max - model.layers[layer].z_min;
    grids[frame * kGridsPerFrame + layer] = {first_bin, rows, bins / rows, float(rows) / length};
    first_bin += bins;
  }
}

O2FLOW_KERNEL(find_bins, int index, Span<const SpacePoint> points, const FrameGrouping& grouping,
              Span<const Grid> grids, const Model& model, Span<int> bins) {
  const SpacePoint point = points[index];
  const Grid grid = grids[grouping.group_of(point.frame) * kGridsPerFrame + point.layer];
  const int column = int(clamped(turns_of(point.x, point.y) * float(grid.columns), 0.f, float(grid.columns - 1)));
  bins[index] = grid.first_bin + grid.row_of(model.layers[point.layer], point.z) * grid.columns + column;
}

O2FLOW_KERNEL(fill_table, int index, Span<const SpacePoint> points, const FrameGrouping& grouping,
              Span<const int> order, const Model& model, Span<Hit> hits, Span<Source> sources, Span<int> is_free) {
  const SpacePoint point = points[order[index]];
  const Layer& layer = model.layers[point.layer];
  const u32 variance_y = bits_of(point.variance_y + layer.extra_variance_y);
  const u32 variance_z = bits_of(point.variance_z + layer.extra_variance_z);
  hits[index] = {point.x, point.y, point.z, (variance_y & 0xffff0000u) | variance_z >> 16};
  sources[index] = {order[index], grouping.group_of(point.frame) * kGridsPerFrame + point.layer};
  is_free[index] = 1;
}

// `places` are the scanned is_free flags of the old table.
O2FLOW_KERNEL(keep_free_hits, int index, const HitTable& old, Span<const int> places, Span<Hit> hits,
              Span<Source> sources, Span<int> is_free) {
  const int place = places[index];
  if (places[index + 1] == place) return;
  hits[place] = old.hits[index];
  sources[place] = old.sources[index];
  is_free[place] = 1;
}

O2FLOW_KERNEL(move_bins, int bin, Span<const int> places, Span<int> bins) { bins[bin] = places[bins[bin]]; }

O2FLOW_KERNEL(count_hits, int index, const HitTable& table, int n_layers, Span<int> counts) {
  const Grid grid = table.grid(index / n_layers, index % n_layers);
  counts[index] = table.end_hit(grid) - table.first_hit(grid);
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
