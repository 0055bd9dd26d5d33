// Ambiguity resolution among candidates that share hits. In each round every undecided candidate claims its hits, one
// that holds them all is accepted, and those that share too many with accepted ones are rejected. The outcome is
// exactly that of taking the candidates one by one, best first.
#pragma once

#include "its/finding/roads.h"

namespace its {

struct Sharing {
  int max_shared;
  int first_is_free;  // A hit that is the innermost of all its tracks does not count.
};

struct AmbiguityResolver {
  Candidates candidates;
  Span<u64> best_claims;
  Span<int> is_free;
  Span<u8> is_beyond_first;  // Whether an accepted candidate has the hit, and another further in.
  Sharing sharing;

  O2FLOW_FN bool undecided(int index) const { return candidates.all[index].status == kUndecided; }

  // Unique, and rising with the score.
  O2FLOW_FN u64 priority_of(int index) const {
    const u32 bits = bits_of(candidates.all[index].score);
    return u64(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | u32(index);
  }

  O2FLOW_FN void claim(int index) const {
    if (!undecided(index)) return;
    candidates.for_hits(index, [&](int hit) { atomic_max(best_claims[hit], priority_of(index)); });
  }

  O2FLOW_FN void accept_if_best(int index) const {
    if (!undecided(index)) return;
    bool holds_all = true;
    candidates.for_hits(index, [&](int hit) { holds_all &= best_claims[hit] == priority_of(index); });
    if (!holds_all) return;
    candidates.all[index].status = kAccepted;
    bool is_first = true;
    candidates.for_hits(index, [&](int hit) {
      is_free[hit] = 0;
      if (sharing.first_is_free && !is_first) is_beyond_first[hit] = 1;
      is_first = false;
    });
  }

  O2FLOW_FN void reject_if_beaten(int index) const {
    if (!undecided(index)) return;
    int shared = 0;
    bool may_be_free = sharing.first_is_free;
    candidates.for_hits(index, [&](int hit) {
      best_claims[hit] = 0;
      shared += !is_free[hit] && !(may_be_free && !is_beyond_first[hit]);
      may_be_free = false;
    });
    if (shared > sharing.max_shared) candidates.all[index].status = kRejected;
  }
};

O2FLOW_KERNEL(claim_hits, int index, const AmbiguityResolver& resolver) { resolver.claim(index); }
O2FLOW_KERNEL(accept_winners, int index, const AmbiguityResolver& resolver) { resolver.accept_if_best(index); }
O2FLOW_KERNEL(reject_losers, int index, const AmbiguityResolver& resolver) { resolver.reject_if_beaten(index); }

O2FLOW_KERNEL(list_undecided, int index, const AmbiguityResolver& resolver, Span<int> list, Span<int> count) {
  if (resolver.undecided(index)) list[atomic_add(count[0], 1)] = index;
}

// One team plays as many rounds as the last few candidates need, so the host never has to ask whether any is left.
O2FLOW_KERNEL(finish_resolution, Team team, const AmbiguityResolver& resolver, Span<const int> list,
              Span<const int> count) {
  for (i64 left = count[0]; left > 0; left = team.sum(left)) {
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) resolver.claim(list[entry]);
    team.sync();
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) resolver.accept_if_best(list[entry]);
    team.sync();
    left = 0;
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) {
      resolver.reject_if_beaten(list[entry]);
      left += resolver.undecided(list[entry]);
    }
  }
}

template <class F>
struct FoundTrackOf {
  static constexpr int kLeavesFrame = 1, kIsFake = 2;
  IntLike<F> iteration;
  F curvature;        // As its road had it.
  IntLike<F> layers;  // A bit for each on which it was found.
  IntLike<F> flags;
};
using FoundTrack = FoundTrackOf<float>;

// Tracks of all iterations, in no fixed order.
struct FoundTracks {
  Span<FoundTrack> tracks;
  Span<int> clusters;  // [track, layer]
  Span<int> keys;      // The outermost cluster in its first frame, which no other track has as its key.
  Span<int> total;
};

O2FLOW_FN FoundTrack collect_track(const int* hits, const HitTable& table, Span<const SpacePoint> points, int n_layers,
                                   bool across_frames, int* clusters, int& key) {
  int layers = 0, first_frame = 0x7fffffff, last_frame = 0;
  for (int layer = 0; layer < n_layers; ++layer) {
    const int cluster = clusters[layer] = hits[layer] < 0 ? -1 : table.sources[hits[layer]].cluster;
    if (cluster < 0) continue;
    const int frame = across_frames ? points[cluster].frame : 0;
    if (frame <= first_frame) first_frame = frame, key = cluster;
    layers |= 1 << layer, last_frame = at_least(frame, last_frame);
  }
  return {0, 0.f, layers, last_frame > first_frame ? FoundTrack::kLeavesFrame : 0};
}

// A candidate that is too short to be a track has still kept its hits from a worse one. A run takes room for all its
// tracks at once, since threads would queue at the counter.
O2FLOW_KERNEL_ON_LANES(collect_tracks, Run run, const Candidates& candidates, Span<const float> curvatures,
                       const HitTable& table, Span<const SpacePoint> points, int iteration, int across_frames,
                       const FoundTracks& found, const Tally& tally) {
  const int n_layers = candidates.n_layers;
  const auto accepted_length = [&](int index) {
    int length = 0;
    if (candidates.all[index].status == kAccepted) candidates.for_hits(index, [&](int) { ++length; });
    return length;
  };
  const auto is_track = [&](Mask is_real, Ints indices) {
    return is_real && gather_with(indices, accepted_length) >= kMinTrackLength;
  };
  int count = 0;
  for_each_item(run, [&](Mask is_real, Ints indices) { count += count_lanes(is_track(is_real, indices)); });
  int first = add_once(found.total[0], count);
  for_each_item(run, [&](Mask is_real, Ints indices) {
    const Mask wanted = is_track(is_real, indices);
    const Ints places = first - 1 + running_sum(to_int(wanted));
    first += count_lanes(wanted);
    each_lane(wanted, [&](Own own) {
      const i64 index = own(indices), place = own(places);
      FoundTrack track = collect_track(&candidates.hits[index * n_layers], table, points, n_layers, across_frames,
                                       &found.clusters[place * n_layers], found.keys[place]);
      track.iteration = iteration, track.curvature = curvatures[index];
      found.tracks[place] = track;
    });
  });
  tally.add(run, kTracks, count);
}

}  // namespace its
