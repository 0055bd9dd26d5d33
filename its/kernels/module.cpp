// Every ITS kernel, in the order in which a timeframe meets them. Units: cm, GeV, kG, rad.
#include "its/kernels/decode.h"
#include "its/kernels/hit_table.h"
#include "its/kernels/lines.h"
#include "its/kernels/vertices.h"
#include "its/kernels/cells.h"
#include "its/kernels/roads.h"
#include "its/kernels/selection.h"
#include "its/kernels/fit.h"
