// The Kalman fit, outward and then inward, through the gas and the real field.
//
// A cluster that lies far off keeps only a part of its weight. The two passes also tell what it would gain to break the
// track at each cluster, which finds kinks at no further cost.
#pragma once

#include "tpc/tracking/points.h"
#include "track/kernels/field.h"
#include "track/kernels/filter.h"

namespace tpc {

// The gas and the field's deviation are taken in once for so many clusters, and after a longer gap than this in cm.
constexpr int kClustersPerStretch = 8;
constexpr float kLongestStretch = 25.f;

constexpr float kMostChi2 = 12.f;  // That one cluster adds.
// What a break must gain. Without a momentum, only a large kink can be told from the scattering of a soft track.
constexpr float kKinkChi2 = 35.f, kKinkChi2WithoutField = 400.f;
constexpr int kLeastBesideKink = 3;  // Clusters.

struct Fit {
  track::Filter filter;
  Doubles behind;  // The length whose gas and field it has yet to take in.
  Doubles chi2;

  O2FLOW_FN void start(const track::Helix<Doubles>& helix, float curvature_per_q2pt) {
    using namespace track;
    filter = Filter(helix, curvature_per_q2pt);
    filter.cov(kLeft, kLeft) = filter.cov(kZ, kZ) = 1.;
    filter.cov(kCurvature, kCurvature) = curvature_per_q2pt != 0.f ? square(0.03) : 0.;
    behind = chi2 = 0.;
  }

  O2FLOW_FN void attach(const track::Measurement& hit) {
    using namespace track;
    const Arc<Doubles> arc = filter.helix.arc_to(hit.x, hit.y);
    filter.advance(arc, true);
    behind += arc.length;
    const Floats csp = to_float(filter.cosine_to(hit)), z_per_y = to_float(filter.helix.slope * filter.sine_to(hit));
    const Floats left = to_float(arc.miss - filter.offset_in(kLeft));
    const Floats up = to_float(hit.z - filter.helix.z - filter.offset_in(kZ)), variance_y = to_float(hit.variance_y);
    const Floats dd = to_float(filter.cov(kLeft, kLeft)) + variance_y * csp * csp;
    const Floats dz = to_float(filter.cov(kZ, kLeft)) - variance_y * csp * z_per_y;
    const Floats zz = to_float(filter.cov(kZ, kZ) + hit.variance_z) + variance_y * z_per_y * z_per_y;
    const Floats distance2 = (left * (left * zz - 2.f * up * dz) + up * up * dd) / (dd * zz - dz * dz);
    const Floats trust = at_most(kTrustedChi2 / at_least(distance2, 1.f), 1.f);
    filter.attach(hit, arc.miss, to_double(trust * trust));
    chi2 += to_double(at_most(distance2, kMostChi2));
  }

