// What goes into and comes out of vertexing. Units: cm, GeV, kG, rad, and µs from the timeframe's start.
#pragma once

#include "compute/kernels/table.h"
#include "track/kernels/state.h"

namespace barrel {

// What is known of a track beside its state.
struct TrackInfo {
  float time, time_range;  // Its collision lies within so much of this time.
  int frame;               // Of the ITS.
  int its_layers;          // A bit for each that has a cluster.
  u32 its_cluster_sizes;   // 4 bits for each of the first 8 layers.
  float its_chi2;
};

// The tracks of a timeframe, in order of their frame. A state lies at the innermost cluster.
struct Tracks {
  Table<const track::State> states;
  Table<const TrackInfo> info;
  Span<const int> frame_starts;  // With one more for the end.
};

// The luminous region, seen along z.
struct Beam {
  float x, y, variance_x, variance_y;
};

struct PrimaryVertex {
  float x, y, z;
  float cov[6];  // The lower triangle by rows: xx, yx, yy, zx, zy, zz.
  float time, time_error, chi2;
  int frame, contributors;
};

// The flags of an Association.
constexpr int kContributor = 1;  // It is in its vertex's fit.
constexpr int kAmbiguous = 2;    // It has no vertex, or only one that is less than 90% certain.
constexpr int kNoApproach = 4;   // It cannot be followed to the beam. Its DCA is NaN, and its momentum its state's.

// A track's collision, and how it passes that. Without one, it is how it passes the beam, and dca_z is its z.
struct Association {
  int vertex;  // -1 for none.
  int flags;
  float dca_xy, dca_z;  // To the vertex as fitted without this track. The first has O2's sign.
  float dca_cov[3];     // xy·xy, z·xy, z·z, with the vertex's own errors.
  float pt, eta, phi;   // There, inside the beam pipe. phi is from 0 to 2π. Without a field, pt is NaN.
};

// The vertices are in order of frame, and within one of time and then z.
struct Collisions {
  Table<const PrimaryVertex> vertices;
  Span<const int> frame_starts;
  Table<const Association> associations;  // One for each track.
  Span<const Beam> beam;                  // Just one.
};

}  // namespace barrel
