// The beam pipe and the layers as thin cylinders, through which a track is followed back from its innermost cluster.
#pragma once

#include "track/kernels/filter.h"

namespace barrel {

constexpr float kLeastIncidence = 0.2f;  // A grazing track crosses at most 5 thicknesses.
constexpr int kMostShells = 13;
constexpr float kNoBending = 1.e-9f;  // 1/cm for 1/GeV. It stands for no field, so that the curvature still holds q/pT.

struct Shell {
  float radius, half_length, scattering, areal_density;
};

struct Shells {
  Shell shells[kMostShells];  // The beam pipe, and then the layers.
  int count;
  float curvature_per_q2pt;

  O2FLOW_FN bool has_field() const { return curvature_per_q2pt != kNoBending; }

  // From a state on the layer `innermost`, of which it has crossed half, through all that it meets beyond `radius`.
  O2FLOW_FN void cross_inward(track::Filter& filter, Ints innermost, Floats radius, track::Particle particle) const {
    const track::Helix<Doubles>& helix = filter.helix;
    for (int number = count - 1; number >= 0; --number) {
      const Shell& shell = shells[number];
      const Mask starts_here = innermost + 1 == number;
      Mask meets = innermost + 1 > number && radius < shell.radius;
      if (any_lane(meets)) {
        track::Arc<Doubles> arc;
        meets = meets && helix.arc_to_radius(double(shell.radius), arc) && arc.length < 0.;
        meets = meets && magnitude(helix.z + helix.slope * arc.length) < double(shell.half_length);
        change_where<Doubles>(meets, filter, [&](track::Filter& own) { own.advance(arc, false); });
      }
      const Floats cosine = to_float(helix.radial_run()) * reciprocal(shell.radius);
      const Floats path = where(starts_here, Floats(0.5f), 1.f) * bounded_root(to_float(helix.secant2())) *
                          reciprocal(clamped(cosine, kLeastIncidence, 1.f));
      change_where<Doubles>(starts_here || meets, filter, [&](track::Filter& own) {
        own.cross_roughly({path * shell.scattering, path * shell.areal_density}, particle, curvature_per_q2pt, -1.f);
      });
    }
  }
};

}  // namespace barrel
