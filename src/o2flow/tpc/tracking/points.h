// Gives each segment a time, and with that each of its clusters a place, its errors, and its charge per length.
#pragma once

#include "tpc/tracking/segments.h"

namespace tpc {

constexpr float kErrorStep = 1e-3f;  // cm
constexpr int kErrorBits = 13;
constexpr float kChargeStep = 0.25f;  // Of dE/dx.
// A point's charges have qTot's in the lower half and qMax's in the upper. Above the first lies the chamber, and above
// the second whether the one row before has no cluster. They are 0 if the cluster's charge cannot be trusted.
constexpr int kChargeBits = 14, kHoleBit = 30;

// Segments are sorted by length in blocks of so many, whose points lie together, and whose counters no other shares.
constexpr int kSortedTogether = 4096;

template <class F>
struct alignas(16) alignas(F) FitPointOf {
  F x, y, z;
  F errors_and_sector;  // Its bits, from the lowest: the errors in the sector's y and in z, and the sector.
};

// The segments that are fitted together. Their hits follow each other in the list, and so do their points.
struct Batch {
  int first_segment, first_hit;
  Span<FitPointOf<float>> points;
  Span<int> charges;
};

O2FLOW_FN track::Helix<float> helix_through(const track::VectorOf<float> (&at)[3], bool has_field) {
  const float chords[2] = {bounded_root(square(at[1].x - at[0].x) + square(at[1].y - at[0].y)),
                           bounded_root(square(at[2].x - at[1].x) + square(at[2].y - at[1].y))};
  const float bend = track::curvature_through(at[0].x, at[0].y, at[1].x, at[1].y, at[2].x, at[2].y);
  const float k = has_field && magnitude(bend) < 1.f ? bend : 0.f;
  track::Helix<float> helix = track::helix_between(at[0].x, at[0].y, at[0].z, at[1].x, at[1].y, at[1].z, k);
  helix.slope = (at[2].z - at[0].z) / (track::arc_over_chord(chords[0], k) + track::arc_over_chord(chords[1], k));
  return helix;
}

// The time that lets it meet the beam line at z = 0, as far as its clusters stay in the drift volume. One that does not
// point at the beam gets the middle of that range.
O2FLOW_KERNEL(guide_segments, int item, const Chamber& chamber, const ClusterRows& rows, const Segments& segments,
              const Batch& batch, Span<int> length_keys) {
  constexpr float kFarthestFromBeam = 40.f, kDriftTolerance = 0.5f;  // cm
  Segment& segment = segments.list[batch.first_segment + item];
  Track& track = segments.tracks[batch.first_segment + item];
  const int first = segment.first, count = segment.count;
  length_keys[item] = item / kSortedTogether * kMostClusters + (kMostClusters - count);

  int row[3];
  Cluster cluster[3];
  O2FLOW_UNROLL
  for (int point = 0; point < 3; ++point) {
    const int index = first + point * (count - 1) / 2;
    row[point] = segments.row_of_hit(index), cluster[point] = rows.at(segments.addresses[index]);
  }
  const float side = side_of(row[0] / kRowsPerSector), bins_per_cm = 1.f / chamber.cm_per_bin;
  const bool crosses = segment.sides == (kSideA | kSideC);
  const float times[2] = {chamber.latest_collision(int(cluster[0].time())),
                          chamber.latest_collision(int(cluster[2].time()))};
  float time0 = crosses ? segment.crossing_time : at_most(times[0], times[1]) - 0.5f * kDriftLength * bins_per_cm;
  float earliest = time0, latest = time0;
  const int rounds = crosses ? 0 : chamber.correction.is_present() ? 3 : 1;
  for (int round = 0;; ++round) {
    track::VectorOf<float> at[3];
    O2FLOW_UNROLL
    for (int point = 0; point < 3; ++point) {
      const SpacePoint<float> own =
          chamber.place(row[point], int(cluster[point].time()), int(cluster[point].pad()), time0);
      at[point] = {own.global_x(), own.global_y(), own.z};
    }
    const track::Helix<float> helix = helix_through(at, chamber.has_field());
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
  track.sides = segment.sides;
  track.legs = 1;
}

// How a track passes a row: dy/dx and dz/dx.
struct Slopes {
  Floats y, z;

  O2FLOW_FN Slopes(const track::Helix<float>& guide, const SpacePoint<Floats>& at) {
    const Floats ux = guide.ux - guide.k * (at.global_y() - guide.y),
                 uy = guide.uy + guide.k * (at.global_x() - guide.x);
    const Floats inverse_run = reciprocal(at_least(magnitude(ux * at.frame.cosine + uy * at.frame.sine), 0.1f));
    y = (uy * at.frame.cosine - ux * at.frame.sine) * inverse_run, z = guide.slope * inverse_run;
  }
};

// qMax is the share of one pad and time bin, of a cloud that diffusion and the track's slopes have widened.
O2FLOW_FN Ints charges_per_length(const Chamber& chamber, Ints charges, const RowGeometryOf<Floats>& row, Slopes slopes,
                                  Floats drift) {
  constexpr float kScale = 50.f / 73.f / kChargeStep;  // qTot gives 73 per cm at the minimum, where analyses want 50.
  const Floats across = square(row.pitch) * (1.f / 12);
  const Floats pads2 =
      (square(0.0209f) * drift + across * square(slopes.y)) * reciprocal(square(row.pad_width)) + 0.17f;
  const Floats bins2 =
      (square(0.0221f) * drift + across * square(slopes.z)) * (1.f / square(chamber.cm_per_bin)) + 0.33f;
  const Floats scale = kScale * reciprocal(row.pitch * bounded_root(1.f + square(slopes.y) + square(slopes.z)));
  const auto packed = [&](Floats charge) {
    return to_int(clamped(charge * scale + 0.5f, 1.f, float((1 << kChargeBits) - 1)));
  };
  return packed(to_float(charges >> 16 & 0xffff)) |
         packed(2.f * kPi * rough_root(pads2 * bins2) * to_float(charges & 0xffff)) << 16;
}

O2FLOW_KERNEL_ON_LANES(place_points, Run run, const Chamber& chamber, const ClusterRows& rows, const HitTable& table,
                       const Segments& segments, const Batch& batch) {
  constexpr float kMergingVariance = 0.04f;       // In cm², for one cluster per cm².
  constexpr float kBinsPerFlight = 1.f / 5984.f;  // For each cm at the speed of light.
  for_each_track(run, [&](int item) {
    const Segment segment = segments.list[batch.first_segment + item];
    const float time0 = segments.tracks[batch.first_segment + item].time0;
    O2FLOW_KEEP_LOOP
    for (Run left{segment.first, segment.first + segment.count}; left.first < left.end; left.first += lane_count()) {
      const Ints place = at_most(left.first + lane_numbers(), left.end - 1),
                 address = gather(segments.addresses.data, place);
      const Ints sector_row = row_at(address), index = index_at(address, rows.first_cluster);
      const Ints time_flags = rows.word_of(index, &Cluster::time_flags),
                 charges = rows.word_of(index, &Cluster::charges);
      const Ints pad = rows.word_of(index, &Cluster::pad_widths) & kPadMask, flags = time_flags >> kTimeBits;
      SpacePoint<Floats> at = chamber.place(sector_row, time_flags & kTimeMask, pad, Floats(time0));
      at.z += at.frame.side * (kBinsPerFlight * chamber.cm_per_bin) * rough_root(at.x * at.x + at.z * at.z);

      const Slopes slopes(segment.guide, at);
      const Floats drift = clamped(at.drift, 0.f, kDriftLength);
      const ErrorModel errors(at.row.pitch, slopes.y, slopes.z, drift, segment.faintness);
      const Variances variances = errors.of(faintness_of(charges & 0xffff), (flags & kSplitFlags) != 0,
                                            (flags & kEdgeFlag) != 0, (flags & kSingleFlag) != 0);
      // Where a row is crowded, more clusters have merged with another.
      const Ints ticks = (time_flags & kTimeMask) >> kTickShift;
      const Floats merging = kMergingVariance * exponential(table.crowding_at(sector_row, ticks));
      const auto packed = [&](Floats variance) {
        return to_int(
            clamped(rough_root(variance + merging) * (1.f / kErrorStep) + 0.5f, 1.f, float((1 << kErrorBits) - 1)));
      };
      const Ints errors_and_sector =
          packed(variances.y) | packed(variances.z) << kErrorBits | sector_of(sector_row) << 2 * kErrorBits;
      const Run points{left.first - batch.first_hit, left.end - batch.first_hit};
      store_records(batch.points.data, points,
                    FitPointOf<Floats>{at.global_x(), at.global_y(), at.z, float_of(errors_and_sector)});

      const Ints row = row_of(sector_row), part = to_int(row >= 63) + to_int(row >= 97) + to_int(row >= 127);
      const Mask follows_hole =
          row_at(gather(segments.addresses.data, at_least(place - 1, segment.first))) == sector_row - 2 &&
          !HitTable::is_dead(table.crowding_at(at_least(sector_row - 1, 0), ticks));
      const Ints measured = charges_per_length(chamber, charges, at.row, slopes, drift) | part << kChargeBits |
                            to_int(follows_hole) << kHoleBit;
      store_items(batch.charges.data, points,
                  where((flags & (kSplitFlags | kEdgeFlag)) != 0 || errors.is_long, Ints(0), measured));
    }
  });
}

}  // namespace tpc
