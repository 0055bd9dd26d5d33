// Gives each segment a time, and with that each of its clusters a place, its errors, and its charge per length.
#pragma once

#include "tpc/tracking/segments.h"

namespace tpc {

constexpr float kErrorStep = 1e-3f;  // cm
constexpr int kErrorBits = 13;
constexpr float kChargeStep = 0.125f;  // Of dE/dx.
constexpr int kChargeBits = 15;

template <class F>
struct alignas(16) alignas(F) FitPointOf {
  F x, y, z;
  F errors_and_sector;  // Its bits, from the lowest: the errors in the sector's y and in z, and the sector.
};

// The segments that are fitted together. Their hits follow each other in the list, and so do their points.
struct Batch {
  int first_segment, first_hit;
  Span<int> segment_of;
  Span<FitPointOf<float>> points;
  Span<u32> charges;  // qTot's in the lower half and qMax's in the upper, or 0 if they cannot be trusted.
};

struct PlacedCluster {
  float x, y, z;
  float drift;  // As measured.
};

O2FLOW_FN float time_of(const Chamber& chamber, const Cluster& cluster) {
  return float(cluster.time()) * (1.f / kStepsPerUnit) - chamber.time_offset;
}

O2FLOW_FN PlacedCluster place(const Chamber& chamber, int sector_row, const Cluster& cluster, float time0) {
  const RowGeometry pads = chamber.rows[sector_row % kRowsPerSector];
  const SectorFrame frame = chamber.frames[sector_row / kRowsPerSector];
  const float drift = (time_of(chamber, cluster) - time0) * chamber.cm_per_bin;
  float x = pads.x, z = frame.side * (kDriftLength - drift);
  float y = frame.side * pads.pad_width * (float(cluster.pad()) * (1.f / kStepsPerUnit) - pads.middle_pad);
  if (chamber.correction.is_present()) {
    const track::VectorOf<float> shift = chamber.correction.at<float>(sector_row, y, drift);
    x += shift.x, y += shift.y, z += shift.z;
  }
  return {x * frame.cosine - y * frame.sine, x * frame.sine + y * frame.cosine, z, drift};
}

O2FLOW_FN track::Helix<float> helix_through(const PlacedCluster (&at)[3], bool has_field) {
  const float chords[2] = {bounded_root(square(at[1].x - at[0].x) + square(at[1].y - at[0].y)),
                           bounded_root(square(at[2].x - at[1].x) + square(at[2].y - at[1].y))};
  const float bend = track::curvature_through(at[0].x, at[0].y, at[1].x, at[1].y, at[2].x, at[2].y);
  const float k = has_field && magnitude(bend) < 1.f ? bend : 0.f;
  track::Helix<float> helix = track::helix_between(at[0].x, at[0].y, at[0].z, at[1].x, at[1].y, at[1].z, k);
  helix.slope = (at[2].z - at[0].z) / (track::arc_over_chord(chords[0], k) + track::arc_over_chord(chords[1], k));
  return helix;
}

// The angle from 0 to 2π by which a helix turns on its way to the point of its circle that is nearest to (x, y).
O2FLOW_FN float turn_to(const track::Helix<float>& helix, float x, float y) {
  const float dx = x - helix.x, dy = y - helix.y;
  const float along = dx * helix.ux + dy * helix.uy, left = dy * helix.ux - dx * helix.uy;
  return 2.f * kPi * turns_of(1.f - helix.k * left, magnitude(helix.k) * along);
}

// The time that lets it meet the beam line at z = 0, as far as its clusters stay in the drift volume. One that does not
// point at the beam gets the middle of that range.
O2FLOW_KERNEL(guide_segments, int item, const Chamber& chamber, const ClusterRows& rows, const Segments& segments,
              const Batch& batch, Span<int> lengths) {
  constexpr float kFarthestFromBeam = 40.f, kDriftTolerance = 0.5f;  // cm
  Segment& segment = segments.list[batch.first_segment + item];
  Track& track = segments.tracks[batch.first_segment + item];
  const int first = segment.first, count = segment.count;
  int sides = 0;
  for (int index = first; index < first + count; ++index) {
    batch.segment_of[index - batch.first_hit] = batch.first_segment + item;
    sides |= segments.rows[index] < kRows / 2 ? kSideA : kSideC;
  }
  lengths[item] = kMostClusters - count;

  int row[3];
  Cluster cluster[3];
  O2FLOW_UNROLL
  for (int point = 0; point < 3; ++point) {
    const int index = first + point * (count - 1) / 2;
    row[point] = segments.rows[index], cluster[point] = rows.at(row[point], segments.hits[index]);
  }
  const float side = side_of(row[0] / kRowsPerSector), bins_per_cm = 1.f / chamber.cm_per_bin;
  const bool crosses = sides == (kSideA | kSideC);
  const float times[2] = {time_of(chamber, cluster[0]), time_of(chamber, cluster[2])};
  float time0 = crosses ? segment.crossing_time : at_most(times[0], times[1]) - 0.5f * kDriftLength * bins_per_cm;
  float earliest = time0, latest = time0;
  const int rounds = crosses ? 0 : chamber.correction.is_present() ? 3 : 1;
  for (int round = 0;; ++round) {
    PlacedCluster at[3];
    O2FLOW_UNROLL
    for (int point = 0; point < 3; ++point) at[point] = place(chamber, row[point], cluster[point], time0);
    const track::Helix<float> helix = helix_through(at, chamber.curvature_per_q2pt != 0.f);
    segment.guide = helix;
    if (round == rounds) break;
    latest = at_most(times[0], times[1]);
    earliest = at_most(time0 - at_most(side * at[0].z, side * at[2].z) * bins_per_cm, latest);
    const track::Arc<float> to_beam = helix.arc_to(0.f, 0.f);
    const float pointing = time0 - side * (helix.z + helix.slope * to_beam.length) * bins_per_cm;
    time0 =
        clamped(magnitude(to_beam.miss) < kFarthestFromBeam ? pointing : 0.5f * (earliest + latest), earliest, latest);
  }
  track.time0 = time0;
  track.time_later = latest - time0 + kDriftTolerance * bins_per_cm;
  track.time_earlier = time0 - earliest + kDriftTolerance * bins_per_cm;
  track.sides = sides;
  track.legs = 1;
}

O2FLOW_KERNEL(place_points, int item, const Chamber& chamber, const ClusterRows& rows, const Segments& segments,
              const Batch& batch) {
  // The truncated mean of qTot is 73 per cm at the minimum, where analyses want 50.
  constexpr float kChargeScale = 50.f / 73.f / kChargeStep;
  const int own = batch.segment_of[item], sector_row = segments.rows[batch.first_hit + item];
  const int sector = sector_row / kRowsPerSector;
  const Cluster cluster = rows.at(sector_row, segments.hits[batch.first_hit + item]);
  const PlacedCluster at = place(chamber, sector_row, cluster, segments.tracks[own].time0);

  const Segment& segment = segments.list[own];
  const track::Helix<float> guide = segment.guide;
  const SectorFrame frame = chamber.frames[sector];
  const RowGeometry pads = chamber.rows[sector_row % kRowsPerSector];
  const float ux = guide.ux - guide.k * (at.y - guide.y), uy = guide.uy + guide.k * (at.x - guide.x);
  const float inverse_run = 1.f / at_least(magnitude(ux * frame.cosine + uy * frame.sine), 0.1f);
  const float slope_y = (uy * frame.cosine - ux * frame.sine) * inverse_run, slope_z = guide.slope * inverse_run;
  const float drift = clamped(at.drift, 0.f, kDriftLength), faintness = faintness_of(cluster.q_max());
  const int flags = cluster.flags();
  const ErrorModel errors(pads.pitch, slope_y, slope_z, drift, segment.faintness);
  const Variances variances = errors.of(faintness, flags & kSplitFlags, flags & kEdgeFlag, flags & kSingleFlag);
  const auto packed_error = [](float variance) {
    return u32(at_most(bounded_root(variance) * (1.f / kErrorStep) + 0.5f, float((1 << kErrorBits) - 1)));
  };
  const u32 errors_and_sector =
      packed_error(variances.y) | packed_error(variances.z) << kErrorBits | sector << 2 * kErrorBits;
  batch.points[item] = {at.x, at.y, at.z, float_of(errors_and_sector)};

  // qMax is the share of one pad and time bin, of a cloud that diffusion and the track's slopes have widened.
  const float across = square(pads.pitch) * (1.f / 12),
              scale = kChargeScale / (pads.pitch * bounded_root(1.f + square(slope_y) + square(slope_z)));
  const float pads2 = (square(0.0209f) * drift + across * square(slope_y)) / square(pads.pad_width) + 0.17f;
  const float bins2 = (square(0.0221f) * drift + across * square(slope_z)) / square(chamber.cm_per_bin) + 0.33f;
  const auto packed_charge = [&](float charge) {
    return u32(clamped(charge * scale + 0.5f, 1.f, float((1 << kChargeBits) - 1)));
  };
  const float peak = 2.f * kPi * bounded_root(pads2 * bins2) * float(cluster.q_max());
  const bool is_whole =
      !(flags & int(TUNE(26, 4.f))) && pads.pitch * at_least(magnitude(slope_y), magnitude(slope_z)) < kLongestCluster;
  batch.charges[item] = is_whole ? packed_charge(float(cluster.q_tot())) | packed_charge(peak) << 16 : 0;
}

}  // namespace tpc
