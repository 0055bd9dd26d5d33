// The structs of records.py. A NameOf<float> is one record, and a NameOf<Floats> has one in each lane.
#pragma once

#include "track/kernels/state.h"

namespace its {

struct CompactCluster {
  u16 data_low, data_high;  // Halves, since a record of 6 bytes does not align a 32-bit word.
  u16 chip;

  O2FLOW_FN u32 data() const { return u32(data_high) << 16 | data_low; }
  O2FLOW_FN int row() const { return data() & 511; }
  O2FLOW_FN int column() const { return data() >> 9 & 1023; }
  O2FLOW_FN int topology() const { return data() >> 19 & 2047; }
};

struct Topology {
  float x, z, variance_x, variance_z;
  int pixels, is_group;
};

struct Chip {
  double to_global[3][4];
  double alpha;
};

template <class F>
struct alignas(16) alignas(F) SpacePointOf {
  F x, y, z, alpha, variance_y, variance_z;
  IntLike<F> frame, pixels_and_layer;

  O2FLOW_FN IntLike<F> layer() const { return pixels_and_layer & 0xffff; }
  O2FLOW_FN IntLike<F> pixels() const { return pixels_and_layer >> 16 & 0xffff; }
  O2FLOW_FN void set_pixels(int pixels) { pixels_and_layer = int(u32(pixels) << 16) | layer(); }
};
using SpacePoint = SpacePointOf<float>;

struct Track {
  track::State inner, outer;
  float chi2;
  int frame;
  u64 cluster_sizes;
  int next_frame, iteration;
};

struct Vertex {
  float x, y, z;
  float cov[6];
  int frame, contributors;
};

}  // namespace its
