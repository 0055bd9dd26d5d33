#include "tpc/codec/decode.h"
#include "tpc/codec/encode.h"
#include "tpc/codec/time_cut.h"
#include "tpc/kernels/sort.h"
