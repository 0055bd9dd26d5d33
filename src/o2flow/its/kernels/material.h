// The material that the fit sees (material.py): for each layer, a thin shell of cells in z and azimuth.
#pragma once

#include "compute/kernels/lanes.h"

namespace its {

// At normal incidence.
template <class F>
struct MaterialOf {
  F scattering;  // Variance of the angle, for beta * p = 1 GeV.
  F areal_density;
};

struct MaterialMap {
  Span<const MaterialOf<float>> cells;  // [layer, row, column]
  int rows, columns;
  float z_min, rows_per_cm;

  O2FLOW_FN MaterialOf<Floats> at(Ints layer, Floats x, Floats y, Floats z) const {
    Ints cell = layer;
    if (rows * columns > 1) {
      const Ints row = to_int(clamped((z - z_min) * rows_per_cm, 0.f, float(rows - 1)));
      cell = (layer * rows + row) * columns + to_int(clamped(turns_of(x, y) * float(columns), 0.f, float(columns - 1)));
    }
    return {gather(&cells.data->scattering, 2 * cell), gather(&cells.data->areal_density, 2 * cell)};
  }
};

}  // namespace its
