// Every kernel of the quality control.
#include "qc/kernels/counting.h"
#include "qc/kernels/residuals.h"
#include "qc/kernels/tpc_tracks.h"
