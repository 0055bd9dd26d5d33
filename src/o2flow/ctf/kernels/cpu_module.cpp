// For the CPU only: a column is one chain of dependent steps, too narrow for a GPU.
#include "ctf/kernels/column_encoder.h"
#include "ctf/kernels/columns.h"
#include "ctf/kernels/its_clusters.h"
#include "ctf/kernels/its_columns.h"
