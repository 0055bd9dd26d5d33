// Compact clusters to space points. Bad input is noted in a DecodeCheck, and never read out of bounds.
#pragma once

#include "its/kernels/marks.h"
#include "its/kernels/model.h"

namespace its {

constexpr float kRowPitch = 26.88e-4f, kColumnPitch = 29.24e-4f;
constexpr float kFirstRowX = 0.744912f, kFirstColumnZ = -1.495626f;

// Clusters are counted from 1 here, so that 0 means none.
struct DecodeCheck {
  int last_bad_chip, last_bad_topology, last_empty_pattern;
  int patterns_given, stream_end;
};

// A pattern's place follows only from all before it. To find the places in parallel, the stream is cut into chunks,
// and every byte is tried as a start. A Leap says where that walk leaves the chunk, and after how many patterns.
struct Leap {
  int position, patterns;
};

O2FLOW_FN int end_of_pattern(Span<const u8> stream, int start) {
  return start + 2 + (start + 1 < stream.size ? (stream[start] * stream[start + 1] + 7) / 8 : 0);
}

// There may be room for a longer stream. Its size lies on the device, so that launches need not change with it.
struct PatternStream {
  Span<const u8> room;
  Span<const int> size;
  int chunk_size;

  O2FLOW_FN Span<const u8> bytes() const { return {room.data, size[0]}; }
  O2FLOW_FN Run chunk(int number) const { return {number * chunk_size, at_most((number + 1) * chunk_size, size[0])}; }
};

// From the chunk's end backward, so that a walk soon meets a start whose leap is known.
O2FLOW_KERNEL(measure_leaps, Team team, const PatternStream& stream, Span<Leap> leaps) {
  const Run chunk = stream.chunk(team.item);
  const Span<const u8> bytes = stream.bytes();
  for (int known = chunk.end; known > chunk.first; known -= team.size()) {
    if (const int start = known - 1 - team.rank(); start >= chunk.first) {
      Leap walk{start, 0};
      while (walk.position < known) walk = {end_of_pattern(bytes, walk.position), walk.patterns + 1};
      if (walk.position < chunk.end)
        walk = {leaps[walk.position].position, walk.patterns + leaps[walk.position].patterns};
      leaps[start] = walk;
    }
    team.sync();
  }
}

O2FLOW_KERNEL(follow_leaps, int, const PatternStream& stream, Span<const Leap> leaps, Span<Leap> entries,
              Span<DecodeCheck> check) {
  Leap walk{0, 0};
  for (int chunk = 0; chunk < entries.size; ++chunk) {
    entries[chunk] = walk;
    if (walk.position >= stream.chunk(chunk).end) continue;
    const Leap leap = leaps[walk.position];
    walk = {leap.position, walk.patterns + leap.patterns};
  }
  check[0].patterns_given = walk.patterns;
  check[0].stream_end = walk.position;
}

O2FLOW_KERNEL(list_patterns, int chunk, const PatternStream& stream, Span<const Leap> entries, Span<int> starts) {
  const int end = stream.chunk(chunk).end;
  const Span<const u8> bytes = stream.bytes();
  for (Leap walk = entries[chunk]; walk.position < end && walk.patterns < starts.size; ++walk.patterns) {
    starts[walk.patterns] = walk.position;
    walk.position = end_of_pattern(bytes, walk.position);
  }
}

O2FLOW_FN bool has_pattern(const CompactCluster& cluster, Span<const Topology> dictionary) {
  const int id = cluster.topology();
  return (id == kNoTopology) | (id < dictionary.size && dictionary[id].is_group);
}

// For the host, which cuts the stream into slices: where the patterns of each frame end, given where the first begin.
O2FLOW_KERNEL(find_pattern_ends, int, Table<const CompactCluster> clusters, Span<const int> frame_starts,
              Span<const Topology> dictionary, Span<const u8> stream, Span<int> bounds) {
  for (int frame = 0, position = bounds[0]; frame + 1 < frame_starts.size; ++frame) {
    int patterns = 0;
    for (int index = frame_starts[frame]; index < frame_starts[frame + 1]; ++index) {
      patterns += has_pattern(clusters[index], dictionary);
    }
    for (; patterns > 0 && position < stream.size; --patterns) position = end_of_pattern(stream, position);
    bounds[frame + 1] = at_most(position, int(stream.size));
  }
}

struct Shape {
  int pixels;
  float mean_row, mean_column;
};

O2FLOW_FN Shape read_pattern(Span<const u8> stream, int start) {
  const int rows = stream[start], columns = stream[start + 1];
  int pixels = 0, row_sum = 0, column_sum = 0;
  for (int bit = 0, row = 0, column = 0; bit < rows * columns; ++bit) {  // One loop, whose end is mispredicted once.
    const int set = stream[start + 2 + (bit >> 3)] >> (7 - (bit & 7)) & 1, is_last = column + 1 == columns;
    pixels += set, row_sum += set * row, column_sum += set * column;
    row += is_last, column = (column + 1) & (is_last - 1);
  }
  const float count = float(at_least(pixels, 1));
  return {pixels, float(row_sum) / count, float(column_sum) / count};
}

// It is at least `low`, and less than `high`.
O2FLOW_FN int frame_of(int cluster, Span<const int> frame_starts, int low, int high) {
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (frame_starts[middle] <= cluster ? low : high) = middle;
  }
  return low;
}

