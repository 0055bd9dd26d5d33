// The light Kalman filter that finds tracks. It runs inward, and treats the bending plane and z apart: the path
// between two hits is measured, so z hardly depends on the curvature.
#pragma once

#include "its/kernels/search.h"

namespace its {

// Where the tracks of an iteration are taken to come from: a vertex, the beam line, or anywhere.
template <class F>
struct alignas(16) alignas(F) OriginOf {
  F x, y, z, variance_xy, variance_z;
  F score;               // The logarithm of its share of the frame's tracks.
  F curvature_variance;  // Set only if tracks come from anywhere, and their curvature is all that is bounded.
  IntLike<F> effort;     // Multiplies the chance hits that a search puts up with; 0 if the origin is not used.

  // All origins of an iteration are alike in this.
  O2FLOW_FN bool is_anywhere() const { return any_lane(curvature_variance > 0.f); }
};
using Origin = OriginOf<float>;
using Origins = OriginOf<Floats>;

// Helix has these arcs for any angle and precision. The search needs less, and cannot afford their divisions.

// The length of an arc of up to a third of a turn, from its `ahead` and `cosine`.
O2FLOW_FN Floats arc_length(Floats ahead, Floats cosine) {
  return ahead * (80.f + 25.f * cosine) * reciprocal(51.f + cosine * (48.f + 6.f * cosine));
}

// To a point that it misses by much less than its radius. `aside` is good enough for the errors.
O2FLOW_FN Arc<Floats> arc_past(const Helix<Floats>& helix, Floats x, Floats y) {
  const Floats dx = x - helix.x, dy = y - helix.y;
  const Floats along = dx * helix.ux + dy * helix.uy, left = dy * helix.ux - dx * helix.uy;
  const Floats excess = left - 0.5f * helix.k * (dx * dx + dy * dy), in_radii = helix.k * excess;
  const Floats scale = (1.f + in_radii) + square(in_radii) * (1.5f + 2.5f * in_radii);
  const Floats cosine = (1.f - helix.k * left) * scale, ahead = along * scale, length = arc_length(ahead, cosine);
  return {excess * (0.5f + 0.5f * scale), length, cosine, ahead, square(length) * (5.f / 12 + cosine * (1.f / 12))};
}

// To about this radius. False if it turns back before.
O2FLOW_FN Mask arc_inward(const Helix<Floats>& helix, Floats radius, Arc<Floats>& arc) {
  const auto [x, y, z, ux, uy, k, slope] = helix;
  const Floats outside = x * x + y * y - radius * radius, radial = x * ux + y * uy, bend = 0.25f * k * k * outside;
  const Floats discriminant = radial * radial - (1.f + k * (y * ux - x * uy) + bend) * outside;
  const Floats root = rough_root(magnitude(discriminant)), run = where(radial < 0.f, root, -root) - radial;
  const Floats scale = reciprocal(run * run + bend * outside);
  const Floats cosine = (run * run - bend * outside) * scale, ahead = outside * run * scale;
  arc = {0.f, arc_length(ahead, cosine), cosine, ahead, 0.5f * outside * outside * scale};
  return discriminant > 0.f;
}

struct RoadFilter {
  Helix<Floats> helix;
  Floats dd, da, aa, dk, ak, kk;  // Covariance of the offset to the left, the angle and the curvature.
  Floats zz, zt, tt;              // Covariance of z and the slope.

  O2FLOW_FN void carry_errors(const Arc<Floats>& arc) {
    const Floats c = arc.cosine, s = arc.ahead, h = arc.aside, focus = -helix.k * helix.k * s;
    const Floats d_d = c * dd + s * da + h * dk, d_a = c * da + s * aa + h * ak, d_k = c * dk + s * ak + h * kk;
    const Floats a_d = focus * dd + c * da + s * dk, a_a = focus * da + c * aa + s * ak;
    ak = focus * dk + c * ak + s * kk;
    dk = d_k;
    dd = c * d_d + s * d_a + h * d_k;
    da = focus * d_d + c * d_a + s * d_k;
    aa = focus * a_d + c * a_a + s * ak;
    const Floats carried = zt + arc.length * tt;
    zz += arc.length * (zt + carried);
    zt = carried;
  }

  // A step to the left, and a small turn to the left.
  O2FLOW_FN void nudge(Floats left, Floats angle) {
    helix.x -= helix.uy * left, helix.y += helix.ux * left;
    helix.turn(1.f - 0.5f * angle * angle, angle * (1.f - 0.125f * angle * angle));
  }

