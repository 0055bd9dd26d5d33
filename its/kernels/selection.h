// Selection among candidates that share hits. In each round every undecided candidate bids for its hits, one that
// holds them all is accepted, and those that touch an accepted one are rejected. The outcome is exactly that of
// taking the candidates one by one, best first.
#pragma once

#include "its/kernels/roads.h"

struct Auction {
  Candidates candidates;
  Span<u64> bids;
  Span<int> is_free;

  template <class Visit>
  O2FLOW_FN void for_hits(int index, int n_layers, Visit visit) const {
    for (int layer = 0; layer < n_layers; ++layer) {
      const int hit = candidates.hits[i64(index) * n_layers + layer];
      if (hit >= 0) visit(hit);
    }
  }

  O2FLOW_FN bool undecided(int index) const { return candidates.all[index].standing == kUndecided; }

  // Unique, and rising with the score.
  O2FLOW_FN u64 bid_of(int index) const {
    const u32 bits = bits_of(candidates.all[index].score);
    return u64(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | u32(index);
  }

  O2FLOW_FN void bid(int index, int n_layers) const {
    if (!undecided(index)) return;
    for_hits(index, n_layers, [&](int hit) { atomic_max(bids[hit], bid_of(index)); });
  }

  O2FLOW_FN void claim(int index, int n_layers) const {
    if (!undecided(index)) return;
    bool holds_all = true;
    for_hits(index, n_layers, [&](int hit) { holds_all &= bids[hit] == bid_of(index); });
    if (!holds_all) return;
    candidates.all[index].standing = kAccepted;
    for_hits(index, n_layers, [&](int hit) { is_free[hit] = 0; });
  }

  O2FLOW_FN void withdraw(int index, int n_layers) const {
    if (!undecided(index)) return;
    for_hits(index, n_layers, [&](int hit) {
      bids[hit] = 0;
      if (!is_free[hit]) candidates.all[index].standing = kRejected;
    });
  }
};

O2FLOW_KERNEL(place_bids, int index, const Auction& auction, int n_layers) { auction.bid(index, n_layers); }
O2FLOW_KERNEL(claim_hits, int index, const Auction& auction, int n_layers) { auction.claim(index, n_layers); }
O2FLOW_KERNEL(withdraw_bids, int index, const Auction& auction, int n_layers) { auction.withdraw(index, n_layers); }

O2FLOW_KERNEL(list_undecided, int index, const Auction& auction, Span<int> list, Span<int> count) {
  if (auction.undecided(index)) list[atomic_add(count[0], 1)] = index;
}

// One team plays as many rounds as the last few candidates need, so the host never has to ask whether any is left.
O2FLOW_KERNEL(finish_auction, Team team, const Auction& auction, int n_layers, Span<const int> list,
              Span<const int> count) {
  for (i64 left = count[0]; left > 0; left = team.sum(left)) {
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) auction.bid(list[entry], n_layers);
    team.sync();
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) auction.claim(list[entry], n_layers);
    team.sync();
    left = 0;
    for (int entry = team.rank(); entry < count[0]; entry += team.size()) {
      auction.withdraw(list[entry], n_layers);
      left += auction.undecided(list[entry]);
    }
  }
}

// Tracks of all iterations, in no fixed order.
struct FoundTracks {
  Span<int> clusters;  // [track, layer]
  Span<int> outermost_cluster, iteration, count;
};

// A candidate that is too short to be a track has still kept its hits from a worse one.
O2FLOW_KERNEL(collect_tracks, int index, const Auction& auction, const HitTable& table, int n_layers, int iteration,
              const FoundTracks& found, const Tally& tally) {
  if (auction.candidates.all[index].standing != kAccepted) return;
  int length = 0;
  auction.for_hits(index, n_layers, [&](int) { ++length; });
  if (length < kMinTrackLength) return;
  const int track = atomic_add(found.count[0], 1);
  int* clusters = &found.clusters[i64(track) * n_layers];
  for (int layer = 0; layer < n_layers; ++layer) clusters[layer] = -1;
  auction.for_hits(index, n_layers, [&](int hit) {
    const Source source = table.sources[hit];
    found.outermost_cluster[track] = clusters[source.layer()] = source.cluster;
  });
  found.iteration[track] = iteration;
  tally.add(index, kTracks, 1);
}
