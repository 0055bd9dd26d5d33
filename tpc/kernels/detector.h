// The tables of tpc/model.py, and the way between a cluster's pad and time and its place in a sector.
#pragma once

#include "tpc/kernels/records.h"

struct ErrorTerms {
  float constant, per_drift, per_slope_squared;
};

struct PadRow {
  float x, pad_width, middle_pad;
  u32 pad_end;  // In 1/64 pad.
  ErrorTerms y_error, z_error;
};

struct Frame {
  float sine, cosine;
};

struct Material {
  float scatter, loss, straggle, max_path;
};

struct Conditions {
  float curvature_per_q2pt;
  u32 last_time;  // In 1/64 time bin; 0 for triggered data, which has no last.
};

struct Detector {
  Span<const PadRow> rows;
  Span<const Frame> frames;
  Span<const Material> materials;  // By q/pT code.
  Conditions conditions;
};

O2FLOW_FN float side_of(int sector) { return sector < kSectorsPerSide ? 1.f : -1.f; }

O2FLOW_FN float y_of(const PadRow& row, int sector, u16 pad) {
  return side_of(sector) * ((float(pad) / 64.f - row.middle_pad) * row.pad_width);
}

O2FLOW_FN float z_of(int sector, u32 time) { return side_of(sector) * (250.f - float(time) / 64.f * 0.48828125f); }

// For a value that is not negative. Past 2^32, casts differ between processors: this is what x86-64 gives O2.
O2FLOW_FN u32 to_64ths(float value) {
  const double rounded = double(value * 64.f) + 0.5;
  return rounded < 9223372036854775808. ? u32(i64(rounded)) : 0;
}

O2FLOW_FN u32 pad_at(const PadRow& row, int sector, float y) {
  const float pad = side_of(sector) * y / row.pad_width + row.middle_pad;
  const float capped = pad < 138.f ? pad : 138.f;
  return to_64ths(capped > 0.f ? capped : 0.f);
}

O2FLOW_FN u32 time_at(int sector, float z) {
  const float time = (250.f - side_of(sector) * z) * 2.048f;
  return to_64ths(time > 0.f ? time : 0.f);
}

// A value just short of wrapping round is taken to be negative.
O2FLOW_FN u16 pad_within(const PadRow& row, u16 pad) {
  return pad < row.pad_end ? pad : pad >= 53567 ? 0 : u16(row.pad_end - 1);
}

O2FLOW_FN u32 time_within(const Conditions& conditions, u32 time) {
  return conditions.last_time == 0 || time < conditions.last_time ? time : time >= 16232447 ? 0 : conditions.last_time;
}
