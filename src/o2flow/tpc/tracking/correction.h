// The correction of the TPC's distortions (correction.py): for each pad row, a grid of shifts over y and drift length.
#pragma once

#include "tpc/kernels/records.h"
#include "track/kernels/field.h"

namespace tpc {

// The grid's nodes are evenly spaced, from border to border of the sector and from 0 to this drift length. It lies past
// the central electrode, since distortions also lengthen the drift. Outside the grid, the shift is that of its border.
constexpr float kLongestMappedDrift = 260.f;

template <class F>
struct alignas(16) alignas(F) ShiftOf {
  F x, y, z, unused;
};

// For code that serves plain numbers and lanes alike.
template <class T>
O2FLOW_FN T load(const T* array, int index) {
  return array[index];
}

template <class T, class Index>
O2FLOW_FN auto load(const T* array, Index index) {
  return gather(array, index);
}

struct Correction {
  Span<const ShiftOf<float>> nodes;  // [row, across, along]
  Span<const float> cells_per_cm;    // [row]: across the row.
  int across, along;                 // The numbers of nodes, at least 2 each.

  O2FLOW_FN bool is_present() const { return nodes.size > 0; }

  // What to add to the measured local (x, y, z). `row` counts through all sectors, and y and the drift length are the
  // measured ones, of any value. The map must be present.
  template <class F>
  O2FLOW_FN track::VectorOf<F> at(IntLike<F> row, F y, F drift_length) const {
    const float last_across = float(across - 1), last_along = float(along - 1);
    const F u = clamped(y * load(cells_per_cm.data, row) + F(0.5f * last_across), F(0.f), F(last_across));
    const F v = clamped(drift_length * F(last_along * (1 / kLongestMappedDrift)), F(0.f), F(last_along));
    const IntLike<F> i = at_most(to_int(u), IntLike<F>(across - 2)), j = at_most(to_int(v), IntLike<F>(along - 2));
    const IntLike<F> first = (row * across + i) * along + j;
    const auto between = [](const ShiftOf<F>& a, const ShiftOf<F>& b, F share) {
      return ShiftOf<F>{a.x + (b.x - a.x) * share, a.y + (b.y - a.y) * share, a.z + (b.z - a.z) * share, 0.f};
    };
    const auto line = [&](IntLike<F> node) {
      return between(load(nodes.data, node), load(nodes.data, node + 1), v - to_float(j));
    };
    const ShiftOf<F> shift = between(line(first), line(first + along), u - to_float(i));
    return {shift.x, shift.y, shift.z};
  }
};

O2FLOW_KERNEL(scale_shifts, int item, Span<const ShiftOf<float>> nodes, Span<const ShiftOf<float>> changes, float scale,
              Span<ShiftOf<float>> scaled) {
  const ShiftOf<float> node = nodes[item], change = changes[item];
  scaled[item] = {node.x + scale * change.x, node.y + scale * change.y, node.z + scale * change.z, 0.f};
}

}  // namespace tpc
