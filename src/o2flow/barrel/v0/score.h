// A pair's score: roughly the logarithm of the odds that it is a decay, and not two tracks that meet by chance.
// No mass enters it, so it shapes no peak. The weights are those of a logistic regression on simulated pp and Pb-Pb.
#pragma once

#include "compute/kernels/lanes.h"

namespace barrel {

constexpr float kParallelScore = 3.f;  // For a photon: few tracks start in the same direction by chance.

// A track's part. The more tracks a frame has, the more pairs meet by chance. A pair counts its lesser daughter's.
O2FLOW_FN Floats daughter_score(Floats dca_chi2, Floats tracks_in_frame) {
  return 1.7f * logarithm(1.f + at_most(dca_chi2, 300.f) * 0.125f) - logarithm(tracks_in_frame);
}

// The fit's part. `decay_sigmas2` is the square of the distance from the vertex over its error.
O2FLOW_FN Floats pair_score(Floats decay_sigmas2, Floats chi2, Floats pointing_chi2) {
  const auto misfit = [](Floats value) { return logarithm(1.f + clamped(value, 0.f, 1e9f) * (1.f / 6)); };
  return 1.4f + 1.2f * logarithm(clamped(decay_sigmas2, 1e-9f, 1e9f)) - 2.8f * misfit(chi2) -
         3.4f * misfit(pointing_chi2);
}

// The least of those that can give this score.
O2FLOW_FN Floats least_decay_sigmas2(Floats score) { return exponential((score - 1.4f) * (1.f / 1.2f)); }

}  // namespace barrel
