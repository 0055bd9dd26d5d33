// Tracks where they pass the beam. Over the width of the luminous region they are straight.
#pragma once

#include "barrel/kernels/shells.h"
#include "barrel/primary/beam.h"
#include "its/kernels/bits.h"

namespace barrel {

// A collision's tracks miss it by their errors, with the tails of Student's distribution of 8 degrees of freedom.
// A share of them are its halo: daughters of decays and tracks with a wrong cluster, which miss it by more.
constexpr float kTail = 8.f;
constexpr float kHaloShare = 0.1f, kHaloShareWithoutFirstLayer = 0.5f, kHaloWidth = 0.04f;  // cm
// Tracks whose collision has left too few for a vertex, in a frame and a cm of the beam.
constexpr float kOrphans = 0.02f;
constexpr float kFarthestVertex = 50.f;                    // cm
constexpr float kMostBeamChi2 = 16.f, kMostZError = 0.3f;  // For a track to enter a fit.
constexpr float kLeastError = 2e-4f;                       // cm

O2FLOW_FN float no_value() { return float_of(0x7fc00000u); }

// Seen from the rough beam at z = 0. A line that cannot be followed there has no density at all.
template <class F>
struct LineOf {
  F left, z;        // Where it passes closest.
  F ux, uy, slope;  // Its direction there.
  F weight[3];      // The inverse of the covariance of left and z.
  F core, halo;     // The factors of the two densities.
  F halo_width2, inverse_secant2;
  F orphan;  // Its density if it is no vertex's.
  F time, time_range;
  IntLike<F> may_contribute;
};
using Line = LineOf<float>;
using Lines = LineOf<Floats>;

// Calls work(rows, is_real) for the team's tracks of these frames, all lanes at a time.
template <class Work>
O2FLOW_FN void for_each_run(Team team, const Tracks& tracks, int first_frame, int end_frame, Work work) {
  Run rows = team.share({tracks.frame_starts[first_frame], tracks.frame_starts[end_frame]});
  for (; rows.first < rows.end; rows.first += lane_count()) work(rows, rows.first + lane_numbers() < rows.end);
}

// The lanes beyond the run get the lines that follow it, since a CPU loads a whole vector much faster than a part.
O2FLOW_FN Lines lines_at(const Tracks& tracks, Table<const Line> lines, Run rows) {
  return lines.load_rows<Lines>({rows.first, tracks.frame_starts[tracks.frame_starts.size - 1]});
}

O2FLOW_KERNEL_ON_LANES(follow_to_beam, Run run, const Tracks& tracks, const Shells& shells, track::Particle particle,
                       const PrimaryCuts& cuts, Span<const Beam> rough, Table<Line> lines,
                       Table<Association> associations) {
  const Beam beam = rough[0];
  for (Run rows = run; rows.first < rows.end; rows.first += lane_count()) {
    const auto info = [&](auto member) { return tracks.info.load_lanes(member, rows); };
    const auto state = tracks.states.load_rows<track::StateOf<Floats>>(rows);
    const Ints layers = info(&TrackInfo::its_layers);
    track::Filter filter(state, shells.curvature_per_q2pt);
    shells.cross_inward(filter, its::lowest_bit(where(layers == 0, 1, layers)), 0.f, particle);
    const track::Helix<Doubles>& helix = filter.helix;
    const track::Arc<Doubles> arc = helix.arc_to(double(beam.x), double(beam.y));
    filter.advance(arc, false);

    // A track that misses by far and turns is closest at another z.
    const Doubles lever = helix.slope * arc.miss / (1. - helix.k * arc.miss);
    const auto cov = [&](int i, int j) { return filter.cov(i, j); };
    using track::kLeft, track::kZ, track::kAngle;
    const Floats across = to_float(cov(kLeft, kLeft)) + (cuts.extra_variance_y + square(kLeastError));
    const Floats mixed = to_float(cov(kZ, kLeft) + lever * cov(kAngle, kLeft));
    const Floats along = to_float(cov(kZ, kZ) + lever * (2. * cov(kAngle, kZ) + lever * cov(kAngle, kAngle))) +
                         (cuts.extra_variance_z + square(kLeastError));
    const Floats determinant = across * along - mixed * mixed, inverse = 1.f / determinant;
    Lines line;
    line.left = to_float(-arc.miss), line.z = to_float(helix.z);
    line.ux = to_float(helix.ux), line.uy = to_float(helix.uy), line.slope = to_float(helix.slope);
    line.weight[0] = along * inverse, line.weight[1] = -mixed * inverse, line.weight[2] = across * inverse;
    const Floats share = where((layers & 1) != 0, Floats(kHaloShare), kHaloShareWithoutFirstLayer);
    line.inverse_secant2 = 1.f / (1.f + line.slope * line.slope), line.halo_width2 = square(kHaloWidth) + across;
    line.core = (1.f - share) * (0.5f / kPi) * bounded_root(inverse);
    line.halo = share * (0.5f / kPi) * bounded_root(line.halo_width2 * line.inverse_secant2);
    // The same two densities, summed along z.
    const Floats variance = across + beam.variance_x, left2 = square(line.left), beam_chi2 = left2 / variance;
    const Floats tail = 1.f / (1.f + beam_chi2 * (1.f / kTail));
    line.orphan = kOrphans * ((1.f - share) * 0.387f * square(square(tail)) * bounded_root(tail / variance) +
                              share * (1.f / kPi) * bounded_root(line.halo_width2) / (line.halo_width2 + left2));
    line.time = info(&TrackInfo::time), line.time_range = info(&TrackInfo::time_range);

    const Mask is_followed = across > 0.f && determinant > 1e-20f && across + along + left2 + square(line.z) < 1e8f &&
                             line.inverse_secant2 > 1e-8f;
    const Ints inner = layers & kInnerLayers, inner_clusters = (inner & 1) + (inner >> 1 & 1) + (inner >> 2);
    line.may_contribute = to_int(is_followed && beam_chi2 < kMostBeamChi2 && along < square(kMostZError) &&
                                 magnitude(line.z) < kFarthestVertex && inner_clusters >= cuts.least_inner_clusters &&
                                 state.x < cuts.most_radius);
    const Lines lost{0.f, 0.f, 1.f, 0.f, 0.f, {1.f, 0.f, 1.f}, 0.f, 0.f, 1.f, 1.f, 0.f, 0.f, 0.f, 0};
    assign_where(!is_followed, line, lost);
    lines.store_rows(rows, line);

    const Floats q2pt = where(is_followed, to_float(helix.k / double(shells.curvature_per_q2pt)), state.q2pt);
    const Floats slope = where(is_followed, line.slope, state.tgl);
    const Floats eta = logarithm(magnitude(slope) + bounded_root(1.f + slope * slope));
    const Floats phi = (2.f * kPi) * turns_of(line.ux, line.uy);
    associations.store(&Association::pt, rows,
                       shells.has_field() ? 1.f / at_least(magnitude(q2pt), 1e-4f) : Floats(no_value()));
    associations.store(&Association::eta, rows, where(slope < 0.f, -eta, eta));
    associations.store(&Association::phi, rows, where(is_followed, where(phi < 2.f * kPi, phi, 0.f), no_value()));
  }
}

}  // namespace barrel
