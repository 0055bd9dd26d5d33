// Motion in a uniform field, with no trigonometric function.
#pragma once

#include "compute/kernels/math.h"

namespace track {

// The way from a helix's point to where it passes closest to another point, seen along z.
template <class T>
struct Arc {
  T miss;    // How far the other point lies to the left.
  T length;  // Negative if that is behind.
  T cosine;  // Of the angle turned.
  T ahead;   // sin(angle) / curvature
  T aside;   // (1 - cos(angle)) / curvature²
};

// How much longer an arc is than its chord, from the square of the chord times the curvature.
template <class T>
O2FLOW_FN T arc_per_chord(T bend2) {
  const T x2 = at_most(T(0.25) * bend2, T(1));
  return T(1) + x2 * (T(1. / 6) + x2 * (T(0.075) + x2 * T(0.06)));
}

template <class T>
O2FLOW_FN T arc_over_chord(T chord, T k) {
  return chord * arc_per_chord(square(k * chord));
}

// The curvature of the circle through three points, positive if it turns left.
template <class T>
O2FLOW_FN T curvature_through(T ax, T ay, T bx, T by, T cx, T cy) {
  const T ux = bx - ax, uy = by - ay, vx = cx - bx, vy = cy - by;
  const T lengths2 = (ux * ux + uy * uy) * (vx * vx + vy * vy) * (square(ux + vx) + square(uy + vy));
  return T(2) * (ux * vy - uy * vx) / square_root(lengths2);
}

template <class T>
struct Helix {
  T x, y, z;
  T ux, uy;  // The unit direction of motion in the bending plane.
  T k;       // Curvature, positive if it turns left.
  T slope;   // dz per length in the bending plane.

  O2FLOW_FN T secant2() const { return T(1) + slope * slope; }
  // The radius times the cosine of the angle between the track and the radial direction.
  O2FLOW_FN T radial_run() const { return magnitude(x * ux + y * uy); }

  O2FLOW_FN Arc<T> arc_to(T to_x, T to_y) const {
    const T dx = to_x - x, dy = to_y - y;
    const T along = dx * ux + dy * uy, left = dy * ux - dx * uy;
    const T excess = left - T(0.5) * k * (dx * dx + dy * dy);
    const T scale = square_root(T(1) - T(2) * k * excess);  // The point's distance from the centre, in radii.
    Arc<T> arc = arc_of_tangent(T(2) * along / (scale + T(1) - k * left));
    arc.miss = T(2) * excess / (T(1) + scale);
    return arc;
  }

  // The way to a cylinder about the z axis, inward or outward. False if the helix turns back before it.
  O2FLOW_FN MaskLike<T> arc_to_radius(T radius, Arc<T>& arc) const {
    const T outside = x * x + y * y - radius * radius, radial = x * ux + y * uy;
    const T leading = T(1) + k * (y * ux - x * uy) + T(0.25) * k * k * outside;
    const T discriminant = radial * radial - leading * outside;
    const T root = square_root(discriminant);
    arc = arc_of_tangent(-outside / where(radial < T(0), radial - root, radial + root));
    return discriminant > T(0);
  }

  // The way to where it crosses that cylinder outward, for arc_of_tangent. If it never does, that is a guess, and the
  // result is false once it has stopped moving outward.
  O2FLOW_FN MaskLike<T> tangent_out_through(T radius, T& tangent) const {
    const T outside = x * x + y * y - radius * radius, radial = x * ux + y * uy;
    const T leading = T(1) + k * (y * ux - x * uy) + T(0.25) * k * k * outside;
    const T discriminant = radial * radial - leading * outside, root = square_root(at_least(discriminant, T(0)));
    tangent = where(radial < T(0), (root - radial) / leading, -outside / (radial + root));
    return discriminant > T(0) || radial > T(0);
  }

  O2FLOW_FN void advance(const Arc<T>& arc) {
    const T left = k * arc.aside;
    x += ux * arc.ahead - uy * left;
    y += uy * arc.ahead + ux * left;
    z += slope * arc.length;
    turn(arc.cosine, k * arc.ahead);
  }

  // Applies a small correction: a step to the left, and a turn to the left.
  O2FLOW_FN void nudge(T left, T angle) {
    x -= uy * left;
    y += ux * left;
    const T half2 = T(0.25) * angle * angle, scale = T(1) / (T(1) + half2);
    turn((T(1) - half2) * scale, angle * scale);
  }

  O2FLOW_FN void turn(T cosine, T sine) {
    const T turned_x = ux * cosine - uy * sine;
    uy = uy * cosine + ux * sine;
    ux = turned_x;
  }

  // `tangent` is 2 tan(angle / 2) / k, in which the circle is rational.
  O2FLOW_FN Arc<T> arc_of_tangent(T tangent) const {
    const T h2 = square(T(0.5) * k * tangent), scale = T(1) / (T(1) + h2);
    const T atan_over_h = (T(945) + h2 * (T(735) + h2 * T(64))) / (T(945) + h2 * (T(1050) + h2 * T(225)));
    return {T(0), tangent * atan_over_h, (T(1) - h2) * scale, tangent * scale, T(0.5) * tangent * tangent * scale};
  }
};

// The helix of curvature k from one point to another, at the first.
template <class T>
O2FLOW_FN Helix<T> helix_between(T x, T y, T z, T to_x, T to_y, T to_z, T k) {
  const T dx = to_x - x, dy = to_y - y, chord = square_root(dx * dx + dy * dy), inverse = T(1) / chord;
  const T sine = clamped(T(0.5) * k * chord, T(-1), T(1));
  Helix<T> helix{x, y, z, dx * inverse, dy * inverse, k, (to_z - z) / arc_over_chord(chord, k)};
  helix.turn(square_root(T(1) - sine * sine), -sine);
  return helix;
}

}  // namespace track
