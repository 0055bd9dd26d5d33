// Nearly all groups fit one window. A thread squashes, masks and clusters such a group on whole words, and lists the
// others for large_groups.h.
#pragma once

#include "its/clustering/new_clusters.h"

namespace its {

constexpr int kFramesInStep = 4;  // A large group's first frames are squashed by a launch each, and the rest by a team.

struct LargeGroup {
  int root, first_pixel, pixels, first_frame, last_frame;
};

// What does not fit its room is only counted, and the host then starts again with more.
struct ClustererTally {
  u64 pixels_needed, drawn_bytes_needed;
  int large_pixels, large_groups, long_groups, large_clusters, huge_clusters, noisy_pixels;
};

struct LargeGroups {
  Span<LargeGroup> all;
  Span<int> long_ones;
  Span<ClustererTally> tally;
  int pixel_room;
};

struct NoisyPixels {
  Span<const u64> keys;  // Sorted, and without a frame.

  O2FLOW_FN bool has_any(u64 first, u64 last) const {
    const int found = first_not_before(0, int(keys.size), [&](int index) { return keys[index] < first; });
    return found < keys.size && keys[found] <= last;
  }
};

O2FLOW_FN bool is_settled(const Patch& patch, const Outlines& outlines) {
  return patch.id < kNoTopology && outlines.entries[patch.id].is_settled;
}

O2FLOW_FN NewCluster as_it_is(const Patch& settled, const Outlines& outlines) {
  const u32 first_pixel = settled.corner.on_chip() + outlines.entries[settled.id].first_row;
  return {0, NewCluster::data_of(settled.corner.row(), settled.corner.column(), settled.id),
          NewCluster::rank_of(first_pixel, 0)};
}

struct SmallGroup {
  const Chart& chart;
  const PatchPixels& pixels;
  const Bookings& bookings;
  const Members members;
  int left, top;

  O2FLOW_FN const Patch& patch(int member) const { return chart.patches[members[member]]; }
  O2FLOW_FN int frame(int member) const { return patch(member).corner.frame(); }
  // A member's pixels that no earlier frame has taken. They lie where its cluster will.
  O2FLOW_FN u64& untaken(int member) const { return bookings.small[members[member]].pattern; }
  O2FLOW_FN DigitHome& home(int member) const { return bookings.homes[patch(member).source]; }

  O2FLOW_FN u64 window(int member) const {
    const PixelKey corner = patch(member).corner;
    return pixels.window(patch(member)) >> (8 * (corner.row() - top) + corner.column() - left);
  }

  // Those of the frame that begins with `member`, which moves on to the next frame.
  O2FLOW_FN u64 gather(int& member) const {
    u64 fired = 0;
    for (const int own = frame(member); member < members.size && frame(member) == own; ++member)
      fired |= untaken(member);
    return fired;
  }

  O2FLOW_FN NewCluster describe(u64 window) const {
    const WindowBox box = WindowBox::around(window);
    const int id = pixels.outlines.find({nullptr, box.rows, box.columns}, box.bitmap);
    int row = box.top, column = box.left;
    if (id != kNoTopology && pixels.outlines.entries[id].is_group) {
      const PixelSums sums = PixelSums::in_window(window);
      row = sums.mean_row(), column = sums.mean_column();
    }
    const u32 rank = NewCluster::rank_of(u32((left + box.left) << 9 | (top + box.first_row)), 0);
    return {box.bitmap, NewCluster::data_of(top + row, left + column, id), rank | box.rows << 4 | box.columns};
  }

  // Takes into `fired` what the following frames, from the member `end` on, have near it. `end` moves past them.
  O2FLOW_FN void squash(int own_frame, int chip_frame, u64& fired, int& end) const {
    while (end < members.size &&
           frame(end) - own_frame <= chart.chip_frames[chart.chip_frame_of(members[end])].squash_depth) {
      const int first = end;
      const u64 later = gather(end), taken = flood(later & widened(fired, chart.distance), later, chart.distance);
      for (int member = first; member < end; ++member) {
        if (bookings.homes.size && untaken(member) & taken & ~fired) home(member) = {-2 - chip_frame, 0};
        untaken(member) &= ~taken;
      }
      fired |= taken;
    }
  }

