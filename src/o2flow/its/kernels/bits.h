// The number of the highest bit that is set, and of the lowest, among fewer than 24.
#pragma once

#include "compute/kernels/lanes.h"

namespace its {

O2FLOW_FN Ints highest_bit(Ints bits) { return Ints(bits_of(to_float(bits)) >> 23) - 127; }
O2FLOW_FN Ints lowest_bit(Ints bits) { return highest_bit(bits & -bits); }

}  // namespace its
