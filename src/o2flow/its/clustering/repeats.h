// Finds the clusters that only repeat one of the frame before, because some of its pixels have stayed fired. Such a
// cluster lies within the earlier one. So do a few real hits in a crowd, and those must stay: clusters are left out
// only where many more lie so close than chance explains, which the pairs that lie further apart tell.
#pragma once

#include "its/clustering/decode.h"
#include "its/kernels/tally.h"

namespace its {

// The square of the distance, in pixels, within which a part of a cluster has its centre. It grows with the cluster.
constexpr float kLeastReach2 = 1.5f, kReach2PerPixel = 0.75f;
constexpr int kMostPixelsOfReach = 64;
constexpr int kPixelsIfUnlisted = 12;  // Its address is its corner, which moves further than its centre.

constexpr int kPatchBits = 6, kPatchArea = 1 << 2 * kPatchBits;  // Chips are searched in square patches.
constexpr int kLongestChain = 128;                               // No collisions put so many clusters into a patch.
// Whether a timeframe has repeats at all is judged from some of its chips, with at least so many clusters.
constexpr int kLeastSample = 16384, kMostSampleShift = 5;
// There, 2 repeats in 1000 clusters count as chance: so few make no track or vertex.
constexpr int kHarmlessArea = kPatchArea / 500;
// Crowds on the inner layers would hide a small collision's repeats, so the outer ones are judged apart.
constexpr int kBarrels = 2;

struct RepeatEvidence {
  u64 matches;  // Clusters that have one of the next frame within reach.
  u64 area;     // The reaches' areas, summed over the pairs that only share a patch.

  O2FLOW_FN float chance() const { return float(area) * (1.f / kPatchArea); }
  O2FLOW_FN bool shows_in_frame() const { return float(matches) > chance() + 4.f * square_root(chance()); }
  O2FLOW_FN bool shows_in_sample() const {
    return float(matches) > 2.f + 1.5f * chance() + 5.f * square_root(chance());
  }
};

struct PixelPlace {
  float row, column, reach2;

  O2FLOW_FN static int patch_of(float pixel) { return int(clamped(pixel, 0.f, 1023.f)) >> kPatchBits; }
  O2FLOW_FN static int patch_number(int row, int column) { return row << 4 | column; }
  O2FLOW_FN int patch() const { return patch_number(patch_of(row), patch_of(column)); }
};

// Each frame has a hash table of its patches, whose entries begin chains of clusters. These count from 1.
struct RepeatSearch {
  Table<const CompactCluster> clusters;
  Span<const int> frame_starts;
  Span<const u8> follows;  // By frame: whether it begins where the one before ends.
  Span<const Topology> dictionary;
  Span<u8> is_noise, is_within_reach;
  Span<int> listed, heads, next;
  Span<RepeatEvidence> evidence;  // By the later frame, and barrel.
  int first_outer_chip, is_sample;

  O2FLOW_FN int frames() const { return int(frame_starts.size) - 1; }
  O2FLOW_FN int sample_shift() const {
    int shift = 0;
    while (is_sample && shift < kMostSampleShift && frame_starts[frames()] >> (shift + 1) >= kLeastSample) ++shift;
    return shift;
  }
  O2FLOW_FN int account_of(int frame, int chip) const { return frame * kBarrels + (chip >= first_outer_chip); }

  O2FLOW_FN PixelPlace place(const CompactCluster& cluster) const {
    Topology shape{0.f, 0.f, 0.f, 0.f, kPixelsIfUnlisted, 0};
    if (cluster.topology() < dictionary.size) shape = dictionary[cluster.topology()];
    return {float(cluster.row()) - shape.x * (1.f / kRowPitch),
            float(cluster.column()) + shape.z * (1.f / kColumnPitch),
            kLeastReach2 + kReach2PerPixel * float(at_most(shape.pixels, kMostPixelsOfReach))};
  }

  // Null if the frame is too small to have a table.
  O2FLOW_FN int* head(int frame, int shift, int chip, int patch) const {
    const int first = frame_starts[frame] >> shift, size = 2 * ((frame_starts[frame + 1] >> shift) - first);
    const u32 hash = u32(chip << 8 | patch) * 0x9e3779b1u;
    return size ? &heads[2 * first + int(u64(hash) * u32(size) >> 32)] : nullptr;
  }