  // `ahead` reaches into the next stretch, so that all acts in the middle of its own.
  O2FLOW_FN void take_in_stretch(const track::Field& field, track::ParticleOf<Floats> particle,
                                 float curvature_per_q2pt, float sense, Doubles ahead) {
    const Doubles length = behind + ahead;
    const track::Helix<Doubles>& helix = filter.helix;
    if (field.form != track::kUniform) {
      track::VectorOf<Floats> b;
      field.at(to_float(helix.x), to_float(helix.y), clamped(to_float(helix.z), -kDriftLength, kDriftLength), b);
      const double unit = 1. / field.central;
      filter.deflect(unit * to_double(b.x), unit * to_double(b.y), unit * to_double(b.z) - 1., length);
    }
    const Floats path = magnitude(to_float(length)) * bounded_root(to_float(helix.secant2()));
    filter.cross_roughly({kGasScattering * path, kGasDensity * path}, particle, curvature_per_q2pt, sense);
    behind = -ahead;
  }
};

// `order` lists the batch's segments by their length, so that lanes end together.
O2FLOW_KERNEL_ON_LANES(fit_segments, Run run, Span<const int> order, const Chamber& chamber, const track::Field& field,
                       Span<const track::Particle> particles, const Segments& segments, const Batch& batch,
                       Span<float> chi2_outward) {
  using namespace track;
  const float bending = chamber.curvature_per_q2pt;
  for_each_item(run, [&](Mask is_real, Ints item) {
    const Ints segment = batch.first_segment + gather(order.data, item);
    const auto of_segment = [&](auto member) {
      return gather_with(segment, [&](int own) { return member(segments.list[own]); });
    };
    const auto of_guide = [&](float Helix<float>::* member) {
      return to_double(of_segment([&](const Segment& own) { return own.guide.*member; }));
    };
    const Ints first = of_segment([](const Segment& own) { return own.first; }) - batch.first_hit;
    const Ints count = of_segment([](const Segment& own) { return own.count; });
    const Ints hypothesis = gather_with(segment, [&](int own) { return segments.tracks[own].hypothesis; });
    const ParticleOf<Floats> particle{gather(&particles.data->mass2, 2 * hypothesis),
                                      gather(&particles.data->charge, 2 * hypothesis)};
    using Guide = Helix<float>;
    Helix<Doubles> start{of_guide(&Guide::x),  of_guide(&Guide::y), of_guide(&Guide::z),    of_guide(&Guide::ux),
                         of_guide(&Guide::uy), of_guide(&Guide::k), of_guide(&Guide::slope)};
    const int longest = greatest(count);
    Floats whole_chi2 = 0.f, least_chi2 = 0.f;
    Ints kink = 0;
    Mask is_good = true;

    O2FLOW_KEEP_LOOP
    for (int inward = 0; inward < 2; ++inward) {
      Fit fit;
      fit.start(start, bending);
      Measurement hit{};
      O2FLOW_KEEP_LOOP
      for (int step = 0; step < longest; ++step) {
        const Mask is_left = step < count;
        const Ints done = at_most(Ints(step), count - 1), index = inward ? count - 1 - done : done;
        const FitPointOf<Floats> point = gather(batch.points.data, first + index);
        const Ints bits = bits_of(point.errors_and_sector), sector = bits >> 2 * kErrorBits & 63;
        const auto variance = [&](int shift) {
          return to_double(square(to_float(bits >> shift & ((1 << kErrorBits) - 1)) * kErrorStep));
        };
        const SectorFrameOf<Floats> frame = gather(chamber.frames.data, sector);
        hit = {{to_double(point.x), to_double(point.y), {to_double(frame.cosine), to_double(frame.sine)}, frame.alpha},
               to_double(point.z),
               variance(0),
               variance(kErrorBits)};
        change_where<Doubles>(is_left, fit, [&](Fit& own) { own.attach(hit); });

        const bool is_due = step % kClustersPerStretch == kClustersPerStretch / 2;
        const Mask ends_stretch = is_left && (is_due || to_float(fit.behind) > kLongestStretch);
        change_where<Doubles>(ends_stretch, fit, [&](Fit& own) {
          if (step > 2 * kClustersPerStretch) own.filter.move_reference_to_state();
          own.take_in_stretch(field, particle, bending, inward ? -1.f : 1.f, at_most(magnitude(own.behind), 4.));
        });

        const Floats chi2 = to_float(fit.chi2);
        if (inward) {
          const Floats apart = chi2 + gather(chi2_outward.data, first + at_least(index - 1, 0));
          const Mask is_best =
              is_left && index >= kLeastBesideKink && done >= kLeastBesideKink - 1 && apart < least_chi2;
          least_chi2 = where(is_best, apart, least_chi2), kink = where(is_best, index, kink);
        } else {
          each_lane(is_real && is_left, [&](Own own) { chi2_outward[own(first) + step] = own(chi2); });
        }
      }
      Filter& filter = fit.filter;
      filter.move_reference_to_state();
      start = filter.reversed();
      const Floats chi2 = to_float(fit.chi2);
      whole_chi2 = inward ? at_most(whole_chi2, chi2) : chi2;
      if (!inward) least_chi2 = chi2;
      StateOf<Floats> state;
      is_good = filter.finish(hit, bending, inward, state) && is_good;
      is_good = is_good && state.cov[0] + state.cov[2] + state.cov[5] + state.cov[9] + state.cov[14] < 1e30f &&
                magnitude(state.y) + magnitude(state.z) + magnitude(state.tgl) + magnitude(state.q2pt) < 1e5f;
      each_lane(is_real, [&](Own own) {
        Track& track = segments.tracks[own(segment)];
        (inward ? track.inner : track.outer) = own(state);
        track.chi2 = own(chi2);
      });
    }
    kink = where(whole_chi2 - least_chi2 > (chamber.has_field() ? kKinkChi2 : kKinkChi2WithoutField), kink, 0);
    const Ints kept = where(is_good, count, 0);
    each_lane(is_real, [&](Own own) {
      Segment& fitted = segments.list[own(segment)];
      fitted.kink = own(kink), fitted.count = own(kept);
      if (!own(kept)) atomic_add(segments.totals[0].failed_fits, 1);
    });
  });
}

}  // namespace tpc
