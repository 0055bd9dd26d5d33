// What comes out of TPC tracking. Units: cm, GeV, kG, rad, and time bins from the timeframe's start.
#pragma once

#include "compute/kernels/table.h"
#include "tpc/kernels/records.h"
#include "track/kernels/state.h"

namespace tpc {

constexpr int kChambers = 4;           // From the inside out. dE/dx is given for each, and then for all.
constexpr int kSideA = 1, kSideC = 2;  // The flags of Track::sides.

// Truncated means of the charge per length, in which a minimum-ionising particle has about 50.
struct Ionisation {
  float total[5], peak[5];  // Of qTot and of qMax: IROC, OROC1, OROC2, OROC3, all. 0 with too few clusters.
  u32 clusters;             // A byte for each chamber, the innermost lowest: the clusters that have counted,
  u32 rows;                 // and those with the rows that were crossed without one.
};

// The states hold for a collision at time0, and look the way from the first cluster to the last.
struct Track {
  track::State inner, outer;       // At the first cluster and at the last, in the frames of their sectors.
  float time0;                     // The collision's time, without the electronics' offset.
  float time_later, time_earlier;  // How far it may be from that, with all clusters still in the drift volume.
  float chi2;
  int first_cluster, clusters;  // Its part of the list of clusters.
  int sides;
  int hypothesis;  // The particle that the fit has assumed, by O2's numbers (track/state.py).
  int legs;        // More than 1 for a looper. The states and the clusters are those of its first leg.
  Ionisation dedx;
};

}  // namespace tpc
