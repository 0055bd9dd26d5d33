// The tables of tpc/codec/model.py, and the way between a cluster's pad and time and its place in a sector.
#pragma once

#include "compute/kernels/lanes.h"
#include "tpc/kernels/records.h"

namespace tpc {

constexpr float kCmPerTimeBin = 0.48828125f;  // Exact, which 1 / kTimeBinsPerCm is not.
constexpr float kMostPads = 138.f;            // Of the widest row.

template <class F>
struct ErrorTerms {
  F constant, per_drift, per_slope_squared;
};

template <class F>
struct alignas(16) alignas(F) PadRow {
  F x, pad_width, middle_pad;
  F pad_end;  // In 1/64 pad.
  ErrorTerms<F> y_error, z_error;
  F unused[2];
};

template <class F>
struct alignas(16) alignas(F) Frame {
  F sine, cosine, unused[2];
};

template <class F>
struct alignas(16) alignas(F) Material {
  F scatter, loss, straggle, max_path;
};

struct Detector {
  Span<const PadRow<float>> rows;
  Span<const Frame<float>> frames;
  Span<const Material<float>> materials;  // By q/pT code.
  float curvature_per_q2pt;
  int last_time;  // In 1/64 time bin; 0 for triggered data, which has no last.
};

// A cluster's place, as it is stored.
struct Point {
  Ints sector, row, pad, time;
};

// The remainder of a value that is below twice the period.
O2FLOW_FN Ints wrapped(Ints value, int period) { return where(value < period, value, value - period); }

O2FLOW_FN Floats y_of(const PadRow<Floats>& row, Ints sector, Ints pad) {
  return side_of(sector) * ((to_float(pad) * (1.f / kStepsPerUnit) - row.middle_pad) * row.pad_width);
}

O2FLOW_FN Floats z_of(Ints sector, Ints time) {
  return side_of(sector) * (kDriftLength - to_float(time) * (1.f / kStepsPerUnit) * kCmPerTimeBin);
}

// Halves go up. Adding 0.5 would itself be rounded.
O2FLOW_FN Ints rounded(Floats positive) {
  const Ints whole = to_int(positive);
  return whole + to_int(positive - to_float(whole) >= 0.5f);
}

O2FLOW_FN Ints pad_at(const PadRow<Floats>& row, Ints sector, Floats y) {
  const Floats pad = side_of(sector) * y / row.pad_width + row.middle_pad;
  return rounded(at_least(at_most(pad, kMostPads), 0.f) * float(kStepsPerUnit));
}

// Only the lower 24 bits are right. They are those that x86-64 gives O2, also where a cast overflows.
O2FLOW_FN Ints time_at(Ints sector, Floats z) {
  const Floats time =
      clamped((kDriftLength - side_of(sector) * z) * kTimeBinsPerCm * float(kStepsPerUnit), 0.f, 0x1p48f);
  return rounded(time - to_float(to_int(time * 0x1p-24f)) * 0x1p24f);
}

// A value just short of wrapping round is taken to be negative.
O2FLOW_FN Ints pad_within(const PadRow<Floats>& row, Ints pad) {
  return where(pad >= 53567, 0, at_most(pad, to_int(row.pad_end) - 1));
}

O2FLOW_FN Ints time_within(const Detector& detector, Ints time) {
  if (detector.last_time == 0) return time;
  return where(time < detector.last_time, time, where(time >= 16232447, Ints(0), detector.last_time));
}

}  // namespace tpc
