// The histograms of clusters and tracks (filling.py).
#pragma once

#include "barrel/kernels/records.h"
#include "its/kernels/records.h"
#include "qc/kernels/histogram.h"

namespace qc {

constexpr float kStiffPt = 0.5f;

O2FLOW_FN Floats pseudorapidity(Floats tgl) {
  const Floats size = logarithm(magnitude(tgl) + bounded_root(1.f + tgl * tgl));
  return where(tgl < 0.f, -size, size);
}

// From 0 to below 2π, of a vector in the frame that is turned by alpha.
O2FLOW_FN Floats azimuth(Floats alpha, Floats x, Floats y) {
  const Floats turns = clamped(alpha * (0.5f / kPi) + 2.f + turns_of(x, y), 0.f, 8.f);
  return (turns - to_float(to_int(turns))) * (2.f * kPi);
}

O2FLOW_FN Floats log_of_pt(Floats q2pt) { return -logarithm(clamped(magnitude(q2pt), 1e-9f, 1e9f)); }

// Neighbours are mostly of one chip, and would wait for each other's counter. So several stretches take turns.
// The last count is that of all numbers that are no chip's.
O2FLOW_KERNEL(count_chips, int, Span<const u16> chips, Span<int> counts) {
  constexpr int kStretches = 8;
  const i64 length = chips.size / kStretches;
  const int last = int(counts.size) - 1;
  for (i64 step = 0; step < length; ++step) {
    O2FLOW_UNROLL
    for (int stretch = 0; stretch < kStretches; ++stretch) ++counts[at_most(int(chips[stretch * length + step]), last)];
  }
  for (i64 index = kStretches * length; index < chips.size; ++index) ++counts[at_most(int(chips[index]), last)];
}

O2FLOW_KERNEL_ON_LANES(count_momenta, Run run, Table<const track::State> states, const Histogram& pt,
                       const Histogram& q2pt, const Histogram& eta_phi) {
  for_each_item(run, [&](Mask is_real, Ints row) {
    const auto load = [&](float track::State::* member) {
      return load_items(states.column<const float>(states.offset_of(member)), {of_lane(row, 0), run.end});
    };
    const Floats snp = load(&track::State::snp), curvature = load(&track::State::q2pt);
    const Floats phi = azimuth(load(&track::State::alpha), bounded_root(1.f - snp * snp), snp);
    const Ints pt_cell = pt.x.bin(log_of_pt(curvature)), q2pt_cell = q2pt.x.bin(curvature);
    const Ints eta_phi_cell = eta_phi.cell_of(pseudorapidity(load(&track::State::tgl)), phi);
    each_lane(is_real, [&](Own own) {
      pt.cells[own(pt_cell)] += 1., q2pt.cells[own(q2pt_cell)] += 1., eta_phi.cells[own(eta_phi_cell)] += 1.;
    });
  });
}

// `patterns` has a cell for each set of layers.
O2FLOW_KERNEL_ON_LANES(count_fits, Run run, Span<const int> clusters, Span<const float> chi2s, const Axis& chi2,
                       Span<int> by_chi2, Span<int> patterns) {
  for_each_item(run, [&](Mask is_real, Ints row) {
    Ints pattern = 0, count = 0;
    O2FLOW_UNROLL
    for (int layer = 0; layer < kLayers; ++layer) {
      const Ints has = to_int(gather(clusters.data, row * kLayers + layer) >= 0);
      pattern += has << layer, count += has;
    }
    const Ints cell = chi2.bin(load_items(chi2s.data, {of_lane(row, 0), run.end}) / to_float(2 * count - 5));
    each_lane(is_real, [&](Own own) { ++by_chi2[own(cell)], ++patterns[own(pattern)]; });
  });
}

O2FLOW_KERNEL(count_cluster_sizes, int block, const Sample& sample, Span<const u64> sizes, const Histogram& by_layer) {
  const Run rows = sample.block(block);
  for (int row = rows.first; row < rows.end; ++row) {
    O2FLOW_UNROLL
    for (int layer = 0; layer < kLayers; ++layer) {
      const int pixels = at_most(int(sizes[row] >> 4 * layer & 15), by_layer.y.bins + 1);
      by_layer.cells[by_layer.cell(layer + 1, pixels)] += pixels ? 1. : 0.;
    }
  }
}

struct Impacts {
  Histogram dca_xy_pt, dca_z_pt, dca_xy_phi, dca_z_phi, dca_pull_xy, dca_pull_z;
};

// Of the tracks that have a collision, and a cluster on one of the two innermost layers.
O2FLOW_KERNEL(count_impacts, int block, const Sample& sample, Table<const barrel::Association> associations,
              Span<const int> clusters, const Impacts& histograms) {
  const Run rows = sample.block(block);
  for (int row = rows.first; row < rows.end; ++row) {
    const barrel::Association own = associations.load_row(row);
    const bool starts_inside = clusters[i64(row) * kLayers] >= 0 || clusters[i64(row) * kLayers + 1] >= 0;
    if (own.vertex < 0 || own.flags & barrel::kNoApproach || !starts_inside) continue;
    const float log_pt = logarithm(clamped(own.pt, 1e-9f, 1e9f));
    histograms.dca_xy_pt.fill(log_pt, own.dca_xy * kMicrons);
    histograms.dca_z_pt.fill(log_pt, own.dca_z * kMicrons);
    histograms.dca_pull_xy.fill(own.dca_xy / bounded_root(own.dca_cov[0]));
    histograms.dca_pull_z.fill(own.dca_z / bounded_root(own.dca_cov[2]));
    if (own.pt < kStiffPt) continue;
    histograms.dca_xy_phi.fill(own.phi, own.dca_xy * kMicrons);
    histograms.dca_z_phi.fill(own.phi, own.dca_z * kMicrons);
  }
}

}  // namespace qc
