// The material that the fit sees (material.py): for each layer, a thin shell of cells in z and azimuth.
#pragma once

#include "compute/kernels/math.h"

// At normal incidence.
struct alignas(8) Material {
  float scattering;  // Variance of the angle, for beta * p = 1 GeV.
  float areal_density;
};

struct MaterialMap {
  Span<const Material> cells;  // [layer, row, column]
  int rows, columns;
  float z_min, rows_per_cm;

  O2FLOW_FN Material at(int layer, float x, float y, float z) const {
    const int row = int(clamped((z - z_min) * rows_per_cm, 0.f, float(rows - 1)));
    const int column = int(clamped(turns_of(x, y) * float(columns), 0.f, float(columns - 1)));
    return cells[(layer * rows + row) * columns + column];
  }
};