// A Chip in single precision: its centre, and the directions of its local x and z.
template <class F>
struct alignas(16) alignas(F) SensorOf {
  F centre[3], across[3], along[3], alpha;
  IntLike<F> layer, unused;

  O2FLOW_FN void place(F local_x, F local_z, SpacePointOf<F>& point) const {
    const auto global = [&](int axis) { return centre[axis] + (across[axis] * local_x + along[axis] * local_z); };
    point.x = global(0), point.y = global(1), point.z = global(2);
  }
};
using Sensor = SensorOf<float>;

// What a pattern ID stands for, whether the dictionary has it or not.
template <class F>
struct alignas(16) alignas(F) MeaningOf {
  F x, z, variance_x, variance_z;
  IntLike<F> pixels, has_pattern, is_unknown, unused;
};
using Meaning = MeaningOf<float>;

struct Sensors {
  Span<const Meaning> meanings;  // Of every ID that its bits can hold.
  Span<const Sensor> chips;
};

// A cluster with a pattern is marked, and left for apply_patterns to place.
O2FLOW_KERNEL_ON_LANES(decode_clusters, Run run, Table<const CompactCluster> clusters, Span<const int> frame_starts,
                       const Sensors& sensors, Span<SpacePoint> points, const Marks& with_pattern,
                       Span<DecodeCheck> check) {
  const int frames = int(frame_starts.size) - 1, last_chip = int(sensors.chips.size) - 1;
  const u16* const chips = clusters.column<u16>(sizeof(u32));
  int frame = 0, frame_end = 0;
  for_each_item(run, [&](Mask is_real, Ints index) {
    const int first = of_lane(index, 0);
    if (first >= frame_end) frame = frame_of(first, frame_starts, frame, frames), frame_end = frame_starts[frame + 1];
    Ints own_frame = frame;
    each_lane(index >= frame_end,
              [&](Own own) { own.set(own_frame, frame_of(own(index), frame_starts, frame, frames)); });
    const Ints data = load_items(clusters.column<int>(0), {first, run.end}), chip = gather(chips, index);
    prefetch(sensors.chips.data, gather(chips, at_most(index + 2 * lane_count(), run.end - 1)));
    const MeaningOf<Floats> meaning = gather(sensors.meanings.data, data >> 19 & kNoTopology);
    const SensorOf<Floats> sensor = gather(sensors.chips.data, at_most(chip, last_chip));
    SpacePointOf<Floats> point{0.f,
                               0.f,
                               0.f,
                               sensor.alpha,
                               meaning.variance_x,
                               meaning.variance_z,
                               own_frame,
                               meaning.pixels << 16 | sensor.layer};
    sensor.place(kFirstRowX - to_float(data & 511) * kRowPitch + meaning.x,
                 kFirstColumnZ + to_float(data >> 9 & 1023) * kColumnPitch + meaning.z, point);
    store_records(points.data, {first, run.end}, point);
    each_lane(is_real && ((meaning.has_pattern | meaning.is_unknown) != 0 || chip > last_chip), [&](Own own) {
      if (own(meaning.has_pattern)) with_pattern.set(own(index));
      if (own(meaning.is_unknown)) atomic_max(check[0].last_bad_topology, own(index) + 1);
      if (own(chip) > last_chip) atomic_max(check[0].last_bad_chip, own(index) + 1);
    });
  });
}

O2FLOW_KERNEL(apply_patterns, int word, const PatternStream& stream, Span<const int> starts, const Marks& with_pattern,
              Table<const CompactCluster> clusters, const Sensors& sensors, Span<SpacePoint> points,
              Span<DecodeCheck> check) {
  const int needed = with_pattern.before[with_pattern.words.size];
  if (check[0].patterns_given != needed || check[0].stream_end != stream.size[0]) return;
  with_pattern.each_in(word, [&](int index, int number) {
    const CompactCluster cluster = clusters[index];
    const Shape shape = read_pattern(stream.bytes(), starts[number]);
    if (shape.pixels == 0) atomic_max(check[0].last_empty_pattern, index + 1);
    // A group's address is the pixel nearest its centre; any other's is the corner of its pattern.
    const bool is_group = cluster.topology() != kNoTopology;
    const auto centre = [&](int address, float mean) {
      return float(address) - (is_group ? float(int(mean + 0.5f)) : 0.f) + mean;
    };
    const Sensor& sensor = sensors.chips[at_most(int(cluster.chip), int(sensors.chips.size) - 1)];
    sensor.place(kFirstRowX - centre(cluster.row(), shape.mean_row) * kRowPitch,
                 kFirstColumnZ + centre(cluster.column(), shape.mean_column) * kColumnPitch, points[index]);
    points[index].set_pixels(shape.pixels);
  });
}

}  // namespace its
