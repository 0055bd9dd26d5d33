// The calls on arrays of states (propagator.py). A row that has a failure already is left alone.
#pragma once

#include "track/kernels/propagator.h"

namespace track {

// In the frame turned by alpha. A y that is NaN stands for no measurement.
template <class F>
struct MeasuredOf {
  F alpha, x, y, z, variance_y, variance_z;
};

struct FitQuality {
  float chi2;
};

// Unlike gather, for records of any number of floats.
template <template <class> class Record>
O2FLOW_FN Record<Floats> load(Span<const Record<float>> records, Ints index) {
  constexpr int kWords = sizeof(Record<float>) / sizeof(float);
  Record<Floats> record;
  O2FLOW_UNROLL
  for (int word = 0; word < kWords; ++word) {
    reinterpret_cast<Floats*>(&record)[word] =
        gather(reinterpret_cast<const float*>(records.data), kWords * index + word);
  }
  return record;
}

// Through the filter's place, with its normal along (x, y).
O2FLOW_FN Plane plane_facing(const Filter& filter, Doubles x, Doubles y) {
  const Floats turns = turns_of(to_float(x), to_float(y)), rough = 2.f * kPi * where(turns > 0.5f, turns - 1.f, turns);
  const Direction<Doubles> normal = direction_of(to_double(rough));
  const Doubles rest = (y * normal.cosine - x * normal.sine) / (x * normal.cosine + y * normal.sine);
  return Plane::through(filter.helix.x, filter.helix.y, to_float(to_double(rough) + rest));
}

struct Batch {
  Propagator propagator;
  Span<const State> starts;
  Span<State> ends;
  Span<int> failures;

  // move(is_real, row, filter, outcome) returns the plane on which the track ends.
  template <class Move>
  O2FLOW_FN void for_each(Run run, Move move) const {
    for_each_item(run, [&](Mask is_real, Ints row) {
      StateOf<Floats> state = load(starts, row);
      Filter filter(state, propagator.curvature_per_q2pt);
      Outcome outcome{gather(failures.data, row)};
      const Plane end = move(is_real, row, filter, outcome);
      outcome.fail(!filter.finish(end, propagator.curvature_per_q2pt, false, state), kTurnsBack);
      O2FLOW_UNROLL
      for (int i = 0; i < 5; ++i) outcome.fail(!(filter.cov(i, i) >= 0.), kBadCovariance);
      each_lane(is_real, [&](Own own) { ends[own(row)] = own(state), failures[own(row)] = own(outcome.failure); });
    });
  }
};

O2FLOW_KERNEL_ON_LANES(propagate_to_planes, Run run, const Batch& batch, Span<const float> x, Span<const float> alpha) {
  batch.for_each(run, [&](Mask is_real, Ints row, Filter& filter, Outcome& outcome) {
    const Plane plane = Plane::at(gather(x.data, row), 0.f, gather(alpha.data, row));
    batch.propagator.to_plane(plane, is_real, filter, outcome);
    return plane;
  });
}

O2FLOW_KERNEL_ON_LANES(propagate_to_radii, Run run, const Batch& batch, Span<const float> radii) {
  batch.for_each(run, [&](Mask is_real, Ints row, Filter& filter, Outcome& outcome) {
    batch.propagator.to_radius(to_double(gather(radii.data, row)), is_real, filter, outcome);
    return plane_facing(filter, filter.helix.x, filter.helix.y);
  });
}

O2FLOW_KERNEL_ON_LANES(propagate_to_points, Run run, const Batch& batch, Span<const PointOf<float>> points,
                       Span<ApproachOf<float>> approaches) {
  batch.for_each(run, [&](Mask is_real, Ints row, Filter& filter, Outcome& outcome) {
    const ApproachOf<Floats> approach = batch.propagator.to_point(load(points, row), is_real, filter, outcome);
    each_lane(is_real, [&](Own own) { approaches[own(row)] = own(approach); });
    return plane_facing(filter, filter.helix.ux, filter.helix.uy);
  });
}

O2FLOW_KERNEL_ON_LANES(fit_states, Run run, const Batch& batch, Span<const MeasuredOf<float>> measured, int per_track,
                       float max_chi2, Span<FitQuality> qualities) {
  batch.for_each(run, [&](Mask is_real, Ints row, Filter& filter, Outcome& outcome) {
    const StateOf<Floats> start = load(batch.starts, row);
    Floats x = start.x, alpha = start.alpha;
    for (int place = 0; place < per_track; ++place) {
      const MeasuredOf<Floats> point = load(measured, row * per_track + place);
      const Mask exists = is_real && point.y == point.y;
      const Measurement hit{Plane::at(point.x, point.y, point.alpha), to_double(point.z), to_double(point.variance_y),
                            to_double(point.variance_z)};
      batch.propagator.to_plane(hit, exists, filter, outcome);
      Doubles added = 0.;
      change_where<Doubles>(exists, filter, [&](Filter& own) { added = own.update(hit); });
      outcome.fail(exists && !(added >= 0.), kBadCovariance);
      outcome.fail(exists && added > max_chi2, kPointChi2);
      x = where(exists, point.x, x), alpha = where(exists, point.alpha, alpha);
    }
    each_lane(is_real, [&](Own own) { qualities[own(row)].chi2 = float(own(filter.chi2)); });
    return Plane::at(x, 0.f, alpha);
  });
}

O2FLOW_KERNEL_ON_LANES(look_up_field, Run run, const Field& field, Span<const VectorOf<float>> places,
                       Span<VectorOf<float>> values, Span<int> failures) {
  for_each_item(run, [&](Mask is_real, Ints row) {
    const VectorOf<Floats> place = load(places, row);
    VectorOf<Floats> value;
    Outcome outcome{gather(failures.data, row)};
    outcome.fail(!field.at(place.x, place.y, place.z, value), kOutsideField);
    each_lane(is_real, [&](Own own) { values[own(row)] = own(value), failures[own(row)] = own(outcome.failure); });
  });
}

}  // namespace track
