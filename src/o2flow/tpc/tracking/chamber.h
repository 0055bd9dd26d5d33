// The TPC as the tracker sees it: its rows, its drift, and how well it measures a point. Units: cm, GeV, kG.
// A sector row counts through all sectors.
#pragma once

#include "compute/kernels/math.h"
#include "tpc/tracking/correction.h"
#include "tpc/tracking/records.h"

namespace tpc {

constexpr float kHalfSectorTangent = 0.17632698f, kSectorCosine = 0.93969262f, kSectorSine = 0.34202014f;
constexpr int kSplitFlags = 3, kEdgeFlag = 4, kSingleFlag = 8;  // O2's, of a cluster.
// The gas: the variance of the angle that 1 cm gives at beta * p = 1 GeV, and its g/cm³.
constexpr float kGasScattering = 4.4e-9f, kGasDensity = 0.954e-3f;
constexpr float kLongestCluster = 3.f;  // A longer passage over a row's pads gives several clusters.
// Without a field, a track is followed and joined as if it had this 1/pT, so that soft ones stay whole.
constexpr float kSoftQ2pt = 6.f;

template <class F>
struct alignas(16) alignas(F) RowGeometryOf {
  F x, pitch, pad_width;
  F middle_pad;  // Where y is 0.

  O2FLOW_FN F half_width() const { return (middle_pad + 0.5f) * pad_width; }
};
using RowGeometry = RowGeometryOf<float>;

template <class F>
struct alignas(16) alignas(F) SectorFrameOf {
  F cosine, sine, alpha, side;
};
using SectorFrame = SectorFrameOf<float>;

// A division that vectors can do.
template <class I>
O2FLOW_FN I sector_of(I sector_row) {
  return sector_row * ((1 << 23) / kRowsPerSector + 1) >> 23;
}

template <class I>
O2FLOW_FN I row_of(I sector_row) {
  return sector_row - sector_of(sector_row) * kRowsPerSector;
}

template <class F>
struct SpacePoint {
  F x, y, z;  // In its sector's frame.
  F drift;    // As measured.
  RowGeometryOf<F> row;
  SectorFrameOf<F> frame;

  O2FLOW_FN F global_x() const { return x * frame.cosine - y * frame.sine; }
  O2FLOW_FN F global_y() const { return x * frame.sine + y * frame.cosine; }
};

struct Chamber {
  Span<const RowGeometry> rows;  // Of one sector.
  Span<const SectorFrame> frames;
  Correction correction;
  float cm_per_bin, time_offset;
  float curvature_per_q2pt;  // 0 without a field.

  O2FLOW_FN bool has_field() const { return curvature_per_q2pt != 0.f; }

  template <class F>
  O2FLOW_FN F inverse_momentum2(F k, F slope) const {
    return (has_field() ? square(k * (1.f / curvature_per_q2pt)) : F(square(kSoftQ2pt))) *
           reciprocal(1.f + slope * slope);
  }

  // The collision's time, in bins, for which a cluster of this time has not drifted.
  template <class I>
  O2FLOW_FN auto latest_collision(I time) const {
    return to_float(time) * (1.f / kStepsPerUnit) - time_offset;
  }

  // The time and the pad are as a cluster holds them.
  template <class I, class F>
  O2FLOW_FN SpacePoint<F> place(I sector_row, I time, I pad, F collision_time) const {
    SpacePoint<F> point;
    point.row = load(rows.data, row_of(sector_row)), point.frame = load(frames.data, sector_of(sector_row));
    point.drift = (latest_collision(time) - collision_time) * cm_per_bin;
    point.x = point.row.x, point.z = point.frame.side * (kDriftLength - point.drift);
    point.y = point.frame.side * (to_float(pad) * (1.f / kStepsPerUnit) - point.row.middle_pad) * point.row.pad_width;
    if (correction.is_present()) {
      const track::VectorOf<F> shift = correction.at<F>(sector_row, point.y, point.drift);
      point.x += shift.x, point.y += shift.y, point.z += shift.z;
    }
    return point;
  }
};

// A cluster's errors grow as its charge falls, since it has fewer electrons. This is the root of that growth.
O2FLOW_FN Floats faintness_of(Ints q_max) { return rough_inverse_root(at_least(to_float(q_max), 3.5f) * 0.05f); }

struct Variances {
  Floats y, z;
};

// The errors of the clusters that one track may have in one row. The three terms, and their sizes, are O2's: the pads'
// own, the track's angles, and diffusion.
struct ErrorModel {
  Variances of_track, per_faintness2;
  Mask is_long;  // The passage gives several clusters, each of which lies anywhere across the row.

  // The slopes are dy/dx and dz/dx. The faintness is the mean of the track's clusters.
  O2FLOW_FN ErrorModel(Floats pitch, Floats slope_y, Floats slope_z, Floats drift, Floats faintness)
      : is_long(pitch * at_least(magnitude(slope_y), magnitude(slope_z)) > kLongestCluster) {
    const Floats angular = pitch * (square(0.24f) * faintness * faintness + where(is_long, 0.07f * pitch, 0.f));
    const Floats diffusion = drift * reciprocal(kDriftLength * pitch);
    of_track = {square(0.06f) + angular * slope_y * slope_y, square(0.06f) + angular * slope_z * slope_z};
    per_faintness2 = {square(0.12f) * diffusion, square(0.15f) * diffusion};
  }

  O2FLOW_FN Variances of(Floats faintness, Mask is_split, Mask is_edge, Mask is_single) const {
    constexpr float kSplit = 0.03f, kSingle = 0.015f, kEdge = 0.05f;  // cm²
    const Floats extra = where(is_split, Floats(kSplit), 0.f) + where(is_single, Floats(kSingle), 0.f);
    return {of_track.y + per_faintness2.y * square(faintness) + extra + where(is_edge, Floats(kEdge), 0.f),
            of_track.z + per_faintness2.z * square(faintness) + extra};
  }
};

}  // namespace tpc
