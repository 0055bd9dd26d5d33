#include "tpc/kernels/decode.h"
#include "tpc/kernels/encode.h"
#include "tpc/kernels/sort.h"
