// Where the layers live, in cells of z and azimuth. dead_parts.h makes a coarse map from the timeframe's own hits, and
// chips_off.py a fine one from the conditions.
#pragma once

#include "its/kernels/model.h"

namespace its {

constexpr int kVertexerLayers = 3;  // The innermost, through which its lines go.
constexpr int kCoverageRows = 18, kCoverageColumns = 64, kCoverageCells = kMaxLayers * kCoverageRows * kCoverageColumns;

constexpr int kChipMapRows = 256, kChipMapColumns = 1024;

// Its number among all layers' cells. An idle lane may have stepped past the innermost.
O2FLOW_FN Ints map_cell(int rows, int columns, Ints number, Floats along, Floats turns) {
  const Ints row = to_int(clamped(along * float(rows), 0.f, float(rows) - 1.f));
  const Ints column = to_int(clamped(turns * float(columns), 0.f, float(columns) - 1.f));
  return (at_least(number, 0) * rows + row) * columns + column;
}

O2FLOW_FN Mask has_bit(const int* bits, Ints place) { return (gather(bits, place >> 5) >> (place & 31) & 1) != 0; }

struct ChipsOff {
  int layers;  // A bit for each that has any.
  int off[kMaxLayers * kChipMapRows * kChipMapColumns / 32] O2FLOW_SEEN_AS(
      u8 off[kMaxLayers][kChipMapRows][kChipMapColumns / 8]);
};

struct Coverage {
  int layers_with_gaps;  // A bit for each.
  int is_blind;          // So much of the first three layers is dead that the vertexer cannot rely on them: 0 or 1.
  // A bit for each cell.
  int dead[kCoverageCells / 32] O2FLOW_SEEN_AS(u8 dead[kMaxLayers][kCoverageRows][kCoverageColumns / 8]);

  O2FLOW_FN static Ints cell(Ints number, Floats along, Floats turns) {
    return map_cell(kCoverageRows, kCoverageColumns, number, along, turns);
  }

  O2FLOW_RARE_FN Mask is_dead(const ChipsOff& chips, Ints number, Floats along, Floats turns) const {
    Mask lacks_hits = false;
    if (layers_with_gaps) lacks_hits = has_bit(dead, cell(number, along, turns));
    if (!chips.layers) return lacks_hits;
    return lacks_hits || has_bit(chips.off, map_cell(kChipMapRows, kChipMapColumns, number, along, turns));
  }
};

// Searches ask so often that they cannot afford to read each time whether anything is dead at all.
struct DeadParts {
  const Coverage& coverage;
  const ChipsOff& chips;
  const bool exist = (coverage.layers_with_gaps | chips.layers) != 0;

  O2FLOW_FN bool are_on(int number) const { return (coverage.layers_with_gaps | chips.layers) >> number & 1; }

  // For those who ask about one azimuth on several layers.
  O2FLOW_FN Floats turns_at(Floats x, Floats y) const { return exist ? turns_of(x, y) : 0.f; }

  template <class Layer>
  O2FLOW_FN Mask hold(Ints number, const Layer& layer, Floats turns, Floats z) const {
    if (!exist) return false;
    return coverage.is_dead(chips, number, (z - layer.z_min) * reciprocal(layer.z_max - layer.z_min), turns);
  }

  template <class Layer>
  O2FLOW_FN Mask hold(Ints number, const Layer& layer, Floats x, Floats y, Floats z) const {
    return hold(number, layer, turns_at(x, y), z);
  }

  // Whether a track that passes here without a hit has a hole.
  template <class Layer>
  O2FLOW_FN Mask expect_hit(Ints number, const Layer& layer, Floats turns, Floats z, Floats slope) const {
    const Mask is_covered = layer.surely_covers(z, slope), is_dead = hold(number, layer, turns, z);
    return is_covered && !is_dead;
  }

  template <class Layer>
  O2FLOW_FN Mask expect_hit(Ints number, const Layer& layer, Floats x, Floats y, Floats z, Floats slope) const {
    return expect_hit(number, layer, turns_at(x, y), z, slope);
  }
};

}  // namespace its
