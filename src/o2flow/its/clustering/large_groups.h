// Groups that fit no window are clustered pixel by pixel, so that no thread has much to do. A hash table for each group
// finds a pixel's neighbours.
//
// Squashing takes a frame's pixels that are near each other all together, or none of them. So each such blob needs only
// the number of frames by which it moves back, and that follows from the blobs near it in the frames before.
#pragma once

#include "its/clustering/small_groups.h"

namespace its {

constexpr int kMostClusterSpan = 128;
constexpr int kLastPixel = 0x7fffffff;

struct GroupPixel {
  PixelKey key;
  int group, chip_frame, patch;
  int is_left_out;  // As noise, as a repeat, by masking, or with its frame.
};

// Of a cluster, at its root. All members count so that they start at 0 and only grow.
struct PixelBox {
  int before_first_pixel, right, above_top, bottom;
  u64 place;  // In the drawn bitmaps.

  O2FLOW_FN u32 first_pixel() const { return u32(kLastPixel - before_first_pixel); }
  O2FLOW_FN int left() const { return int(first_pixel() >> 9); }
  O2FLOW_FN int top() const { return kChipRows - above_top; }
  O2FLOW_FN int rows() const { return bottom - top() + 1; }
  O2FLOW_FN int columns() const { return right - left() + 1; }

  // A huge cluster is cut into tiles, which are counted down each column of them.
  O2FLOW_FN int tiles_down() const { return (rows() - 1) / kMostClusterSpan + 1; }
  O2FLOW_FN int tiles() const { return tiles_down() * ((columns() - 1) / kMostClusterSpan + 1); }
  O2FLOW_FN int tile_row(int tile) const { return tile % tiles_down() * kMostClusterSpan; }
  O2FLOW_FN int tile_column(int tile) const { return tile / tiles_down() * kMostClusterSpan; }
  O2FLOW_FN int tile_rows(int tile) const { return at_most(rows() - tile_row(tile), kMostClusterSpan); }
  O2FLOW_FN int tile_columns(int tile) const { return at_most(columns() - tile_column(tile), kMostClusterSpan); }
  O2FLOW_FN int bytes_per_tile() const { return (tile_rows(0) * tile_columns(0) + 31) / 32 * 4; }
};

struct PixelTable {
  Span<const LargeGroup> groups;
  Span<GroupPixel> pixels;
  Span<int>
      slots;  // Twice as many as a group has pixels. They count down from kLastPixel, so a maximum finds the first.

  // Calls `is_done` with one slot after the other.
  template <class IsDone>
  O2FLOW_FN void probe(int group, PixelKey key, IsDone is_done) const {
    const u32 size = 2 * u32(groups[group].pixels);
    int* const own = slots.data + 2 * i64(groups[group].first_pixel);
    u32 slot = u32((key.bits * 0x9e3779b97f4a7c15ull >> 32) * size >> 32);
    while (!is_done(own[slot])) slot = slot + 1 < size ? slot + 1 : 0;
  }

  // The first pixel with this key, or -1.
  O2FLOW_FN int find(int group, PixelKey key) const {
    int found;
    probe(group, key, [&](int slot) {
      found = slot ? kLastPixel - slot : -1;
      return !slot || pixels[found].key.bits == key.bits;
    });
    return found;
  }

