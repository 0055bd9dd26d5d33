#include "tpc/codec/decode.h"
#include "tpc/codec/encode.h"
#include "tpc/kernels/sort.h"