  // Takes in a point at the end of `arc`, without moving there.
  O2FLOW_FN void measure(const Arc<Floats>& arc, Floats z, Floats variance_xy, Floats variance_z) {
    const Floats c = arc.cosine, s = arc.ahead, h = arc.aside;
    const Floats d = c * dd + s * da + h * dk, a = c * da + s * aa + h * ak, k = c * dk + s * ak + h * kk;
    const Floats weight = reciprocal(c * d + s * a + (h * k + variance_xy));
    const Floats gain_d = weight * d, gain_a = weight * a, gain_k = weight * k;
    const Floats zc = zz + arc.length * zt, tc = zt + arc.length * tt;
    const Floats weight_z = reciprocal(zc + arc.length * tc + variance_z), gain_z = weight_z * zc,
                 gain_t = weight_z * tc;
    const Floats miss_z = z - helix.z - helix.slope * arc.length;
    nudge(gain_d * arc.miss, gain_a * arc.miss);
    helix.k += gain_k * arc.miss, helix.z += gain_z * miss_z, helix.slope += gain_t * miss_z;
    dd -= gain_d * d, da -= gain_d * a, dk -= gain_d * k;
    aa -= gain_a * a, ak -= gain_a * k, kk -= gain_k * k;
    zz -= gain_z * zc, zt -= gain_z * tc, tt -= gain_t * tc;
  }

  // Moves to a hit and takes it in. The hit is far more precise than the prediction, so the position's new
  // covariance is formed as a product: as a difference it would be lost in rounding.
  O2FLOW_FN void attach(const Hits& hit) {
    const Arc<Floats> arc = arc_past(helix, hit.x, hit.y);
    carry_errors(arc);
    const Floats weight = reciprocal(dd + hit.variance_y()), kept = weight * hit.variance_y();
    const Floats gain_a = weight * da, gain_k = weight * dk;
    helix.x = hit.x, helix.y = hit.y;
    helix.turn(arc.cosine, helix.k * arc.ahead);
    nudge(-kept * arc.miss, gain_a * arc.miss);
    helix.k += gain_k * arc.miss;
    aa -= gain_a * da, ak -= gain_a * dk, kk -= gain_k * dk;
    dd *= kept, da *= kept, dk *= kept;
    const Floats weight_z = reciprocal(zz + hit.variance_z()), kept_z = weight_z * hit.variance_z();
    const Floats miss_z = hit.z - helix.z - helix.slope * arc.length, gain_t = weight_z * zt;
    helix.z = hit.z - kept_z * miss_z, helix.slope += gain_t * miss_z;
    tt -= gain_t * zt, zz *= kept_z, zt *= kept_z;
  }
};

// A track in the making, just inside the layer of its last hit.
struct Road {
  RoadFilter filter;
  Floats scattering_scale;  // The variance of the azimuth per unit of Layer::scattering, with the longer path in z.

  // The scattering is that of a curvature whose square is larger by `doubt`.
  O2FLOW_FN void cross(const Layers& layer, const Model& model, Floats doubt) {
    Helix<Floats>& helix = filter.helix;
    const Floats secant2 = helix.secant2(), cosine = rough_inverse_root(secant2), secant = secant2 * cosine;
    const Floats k2 = square(helix.k), slant = slant_at(layer.radius);
    scattering_scale =
        track::inverse_beta_p2(model.inverse_p2(k2 + doubt, square(cosine)), pion()) * (secant2 * secant);
    const Floats scattered = scattering_scale * (slant * layer.scattering);
    filter.aa += scattered, filter.tt += scattered * secant2;
    const Floats loss = track::momentum_loss(model.inverse_p2(k2, square(cosine)), pion());
    helix.k *= reciprocal(1.f + layer.areal_density * slant * secant * loss);
  }

  O2FLOW_FN void attach(const Hits& hit, const Layers& layer, const Model& model) {
    filter.attach(hit);
    cross(layer, model, filter.kk);
  }

  // It stays at its last hit, where a kink in that layer looks like a turn and a step aside.
  O2FLOW_FN void skip(const Layers& layer) {
    const Floats radius = rough_root(square(filter.helix.x) + square(filter.helix.y)), slant = slant_at(radius);
    const Floats lever = (radius - layer.radius) * slant, scattered = scattering_scale * slant * layer.scattering;
    const Floats in_z = scattered * filter.helix.secant2();
    filter.aa += scattered, filter.da -= scattered * lever, filter.dd += scattered * lever * lever;
    filter.tt += in_z, filter.zt -= in_z * lever, filter.zz += in_z * lever * lever;
  }

 private:
  O2FLOW_FN Floats slant_at(Floats radius) const {
    return radius * reciprocal(at_least(filter.helix.radial_run(), 0.3f * radius));
  }
};

// Residuals follow Student's t with 6 degrees of freedom rather than a Gaussian: kaons, protons and thick spots of
// material scatter more than a pion in the mean layer.
constexpr float kTailFreedom = 6.f;
O2FLOW_FN Floats heavy_tail(Floats chi2) { return square(square(1.f + chi2 * (1.f / kTailFreedom))); }

// The surroundings of a straight line, which passes the z axis at `z` and `left` of it.
struct Corridor {
  Floats ux, uy, slope, left, z, half_width, half_height;

  O2FLOW_FN Mask holds(const Hits& hit) const {
    const Floats miss = hit.y * ux - hit.x * uy - left, miss_z = hit.z - z - slope * (hit.x * ux + hit.y * uy);
    return magnitude(miss) < half_width && magnitude(miss_z) < half_height;
  }
};

// Where a road that comes from its origin meets the next layer.
struct Prediction {
  RoadFilter at_layer;
  Mask arrives;