  // Visits the pixels near one, so many frames before it. In its own frame, only those before it.
  template <class Visit>
  O2FLOW_FN void each_near(const GroupPixel& pixel, int frames, int distance, Visit visit) const {
    const int row = pixel.key.row(), column = pixel.key.column();
    const int ahead = frames ? at_most(distance, kChipColumns - 1 - column) : 0;
    for (int across = -at_most(distance, column); across <= ahead; ++across) {
      const int below = frames || across ? at_most(distance, kChipRows - 1 - row) : -1;
      for (int down = -at_most(distance, row); down <= below; ++down) {
        const int other = find(pixel.group, pixel.key.moved(-frames, across, down));
        if (other >= 0) visit(other);
      }
    }
  }
};

O2FLOW_KERNEL(list_group_pixels, int group, const Chart& chart, const PatchPixels& patterns, const Groups& groups,
              const NoisyPixels& noisy, const PixelTable& table, Span<ClustererTally> tally) {
  const Members members = groups.of(table.groups[group].root);
  int place = table.groups[group].first_pixel;
  for (int member = 0; member < members.size; ++member) {
    const Patch patch = chart.patches[members[member]];
    const int chip_frame = chart.chip_frame_of(members[member]);
    patterns.each_pixel(patch, [&](PixelKey key) {
      const bool is_noisy = noisy.has_any(key.in_detector(), key.in_detector());
      if (is_noisy) atomic_add(tally[0].noisy_pixels, 1);
      table.pixels[place++] = {key, group, chip_frame, members[member], is_noisy};
    });
  }
}

O2FLOW_KERNEL(enter_pixels, int index, const PixelTable& table) {
  const GroupPixel& own = table.pixels[index];
  if (own.is_left_out) return;
  table.probe(own.group, own.key, [&](int& slot) {
    const int taken = atomic_replace_zero(slot, kLastPixel - index);
    if (taken && table.pixels[kLastPixel - taken].key.bits != own.key.bits) return false;
    if (taken) atomic_max(slot, kLastPixel - index);
    return true;
  });
}

O2FLOW_FN void join_neighbours(int index, const PixelTable& table, int distance, const Forest& forest) {
  table.each_near(table.pixels[index], 0, distance, [&](int other) {
    if (!table.pixels[other].is_left_out) forest.join(index, other);
  });
}

O2FLOW_KERNEL(join_pixels, int index, const PixelTable& table, const Forest& forest) {
  if (!table.pixels[index].is_left_out) join_neighbours(index, table, 1, forest);
}

// A group's first frame has nowhere to move to.
O2FLOW_KERNEL(join_blobs, int index, const PixelTable& table, int distance, const Forest& blobs) {
  const GroupPixel& own = table.pixels[index];
  if (own.is_left_out || own.key.frame() == table.groups[own.group].first_frame) return;
  blobs.join(index, table.find(own.group, own.key));
  join_neighbours(index, table, distance, blobs);
}

struct Squashing {
  Forest blobs;
  Span<int> steps;  // At a blob's root: by how many frames it moves back.
};

O2FLOW_FN void squash_pixel(int index, const Chart& chart, const PixelTable& table, const Squashing& squashing) {
  const GroupPixel own = table.pixels[index];
  if (own.is_left_out) return;
  const int depth = chart.chip_frames[own.chip_frame].squash_depth;
  int most = 0;
  for (int back = 1; back <= at_most(depth, own.key.frame() - table.groups[own.group].first_frame); ++back) {
    table.each_near(own, back, chart.distance, [&](int other) {
      const int steps = back + squashing.steps[squashing.blobs.root(other)];
      if (steps <= depth && chart.links[own.key.frame() - steps].is_kept) most = at_least(most, steps);
    });
  }
  if (most) atomic_max(squashing.steps[squashing.blobs.root(index)], most);
}

// `age` counts from the first frame of a pixel's group.
O2FLOW_KERNEL(squash_pixels, int index, int age, const Chart& chart, const PixelTable& table,
              const Squashing& squashing) {
  const GroupPixel& own = table.pixels[index];
  if (own.key.frame() - table.groups[own.group].first_frame == age) squash_pixel(index, chart, table, squashing);
}

O2FLOW_KERNEL(squash_long_groups, Team team, Span<const int> long_ones, const Chart& chart, const PixelTable& table,
              const Squashing& squashing) {
  const LargeGroup group = table.groups[long_ones[team.item]];
  const int last = group.first_pixel + group.pixels;
  const auto end_of_frame = [&](int first, int frame) {
    return first_not_before(first, last, [&](int index) { return table.pixels[index].key.frame() <= frame; });
  };
  for (int first = end_of_frame(group.first_pixel, group.first_frame + kFramesInStep - 1), end; first < last;
       first = end) {
    end = end_of_frame(first, table.pixels[first].key.frame());
    for (int index = first + team.rank(); index < end; index += team.size())
      squash_pixel(index, chart, table, squashing);
    team.sync();
  }
}

O2FLOW_KERNEL(move_pixels, int index, const Chart& chart, const PixelTable& table, const Squashing& squashing) {
  GroupPixel& own = table.pixels[index];
  const int steps = squashing.steps[squashing.blobs.root(index)];
  own.key = own.key.moved(-steps, 0, 0);
  for (int step = 0; step < steps; ++step) own.chip_frame = chart.chip_frames[own.chip_frame].earlier;
}

// What is left out here stays in the table, since it masks all the same.
O2FLOW_KERNEL(sift_pixels, int index, const Chart& chart, const PixelTable& table) {
  GroupPixel& own = table.pixels[index];
  if (own.is_left_out) return;
  bool is_left_out = !chart.links[own.key.frame()].is_kept || table.find(own.group, own.key) != index;
  const int masking_frame = chart.chip_frames[own.chip_frame].masking_frame;
  if (!is_left_out && masking_frame >= table.groups[own.group].first_frame) {
    table.each_near(own, own.key.frame() - masking_frame, chart.distance, [&](int) { is_left_out = true; });
  }
  own.is_left_out = is_left_out;
}

O2FLOW_KERNEL(box_pixels, int index, Span<const GroupPixel> pixels, const Forest& forest, Span<PixelBox> boxes) {
  if (pixels[index].is_left_out) return;
  const PixelKey key = pixels[index].key;
  PixelBox& box = boxes[forest.root(index)];
  atomic_max(box.before_first_pixel, kLastPixel - int(key.on_chip()));
  atomic_max(box.right, key.column());
  atomic_max(box.above_top, kChipRows - key.row());
  atomic_max(box.bottom, key.row());
}

O2FLOW_KERNEL(reserve_bitmaps, int index, Span<PixelBox> boxes, Span<const u8> drawn, int drops_huge,
              Span<ClustererTally> tally) {
  PixelBox& box = boxes[index];
  if (!box.before_first_pixel) return;
  const u64 bytes = box.tiles() * box.bytes_per_tile();
  const bool is_huge = box.tiles() > 1;
  if (is_huge) atomic_add(tally[0].huge_clusters, 1);
  box.place = atomic_add(tally[0].drawn_bytes_needed, bytes);
  if ((is_huge && drops_huge) || box.place + bytes > u64(drawn.size)) box.before_first_pixel = 0;
}

// No two pixels have the same bit, so a sum sets them. Words are little-endian.
O2FLOW_KERNEL(draw_pixels, int index, Span<const Patch> patches, Span<const GroupPixel> pixels, const Forest& forest,
              Span<const PixelBox> boxes, Span<u32> drawn, Span<DigitHome> homes) {
  const GroupPixel own = pixels[index];
  const PixelBox box = boxes[forest.root(index)];
  if (homes.size)
    homes[patches[own.patch].source] = {box.before_first_pixel ? own.chip_frame : kNoChipFrame, box.first_pixel()};
  if (!box.before_first_pixel) return;
  const int row = own.key.row() - box.top(), column = own.key.column() - box.left();
  const int tile = column / kMostClusterSpan * box.tiles_down() + row / kMostClusterSpan;
  const int bit = row % kMostClusterSpan * box.tile_columns(tile) + column % kMostClusterSpan;
  atomic_add(drawn[i64(box.place + tile * box.bytes_per_tile()) / 4 + bit / 32], 1u << ((bit % 32) ^ 7));
}

O2FLOW_KERNEL(book_large_clusters, int index, const Chart& chart, const Outlines& outlines,
              Span<const GroupPixel> pixels, Span<const PixelBox> boxes, Span<const u8> drawn, Span<int> counts,
              Span<LargeCluster> large, Span<ClustererTally> tally) {
  const PixelBox box = boxes[index];
  if (!box.before_first_pixel) return;
  const int chip_frame = pixels[index].chip_frame, own = pixels[index].patch;
  const int patch = chart.chip_frame_of(own) == chip_frame
                        ? own
                        : at_most(chart.first_from(chip_frame, box.left()), chart.end_of(chip_frame) - 1);
  for (int tile = 0; tile < box.tiles(); ++tile) {
    const i64 place = i64(box.place) + tile * box.bytes_per_tile();
    const Bitmap bitmap{drawn.data + place, box.tile_rows(tile), box.tile_columns(tile)};
    const PixelSums sums = bitmap.sums();
    if (!sums.pixels) continue;
    const int id = box.tiles() > 1 ? kNoTopology : outlines.find(bitmap, bitmap.head());
    int row = box.top() + box.tile_row(tile), column = box.left() + box.tile_column(tile);
    if (id != kNoTopology && outlines.entries[id].is_group) row += sums.mean_row(), column += sums.mean_column();
    const NewCluster cluster{NewCluster::drawn_at(place, bitmap.rows, bitmap.columns),
                             NewCluster::data_of(row, column, id), NewCluster::rank_of(box.first_pixel(), tile)};
    large[atomic_add(tally[0].large_clusters, 1)] = {cluster, patch, atomic_add(counts[patch], 1)};
  }
}

}  // namespace its
