// Every kernel from tracks to AO2D.
#include "barrel/kernels/its_tracks.h"
