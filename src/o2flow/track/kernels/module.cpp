// Every kernel of the track model. Units: cm, GeV, kG, rad.
#include "track/kernels/arrays.h"
