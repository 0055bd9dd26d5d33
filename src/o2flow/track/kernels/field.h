// The magnetic field, in one of three forms (field.py).
#pragma once

#include "compute/kernels/lanes.h"

namespace track {

// The three-term solenoid: its unit of length, and the radius and half length within which it is right to 0.6%.
constexpr float kSolenoidUnit = 250.f, kSolenoidReach = 260.f;

// O2's map has a cubic for each component in each cell of r, z and quadrant.
constexpr int kMapRings = 5, kMapSlices = 22, kMapTerms = 20;
constexpr float kMapRadius = 500.f, kMapHalfLength = 550.f;

template <class F>
struct alignas(16) alignas(F) CubicOf {
  F terms[kMapTerms];  // 1, x, y, z, xx, xy, xz, yy, yz, zz, xxx, xxy, xxz, xyy, xyz, xzz, yyy, yyz, yzz, zzz

  O2FLOW_FN F at(F x, F y, F z) const {
    const F* c = terms;
    const F with_x = c[1] + x * (c[4] + x * c[10] + y * c[11] + z * c[12]) + y * (c[5] + y * c[13] + z * c[14]) +
                     z * (c[6] + z * c[15]);
    const F with_y = c[2] + y * (c[7] + y * c[16] + z * c[17]) + z * (c[8] + z * c[18]);
    return c[0] + x * with_x + y * with_y + z * (c[3] + z * (c[9] + z * c[19]));
  }
};

template <class F>
struct VectorOf {
  F x, y, z;
};

enum FieldForm { kUniform, kSolenoid, kMap };

struct Field {
  FieldForm form;
  float central;                     // Bz at the origin.
  float linear, quadratic;           // The solenoid's other terms.
  Span<const CubicOf<float>> cells;  // The map: [ring, slice, quadrant, component]

  // False where it has no value.
  O2FLOW_FN Mask at(Floats x, Floats y, Floats z, VectorOf<Floats>& b) const {
    if (form == kMap) return from_map(x, y, z, b);
    b = {0.f, 0.f, central};
    if (form == kUniform) return true;
    const Floats r2 = x * x + y * y, along = z / kSolenoidUnit;
    const Floats outward = -(0.5f * linear + quadratic * along) / kSolenoidUnit;
    b.x = outward * x, b.y = outward * y;
    b.z += linear * along + quadratic * (along * along - r2 * (0.5f / (kSolenoidUnit * kSolenoidUnit)));
    return r2 < kSolenoidReach * kSolenoidReach && magnitude(z) < kSolenoidReach;
  }

  O2FLOW_FN Mask from_map(Floats x, Floats y, Floats z, VectorOf<Floats>& b) const {
    const Floats r2 = x * x + y * y;
    const auto beyond = [&](float radius) { return to_int(r2 >= radius * radius); };
    const Ints ring = beyond(80.f) + beyond(250.f) + beyond(400.f) + beyond(423.f);
    const Ints slice = to_int(clamped((z + kMapHalfLength) / (2 * kMapHalfLength / kMapSlices), 0.f, kMapSlices - 1.f));
    const Ints quadrant = where(y > 0.f, to_int(!(x > 0.f)), 2 + to_int(x > 0.f));
    const Ints first = 3 * (4 * (ring * kMapSlices + slice) + quadrant);
    const auto component = [&](int axis) { return gather_alike(cells.data, first + axis).at(x, y, z); };
    b = {component(0), component(1), component(2)};
    return r2 < kMapRadius * kMapRadius && magnitude(z) < kMapHalfLength;
  }
};

}  // namespace track
