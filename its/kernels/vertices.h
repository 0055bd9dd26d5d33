// The vertexer's second step. A team takes a frame, and repeats: find the highest significant peak among the z of
// the free lines, fit a vertex to it with outliers weighted down, and retire its lines.
#pragma once

#include "its/kernels/lines.h"

constexpr int kZBins = 1024;
constexpr int kPeakBins = 3, kSidebandBins = 10;
constexpr float kOutlierChi2 = 25.f;
constexpr int kMaxVerticesPerFrame = 30000;  // A line keeps its vertex's rank in 16 bits.

struct FrameLines {
  const HitTable& table;
  Span<Line> lines;
  int frame, frames_ahead;
  float max_z;

  // Calls visit(line) for this thread's share of the frame's free lines.
  template <class Visit>
  O2FLOW_FN void for_free(int rank, int ranks, Visit visit) const {
    for (int ahead = 0; ahead <= frames_ahead; ++ahead) {
      const Grid grid = table.grid(frame + ahead, 1);
      for (int index = table.first_hit(grid) + rank, end = table.end_hit(grid); index < end; index += ranks) {
        if (lines[index].frames_back == ahead && lines[index].vertex == Line::kFree) visit(lines[index]);
      }
    }
  }

  O2FLOW_FN float bin_width() const { return 2.f * max_z / kZBins; }
  O2FLOW_FN int bin_of(float z) const { return int(clamped((z + max_z) / bin_width(), 0.f, kZBins - 1.f)); }
  O2FLOW_FN float z_of(int bin) const { return (float(bin) + 0.5f) * bin_width() - max_z; }
};

// The lines that a peak at z may owe to the tails of the vertices already found.
O2FLOW_FN float tails_at(float z, const Vertex* found, int count, const VertexerCuts& cuts) {
  float lines = 0.f;
  for (int index = 0; index < count; ++index) {
    const float distance = magnitude(z - found[index].z);
    if (distance < cuts.cluster_cut) lines += float(found[index].contributors) * 5e-4f / (square(distance) + 1e-3f);
  }
  return lines;
}

// The middle bin of the best peak, or -1.
O2FLOW_FN int find_peak(Team team, const int* histogram, int free_lines, const FrameLines& frame, const Vertex* found,
                        int count, const VertexerCuts& cuts) {
  i64 best = -1;
  for (int bin = 1 + team.rank(); bin < kZBins - 1; bin += team.size()) {
    if (histogram[bin] == 0) continue;
    const int peak = histogram[bin - 1] + histogram[bin] + histogram[bin + 1];
    if (peak < 2) continue;
    int beside = -peak;
    const int last = at_most(bin + 1 + kSidebandBins, kZBins - 1);
    for (int other = at_least(bin - 1 - kSidebandBins, 0); other <= last; ++other) beside += histogram[other];
    // A neighbouring vertex of like size must not hide this one, so the sidebands count only up to a share of it.
    const float local = at_most(float(beside) * (0.5f * kPeakBins / kSidebandBins), 0.1f * float(peak));
    const float chance = at_least(local, float(free_lines - peak) * (2.f * kPeakBins / kZBins)) +
                         tails_at(frame.z_of(bin), found, count, cuts);
    if (float(peak) < 0.5f + chance + 3.f * square_root(chance)) continue;
    best = at_least(best, i64(peak) << 36 | i64(at_most(histogram[bin], 0xfffff)) << 12 | bin);
  }
  best = team.max(best);
  return best < 0 ? -1 : int(best & 0xfff);
}

// A point's residuals from a line. Its x and y are taken from the beam.
struct LineResidual {
  float miss, z;

  O2FLOW_FN LineResidual(const Line& line, const Vertex& point)
      : miss(line.miss + point.y * line.ux - point.x * line.uy),
        z(point.z - line.z - line.slope * (point.x * line.ux + point.y * line.uy)) {}

  O2FLOW_FN bool within(float distance, const Line& line) const {
    return miss * miss + z * z / (1.f + line.slope * line.slope) < distance * distance;
  }
};

