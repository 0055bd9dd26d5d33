// Where the layers live, in cells of z and azimuth. dead_parts.h makes this map from the timeframe's own hits.
#pragma once

#include "its/kernels/model.h"

namespace its {

constexpr int kVertexerLayers = 3;  // The innermost, through which its lines go.
constexpr int kCoverageRows = 18, kCoverageColumns = 64, kCoverageCells = kMaxLayers * kCoverageRows * kCoverageColumns;

struct Coverage {
  int layers_with_gaps;  // A bit for each.
  int is_blind;          // So much of the first three layers is dead that the vertexer cannot rely on them: 0 or 1.
  // A bit for each cell.
  int dead[kCoverageCells / 32] O2FLOW_SEEN_AS(u8 dead[kMaxLayers][kCoverageRows][kCoverageColumns / 8]);

  // An idle lane may have stepped past the innermost.
  O2FLOW_FN static Ints cell(Ints number, Floats z_min, Floats z_max, Floats x, Floats y, Floats z) {
    const Floats along = (z - z_min) / (z_max - z_min);
    const Ints row = to_int(clamped(along * float(kCoverageRows), 0.f, kCoverageRows - 1.f));
    const Ints column = to_int(clamped(turns_of(x, y) * float(kCoverageColumns), 0.f, kCoverageColumns - 1.f));
    return (at_least(number, 0) * kCoverageRows + row) * kCoverageColumns + column;
  }

  O2FLOW_RARE_FN Mask is_dead(Ints number, Floats z_min, Floats z_max, Floats x, Floats y, Floats z) const {
    const Ints place = cell(number, z_min, z_max, x, y, z);
    return (gather(dead, place >> 5) >> (place & 31) & 1) != 0;
  }
};

// Searches ask so often that they cannot afford to read each time whether anything is dead at all.
struct DeadParts {
  const Coverage& coverage;
  const bool exist = coverage.layers_with_gaps != 0;

  O2FLOW_FN bool are_on(int number) const { return coverage.layers_with_gaps >> number & 1; }

  template <class Layer>
  O2FLOW_FN Mask hold(Ints number, const Layer& layer, Floats x, Floats y, Floats z) const {
    return exist ? coverage.is_dead(number, layer.z_min, layer.z_max, x, y, z) : Mask(false);
  }

  // Whether a track that passes here without a hit has a hole.
  template <class Layer>
  O2FLOW_FN Mask expect_hit(Ints number, const Layer& layer, Floats x, Floats y, Floats z, Floats slope) const {
    return layer.surely_covers(z, slope) && !hold(number, layer, x, y, z);
  }
};

}  // namespace its
