// From tracks, collisions and V0s to the rows of AO2D's tables (rows.py).
#pragma once

#include "barrel/aod/records.h"
#include "barrel/v0/records.h"

namespace barrel {

struct Truncation {
  int is_on;

  // It keeps so many bits of the mantissa.
  O2FLOW_FN float to(int bits, float value) const { return float_of(bits_of(value) & ~0u << (is_on ? 23 - bits : 0)); }
};

O2FLOW_FN int nearest_crossing(float microseconds) {
  return int(clamped(microseconds * (1000 / kCrossingNanoseconds), 0., 2e9) + 0.5);
}

O2FLOW_FN float nanoseconds_after(int crossing, float microseconds) {
  return float(1000. * microseconds - crossing * kCrossingNanoseconds);
}

// For each vertex: how many tracks it has, and how far the first lies from the end and the last from the start.
struct TrackGroups {
  Span<int> counts, rows_from_first, rows_to_last;
};

O2FLOW_KERNEL(survey_aod_groups, int row, Table<const Association> associations, const Extent& tracks,
              const TrackGroups& groups, Span<int> is_orphan) {
  const auto vertex_of = [&](int own) { return associations.get(&Association::vertex, own); };
  const int vertex = vertex_of(row), end = tracks.items();
  is_orphan[row] = vertex < 0;
  if (vertex < 0) return;
  atomic_add(groups.counts[vertex], 1);
  if (row == 0 || vertex_of(row - 1) != vertex) atomic_max(groups.rows_from_first[vertex], end - row);
  if (row + 1 == end || vertex_of(row + 1) != vertex) atomic_max(groups.rows_to_last[vertex], row + 1);
}

// A vertex's tracks lie within a few frames, so its team sifts those rows. The counts have become starts.
O2FLOW_KERNEL(list_aod_groups, Team team, Table<const Association> associations, const Extent& tracks,
              const TrackGroups& groups, Span<const int> orphans, Span<int> order) {
  const int vertex = team.item, first = tracks.items() - groups.rows_from_first[vertex];
  const int end = groups.rows_to_last[vertex], share = (at_least(end - first, 0) + team.size() - 1) / team.size();
  const int own_first = first + team.rank() * share, own_end = at_most(own_first + share, end);
  const int* vertices = associations.column<const int>(associations.offset_of(&Association::vertex));
  int count = 0, total;
  for (int row = own_first; row < own_end && team.size() > 1; ++row) count += vertices[row] == vertex;
  int place = orphans[0] + groups.counts[vertex] + team.sum_of_lower_ranks(count, total);
  for (int row = own_first; row < own_end; ++row)
    if (vertices[row] == vertex) order[place++] = row;
}

O2FLOW_KERNEL(fill_aod_collisions, int row, Table<const PrimaryVertex> vertices, const Truncation& cut,
              Table<AodCollision> collisions) {
  const PrimaryVertex vertex = vertices.load_row(row);
  AodCollision own;
  own.crossing = nearest_crossing(vertex.time);
  own.x = cut.to(19, vertex.x), own.y = cut.to(19, vertex.y), own.z = cut.to(19, vertex.z);
  O2FLOW_UNROLL
  for (int entry = 0; entry < 6; ++entry) own.cov[entry] = cut.to(10, vertex.cov[entry]);
  own.chi2 = cut.to(10, vertex.chi2), own.contributors = at_most(vertex.contributors, 65535);
  own.time = cut.to(19, nanoseconds_after(own.crossing, vertex.time));
  own.time_error = cut.to(10, 1000.f * vertex.time_error);
  collisions.store_row(row, own);
}

// The columns of one member of AodTrack, at one row.
template <class Number>
struct AodColumns {
  Number* first;
  i64 pitch;

