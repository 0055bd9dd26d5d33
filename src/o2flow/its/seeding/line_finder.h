// The search for the straightest line through a hit of layer 1.
#pragma once

#include "its/kernels/bits.h"
#include "its/seeding/line.h"
#include "its/seeding/rings.h"

namespace its {

// The straightest line so far through a middle hit, and the pairs that have been tried for it.
template <class F>
struct alignas(16) alignas(F) StraightestOf {
  F kink2;
  IntLike<F> inner, outer, pairs;

  O2FLOW_FN void offer(float its_kink2, int its_inner, int its_outer) {
    const bool wins_tie = its_inner != inner ? its_inner < inner : its_outer < outer;
    if (its_kink2 < kink2 || (its_kink2 == kink2 && wins_tie)) kink2 = its_kink2, inner = its_inner, outer = its_outer;
  }
};
using Straightest = StraightestOf<float>;

// Each lane has a middle hit. The others are seen from there, along the way from the beam: as a sideways step and a
// step in z, both for each cm of that way. Few pairs of an inner and an outer hit agree in the second.
class LineFinder {
 public:
  int pairs = 0, cut_short = 0;

  O2FLOW_FN LineFinder(const HitTable& table, const Rings& rings, const VertexerCuts& cuts, Straightest* best)
      : table(table), rings(rings), cuts(cuts), best(best) {}

  O2FLOW_FN void find(Mask wanted, const Hits& hit, Ints frame, const Model& model, const Beam& beam) {
    // Shares of a layer's radius, which keep the windows finite for a beam that lies close to it.
    constexpr float kLeastHalfChord = 0.2f, kLeastClearance = 0.05f;
    constexpr float kDepthMargin = 0.1f;  // Of the way to the third layer, for lines that are not radial.
    const Floats x = hit.x - beam.x, y = hit.y - beam.y, reach = bounded_root(x * x + y * y);
    const Floats inverse_reach = reciprocal(reach), ux = x * inverse_reach, uy = y * inverse_reach;
    const Floats head_start = beam.x * ux + beam.y * uy, aside = beam.x * uy - beam.y * ux;
    const auto way_to = [&](float radius) {
      const Floats half_chord =
          bounded_root(at_least(square(radius) - square(aside), square(kLeastHalfChord * radius)));
      return at_least(half_chord - head_start, kLeastClearance * radius);
    };
    const Floats inverse_parallax = magnitude(reciprocal(way_to(model.layers[0].radius)) - inverse_reach);
    const Middle middles{ux,
                         uy,
                         hit.z,
                         reach,
                         turns_of(x, y),
                         at_most(cuts.max_turn + (beam.tolerance + cuts.extra_tolerance) * inverse_parallax, 1.f),
                         at_least((1.f - kDepthMargin) * (way_to(model.layers[2].r_min) - reach), 0.f),
                         at_least((1.f + kDepthMargin) * (way_to(model.layers[2].r_max) - reach), 0.f),
                         frame};
    const Floats half_width = middles.max_turn * kTurnsPerRadian;
    for (int shift = -cuts.delta_frames; shift <= cuts.delta_frames; ++shift) {
      const Ring inner = ring_of(wanted, frame + shift, 0);
      const RingWindow window = bounded(rings.window(inner, middles.turns - half_width, middles.turns + half_width));
      share_out((window.size + (kBatch - 1)) >> kBatchBits, [&](Mask is_real, Ints owner, Ints number) {
        const RingWindow all = from_lane(window, owner);
        const Ints size = where(is_real, at_most(all.size - number * kBatch, kBatch), 0);
        try_batch(owner, from_lane(middles, owner), from_lane(inner, owner), {all.first + number * kBatch, size},
                  shift);
      });
    }
  }

 private:
  // So many neighbours among the inner hits share a window of outer ones.
  static constexpr int kBatchBits = 3, kBatch = 1 << kBatchBits;
  // A pile of clusters then costs a bounded time, and is refused.
  static constexpr int kMostHitsInWindow = 2048;
  static constexpr int kNotedAtOnce = 16;  // Outer hits.
  static constexpr float kTurnsPerRadian = 0.5f / kPi, kFarOff = 1e15f;

  struct Middle {
    Floats ux, uy, z, reach, turns;  // From the beam.
    Floats max_turn, near, far;      // The last two bound the way on to the third layer.
    Ints frame;

    O2FLOW_FN Floats along(const RingHitOf<Floats>& hit) const { return hit.x * ux + hit.y * uy - reach; }
    O2FLOW_FN Floats left(const RingHitOf<Floats>& hit) const { return hit.y * ux - hit.x * uy; }
  };

  struct Batch {
    Floats angles[kBatch], slopes[kBatch];
    Ints indices[kBatch];
  };

  const HitTable& table;
  const Rings& rings;
  const VertexerCuts& cuts;
  Straightest* const best;

  O2FLOW_FN Ring ring_of(Mask wanted, Ints frame, int layer) const {
    const int frames = int(table.frame_starts.size) - 1;
    const Grids grid = gather_alike(table.grids.data, clamped(frame, 0, frames - 1) * kGridsPerFrame + layer);
    const Ints first = gather(table.bins.data, grid.first_bin);
    const Ints end = gather(table.bins.data, grid.first_bin + grid.rows * grid.columns);
    return {first, where(wanted && frame >= 0 && frame < frames, end - first, 0)};
  }

  O2FLOW_FN RingWindow bounded(const RingWindow& window) {
    cut_short += count_lanes(window.size > kMostHitsInWindow);
    return {window.first, where(window.size > kMostHitsInWindow, 0, window.size)};
  }

