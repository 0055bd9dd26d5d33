#include "ctf/kernels/long_columns.h"
#include "ctf/kernels/long_streams.h"

#ifndef O2FLOW_GPU
#include "ctf/kernels/column_encoder.h"
#include "ctf/kernels/columns.h"
#include "ctf/kernels/its_clusters.h"
#include "ctf/kernels/its_columns.h"
#endif
