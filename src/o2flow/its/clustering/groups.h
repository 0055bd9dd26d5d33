// Groups of patches that can have a say in each other's clusters: those that lie near each other on a chip, in one
// frame or in frames that squashing or masking join. Each group is then clustered alone. One may hold more than it
// must.
#pragma once

#include "its/clustering/patches.h"

namespace its {

constexpr int kMostPatchesTried =
    256;  // Past that, all of a chip's patches form one group, which keeps the time linear.

constexpr int kUsualWidth = 4;

// How a frame stands to those before it (frame_links.py).
struct FrameLink {
  int squash_depth;    // How many frames back it can be squashed, if its chip fires in all of them.
  int first_masking;   // The first frame that can mask it.
  int first_sought;    // The first in which a chip's frame before is looked for.
  int first_involved;  // The first whose patches can belong to a group with its own.
  int is_kept;         // Whether it gets a record.
};

// The patches of one chip in one frame. They end where the next one's begin.
struct ChipFrame {
  int first, frame;
  int earlier;        // The chip's last one before, or -1.
  int masking_frame;  // Or -1.
  u16 squash_depth;
  bool is_crowded;
};

struct Chart {
  Span<Patch> patches;
  Span<const FrameLink> links;
  Span<const int> frame_starts;
  Span<const int> heads;  // Scanned: how many ChipFrames begin before each patch.
  Span<ChipFrame> chip_frames;
  // By ChipFrame. The last two start at 0.
  Span<u16> chips;
  Span<int> extra_widths;  // By how much its widest patch exceeds the usual.
  Span<u8> is_unsorted;
  int distance;  // Up to which pixels are near, for squashing and masking.

  O2FLOW_FN int count() const { return frame_starts[frame_starts.size - 1]; }  // There may be room for more patches.
  O2FLOW_FN int chip_frame_of(int patch) const { return heads[patch + 1] - 1; }
  O2FLOW_FN int end_of(int chip_frame) const { return chip_frames[chip_frame + 1].first; }

  O2FLOW_FN int first_from(int chip_frame, int column) const {
    return first_not_before(chip_frames[chip_frame].first, end_of(chip_frame),
                            [&](int index) { return patches[index].corner.column() < column; });
  }
};

// Sets that any number of threads can join at once. A parent counts from 1, and a root, the lowest member, has 0.
struct Forest {
  Span<int> parents;

  O2FLOW_FN int root(int item) const {
    for (int parent; (parent = parents[item]); item = parent - 1) {
      if (const int above = parents[parent - 1]) parents[item] = parent = above;
    }
    return item;
  }

  O2FLOW_FN void join(int one, int other) const {
    while ((one = root(one)) != (other = root(other))) {
      const int low = at_most(one, other), taken = atomic_replace_zero(parents[one + other - low], low + 1);
      if (!taken) return;
      one = low, other = taken - 1;
    }
  }
};

O2FLOW_KERNEL(flag_chip_frames, int index, Span<const Patch> patches, Span<int> heads) {
  const u64 before = patches[at_least(index - 1, 0)].corner.frame_and_chip();
  heads[index] = (patches[index].corner.frame_and_chip() != before) | (index == 0);
}

O2FLOW_KERNEL(open_chip_frames, int index, const Chart& chart) {
  const Patch own = chart.patches[index];
  const int number = chart.chip_frame_of(index);
  const bool is_first = chart.heads[index] == number;
  if (is_first) chart.chip_frames[number].first = index, chart.chips[number] = u16(own.corner.chip());
  if (own.corner.bits >> 9 < chart.patches[at_least(index - 1, 0)].corner.bits >> 9) chart.is_unsorted[number] = 1;
  if (own.columns > kUsualWidth) atomic_max(chart.extra_widths[number], own.columns - kUsualWidth);
  if (index + 1 == chart.count()) chart.chip_frames[number + 1].first = index + 1;
}

// A search of one frame's chips, which is short if the chip lies close behind the one that was last sought.
struct ChipSearch {
  static constexpr int kClose = 8;
  int last = 0;