  // Calls visit(index, frame) for the run's listed clusters.
  template <class Visit>
  O2FLOW_FN void each_cluster(Run run, Visit visit) const {
    int frame = 0, frame_first = 0, frame_end = 0;
    each_item(run, [&](int place) {
      const int index = listed[place];
      if (index < frame_first || index >= frame_end) {
        frame = frame_of(index, frame_starts, 0, frames());
        frame_first = frame_starts[frame], frame_end = frame_starts[frame + 1];
      }
      visit(index, frame);
    });
  }
};

// Lists the clusters that are no noise and lie on a chip of the sample, and clears the tables for them.
O2FLOW_KERNEL_ON_LANES(list_for_repeats, Run run, const RepeatSearch& search, Span<int> count) {
  const int shift = search.sample_shift();
  fill({2 * (run.first >> shift), 2 * (run.end >> shift)}, search.heads.data, 0);
  if (!search.is_sample) fill(run, search.is_within_reach.data, u8(0));
  const auto is_listed = [&](int index) {
    return !(search.clusters[index].chip & ((1 << shift) - 1)) & !search.is_noise[index];
  };
  int own = 0;
  each_item(run, [&](int index) { own += is_listed(index); });
  if (!any_lane(own > 0)) return;
  int place = take_places(count[0], own);
  each_item(run, [&](int index) {
    if (is_listed(index)) search.listed[place++] = index;
  });
}

// A chain's order depends on the threads, but not its members.
O2FLOW_KERNEL_ON_LANES(chain_patches, Run run, const RepeatSearch& search) {
  const int shift = search.sample_shift();
  search.each_cluster(run, [&](int index, int frame) {
    if (!search.follows[frame]) return;
    const CompactCluster cluster = search.clusters[index];
    int* const head = search.head(frame, shift, cluster.chip, search.place(cluster).patch());
    if (head) search.next[index] = atomic_replace(*head, index + 1);
  });
}

// Each cluster looks into the next frame.
O2FLOW_KERNEL_ON_LANES(match_patches, Run run, const RepeatSearch& search) {
  const int shift = search.sample_shift();
  int account = 0;
  RepeatEvidence held{0, 0};  // Threads would fight over a frame's account if each cluster added to it.
  const auto settle = [&] {
    if (held.matches) atomic_add(search.evidence[account].matches, held.matches);
    if (held.area) atomic_add(search.evidence[account].area, held.area);
    held = {0, 0};
  };
  search.each_cluster(run, [&](int index, int frame) {
    if (++frame == search.frames() || !search.follows[frame]) return;
    const int chip = search.clusters[index].chip;
    const PixelPlace own = search.place(search.clusters[index]);
    const float reach = square_root(own.reach2);
    const int top = own.patch_of(own.row - reach), bottom = own.patch_of(own.row + reach);
    const int left = own.patch_of(own.column - reach), right = own.patch_of(own.column + reach);
    int near = 0, far = 0;
    for (int row = top; row <= bottom; ++row) {
      for (int column = left; column <= right; ++column) {
        const int patch = own.patch_number(row, column);
        const int* const head = search.head(frame, shift, chip, patch);
        int length = 0;
        for (int link = head ? *head : 0; link && length <= kLongestChain; link = search.next[link - 1]) ++length;
        for (int link = length && length <= kLongestChain ? *head : 0; link; link = search.next[link - 1]) {
          if (search.clusters[link - 1].chip != chip) continue;
          const PixelPlace other = search.place(search.clusters[link - 1]);
          if (other.patch() != patch) continue;
          const bool is_near = square(other.row - own.row) + square(other.column - own.column) < own.reach2;
          near += is_near, far += !is_near;
          if (is_near && !search.is_sample) search.is_within_reach[link - 1] = 1;
        }
      }
    }
    if (search.account_of(frame, chip) != account) settle();
    account = search.account_of(frame, chip);
    held.matches += near > 0;
    held.area += u64((int(kPi * own.reach2) * far >> (bottom - top + right - left)) + search.is_sample * kHarmlessArea);
  });
  settle();
}

// `count` gets the clusters to search in full: all, or none.
O2FLOW_KERNEL(judge_repeats, Team team, const RepeatSearch& sample, Span<int> count) {
  bool has_repeats = false;
  for (int barrel = 0; barrel < kBarrels; ++barrel) {
    i64 matches = 0, area = 0;
    for (int frame = team.rank(); frame < sample.frames(); frame += team.size()) {
      RepeatEvidence& evidence = sample.evidence[frame * kBarrels + barrel];
      has_repeats |= evidence.shows_in_sample();
      matches += evidence.matches, area += evidence.area;
      evidence = {0, 0};
    }
    matches = team.sum(matches), area = team.sum(area);
    has_repeats |= RepeatEvidence{u64(matches), u64(area)}.shows_in_sample();
  }
  has_repeats = team.max(has_repeats);
  if (team.rank() == 0) count[0] = has_repeats ? sample.frame_starts[sample.frames()] : 0;
}

O2FLOW_KERNEL_ON_LANES(flag_repeats, Run run, const RepeatSearch& search, const Tally& tally) {
  int repeats = 0;
  search.each_cluster(run, [&](int index, int frame) {
    if (!search.is_within_reach[index]) return;
    if (!search.evidence[search.account_of(frame, search.clusters[index].chip)].shows_in_frame()) return;
    search.is_noise[index] = 1;
    ++repeats;
  });
  tally.add(run.first, kRepeats, repeats);
}

}  // namespace its
