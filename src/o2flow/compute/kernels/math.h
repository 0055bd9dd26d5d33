// Mathematics that gives the same bits on every back end: it uses only +, -, *, / and the square root, which
// IEEE 754 fixes. The libraries' own sin, atan2, log, min and max differ between CPU and GPU.
// It takes plain numbers, or those of all lanes (lanes.h).
#pragma once

#include "compute/kernels/kernel.h"

constexpr float kPi = 3.14159265f;

template <class T>
O2FLOW_FN T square(T value) {
  return value * value;
}

O2FLOW_FN int to_int(float value) { return int(value); }
O2FLOW_FN int to_int(bool value) { return value; }
O2FLOW_FN float to_float(int value) { return float(value); }
O2FLOW_FN float to_float(double value) { return float(value); }
O2FLOW_FN double to_double(float value) { return value; }
template <class T>
using IntLike = decltype(to_int(T()));
template <class T>
using MaskLike = decltype(T() < T());

template <class T>
O2FLOW_FN T where(bool condition, T a, T b) {
  return condition ? a : b;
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

// On a GPU, a division or a square root is a dozen instructions with a branch. These two are as exact, and take half.
template <class F>
O2FLOW_FN F reciprocal(F value) {
  return F(1) / value;
}

// A value below 1e-30, or NaN, counts as 1e-30, and one above 1e30 as 1e30.
template <class F>
O2FLOW_FN F bounded_root(F value) {
  return root_in_bounds(clamped(value, F(1e-30f), F(1e30f)));
}

// Of a positive number, by a guess from its bits and one step of Newton's method. Good to 7e-4 of the result.
template <class F>
O2FLOW_FN F rough_inverse_root(F value) {
  const IntLike<F> bits = bits_of(value);
  const F guess = float_of(0x5f1ffff9 - (bits >> 1 & 0x3fffffff));
  return 0.70395225f * guess * (2.3892446f - value * guess * guess);
}

// It takes 0 too.
template <class F>
O2FLOW_FN F rough_root(F value) {
  return value * rough_inverse_root(value);
}

// The azimuth as a fraction of a turn, from 0 to 1. Good to 2e-6 turns.
template <class F>
O2FLOW_FN F turns_of(F x, F y) {
  const F ax = magnitude(x), ay = magnitude(y);
  const F ratio = at_most(ax, ay) * reciprocal(at_least(at_least(ax, ay), 1e-30f)), r2 = ratio * ratio;
  F turns = ratio * (0.15913368f + r2 * (-0.05256855f + r2 * (0.02867035f + r2 * (-0.01354936f + r2 * 0.00331563f))));
  turns = where(ay > ax, 0.25f - turns, turns);
  turns = where(x < 0.f, 0.5f - turns, turns);
  return where(y < 0.f, 1.f - turns, turns);
}

// The natural logarithm of a positive, finite number. Good to 2e-5.
template <class F>
O2FLOW_FN F logarithm(F value) {
  constexpr int kRootHalf = 0x3f3504f3, kExponentBits = -(1 << 23);
  const IntLike<F> bits = bits_of(value), octaves = (bits - kRootHalf) & kExponentBits;
  const F x = float_of(bits - octaves) - 1.f, x2 = x * x;
  const F series = (0.99991888f - x * 0.49923356f) + x2 * ((0.33734518f - x * 0.27349901f) + x2 * 0.17513079f);
  return to_float(octaves >> 23) * 0.69314718f + x * series;
}

// Good to 2e-5 of the result, which is kept between e^-80 and e^80.
template <class F>
O2FLOW_FN F exponential(F value) {
  const F octaves = clamped(value, -80.f, 80.f) * 1.44269504f;
  const IntLike<F> whole = to_int(octaves + 127.5f);
  const F x = (octaves - to_float(whole - 127)) * 0.69314718f;
  return float_of(whole << 23) * (1.f + x * (1.f + x * (0.5f + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120))))));
}

template <class D>
struct Direction {
  D cosine, sine;
};

// For angles within two turns of zero. Good to 1e-9.
template <class D>
O2FLOW_FN Direction<D> direction_of(D angle) {
  const D x = angle * 0.0625, x2 = x * x;
  D s = x * (1. + x2 * (-1. / 6 + x2 * (1. / 120 + x2 * (-1. / 5040 + x2 * (1. / 362880 - x2 * (1. / 39916800))))));
  D c = square_root(1. - s * s);
  O2FLOW_UNROLL
  for (int doubling = 0; doubling < 4; ++doubling) {
    const D doubled = 2. * s * c;
    c = 1. - 2. * s * s;
    s = doubled;
  }
  return {c, s};
}

// Sums of floats depend on their order. Sums of these do not.
constexpr float kFixedPointUnit = 65536.f;

O2FLOW_FN i64 to_fixed_point(float value) { return i64(clamped(value, -1e8f, 1e8f) * kFixedPointUnit); }
O2FLOW_FN double from_fixed_point(i64 value) { return double(value) / kFixedPointUnit; }
