// The light Kalman filter that finds tracks. It runs inward, and treats the bending plane and z apart: the path
// between two hits is measured, so z hardly depends on the curvature.
#pragma once

#include "its/kernels/helix.h"
#include "its/kernels/hit_table.h"

// Where the tracks of an iteration are taken to come from: a vertex, the beam line, or anywhere.
struct Origin {
  float x, y, z, variance_xy, variance_z;
  float score;  // The logarithm of its share of the frame's tracks.
  float curvature_variance;  // Set only if tracks come from anywhere, and their curvature is all that is bounded.
  int is_used;

  O2FLOW_FN bool is_anywhere() const { return curvature_variance > 0.f; }
};
O2FLOW_RECORD(Origin)

struct RoadFilter {
  Helix<float> helix;
  float dd, da, aa, dk, ak, kk;  // Covariance of the offset to the left, the angle and the curvature.
  float zz, zt, tt;              // Covariance of z and the slope.

  O2FLOW_FN void advance(const Arc<float>& arc) {
    const float c = arc.cosine, s = arc.ahead, h = arc.aside, focus = -helix.k * helix.k * s;
    const float d_d = c * dd + s * da + h * dk, d_a = c * da + s * aa + h * ak, d_k = c * dk + s * ak + h * kk;
    const float a_d = focus * dd + c * da + s * dk, a_a = focus * da + c * aa + s * ak;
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
  O2FLOW_FN void measure(const Arc<float>& arc, float z, float variance_xy, float variance_z) {
    const float c = arc.cosine, s = arc.ahead, h = arc.aside;
    const float d = c * dd + s * da + h * dk, a = c * da + s * aa + h * ak, k = c * dk + s * ak + h * kk;
    const float weight = 1.f / (c * d + s * a + h * k + variance_xy), pull = weight * arc.miss;
    const float zc = zz + arc.length * zt, tc = zt + arc.length * tt;
    const float weight_z = 1.f / (zc + arc.length * tc + variance_z);
    const float pull_z = weight_z * (z - helix.z - helix.slope * arc.length);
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
  O2FLOW_FN void attach(const Hit& hit) {
    const Arc<float> arc = helix.arc_to(hit.x, hit.y);
    advance(arc);
    const float weight = 1.f / (dd + hit.variance_y()), pull = weight * arc.miss, kept = weight * hit.variance_y();
    helix.nudge(dd * pull, da * pull);
    helix.k += dk * pull;
    aa -= weight * da * da, ak -= weight * da * dk, kk -= weight * dk * dk;
    dd *= kept, da *= kept, dk *= kept;
    const float weight_z = 1.f / (zz + hit.variance_z()), pull_z = weight_z * (hit.z - helix.z);
    helix.z += zz * pull_z;
    helix.slope += zt * pull_z;
    tt -= weight_z * zt * zt;
    zz *= weight_z * hit.variance_z(), zt *= weight_z * hit.variance_z();
  }

  // The variance of the azimuth per unit of Layer::scattering, with the longer path of a slanted track.
  O2FLOW_FN float scattering_scale(const Model& model, float curvature2) const {
    const float secant2 = helix.secant2();
    return softness(model.inverse_momentum2(curvature2, secant2)) * secant2 * square_root(secant2);
  }

  O2FLOW_FN void cross(const Layer& layer, const Model& model, float scale) {
    const float secant2 = helix.secant2();
    const float slant = layer.radius / at_least(helix.radial_run(), 0.3f * layer.radius);
    aa += scale * slant * layer.scattering;
    tt += scale * slant * layer.scattering * secant2;
    const float regained = layer.areal_density * slant * square_root(secant2) *
                           momentum_loss(model.inverse_momentum2(helix.k * helix.k, secant2));
    helix.k /= 1.f + regained;
  }
};

// A track in the making, just inside the last layer that it has crossed.
struct Road {
  RoadFilter filter;
  float scattering_scale;

  O2FLOW_FN void attach(const Hit& hit, const Layer& layer, const Model& model) {
    filter.attach(hit);
    scattering_scale = filter.scattering_scale(model, square(filter.helix.k) + filter.kk);
    filter.cross(layer, model, scattering_scale);
  }

  O2FLOW_FN bool skip(const Layer& layer, const Model& model) {
    Arc<float> arc;
    if (!filter.helix.arc_to_radius(layer.radius, arc)) return false;
    filter.advance(arc);
    filter.cross(layer, model, scattering_scale);
    return true;
  }
};

// Residuals follow Student's t with 6 degrees of freedom rather than a Gaussian: kaons, protons and thick spots of
// material scatter more than a pion in the mean layer.
O2FLOW_FN float heavy_tail(float chi2) { return square(square(1.f + chi2 * (1.f / 6.f))); }

// Where a road that comes from its origin meets the next layer.
struct Forecast {
  RoadFilter at_layer;

  // False if it never gets there.
  O2FLOW_FN bool make(const Road& road, const Origin& origin, const Layer& layer) {
    at_layer = road.filter;
    const Helix<float>& helix = at_layer.helix;
    const float scattered = road.scattering_scale * layer.scattering_to_origin;
    if (!origin.is_anywhere()) {
      at_layer.measure(helix.arc_to(origin.x, origin.y), origin.z, origin.variance_xy + scattered,
                       origin.variance_z + scattered * helix.secant2() + origin.variance_xy * square(helix.slope));
    }
    Arc<float> arc;
    if (!helix.arc_to_radius(layer.radius, arc)) return false;
    at_layer.advance(arc);
    return true;
  }

  O2FLOW_FN bool expects_hit(const Layer& layer) const {
    return layer.surely_covers(at_layer.helix.z, at_layer.helix.slope);
  }

  // Calls found(index, gain) for each hit within n_sigma. The gain is the logarithm of how much likelier the hit is
  // to belong to the road than to be there by chance.
  template <class Found>
  O2FLOW_FN void search(const HitTable& table, const Grid& grid, const Layer& layer, float n_sigma, float n_sigma_z,
                        Budget& budget, Found found) const {
    const RoadFilter& at = at_layer;
    const Helix<float>& helix = at.helix;
    const float secant = layer.radius / at_least(helix.radial_run(), 0.2f * layer.radius);
    const float depth = secant * at_least(layer.r_max - layer.radius, layer.radius - layer.r_min);
    constexpr float kHitVariance = 1e-6f;  // Of a large cluster.
    const float spread = n_sigma * square_root(at.dd + depth * (2.f * magnitude(at.da) + depth * at.aa) + kHitVariance +
                                               layer.extra_variance_y);
    const float spread_z = n_sigma_z * square_root(at.zz + depth * (2.f * magnitude(at.zt) + depth * at.tt) +
                                                   kHitVariance + layer.extra_variance_z);
    const float sine = magnitude(helix.x * helix.uy - helix.y * helix.ux) / layer.radius;
    const float half_z = spread_z + magnitude(helix.slope) * (depth + spread * sine * secant);
    const Window window{helix.x, helix.y, (spread * secant + depth * sine) / layer.r_min, helix.z - half_z,
                        helix.z + half_z};
    table.search(grid, layer, window, budget, [&](int index, const Hit& hit) {
      const float dx = hit.x - helix.x, dy = hit.y - helix.y, along = dx * helix.ux + dy * helix.uy;
      const float miss = dy * helix.ux - dx * helix.uy - 0.5f * helix.k * along * along;
      const float miss_z = hit.z - helix.z - helix.slope * along;
      if (!((magnitude(miss) < spread) & (magnitude(miss_z) < spread_z))) return;
      const float variance = at.dd + along * (2.f * at.da + along * at.aa) + hit.variance_y();
      const float variance_z = at.zz + along * (2.f * at.zt + along * at.tt) + hit.variance_z();
      const float chi2_y = miss * miss / variance, chi2_z = miss_z * miss_z / variance_z, chi2 = chi2_y + chi2_z;
      const bool inside = chi2_y * square(n_sigma_z) + chi2_z * square(n_sigma) < square(n_sigma * n_sigma_z);
      if (!(inside && variance > 0.f && variance_z > 0.f)) return;
      const float chance = 2.f * kPi * square_root(variance * variance_z) * secant * table.density(grid, layer, hit.z);
      found(index, -logarithm(chance * heavy_tail(chi2)));
    });
  }
};