// One step of a least-squares fit with Tukey's weights. `blur` widens every line while the position is rough.
O2FLOW_FN void refine_vertex(Team team, const FrameLines& frame, const Beam& beam, float pair_cut, float blur,
                             Vertex& vertex) {
  constexpr int kTerms = 10;
  i64 terms[kTerms] = {};
  frame.for_free(team.rank(), team.size(), [&](const Line line) {
    const LineResidual off(line, vertex);
    const float a = 1.f / (line.variance_miss + blur * blur), b = 1.f / (line.variance_z + blur * blur);
    const float chi2 = a * off.miss * off.miss + b * off.z * off.z;
    if (!(chi2 < kOutlierChi2 && off.within(pair_cut + 5.f * blur, line))) return;
    const float weight = square(1.f - chi2 / kOutlierChi2), wa = weight * a, wb = weight * b;
    const float mx = -line.uy, my = line.ux, zx = -line.slope * line.ux, zy = -line.slope * line.uy;
    const float values[kTerms] = {wa * mx * mx + wb * zx * zx,
                                  wa * my * mx + wb * zy * zx,
                                  wa * my * my + wb * zy * zy,
                                  wb * zx,
                                  wb * zy,
                                  wb,
                                  wa * mx * off.miss + wb * zx * off.z,
                                  wa * my * off.miss + wb * zy * off.z,
                                  wb * off.z,
                                  1.f};
    O2FLOW_UNROLL
    for (int term = 0; term < kTerms; ++term) terms[term] += to_fixed_point(values[term]);
  });
  double sums[kTerms];
  O2FLOW_UNROLL
  for (int term = 0; term < kTerms; ++term) sums[term] = from_fixed_point(team.sum(terms[term]));
  vertex.contributors = int(sums[9]);
  if (!(sums[5] > 0.)) return;

  const double pull = 1. / square(double(beam.sigma));
  const double xx = sums[0] + pull, yx = sums[1], yy = sums[2] + pull, zx = sums[3], zy = sums[4], zz = sums[5];
  const double gx = sums[6] + pull * vertex.x, gy = sums[7] + pull * vertex.y, gz = sums[8];
  double cov[6] = {yy * zz - zy * zy, zx * zy - yx * zz, xx * zz - zx * zx,
                   yx * zy - yy * zx, yx * zx - xx * zy, xx * yy - yx * yx};
  const double determinant = xx * cov[0] + yx * cov[1] + zx * cov[3];
  O2FLOW_UNROLL
  for (int entry = 0; entry < 6; ++entry) vertex.cov[entry] = float(cov[entry] /= determinant);
  vertex.x -= float(cov[0] * gx + cov[1] * gy + cov[3] * gz);
  vertex.y -= float(cov[1] * gx + cov[2] * gy + cov[4] * gz);
  vertex.z -= float(cov[3] * gx + cov[4] * gy + cov[5] * gz);
}

// Retires the vertex's lines and those of its peak, so that every round makes progress. Returns their number.
O2FLOW_FN int retire_lines(Team team, const FrameLines& frame, const Vertex& vertex, int rank, int peak,
                           int* histogram) {
  int retired = 0;
  frame.for_free(team.rank(), team.size(), [&](Line& line) {
    const int bin = frame.bin_of(line.z);
    if (square(bin - peak) > 1 && square(LineResidual(line, vertex).z) > kOutlierChi2 * line.variance_z) return;
    line.vertex = short(rank);
    team.add(histogram[bin], -1);
    ++retired;
  });
  return int(team.sum(retired));
}

// Each line that is left and passes the beam gives a vertex of its own. Returns the frame's new count.
O2FLOW_FN int add_single_lines(const FrameLines& frame, const Beam& beam, float pair_cut, Vertex* found, int count,
                               int room) {
  frame.for_free(0, 1, [&](Line& line) {
    const float variance = square(beam.sigma), variance_z = line.variance_z + variance * square(line.slope);
    const float max_miss2 = at_most(square(pair_cut), kOutlierChi2 * (line.variance_miss + variance));
    if (count == room || !(square(line.miss) < max_miss2)) return;
    line.vertex = short(count);
    found[count++] = {beam.x, beam.y, line.z, {variance, 0.f, variance, 0.f, 0.f, variance_z}, frame.frame, 1};
  });
  return count;
}

// A frame's vertices get one slot for every two of its hits on layers 1 and 2.
O2FLOW_FN int first_vertex_slot(const HitTable& table, int frame) { return table.first_hit(table.grid(frame, 1)) / 2; }

O2FLOW_FN int vertex_slots(const HitTable& table, int frame) {
  const int hits = table.end_hit(table.grid(frame, 2)) - table.first_hit(table.grid(frame, 1));
  return at_most(hits / 2, kMaxVerticesPerFrame);
}

