// The helix about which the track model is linearised. Measurements never correct it.
//
// The order of the operations is part of the format: see docs/method/compression.md.
#pragma once

#include "compute/kernels/lanes.h"

namespace tpc {

constexpr float kMaxSine = 0.999f, kMinMomentum = 1.f - kMaxSine;

// The length of an arc over a chord, where `squared_sine` belongs to half the turn.
O2FLOW_FN Floats arc_over(Floats chord, Floats squared_sine) {
  return chord + chord * squared_sine * (1.f / 6.f + 3.f / 40.f * squared_sine);
}

// pz and tan_lambda are zero until something overflows. Their terms then decide where NaN spreads.
struct Trajectory {
  Floats x, y, z, px, py, pz, charge;
  Floats pt, p, sine, cosine, secant, tan_lambda, p_per_pt, q2pt;  // From the momentum, by derive().

  O2FLOW_FN void derive() {
    const Floats least_forward = float_of(bits_of(1e-4f) | (bits_of(px) & bits_of(-0.f)));
    const Floats forward = where(magnitude(px) < 1e-4f, least_forward, px);
    const Floats pt2 = forward * forward + py * py;
    pt = square_root(pt2);
    p = square_root(pt2 + pz * pz);
    const Floats per_pt = 1.f / pt;
    sine = py * per_pt;
    cosine = forward * per_pt;
    secant = pt / forward;
    tan_lambda = pz * per_pt;
    p_per_pt = p * per_pt;
    q2pt = charge * per_pt;
  }

  // False if the helix does not get there, or only at a grazing angle.
  O2FLOW_FN Mask move_to(Floats new_x, float curvature_per_q2pt, Floats& path_per_p) {
    const Floats bend = charge * curvature_per_q2pt, pt2 = px * px + py * py, step = new_x - x;
    const Floats new_py = py - step * bend, new_px2 = pt2 - new_py * new_py;
    const Mask turns_back = px < kMinMomentum || new_px2 < kMinMomentum * kMinMomentum;
    const Floats new_px = square_root(new_px2), per_pt = 1.f / square_root(pt2);
    const Floats slope = (py + new_py) / (px + new_px), chord = step * square_root(1.f + slope * slope);
    const Floats half_turn_sine = 0.5f * chord * bend * per_pt;
    path_per_p = per_pt * arc_over(chord, half_turn_sine * half_turn_sine);
    x = new_x;
    y += step * slope;
    z += pz * path_per_p;
    px = new_px;
    py = new_py;
    derive();
    return !(turns_back || magnitude(sine) >= kMaxSine);
  }

  // Onto a looper's next leg. Returns the path.
  O2FLOW_FN Floats turn_round(float curvature_per_q2pt) {
    const Floats to_centre = -2.f * charge * px / curvature_per_q2pt;
    const Floats arc = arc_over(to_centre, cosine * cosine), signed_arc = where(sine < 0.f, -arc, arc);
    y += 2.f * to_centre;
    z += 2.f * tan_lambda * signed_arc;
    py = -py;
    pz = -pz;
    charge = -charge;
    derive();
    return signed_arc * p_per_pt;
  }

  O2FLOW_FN void slow_down(Floats factor) {
    const Floats inverse = 1.f / factor;
    px *= inverse;
    py *= inverse;
    pz *= inverse;
    pt *= inverse;
    p *= inverse;
    q2pt *= factor;
  }
};

}  // namespace tpc
