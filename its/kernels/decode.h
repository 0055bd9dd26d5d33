// Compact clusters to space points. Bad input is noted in a DecodeCheck, and never read out of bounds.
#pragma once

#include "its/kernels/model.h"

constexpr int kNoTopology = 2047;
constexpr float kRowPitch = 26.88e-4f, kColumnPitch = 29.24e-4f;
constexpr float kFirstRowX = 0.744912f, kFirstColumnZ = -1.495626f;

// Clusters are counted from 1 here, so that 0 means none.
struct DecodeCheck {
  int last_bad_chip, last_bad_topology, last_empty_pattern;
  int patterns_needed, patterns_given, stream_end;
};

// A pattern's place follows only from all before it. To find the places in parallel, the stream is cut into chunks,
// and every byte is tried as a start. A Leap says where that walk leaves the chunk, and after how many patterns.
struct Leap {
  int position, patterns;
};
O2FLOW_RECORD(Leap)

O2FLOW_FN int end_of_pattern(Span<const u8> stream, int start) {
  return start + 2 + (start + 1 < stream.size ? (stream[start] * stream[start + 1] + 7) / 8 : 0);
}

O2FLOW_KERNEL(measure_leaps, int chunk, Span<const u8> stream, int chunk_size, Span<Leap> leaps) {
  const int first = chunk * chunk_size, end = at_most(first + chunk_size, int(stream.size));
  for (int start = end - 1; start >= first; --start) {
    const int next = end_of_pattern(stream, start);
    leaps[start] = next < end ? Leap{leaps[next].position, leaps[next].patterns + 1} : Leap{next, 1};
  }
}

O2FLOW_KERNEL(follow_leaps, int, Span<const Leap> leaps, int chunk_size, Span<const int> needed, Span<Leap> entries,
              Span<DecodeCheck> check) {
  Leap walk{0, 0};
  for (int chunk = 0; chunk < entries.size; ++chunk) {
    entries[chunk] = walk;
    if (walk.position >= at_most((chunk + 1) * chunk_size, int(leaps.size))) continue;
    const Leap leap = leaps[walk.position];
    walk = {leap.position, walk.patterns + leap.patterns};
  }
  check[0].patterns_needed = needed[0];
  check[0].patterns_given = walk.patterns;
  check[0].stream_end = walk.position;
}

O2FLOW_KERNEL(list_patterns, int chunk, Span<const u8> stream, int chunk_size, Span<const Leap> entries,
              Span<int> starts) {
  const int end = at_most((chunk + 1) * chunk_size, int(stream.size));
  for (Leap walk = entries[chunk]; walk.position < end && walk.patterns < starts.size; ++walk.patterns) {
    starts[walk.patterns] = walk.position;
    walk.position = end_of_pattern(stream, walk.position);
  }
}

O2FLOW_KERNEL(flag_patterns, int index, Span<const CompactCluster> clusters, Span<const Topology> dictionary,
              Span<int> has_pattern) {
  const int id = clusters[index].topology();
  has_pattern[index] = id == kNoTopology || (id < dictionary.size && dictionary[id].is_group);
}

struct Shape {
  int pixels;
  float mean_row, mean_column;
};

O2FLOW_FN Shape read_pattern(Span<const u8> stream, int start) {
  const int rows = stream[start], columns = stream[start + 1];
  int pixels = 0, row_sum = 0, column_sum = 0;
  for (int row = 0, bit = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column, ++bit) {
      const int set = stream[start + 2 + bit / 8] >> (7 - bit % 8) & 1;
      pixels += set;
      row_sum += set * row;
      column_sum += set * column;
    }
  }
  const float count = float(at_least(pixels, 1));
  return {pixels, float(row_sum) / count, float(column_sum) / count};
}

struct Patterns {
  Span<const u8> stream;
  Span<const int> number_of_cluster, starts;
};

O2FLOW_FN int frame_of(int cluster, Span<const int> frame_starts) {
  int low = 0, high = int(frame_starts.size) - 1;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (frame_starts[middle] <= cluster ? low : high) = middle;
  }
  return low;
}

O2FLOW_KERNEL(decode_clusters, int index, Span<const CompactCluster> clusters, const Patterns& patterns,
              Span<const int> frame_starts, Span<const Topology> dictionary, Span<const Chip> chips, const Model& model,
              Span<SpacePoint> points, Span<DecodeCheck> check) {
  const CompactCluster cluster = clusters[index];
  const int id = cluster.topology();
  const bool listed = id != kNoTopology && id < dictionary.size;
  if (!listed && id != kNoTopology) atomic_max(check[0].last_bad_topology, index + 1);
  if (cluster.chip >= chips.size) atomic_max(check[0].last_bad_chip, index + 1);

  Topology topology{0.f, 0.f, square(0.5f * kRowPitch), square(0.5f * kColumnPitch), 0, 0};
  if (listed) topology = dictionary[id];
  float row = float(cluster.row()), column = float(cluster.column());
  const int number = patterns.number_of_cluster[index];
  const bool stream_fits =
      check[0].patterns_given == check[0].patterns_needed && check[0].stream_end == patterns.stream.size;
  if (patterns.number_of_cluster[index + 1] != number && stream_fits) {
    const Shape shape = read_pattern(patterns.stream, patterns.starts[number]);
    if (shape.pixels == 0) atomic_max(check[0].last_empty_pattern, index + 1);
    // A group's address is the pixel nearest its centre; any other's is the corner of its pattern.
    row = row - (listed ? float(int(shape.mean_row + 0.5f)) : 0.f) + shape.mean_row;
    column = column - (listed ? float(int(shape.mean_column + 0.5f)) : 0.f) + shape.mean_column;
    topology = {0.f, 0.f, topology.variance_x, topology.variance_z, shape.pixels, 1};
  }
  const double local_x = kFirstRowX - row * kRowPitch + topology.x;
  const double local_z = kFirstColumnZ + column * kColumnPitch + topology.z;

  const int chip_number = at_most(int(cluster.chip), int(chips.size) - 1);
  const Chip& chip = chips[chip_number];
  const auto global = [&](int axis) {
    return float(chip.to_global[axis][0] * local_x + chip.to_global[axis][2] * local_z + chip.to_global[axis][3]);
  };
  int layer = 0;
  for (int next = 1; next < model.n_layers; ++next) layer += chip_number >= model.layers[next].first_chip;
  points[index] = {global(0), global(1), global(2), float(chip.alpha), topology.variance_x, topology.variance_z,
                   frame_of(index, frame_starts), u16(layer), u16(topology.pixels)};
}