// Adds to the vertices that the frame has already.
O2FLOW_KERNEL(find_vertices, Team team, const HitTable& table, const VertexerCuts& cuts, Span<const Beam> beams,
              Span<Line> lines, Span<Vertex> slots, Span<int> counts) {
  O2FLOW_TEAM_LOCAL int histogram[kZBins];
  if (cuts.leaves_out(table, team.item)) return;
  const int frames_ahead = at_most(cuts.delta_frames, int(counts.size) - 1 - team.item);
  const FrameLines frame{table, lines, team.item, frames_ahead, cuts.max_z};
  const Beam beam = beams[0].widened(cuts.extra_sigma);
  int count = counts[team.item], free_lines = 0;
  for (int bin = team.rank(); bin < kZBins; bin += team.size()) histogram[bin] = 0;
  team.sync();
  frame.for_free(team.rank(), team.size(), [&](const Line& line) {
    team.add(histogram[frame.bin_of(line.z)], 1);
    ++free_lines;
  });
  free_lines = int(team.sum(free_lines));

  Vertex* found = slots.data + first_vertex_slot(table, team.item);
  const int room = vertex_slots(table, team.item);
  while (free_lines >= 2 && count < room) {
    const int peak = find_peak(team, histogram, free_lines, frame, found, count, cuts);
    if (peak < 0) break;
    Vertex vertex{0.f, 0.f, frame.z_of(peak), {}, team.item, 0};
    for (float blur = at_least(0.5f * beam.tolerance, 0.03f); blur > 0.003f; blur *= 0.4f) {
      refine_vertex(team, frame, beam, cuts.pair_cut, blur, vertex);
    }
    refine_vertex(team, frame, beam, cuts.pair_cut, 0.f, vertex);
    const bool minor = count > 0 && vertex.contributors < cuts.contributors_cut;
    const float max_distance = at_most(cuts.max_beam_distance + beam.tolerance,
                                       minor ? cuts.low_multiplicity_distance : 1e4f);
    const bool accepted = vertex.contributors >= 2 && square(vertex.x) + square(vertex.y) < square(max_distance);
    free_lines -= retire_lines(team, frame, vertex, accepted ? count : Line::kNone, peak, histogram);
    if (!accepted) continue;
    vertex.x += beam.x;
    vertex.y += beam.y;
    if (team.rank() == 0) found[count] = vertex;
    ++count;
    team.sync();
  }
  if (team.rank() != 0) return;
  if (cuts.min_contributors == 1) count = add_single_lines(frame, beam, cuts.pair_cut, found, count, room);
  counts[team.item] = count;
}

O2FLOW_KERNEL(copy_counts, int frame, Span<const int> counts, Span<int> copies) { copies[frame] = counts[frame]; }

O2FLOW_KERNEL(gather_vertices, int frame, const HitTable& table, Span<const Vertex> slots, Span<const int> starts,
              Span<Vertex> vertices) {
  const Vertex* found = slots.data + first_vertex_slot(table, frame);
  for (int index = starts[frame]; index < starts[frame + 1]; ++index) vertices[index] = *found++;
}

// For the labels: the middle hit of each line of a vertex.
struct Contributor {
  int vertex, cluster;
};

O2FLOW_KERNEL(list_contributors, int index, Span<const Source> sources, Span<const Line> lines, Span<const int> starts,
              Span<Contributor> contributors, Span<int> count) {
  const Source source = sources[index];
  if (source.layer() != 1 || lines[index].vertex < 0) return;
  const int vertex = starts[source.frame() - lines[index].frames_back] + lines[index].vertex;
  contributors[atomic_add(count[0], 1)] = {vertex, source.cluster};
}

// Sums of the vertices' x and y, weighted by their contributors. They do not depend on how the frames are sliced.
struct Survey {
  i64 x, y, weight;
};
O2FLOW_RECORD(Survey)

O2FLOW_KERNEL(add_to_survey, Team team, const HitTable& table, Span<const Vertex> slots, Span<const int> counts,
              Span<Survey> surveys) {
  i64 x = 0, y = 0, weight = 0;
  for (int frame = team.rank(); frame < counts.size; frame += team.size()) {
    const Vertex* found = slots.data + first_vertex_slot(table, frame);
    for (const Vertex* vertex = found; vertex < found + counts[frame]; ++vertex) {
      x += to_fixed_point(vertex->x * float(vertex->contributors));
      y += to_fixed_point(vertex->y * float(vertex->contributors));
      weight += vertex->contributors;
    }
  }
  x = team.sum(x);
  y = team.sum(y);
  weight = team.sum(weight);
  if (team.rank() == 0) surveys[0] = {surveys[0].x + x, surveys[0].y + y, surveys[0].weight + weight};
}

O2FLOW_KERNEL(assume_beam, int, const Beam& beam, Span<Beam> beams, Span<Survey> surveys) {
  beams[0] = beam;
  surveys[0] = {};
}

// With too few contributors, the beam stays where it was assumed.
O2FLOW_KERNEL(locate_beam, int, Span<const Survey> surveys, int min_contributors, float sigma, Span<Beam> beams) {
  const Survey sum = surveys[0];
  if (sum.weight < min_contributors) return;
  const double weight = double(sum.weight);
  beams[0] = {float(from_fixed_point(sum.x) / weight), float(from_fixed_point(sum.y) / weight), sigma, 0.f};
}