  O2FLOW_FN Prediction(const Road& road, const Origins& origin, const Layers& layer) : at_layer(road.filter) {
    const Helix<Floats>& helix = at_layer.helix;
    const Floats scattered = road.scattering_scale * layer.scattering_to_origin;
    if (!origin.is_anywhere()) {
      at_layer.measure(arc_past(helix, origin.x, origin.y), origin.z, origin.variance_xy + scattered,
                       origin.variance_z + scattered * helix.secant2() + origin.variance_xy * square(helix.slope));
    }
    Arc<Floats> arc;
    arrives = arc_inward(helix, layer.radius, arc);
    at_layer.carry_errors(arc);
    at_layer.helix.advance(arc);
  }

  O2FLOW_FN Mask expects_hit(const DeadParts& dead, Ints number, const Layers& layer) const {
    const Helix<Floats>& helix = at_layer.helix;
    return dead.expect_hit(number, layer, helix.x, helix.y, helix.z, helix.slope);
  }

  // Calls found(visit, gain) for the hits within n_sigma. The gain is the logarithm of how much likelier a hit is to
  // belong to the road than to be there by chance. Returns how many rows were cut short.
  template <class Found>
  O2FLOW_FN int search(const HitTable& table, Mask wanted, const Grids& grid, const Layers& layer, float n_sigma,
                       float n_sigma_z, int most_hits, Found found) const {
    const RoadFilter& own = at_layer;
    const Helix<Floats>& centre = own.helix;
    const Floats secant = layer.radius * reciprocal(at_least(centre.radial_run(), 0.2f * layer.radius));
    const Floats depth = secant * layer.half_thickness();
    constexpr float kHitVariance = 1e-6f;  // Of a large cluster.
    const auto widest = [&](Floats variance, Floats covariance, Floats of_slope, Floats extra) {
      return rough_root(
          magnitude(variance + (kHitVariance + extra) + depth * (2.f * magnitude(covariance) + depth * of_slope)));
    };
    const Floats spread = n_sigma * widest(own.dd, own.da, own.aa, layer.extra_variance_y);
    const Floats spread_z = n_sigma_z * widest(own.zz, own.zt, own.tt, layer.extra_variance_z);
    const Floats left = centre.y * centre.ux - centre.x * centre.uy, sine = magnitude(left) * reciprocal(layer.radius);
    const Floats half_z = spread_z + magnitude(centre.slope) * (depth + spread * sine * secant);
    const Window window{centre.x, centre.y, (spread * secant + depth * sine) * reciprocal(layer.r_min),
                        centre.z - half_z, centre.z + half_z};
    const Floats density = table.density(grid, layer, centre.z), crowding2 = square(2.f * kPi * secant * density);
    // Among so many chance hits, none would tell anything.
    wanted = wanted && arrives && window.area(layer) * density < 0.25f * float(most_hits);

    const Floats z = centre.z - centre.slope * (centre.x * centre.ux + centre.y * centre.uy);
    const Corridor corridor{centre.ux, centre.uy, centre.slope, left, z, spread + magnitude(centre.k) * square(depth),
                            spread_z};
    O2FLOW_LANES_LOCAL(StackRoom<SiftedHit>, room);
    SiftedHits hits{{room}};
    hits.all.open(wanted, grid, layer, window);
    const auto is_near = [&](const Visit& at) { return at.owners(corridor).holds(at.hit); };
    for (Visit visit; hits.next(table, most_hits, visit, is_near);) {
      const Hits& hit = visit.hit;
      const Helix<Floats> helix = visit.owners(centre);
      const Floats dx = hit.x - helix.x, dy = hit.y - helix.y, along = dx * helix.ux + dy * helix.uy;
      const Floats miss = dy * helix.ux - dx * helix.uy - 0.5f * helix.k * along * along;
      const Floats miss_z = hit.z - helix.z - helix.slope * along;
      const auto at = [&](Floats value) { return visit.owners(value); };
      const Floats variance = at(own.dd) + along * (2.f * at(own.da) + along * at(own.aa)) + hit.variance_y();
      const Floats variance_z = at(own.zz) + along * (2.f * at(own.zt) + along * at(own.tt)) + hit.variance_z();
      // The χ² in each direction, times the product of the variances.
      const Floats both = variance * variance_z, off = miss * miss * variance_z, off_z = miss_z * miss_z * variance;
      const Mask inside = off * square(n_sigma_z) + off_z * square(n_sigma) < square(n_sigma * n_sigma_z) * both;
      visit.is_real = visit.is_real && inside && variance > 0.f && variance_z > 0.f;
      found(visit, -0.5f * logarithm(both * at(crowding2) * square(heavy_tail((off + off_z) * reciprocal(both)))));
    }
    return hits.all.cut_short;
  }
};

}  // namespace its
