// Mathematics that gives the same bits on every back end: it uses only +, -, *, / and the square root, which
// IEEE 754 fixes. The libraries' own sin, atan2, log, min and max differ between CPU and GPU.
#pragma once

#include "compute/kernels/kernel.h"

constexpr float kPi = 3.14159265f;

template <class T>
O2FLOW_FN T square(T value) {
  return value * value;
}

// These three give the last argument that is compared if `value` is NaN, so that a cast to int after them is safe.
template <class T>
O2FLOW_FN T at_least(T value, T low) {
  return value > low ? value : low;
}

template <class T>
O2FLOW_FN T at_most(T value, T high) {
  return value < high ? value : high;
}

template <class T>
O2FLOW_FN T clamped(T value, T low, T high) {
  return at_most(at_least(value, low), high);
}

// The azimuth as a fraction of a turn, from 0 to 1. Good to 2e-6 turns.
O2FLOW_FN float turns_of(float x, float y) {
  const float ax = magnitude(x), ay = magnitude(y);
  const float ratio = at_most(ax, ay) / at_least(at_least(ax, ay), 1e-30f), r2 = ratio * ratio;
  float turns =
      ratio * (0.15913368f + r2 * (-0.05256855f + r2 * (0.02867035f + r2 * (-0.01354936f + r2 * 0.00331563f))));
  turns = ay > ax ? 0.25f - turns : turns;
  turns = x < 0.f ? 0.5f - turns : turns;
  return y < 0.f ? 1.f - turns : turns;
}

// The natural logarithm of a positive, finite number. Good to 2e-5.
O2FLOW_FN float logarithm(float value) {
  constexpr u32 kRootHalf = 0x3f3504f3;
  const int exponent = int(bits_of(value) - kRootHalf) >> 23;
  const float mantissa = float_of(bits_of(value) - (u32(exponent) << 23));
  const float s = (mantissa - 1.f) / (mantissa + 1.f), s2 = s * s;
  return float(exponent) * 0.69314718f + s * (2.f + s2 * (0.66666667f + s2 * 0.4f));
}

// Good to 2e-5 of the result, which is kept between e^-80 and e^80.
O2FLOW_FN float exponential(float value) {
  const float octaves = clamped(value, -80.f, 80.f) * 1.44269504f;
  const int whole = int(octaves + 127.5f);
  const float x = (octaves - float(whole - 127)) * 0.69314718f;
  return float_of(u32(whole) << 23) * (1.f + x * (1.f + x * (0.5f + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120))))));
}

struct Direction {
  double cosine, sine;
};

// For angles within two turns of zero. Good to 1e-9.
O2FLOW_FN Direction direction_of(double angle) {
  const double x = angle * 0.0625, x2 = x * x;
  double s =
      x * (1. + x2 * (-1. / 6 + x2 * (1. / 120 + x2 * (-1. / 5040 + x2 * (1. / 362880 - x2 * (1. / 39916800))))));
  double c = square_root(1. - s * s);
  O2FLOW_UNROLL
  for (int doubling = 0; doubling < 4; ++doubling) {
    const double doubled = 2. * s * c;
    c = 1. - 2. * s * s;
    s = doubled;
  }
  return {c, s};
}

// Sums of floats depend on their order. Sums of these do not.
constexpr float kFixedPointUnit = 65536.f;

O2FLOW_FN i64 to_fixed_point(float value) { return i64(clamped(value, -1e8f, 1e8f) * kFixedPointUnit); }
O2FLOW_FN double from_fixed_point(i64 value) { return double(value) / kFixedPointUnit; }
