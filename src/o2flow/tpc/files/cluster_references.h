// The lists of tracks' clusters, as files have them. Python has checked that each track's part lies inside its list.
#pragma once

#include "tpc/kernels/records.h"

namespace tpc {

struct ClusterLists {
  Span<const int> first, count;  // of each track
  Span<int> clusters;
  Span<u16> rows;
};

// A track's part of O2's ClusRefs: a word with each cluster's place in its row, then a byte with each one's sector, and
// a byte with each one's row. It begins with the track's last cluster.
struct O2References {
  Span<const u32> first;
  Span<u32> words;

  O2FLOW_FN u32* places(int track) const { return words.data + first[track]; }
  O2FLOW_FN u8* sectors(int track, int count) const { return reinterpret_cast<u8*>(places(track) + count); }
};

// Row r has the clusters from first[r] to end[r].
struct RowRanges {
  Span<const int> first, end;

  O2FLOW_FN bool has(int row, i64 cluster) const { return row < kRows && cluster >= first[row] && cluster < end[row]; }
};

// Each of these three flags the tracks that name a cluster which is not there.
O2FLOW_KERNEL(pack_references, int track, const ClusterLists& lists, const RowRanges& ranges,
              const O2References& references, Span<u8> is_wrong) {
  const int count = lists.count[track];
  u32* const places = references.places(track);
  u8* const sectors = references.sectors(track, count);
  if (count % 2) places[count + count / 2] = 0;
  bool is_right = true;
  // It reads forward, since the processor would not fetch ahead otherwise.
  for (int step = count - 1, member = lists.first[track]; step >= 0 && is_right; --step, ++member) {
    const int cluster = lists.clusters[member], row = lists.rows[member];
    is_right = ranges.has(row, cluster);
    if (is_right) places[step] = u32(cluster - ranges.first[row]);
    sectors[step] = u8(row / kRowsPerSector);
    sectors[count + step] = u8(row % kRowsPerSector);
  }
  is_wrong[track] = !is_right;
}

O2FLOW_KERNEL(unpack_references, int track, const ClusterLists& lists, const RowRanges& ranges,
              const O2References& references, Span<u8> is_wrong) {
  const int count = lists.count[track], last = lists.first[track] + count - 1;
  const u32* const places = references.places(track);
  const u8* const sectors = references.sectors(track, count);
  bool is_right = true;
  for (int step = 0; step < count && is_right; ++step) {
    const int row = sectors[step] * kRowsPerSector + sectors[count + step];
    const i64 cluster = row < kRows ? i64(ranges.first[row]) + places[step] : -1;
    is_right = sectors[count + step] < kRowsPerSector && ranges.has(row, cluster);
    lists.clusters[last - step] = int(cluster);
    lists.rows[last - step] = u16(row);
  }
  is_wrong[track] = !is_right;
}

O2FLOW_KERNEL(find_rows, int track, const ClusterLists& lists, const RowRanges& ranges, Span<u8> is_wrong) {
  bool is_right = true;
  for (int member = lists.first[track], row = 0; member < lists.first[track] + lists.count[track]; ++member) {
    const int cluster = lists.clusters[member];
    if (!ranges.has(++row, cluster)) {  // Most often it lies in the next row.
      row = 0;
      for (int step = 4096; step; step /= 2)
        row += row + step < kRows && ranges.first[row + step] <= cluster ? step : 0;
      is_right = is_right && ranges.has(row, cluster);
    }
    lists.rows[member] = u16(row);
  }
  is_wrong[track] = !is_right;
}

}  // namespace tpc
