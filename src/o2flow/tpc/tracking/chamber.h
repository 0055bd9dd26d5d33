// The TPC as the tracker sees it: its rows, its drift, and how well it measures a point. Units: cm, GeV, kG.
#pragma once

#include "compute/kernels/math.h"
#include "tpc/tracking/correction.h"
#include "tpc/tracking/records.h"

#ifndef TUNE
#define TUNE(number, value) (value)
#endif

namespace tpc {

constexpr float kHalfSectorTangent = 0.17632698f, kSectorCosine = 0.93969262f, kSectorSine = 0.34202014f;
constexpr int kSplitFlags = 3, kEdgeFlag = 4, kSingleFlag = 8;  // O2's, of a cluster.
// The gas: the variance of the angle that 1 cm gives at beta * p = 1 GeV, and its g/cm³.
constexpr float kGasScattering = 4.4e-9f, kGasDensity = 0.954e-3f;
constexpr float kPionMass = 0.13957f;
constexpr float kLongestCluster = 3.f;  // A longer passage over a row's pads gives several clusters.

struct alignas(16) RowGeometry {
  float x, pitch, pad_width;
  float middle_pad;  // Where y is 0.

  O2FLOW_FN float half_width() const { return (middle_pad + 0.5f) * pad_width; }
};

struct alignas(16) SectorFrame {
  float cosine, sine;
  float alpha, side;
};

O2FLOW_FN int chamber_of(int row) { return (row >= 63) + (row >= 97) + (row >= 127); }

// The sector so many further round on the same side, for steps from -18 up.
O2FLOW_FN int sector_beside(int sector, int steps) {
  return (sector + steps + kSectorsPerSide) % kSectorsPerSide + (sector < kSectorsPerSide ? 0 : kSectorsPerSide);
}

struct Chamber {
  Span<const RowGeometry> rows;  // Of one sector.
  Span<const SectorFrame> frames;
  Correction correction;
  float cm_per_bin, time_offset;
  float curvature_per_q2pt;  // 0 without a field.

  O2FLOW_FN float inverse_momentum2(float k, float slope) const {
    const float q2pt2 = curvature_per_q2pt != 0.f ? square(k / curvature_per_q2pt) : square(track::kQ2ptWithoutField);
    return q2pt2 / (1.f + slope * slope);
  }
};

// A cluster's errors grow as its charge falls, since it has fewer electrons. This is the root of that growth.
O2FLOW_FN float faintness_of(int q_max) { return square_root(20.f / at_least(float(q_max), 3.5f)); }

struct Variances {
  float y, z;
};

// O2's measured error model, for the clusters that one track may have in one row.
struct ErrorModel {
  Variances of_track, per_faintness2;

  // The slopes are dy/dx and dz/dx. The faintness is the mean of the track's clusters.
  O2FLOW_FN ErrorModel(float pitch, float slope_y, float slope_z, float drift, float faintness) {
    const float longest = pitch * at_least(magnitude(slope_y), magnitude(slope_z));
    // One of several in a row lies anywhere across it.
    const float angular = pitch * (0.0576f * faintness * faintness + (longest > kLongestCluster ? 0.07f * pitch : 0.f));
    const float diffusion = drift / (kDriftLength * pitch);
    of_track = {0.0036f + angular * slope_y * slope_y, 0.0036f + angular * slope_z * slope_z};
    per_faintness2 = {0.0144f * diffusion, 0.0225f * diffusion};
  }

  O2FLOW_FN Variances of(float faintness, bool is_split, bool is_edge, bool is_single) const {
    const float extra = (is_split ? TUNE(0, 0.03f) : 0.f) + (is_single ? 0.015f : 0.f),
                faintness2 = faintness * faintness;
    return {of_track.y + per_faintness2.y * faintness2 + extra + (is_edge ? 0.05f : 0.f),
            of_track.z + per_faintness2.z * faintness2 + extra};
  }
};

}  // namespace tpc
