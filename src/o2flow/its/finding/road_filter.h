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

struct RoadFilter {
  Helix<Floats> helix;
  Floats dd, da, aa, dk, ak, kk;  // Covariance of the offset to the left, the angle and the curvature.
  Floats zz, zt, tt;              // Covariance of z and the slope.

  O2FLOW_FN void advance(const Arc<Floats>& arc) {
    const Floats c = arc.cosine, s = arc.ahead, h = arc.aside, focus = -helix.k * helix.k * s;
    const Floats d_d = c * dd + s * da + h * dk, d_a = c * da + s * aa + h * ak, d_k = c * dk + s * ak + h * kk;
    const Floats a_d = focus * dd + c * da + s * dk, a_a = focus * da + c * aa + s * ak;
    ak = focus * dk + c * ak + s * kk;
    dk = d_k;
    dd = c * d_d + s * d_a + h * d_k;
    da = focus * d_d + c * d_a + s * d_k;
    aa = focus * a_d + c * a_a + s * ak;
    zz += arc.length * (2.f * zt + arc.length * tt);
    zt += arc.length * tt;
    helix.advance(arc);
  }

  // Takes in a point at the end of `arc`, without moving there.
  O2FLOW_FN void measure(const Arc<Floats>& arc, Floats z, Floats variance_xy, Floats variance_z) {
    const Floats c = arc.cosine, s = arc.ahead, h = arc.aside;
    const Floats d = c * dd + s * da + h * dk, a = c * da + s * aa + h * ak, k = c * dk + s * ak + h * kk;
    const Floats weight = 1.f / (c * d + s * a + h * k + variance_xy), pull = weight * arc.miss;
    const Floats zc = zz + arc.length * zt, tc = zt + arc.length * tt;
    const Floats weight_z = 1.f / (zc + arc.length * tc + variance_z);
    const Floats pull_z = weight_z * (z - helix.z - helix.slope * arc.length);
    helix.nudge(d * pull, a * pull);
    helix.k += k * pull;
    helix.z += zc * pull_z;
    helix.slope += tc * pull_z;
    dd -= weight * d * d, da -= weight * d * a, dk -= weight * d * k;
    aa -= weight * a * a, ak -= weight * a * k, kk -= weight * k * k;
    zz -= weight_z * zc * zc, zt -= weight_z * zc * tc, tt -= weight_z * tc * tc;
  }

  // Moves to a hit and takes it in. The hit is far more precise than the prediction, so the position's new
  // covariance is formed as a product: as a difference it would be lost in rounding.
  O2FLOW_FN void attach(const Hits& hit) {
    const Arc<Floats> arc = helix.arc_to(hit.x, hit.y);
    advance(arc);
    const Floats weight = 1.f / (dd + hit.variance_y()), pull = weight * arc.miss, kept = weight * hit.variance_y();
    helix.nudge(dd * pull, da * pull);
    helix.k += dk * pull;
    aa -= weight * da * da, ak -= weight * da * dk, kk -= weight * dk * dk;
    dd *= kept, da *= kept, dk *= kept;
    const Floats weight_z = 1.f / (zz + hit.variance_z()), pull_z = weight_z * (hit.z - helix.z);
    helix.z += zz * pull_z;
    helix.slope += zt * pull_z;
    tt -= weight_z * zt * zt;
    zz *= weight_z * hit.variance_z(), zt *= weight_z * hit.variance_z();
  }

  // The variance of the azimuth per unit of Layer::scattering, with the longer path of a slanted track.
  O2FLOW_FN Floats scattering_scale(const Model& model, Floats curvature2) const {
    const Floats secant2 = helix.secant2();
    return track::inverse_beta_p2(model.inverse_momentum2(curvature2, secant2), pion()) * secant2 *
           square_root(secant2);
  }

  O2FLOW_FN void cross(const Layers& layer, const Model& model, Floats scale) {
    const Floats secant2 = helix.secant2();
    const Floats slant = layer.radius / at_least(helix.radial_run(), 0.3f * layer.radius);
    aa += scale * slant * layer.scattering;
    tt += scale * slant * layer.scattering * secant2;
    const Floats regained = layer.areal_density * slant * square_root(secant2) *
                            track::momentum_loss(model.inverse_momentum2(helix.k * helix.k, secant2), pion());
    helix.k /= 1.f + regained;
  }
};

// A track in the making, just inside the last layer that it has crossed.
struct Road {
  RoadFilter filter;
  Floats scattering_scale;