  O2FLOW_FN void try_batch(Ints owner, const Middle& middle, const Ring& inner, const RingWindow& window, int shift) {
    Batch batch;
    const int most = greatest(window.size);
    O2FLOW_UNROLL
    for (int place = 0; place < kBatch; ++place) {
      batch.angles[place] = 0.f, batch.slopes[place] = kFarOff, batch.indices[place] = 0;
      if (place >= most) continue;
      const RingHitOf<Floats> hit = rings.at(place < window.size, inner, window.first + place);
      const Floats along = middle.along(hit), left = middle.left(hit), inverse = reciprocal(along);
      const Floats slope = (hit.z - middle.z) * inverse;
      const Mask is_pair = place < window.size && along < 0.f &&
                           magnitude(left) < middle.max_turn * (middle.reach + along) &&
                           magnitude(middle.z - slope * middle.reach) < cuts.max_z;
      batch.angles[place] = left * inverse, batch.slopes[place] = where(is_pair, slope, kFarOff);
      batch.indices[place] = hit.index;
    }
    if (cuts.max_pairs < kMostHitsInWindow * (2 * cuts.delta_frames + 1)) limit_pairs(owner, batch);
    Floats least = kFarOff, greatest_angle = -kFarOff;
    O2FLOW_UNROLL
    for (int place = 0; place < kBatch; ++place) {
      const Mask is_pair = batch.slopes[place] < kFarOff;
      least = where(is_pair, at_most(batch.angles[place], least), least);
      greatest_angle = where(is_pair, at_least(batch.angles[place], greatest_angle), greatest_angle);
      pairs += count_lanes(is_pair);
    }
    // No further to the right than this can a hit be that lies at such an angle.
    const Floats near = middle.near * reciprocal(middle.reach + middle.near);
    const Floats far = middle.far * reciprocal(middle.reach + middle.far);
    const auto least_turns = [&](Floats angle) {
      const Floats tangent = clamped(angle * where(angle < 0.f, far, near), -2.f, 0.5f);
      return where(angle < 0.f, tangent, tangent * (1.f - square(tangent) * (1.f / 3))) * kTurnsPerRadian;
    };
    const Floats low = middle.turns + least_turns(least - cuts.max_bend);
    const Floats high = middle.turns - least_turns(-greatest_angle - cuts.max_bend);
    for (int onward = -cuts.delta_frames; onward <= cuts.delta_frames; ++onward) {
      if (shift * onward < 0) continue;  // The three hits lie in at most two frames.
      const Ring outer = ring_of(least < kFarOff, middle.frame + onward, 2);
      confirm(owner, middle, batch, outer, bounded(rings.window(outer, low, high)));
    }
  }

  O2FLOW_FN void limit_pairs(Ints owner, Batch& batch) const {
    Ints count = 0, earlier = 0;
    O2FLOW_UNROLL
    for (const Floats& slope : batch.slopes) count += to_int(slope < kFarOff);
    in_turn(count > 0, owner, [&](Own own) { own.set(earlier, (best[own(owner)].pairs += own(count)) - own(count)); });
    O2FLOW_UNROLL
    for (Floats& slope : batch.slopes) {
      earlier += to_int(slope < kFarOff);
      slope = where(earlier > cuts.max_pairs, kFarOff, slope);
    }
  }

  O2FLOW_FN void confirm(Ints owner, const Middle& middle, const Batch& batch, const Ring& outer,
                         const RingWindow& window) const {
    const float max_bend = cuts.max_bend, max_tilt = cuts.max_tilt;
    Floats least = 1.f;
    Ints inner_index = -1, outer_index = -1;
    const int most = greatest(window.size);
    for (int first = 0; first < most; first += kNotedAtOnce) {
      Ints noted = 0;
      for (int place = first; place < at_most(first + kNotedAtOnce, most); ++place) {
        const RingHitOf<Floats> hit = rings.at(place < window.size, outer, window.first + place);
        const Floats slope = (hit.z - middle.z) * reciprocal(middle.along(hit));
        Mask agrees = false;
        O2FLOW_UNROLL
        for (const Floats& other : batch.slopes) agrees = agrees || magnitude(slope - other) < max_tilt;
        noted = where(agrees && place < window.size, noted | 1 << (place - first), noted);
      }
      for (; any_lane(noted != 0); noted &= noted - 1) {
        const RingHitOf<Floats> hit = rings.at(noted != 0, outer, window.first + first + lowest_bit(noted));
        const Floats along = middle.along(hit), inverse = reciprocal(along);
        const Floats angle = middle.left(hit) * inverse, slope = (hit.z - middle.z) * inverse;
        const Floats cosine2 = reciprocal(1.f + slope * slope);
        const Mask is_real = noted != 0 && along > middle.near && along < middle.far;
        O2FLOW_UNROLL
        for (int place = 0; place < kBatch; ++place) {
          const Floats bend = angle - batch.angles[place], tilt = slope - batch.slopes[place];
          const Floats kink2 = bend * bend + tilt * tilt * cosine2;
          const Ints index = batch.indices[place];
          const Mask wins_tie = index < inner_index || (index == inner_index && hit.index < outer_index);
          const Mask wins = is_real && magnitude(bend) < max_bend && magnitude(tilt) < max_tilt &&
                            (kink2 < least || (kink2 == least && wins_tie));
          least = where(wins, kink2, least);
          inner_index = where(wins, index, inner_index), outer_index = where(wins, hit.index, outer_index);
        }
      }
    }
    in_turn(inner_index >= 0, owner,
            [&](Own own) { best[own(owner)].offer(own(least), own(inner_index), own(outer_index)); });
  }
};

}  // namespace its
