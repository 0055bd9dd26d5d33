// What goes into and comes out of ITS reconstruction. Users see these structs, so their members must stay as they are.
// A NameOf<float> is one record, and a NameOf<Floats> has one in each lane.
#pragma once

#include "compute/kernels/table.h"
#include "track/kernels/state.h"

namespace its {

constexpr int kNoTopology = 2047;

// data: bits 0-8 row, 9-18 column, 19-29 pattern ID.
struct CompactCluster {
  u16 data_low, data_high O2FLOW_SEEN_AS(u32 data);  // A record of 6 bytes does not align a 32-bit word.
  u16 chip;

  O2FLOW_FN static CompactCluster load(const Table<const CompactCluster>& table, int row) {
    const u32 word = table.column<u32>(0)[row];
    return {u16(word), u16(word >> 16), table.column<u16>(sizeof word)[row]};
  }

  O2FLOW_FN u32 data() const { return u32(data_high) << 16 | data_low; }
  O2FLOW_FN int row() const { return data() & 511; }
  O2FLOW_FN int column() const { return data() >> 9 & 1023; }
  O2FLOW_FN int topology() const { return data() >> 19 & 2047; }
};

// One entry of the cluster dictionary.
struct Topology {
  float x, z, variance_x, variance_z;
  int pixels, is_group;
};

// A chip's place: the local-to-global matrix [R | t], and the angle of its tracking frame.
struct Chip {
  double to_global[3][4];
  double alpha;
};

// A global position. The variances are those of y and z in the frame turned by alpha.
template <class F>
struct alignas(16) alignas(F) SpacePointOf {
  F x, y, z, alpha, variance_y, variance_z;
  IntLike<F> frame;
  IntLike<F> pixels_and_layer O2FLOW_SEEN_AS(u16 layer, pixels);

  O2FLOW_FN IntLike<F> layer() const { return pixels_and_layer & 0xffff; }
  O2FLOW_FN IntLike<F> pixels() const { return pixels_and_layer >> 16 & 0xffff; }
  O2FLOW_FN void set_pixels(int pixels) { pixels_and_layer = int(u32(pixels) << 16) | layer(); }
};
using SpacePoint = SpacePointOf<float>;

struct Track {
  track::State inner, outer;
  float chi2;
  int frame;
  u64 cluster_sizes;  // 4 bits per layer.
  int next_frame, iteration;
};

struct Vertex {
  float x, y, z;
  float cov[6];  // The lower triangle by rows: xx, yx, yy, zx, zy, zz.
  int frame, contributors;
};

}  // namespace its
