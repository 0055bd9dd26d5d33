// Finds the dead parts of the layers: rectangles of empty cells that are too large to be empty by chance. Only
// whether a cell has a hit counts, so that clumps and repeats of clusters prove nothing.
#pragma once

#include "its/kernels/hit_table.h"

namespace its {

constexpr float kDeadEvidence = 24.f;    // The hits that a rectangle would hold if it lived.
constexpr float kStrayRatio = 16.f;      // A layer with so many times fewer hits than another has only strays.
constexpr float kBlindShare = 0.15f;     // Of the particles, which the first three layers lose together.
constexpr float kDepletedShare = 0.75f;  // Of the hits on the fullest inner layer, at which another lacks some.
constexpr float kRateOfStrays = 0.5f;    // A layer of strays should have this share of the fullest layer's rate.

// It does not depend on how the frames are sliced.
struct Occupancy {
  int inner_hits[kVertexerLayers];
  u8 has_hit[kCoverageCells];
};

// Takes the frames that begin among the first so many hits.
O2FLOW_KERNEL(mark_occupied_cells, Team team, const HitTable& table, const Model& model, int hits,
              Span<Occupancy> occupancy) {
  const int frame = team.item / model.n_layers, number = team.item % model.n_layers;
  if (table.hits_before(frame) >= hits) return;
  Occupancy& seen = occupancy[0];
  const Layer& layer = model.layers[number];
  const Run all{table.first_hit(table.grid(frame, number)), table.end_hit(table.grid(frame, number))};
  const float per_cm = 1.f / (layer.z_max - layer.z_min);
  for_each_item(team.share(all), [&](Mask, Ints index) {
    const Hits hit = table.hit(index);
    const Ints cell = Coverage::cell(number, (hit.z - layer.z_min) * per_cm, turns_of(hit.x, hit.y));
    // Threads would fight over a line that all write.
    each_lane(gather(seen.has_hit, cell) == 0, [&](Own own) { seen.has_hit[own(cell)] = 1; });
  });
  if (team.rank() == 0 && number < kVertexerLayers) atomic_add(seen.inner_hits[number], all.end - all.first);
}

O2FLOW_FN u64 rotated(u64 bits, int by) { return bits << by | bits >> (64 - by); }

// The set bits that lie in a stretch of at least `length`, round the circle.
O2FLOW_FN u64 long_stretches(u64 bits, int length) {
  for (int done = 1; done < length && bits; done += at_most(done, length - done)) {
    bits &= rotated(bits, at_most(done, length - done));
  }
  for (int done = 1; done < length && bits; done += at_most(done, length - done)) {
    bits |= rotated(bits, 64 - at_most(done, length - done));
  }
  return bits;
}

struct CoverageRows {
  u64 empty[kMaxLayers][kCoverageRows], dead[kMaxLayers][kCoverageRows];
  float own_rate[kMaxLayers][kCoverageRows], rate[kMaxLayers][kCoverageRows];  // Hits per cell.

  O2FLOW_FN void count(int layer, int row, const Occupancy& seen) {
    const u8* has_hit = seen.has_hit + (layer * kCoverageRows + row) * kCoverageColumns;
    u64 bits = 0;
    for (int column = 0; column < kCoverageColumns; ++column) bits |= u64(!has_hit[column]) << column;
    empty[layer][row] = bits;
    own_rate[layer][row] = ~bits ? logarithm((kCoverageColumns + 1.f) / float(count_bits(bits) + 1)) : 0.f;
  }

  O2FLOW_FN float total_rate(int layer) const {
    float sum = 0.f;
    for (const float one : own_rate[layer]) sum += one;
    return sum;
  }

  // An empty row goes by the layer's other rows, and a layer of strays by the other layers. Those may hold noise alone,
  // which follows the area.
  O2FLOW_FN void set_rates(int layer, const Model& model) {
    const auto area = [&](const Layer& of) { return of.radius * (of.z_max - of.z_min); };
    float elsewhere = 0.f;
    for (int other = 0; other < model.n_layers; ++other) {
      const float share = at_most(area(model.layers[layer]) / area(model.layers[other]), 1.f);
      elsewhere = at_least(elsewhere, share * total_rate(other));
    }
    int live_rows = 0;
    for (const u64 bits : empty[layer]) live_rows += ~bits != 0;
    const float own = total_rate(layer), usual = live_rows ? own / float(live_rows) : kDeadEvidence;
    const float least = elsewhere > kStrayRatio * own ? kRateOfStrays * elsewhere / kCoverageRows : 0.f;
    for (int row = 0; row < kCoverageRows; ++row) {
      rate[layer][row] = at_least(~empty[layer][row] ? own_rate[layer][row] : usual, least);
    }
  }

  O2FLOW_FN void judge(int layer, int row) {
    u64 found = 0, down_to_low = ~0ull;
    float below = 0.f;
    for (int low = row; low >= 0 && (down_to_low &= empty[layer][low]) & ~found; --low) {
      u64 columns = down_to_low;
      float per_column = below;
      for (int high = row; high < kCoverageRows && (columns &= empty[layer][high]) & ~found; ++high) {
        per_column += rate[layer][high];
        const float length = kDeadEvidence / per_column;
        if (length < kCoverageColumns) found |= long_stretches(columns, int(length) + 1);
      }
      if (low > 0) below += rate[layer][low - 1];
    }
    dead[layer][row] = found;
  }

  // A row without any hit may just lie beyond the particles' reach, unless its layer lacks hits in all.
  O2FLOW_FN bool is_blind(const Occupancy& seen) const {
    const int most_hits = at_least(seen.inner_hits[0], at_least(seen.inner_hits[1], seen.inner_hits[2]));
    float lost = 0.f;
    for (int layer = 0; layer < kVertexerLayers; ++layer) {
      const bool is_depleted = float(seen.inner_hits[layer]) <= kDepletedShare * float(most_hits);
      float all = 1e-6f, in_dead = 0.f;
      for (int row = 0; row < kCoverageRows; ++row) {
        const float weight = is_depleted ? rate[layer][row] : own_rate[layer][row];
        all += weight * kCoverageColumns, in_dead += weight * float(count_bits(dead[layer][row]));
      }
      lost += in_dead / all;
    }
    return lost > kBlindShare;
  }
};

O2FLOW_KERNEL(find_dead_parts, Team team, Span<const Occupancy> occupancy, const Model& model,
              Span<Coverage> coverages) {
  O2FLOW_TEAM_LOCAL CoverageRows rows;
  const auto each_row = [&](auto work) {
    for (int place = team.rank(); place < model.n_layers * kCoverageRows; place += team.size()) {
      work(place / kCoverageRows, place % kCoverageRows, place);
    }
    team.sync();
  };
  Coverage& coverage = coverages[0];
  each_row([&](int layer, int row, int) { rows.count(layer, row, occupancy[0]); });
  each_row([&](int layer, int row, int) {
    if (row == 0) rows.set_rates(layer, model);
  });
  each_row([&](int layer, int row, int place) {
    rows.judge(layer, row);
    const u64 bits = rows.dead[layer][row];
    coverage.dead[2 * place] = int(bits), coverage.dead[2 * place + 1] = int(bits >> 32);
  });
  if (team.rank() != 0) return;
  int layers = 0;
  for (int layer = 0; layer < model.n_layers; ++layer) {
    for (const u64 bits : rows.dead[layer]) layers |= (bits != 0) << layer;
  }
  coverage.layers_with_gaps = layers;
  coverage.is_blind = layers % (1 << kVertexerLayers) && rows.is_blind(occupancy[0]);
}

}  // namespace its