  O2FLOW_FN Number& operator[](int entry) const { return first[entry * pitch]; }
};

template <class Number, class Member>
O2FLOW_FN AodColumns<Number> columns_of(Table<AodTrack> rows, Member AodTrack::* member, int row) {
  return {rows.column<Number>(rows.offset_of(member)) + row, rows.pitch};
}

template <class Number>
O2FLOW_FN void put(Table<AodTrack> rows, Number AodTrack::* member, int row, Number value) {
  columns_of<Number>(rows, member, row)[0] = value;
}

O2FLOW_KERNEL(fill_aod_states, int place, Span<const int> order, Table<const track::State> states,
              const Truncation& cut, Table<AodTrack> rows) {
  const track::State state = states.load_row(order[place]);
  put(rows, &AodTrack::x, place, cut.to(19, state.x));
  put(rows, &AodTrack::alpha, place, cut.to(19, state.alpha));
  put(rows, &AodTrack::y, place, state.y);
  put(rows, &AodTrack::z, place, state.z);
  put(rows, &AodTrack::snp, place, cut.to(15, state.snp));
  put(rows, &AodTrack::tgl, place, cut.to(15, state.tgl));
  put(rows, &AodTrack::q2pt, place, cut.to(13, state.q2pt));
  const auto sigmas = columns_of<float>(rows, &AodTrack::sigma, place);
  const auto correlations = columns_of<u8>(rows, &AodTrack::correlations, place);
  float sigma[5];
  O2FLOW_UNROLL
  for (int i = 0; i < 5; ++i) {
    sigma[i] = square_root(at_least(state.cov[track::lower_index(i, i)], 0.f));
    sigmas[i] = cut.to(15, sigma[i]);
    O2FLOW_UNROLL
    for (int j = 0; j < i; ++j) {
      const float scaled = 128.f * state.cov[track::lower_index(i, j)] / at_least(sigma[i] * sigma[j], 1e-30f);
      correlations[track::lower_index(i, j) - i] = u8(int(clamped(scaled, -127.f, 127.f)));
    }
  }
}

// Analyses count a track's clusters by their sizes, so one of unknown size gets 1.
O2FLOW_FN u32 sizes_that_show_layers(const TrackInfo& info) {
  u32 present = info.its_layers & 0xff, known = info.its_cluster_sizes;
  present = (present | present << 12) & 0x000f000f, present = (present | present << 6) & 0x03030303;
  present = (present | present << 3) & 0x11111111;
  known |= known >> 2, known |= known >> 1;
  return info.its_cluster_sizes | (present & ~known);
}

O2FLOW_KERNEL(fill_aod_extras, int place, Span<const int> order, Table<const TrackInfo> infos,
              Table<const Association> associations, Table<const AodCollision> collisions, const Truncation& cut,
              Table<AodTrack> rows, Span<int> places) {
  const int row = order[place];
  const TrackInfo info = infos.load_row(row);
  const Association link = associations.load_row(row);
  const bool is_orphan = link.vertex < 0;
  const int crossing = is_orphan ? 0 : collisions.get(&AodCollision::crossing, link.vertex);
  const u32 flags = (is_orphan ? kOrphan : 0) | (link.flags & kContributor ? kAodContributor : 0);
  const float clusters = float(at_least(count_bits(u64(info.its_layers)), 1));
  places[row] = place;
  put(rows, &AodTrack::collision, place, at_least(link.vertex, -1));
  put(rows, &AodTrack::flags, place, flags | kTimeIsRange | kFittedAsPion);
  put(rows, &AodTrack::its_cluster_sizes, place, sizes_that_show_layers(info));
  put(rows, &AodTrack::its_chi2_per_cluster, place, cut.to(7, info.its_chi2 / clusters));
  put(rows, &AodTrack::time, place, nanoseconds_after(crossing, info.time));
  put(rows, &AodTrack::time_range, place, cut.to(15, 1000.f * info.time_range));
  put(rows, &AodTrack::row, place, row);
  put(rows, &AodTrack::dca_xy, place, link.dca_xy);
  put(rows, &AodTrack::dca_z, place, link.dca_z);
  O2FLOW_UNROLL
  for (int entry = 0; entry < 3; ++entry)
    columns_of<float>(rows, &AodTrack::dca_cov, place)[entry] = link.dca_cov[entry];
  put(rows, &AodTrack::pt, place, link.pt);
  put(rows, &AodTrack::eta, place, link.eta);
  put(rows, &AodTrack::phi, place, link.phi);
  put(rows, &AodTrack::association_flags, place, u8(link.flags));
}

O2FLOW_KERNEL(fill_aod_v0s, int row, Table<const V0> v0s, Span<const int> places, Table<V0> rows) {
  V0 own = v0s.load_row(row);
  own.positive = places[own.positive], own.negative = places[own.negative];
  rows.store_row(row, own);
}

}  // namespace barrel
