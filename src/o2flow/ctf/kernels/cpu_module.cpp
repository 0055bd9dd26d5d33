// For the CPU only: a column is one chain of dependent steps, too narrow for a GPU.
#include "ctf/kernels/columns.h"
#include "ctf/kernels/its_clusters.h"
