// Histograms, in the memory of those that Python holds. They are filled on the host, by one thread.
#pragma once

#include "compute/kernels/lanes.h"

namespace qc {

constexpr int kLayers = 7;
constexpr float kMicrons = 1e4f;

// Even bins. A logarithmic axis takes the logarithm.
struct Axis {
  float low, bins_per_unit;
  int bins;

  // Bin 0 is the underflow, which also takes NaN.
  template <class F>
  O2FLOW_FN IntLike<F> bin(F value) const {
    return to_int(clamped((value - low) * bins_per_unit + 1.f, F(0.f), F(float(bins + 1))));
  }
};

struct Histogram {
  Span<double> cells;
  Axis x, y;

  template <class I>
  O2FLOW_FN I cell(I x_bin, I y_bin) const {
    return x_bin + y_bin * (x.bins + 2);
  }
  template <class F>
  O2FLOW_FN IntLike<F> cell_of(F across, F up) const {
    return cell(x.bin(across), y.bin(up));
  }
  O2FLOW_FN void fill(float value) const { cells[x.bin(value)] += 1.; }
  O2FLOW_FN void fill(float across, float up) const { cells[cell_of(across, up)] += 1.; }
};

// Some of a timeframe's tracks: a block of them at every stride, so that memory is read in whole lines.
constexpr int kBlock = 16;

struct Sample {
  int tracks, stride;

  O2FLOW_FN Run block(int number) const { return {number * stride, at_most(number * stride + kBlock, tracks)}; }
};

}  // namespace qc