  O2FLOW_FN int find(Span<const u16> chips, int first, int end, int chip) {
    const auto is_before = [&](int index) { return chips[index] < chip; };
    const bool is_close = first < last && last + kClose < end && is_before(last - 1) && !is_before(last + kClose);
    last = is_close ? first_not_before(last, last + kClose, is_before) : first_not_before(first, end, is_before);
    return ((last < end) & (chips[at_most(last, int(chips.size) - 1)] == chip)) ? last : -1;
  }
};

O2FLOW_KERNEL_ON_LANES(describe_chip_frames, Run run, const Chart& chart) {
  ChipSearch search;
  each_item(run, [&](int number) {
    ChipFrame& own = chart.chip_frames[number];
    if (chart.is_unsorted[number]) sort_patches(chart.patches, own.first, chart.end_of(number));
    chart.is_unsorted[number] = 0;  // Its new clusters use it next.
    const int frame = chart.patches[own.first].corner.frame();
    int earlier = -1;
    for (int before = frame - 1; before >= chart.links[frame].first_sought && earlier < 0; --before) {
      const int first = chart.heads[chart.frame_starts[before]], end = chart.heads[chart.frame_starts[before + 1]];
      earlier = search.find({chart.chips.data, chart.heads[chart.count()]}, first, end, chart.chips[number]);
    }
    own.frame = frame, own.earlier = earlier, own.is_crowded = false;
  });
}

O2FLOW_KERNEL(trace_chip_frames, int number, const Chart& chart) {
  ChipFrame& own = chart.chip_frames[number];
  const FrameLink& link = chart.links[own.frame];
  int depth = 0, masking_frame = -1;
  for (int other = own.earlier; other >= 0; other = chart.chip_frames[other].earlier) {
    const int frame = chart.chip_frames[other].frame;
    if (frame < link.first_involved) break;
    depth += (frame == own.frame - depth - 1) & (depth < link.squash_depth);
    if (masking_frame < 0 && frame >= link.first_masking && chart.links[frame].is_kept) masking_frame = frame;
  }
  own.squash_depth = u16(depth), own.masking_frame = masking_frame;
}

struct Joints {
  Forest forest;
  Span<u8> is_joined;

  O2FLOW_FN void join(int one, int other) const {
    is_joined[one] = is_joined[other] = 1;
    forest.join(one, other);
  }
};

// Each patch looks ahead in its own frame, and back in time. `crowded_patches` becomes all if any chip is crowded.
O2FLOW_KERNEL(join_patches, int index, const Chart& chart, const Joints& joints, Span<int> crowded_patches) {
  const Patch own = chart.patches[index];
  const int reach = at_least(chart.distance, 1), home = chart.chip_frame_of(index);
  const int left = own.corner.column() - reach, right = own.right() + reach;
  const int top = own.corner.row() - reach, bottom = own.bottom() + reach;
  const int first_involved = chart.links[own.corner.frame()].first_involved;
  for (int chip_frame = home, first = index + 1;;) {
    const int end = chart.end_of(chip_frame);
    for (int other = first; other < end; ++other) {
      const Patch& patch = chart.patches[other];
      if (patch.corner.column() > right) break;
      if (other - first == kMostPatchesTried) {
        chart.chip_frames[chip_frame].is_crowded = true;
        crowded_patches[0] = chart.count();
        joints.join(index, other);
        break;
      }
      if ((patch.right() >= left) & (patch.corner.row() <= bottom) & (patch.bottom() >= top)) joints.join(index, other);
    }
    chip_frame = chart.chip_frames[chip_frame].earlier;
    if (chip_frame < 0 || chart.chip_frames[chip_frame].frame < first_involved) return;
    first = chart.first_from(chip_frame, left + 1 - kUsualWidth - chart.extra_widths[chip_frame]);
  }
}

O2FLOW_KERNEL(join_crowds, int index, const Chart& chart, const Joints& joints) {
  const ChipFrame& own = chart.chip_frames[chart.chip_frame_of(index)];
  if (own.is_crowded) joints.join(index, own.first);
}

// A patch that is alone gets none, and so is in no list of members.
O2FLOW_KERNEL(name_groups, int index, const Joints& joints, Span<int> roots) {
  roots[index] = joints.is_joined[index] ? joints.forest.root(index) : -1;
}

// The patches of a group, in order of their frame.
struct Members {
  const int* listed;
  int size, root;

  O2FLOW_FN int operator[](int member) const { return member ? listed[member] : root; }
};

struct Groups {
  Span<const int> members, starts;

  O2FLOW_FN Members of(int root) const {
    return {members.data + starts[root], at_least(starts[root + 1] - starts[root], 1), root};
  }
};

}  // namespace its
