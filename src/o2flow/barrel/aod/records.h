// The rows of AO2D's tables, without the columns that are constant for tracks of the ITS. Times are in ns.
#pragma once

#include "barrel/kernels/records.h"

namespace barrel {

constexpr double kCrossingNanoseconds = 1000 / 40.0789;

// O2's bits of a track's flags. The top four hold the mass hypothesis.
constexpr u32 kTimeIsRange = 1, kAodContributor = 2, kOrphan = 4, kFittedAsPion = 536870912;

struct AodCollision {
  int crossing;  // The one nearest to its time, from the timeframe's start.
  float x, y, z;
  float cov[6];
  float chi2;
  int contributors;
  float time, time_error;  // From that crossing.
};

// Those without a collision come first, then each collision's. Within each group they keep their order.
struct AodTrack {
  int collision;  // -1 for none.
  float x, alpha, y, z, snp, tgl, q2pt;
  float sigma[5];
  u32 flags, its_cluster_sizes;
  float its_chi2_per_cluster;
  float time, time_range;  // From its collision's crossing or, without one, from the timeframe's start.
  int row;                 // Among the tracks that came in.
  float dca_xy, dca_z, dca_cov[3], pt, eta, phi;
  u8 correlations[10];  // Signed, in 128ths. The lower triangle by rows, without its diagonal.
  u8 association_flags;
};

}  // namespace barrel