  // False if a frame gives more clusters than it has patches to book them on.
  O2FLOW_FN bool cluster() const {
    for (int member = 0; member < members.size; ++member) untaken(member) = window(member);
    u64 masking = 0;
    for (int first = 0, end = 0, masking_frame = -2; first < members.size; first = end) {
      const int own_frame = frame(first), chip_frame = chart.chip_frame_of(members[first]);
      u64 fired = gather(end);
      if (!chart.links[own_frame].is_kept) continue;
      // Until its cluster is known, a digit's home is its ChipFrame, counted down from -2.
      for (int member = first; bookings.homes.size && member < end; ++member) {
        if (untaken(member)) home(member) = {-2 - chip_frame, 0};
      }
      int end_of_squashed = end;
      if (fired) squash(own_frame, chip_frame, fired, end_of_squashed);
      u64 rest = fired;
      if (chart.chip_frames[chip_frame].masking_frame == masking_frame) rest &= ~widened(masking, chart.distance);
      masking = fired, masking_frame = own_frame;
      for (int place = first; rest; ++place) {
        if (place == end) return false;
        const bool is_unchanged = is_settled(patch(place), pixels.outlines) && rest == window(place);
        const u64 connected = is_unchanged ? rest : flood(first_pixel_of(rest), rest);
        const NewCluster made = is_unchanged ? as_it_is(patch(place), pixels.outlines) : describe(connected);
        bookings.small[members[place]] = made;
        bookings.counts[members[place]] = 1;
        rest ^= connected;
        for (int member = first; bookings.homes.size && member < end_of_squashed; ++member) {
          if (home(member).chip_frame == -2 - chip_frame && window(member) & connected) {
            home(member) = {chip_frame, made.first_pixel()};
          }
        }
      }
    }
    return true;
  }
};

O2FLOW_RARE_FN void list_large_group(const Members& members, const Chart& chart, const PatchPixels& pixels,
                                     const Bookings& bookings, const LargeGroups& large) {
  u64 count = 0;
  for (int member = 0; member < members.size; ++member) {
    count += pixels.count(chart.patches[members[member]]);
    bookings.counts[members[member]] = 0;
  }
  ClustererTally& tally = large.tally[0];
  const u64 first = atomic_add(tally.pixels_needed, count);
  if (first + count > u64(large.pixel_room)) return;
  atomic_max(tally.large_pixels, int(first + count));
  const auto frame = [&](int member) { return chart.patches[members[member]].corner.frame(); };
  const int number = atomic_add(tally.large_groups, 1), first_frame = frame(0), last_frame = frame(members.size - 1);
  large.all[number] = {members.root, int(first), int(count), first_frame, last_frame};
  if (last_frame - first_frame >= kFramesInStep) large.long_ones[atomic_add(tally.long_groups, 1)] = number;
}

// The counts start at 0.
O2FLOW_KERNEL(cluster_small_groups, int index, const Chart& chart, const PatchPixels& pixels, Span<const int> roots,
              const Groups& groups, const NoisyPixels& noisy, const Bookings& bookings, const LargeGroups& large) {
  const Patch own = chart.patches[index];
  const int root = roots[index];
  if (root >= 0 && root != index) return;
  if (root < 0 && !noisy.keys.size && is_settled(own, pixels.outlines)) {
    bookings.small[index] = as_it_is(own, pixels.outlines);
    bookings.counts[index] = chart.links[own.corner.frame()].is_kept;
    return;
  }
  SmallGroup group{chart, pixels, bookings, groups.of(index), own.corner.column(), own.corner.row()};
  int right = 0, bottom = 0;
  for (int member = 0; member < group.members.size; ++member) {
    const Patch& patch = group.patch(member);
    group.left = at_most(group.left, patch.corner.column()), right = at_least(right, patch.right());
    group.top = at_most(group.top, patch.corner.row()), bottom = at_least(bottom, patch.bottom());
    if (bookings.homes.size) group.home(member).chip_frame = kNoChipFrame;
  }
  const int chip = own.corner.chip();
  const bool is_small =
      right - group.left < kWindowSpan && bottom - group.top < kWindowSpan &&
      !noisy.has_any(PixelKey::of(0, chip, group.left, group.top).bits, PixelKey::of(0, chip, right, bottom).bits);
  if (!is_small || !group.cluster()) list_large_group(group.members, chart, pixels, bookings, large);
}

}  // namespace its
