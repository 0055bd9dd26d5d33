// What the clusterer takes.
#pragma once

#include "compute/kernels/table.h"

namespace its {

// A pixel that has fired.
struct Digit {
  u16 chip, row, column;
};

}  // namespace its