  O2FLOW_FN void attach(const Hits& hit, const Layers& layer, const Model& model) {
    filter.attach(hit);
    scattering_scale = filter.scattering_scale(model, square(filter.helix.k) + filter.kk);
    filter.cross(layer, model, scattering_scale);
  }

  // False if it never gets there, which spoils it.
  O2FLOW_SHARED_FN Mask skip(const Layers& layer, const Model& model) {
    Arc<Floats> arc;
    const Mask arrives = filter.helix.arc_to_radius(layer.radius, arc);
    filter.advance(arc);
    filter.cross(layer, model, scattering_scale);
    return arrives;
  }
};

// Residuals follow Student's t with 6 degrees of freedom rather than a Gaussian: kaons, protons and thick spots of
// material scatter more than a pion in the mean layer.
constexpr float kTailFreedom = 6.f;
O2FLOW_FN Floats heavy_tail(Floats chi2) { return square(square(1.f + chi2 * (1.f / kTailFreedom))); }

// Where a road that comes from its origin meets the next layer.
struct Prediction {
  RoadFilter at_layer;
  Mask arrives;

  O2FLOW_FN Prediction(const Road& road, const Origins& origin, const Layers& layer) : at_layer(road.filter) {
    const Helix<Floats>& helix = at_layer.helix;
    const Floats scattered = road.scattering_scale * layer.scattering_to_origin;
    if (!origin.is_anywhere()) {
      at_layer.measure(helix.arc_to(origin.x, origin.y), origin.z, origin.variance_xy + scattered,
                       origin.variance_z + scattered * helix.secant2() + origin.variance_xy * square(helix.slope));
    }
    Arc<Floats> arc;
    arrives = helix.arc_to_radius(layer.radius, arc);
    at_layer.advance(arc);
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
    const Floats secant = layer.radius / at_least(centre.radial_run(), 0.2f * layer.radius);
    const Floats depth = secant * at_least(layer.r_max - layer.radius, layer.radius - layer.r_min);
    constexpr float kHitVariance = 1e-6f;  // Of a large cluster.
    const Floats spread = n_sigma * square_root(own.dd + depth * (2.f * magnitude(own.da) + depth * own.aa) +
                                                kHitVariance + layer.extra_variance_y);
    const Floats spread_z = n_sigma_z * square_root(own.zz + depth * (2.f * magnitude(own.zt) + depth * own.tt) +
                                                    kHitVariance + layer.extra_variance_z);
    const Floats sine = magnitude(centre.x * centre.uy - centre.y * centre.ux) / layer.radius;
    const Floats half_z = spread_z + magnitude(centre.slope) * (depth + spread * sine * secant);
    const Window window{centre.x, centre.y, (spread * secant + depth * sine) / layer.r_min, centre.z - half_z,
                        centre.z + half_z};
    const Floats density = table.density(grid, layer, centre.z), crowding2 = square(2.f * kPi * secant * density);
    // Among so many chance hits, none would tell anything.
    wanted = wanted && window.area(layer) * density < 0.25f * float(most_hits);
    return its::search(table, wanted && arrives, grid, layer, window, most_hits, [&](Visit visit) {
      const Hits& hit = visit.hit;
      const Helix<Floats> helix = visit.owners(centre);
      const Floats dx = hit.x - helix.x, dy = hit.y - helix.y, along = dx * helix.ux + dy * helix.uy;
      const Floats miss = dy * helix.ux - dx * helix.uy - 0.5f * helix.k * along * along;
      const Floats miss_z = hit.z - helix.z - helix.slope * along;
      const Mask near = magnitude(miss) < visit.owners(spread), near_z = magnitude(miss_z) < visit.owners(spread_z);
      if (!any_lane(near && near_z)) return;
      const auto at = [&](Floats value) { return visit.owners(value); };
      const Floats variance = at(own.dd) + along * (2.f * at(own.da) + along * at(own.aa)) + hit.variance_y();
      const Floats variance_z = at(own.zz) + along * (2.f * at(own.zt) + along * at(own.tt)) + hit.variance_z();
      // The χ² in each direction, times the product of the variances.
      const Floats both = variance * variance_z, off = miss * miss * variance_z, off_z = miss_z * miss_z * variance;
      const Mask inside = off * square(n_sigma_z) + off_z * square(n_sigma) < square(n_sigma * n_sigma_z) * both;
      visit.is_real = visit.is_real && near && near_z && inside && variance > 0.f && variance_z > 0.f;
      found(visit, -0.5f * logarithm(both * at(crowding2) * square(heavy_tail((off + off_z) / both))));
    });
  }
};

}  // namespace its
