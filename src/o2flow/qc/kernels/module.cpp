// Every kernel of the quality control.
#include "qc/kernels/counting.h"
#include "qc/kernels/residuals.h"
