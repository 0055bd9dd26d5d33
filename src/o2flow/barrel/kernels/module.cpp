// Every kernel from tracks to AO2D.
#include "barrel/kernels/its_tracks.h"
#include "barrel/kernels/track_sample.h"
#include "barrel/primary/finding.h"
#include "barrel/primary/association.h"
#include "barrel/v0/sieve.h"
#include "barrel/v0/hypotheses.h"
#include "barrel/v0/order.h"
#include "barrel/aod/rows.h"
