// The vertexer's second step. A team takes a frame, and repeats: find the highest significant peak among the z of
// the free lines, fit a vertex to it with outliers weighted down, and retire its lines.
#pragma once

#include "its/kernels/lines.h"

constexpr int kZBins = 1024;
constexpr int kPeakBins = 3, kSidebandBins = 10;
constexpr float kOutlierChi2 = 25.f;

struct FrameLines {
  Span<Line> lines;
  int first, end;
  float max_z;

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
};

// One step of a least-squares fit with Tukey's weights. `blur` widens every line while the position is rough.
O2FLOW_FN void refine_vertex(Team team, const FrameLines& frame, const Beam& beam, float blur, Vertex& vertex) {
  constexpr int kTerms = 10;
  i64 terms[kTerms] = {};
  for (int index = frame.first + team.rank(); index < frame.end; index += team.size()) {
    const Line line = frame.lines[index];
    if (!line.is_free) continue;
    const LineResidual off(line, vertex);
    const float a = 1.f / (line.variance_miss + blur * blur), b = 1.f / (line.variance_z + blur * blur);
    const float chi2 = a * off.miss * off.miss + b * off.z * off.z;
    if (!(chi2 < kOutlierChi2)) continue;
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
  }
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
O2FLOW_FN int retire_lines(Team team, const FrameLines& frame, const Vertex& vertex, int peak, int* histogram) {
  int retired = 0;
  for (int index = frame.first + team.rank(); index < frame.end; index += team.size()) {
    Line& line = frame.lines[index];
    if (!line.is_free) continue;
    const int bin = frame.bin_of(line.z);
    if (square(bin - peak) > 1 && square(LineResidual(line, vertex).z) > kOutlierChi2 * line.variance_z) continue;
    line.is_free = 0;
    team.add(histogram[bin], -1);
    ++retired;
  }
  return int(team.sum(retired));
}

// A frame's vertices go to the slots from half its first middle hit on: each takes two lines or more, so they fit.
O2FLOW_FN int first_vertex_slot(const HitTable& table, int frame) { return table.first_hit(table.grid(frame, 1)) / 2; }

O2FLOW_KERNEL(find_vertices, Team team, const HitTable& table, const VertexerCuts& cuts, Span<const Beam> beams,
              Span<Line> lines, Span<Vertex> slots, Span<int> counts) {
  O2FLOW_TEAM_LOCAL int histogram[kZBins];
  const Grid grid = table.grid(team.item, 1);
  const FrameLines frame{lines, table.first_hit(grid), table.end_hit(grid), cuts.max_z};
  const Beam beam = beams[0];
  for (int bin = team.rank(); bin < kZBins; bin += team.size()) histogram[bin] = 0;
  team.sync();
  int free_lines = 0;
  for (int index = frame.first + team.rank(); index < frame.end; index += team.size()) {
    if (!lines[index].is_free) continue;
    team.add(histogram[frame.bin_of(lines[index].z)], 1);
    ++free_lines;
  }
  free_lines = int(team.sum(free_lines));

  Vertex* found = slots.data + first_vertex_slot(table, team.item);
  int count = 0;
  while (free_lines >= 2) {
    const int peak = find_peak(team, histogram, free_lines, frame, found, count, cuts);
    if (peak < 0) break;
    Vertex vertex{0.f, 0.f, frame.z_of(peak), {}, team.item, 0};
    for (float blur = at_least(0.5f * beam.tolerance, 0.03f); blur > 0.003f; blur *= 0.4f) {
      refine_vertex(team, frame, beam, blur, vertex);
    }
    refine_vertex(team, frame, beam, 0.f, vertex);
    free_lines -= retire_lines(team, frame, vertex, peak, histogram);
    const bool minor = count > 0 && vertex.contributors < cuts.contributors_cut;
    const bool near_beam = square(vertex.x) + square(vertex.y) < square(cuts.low_multiplicity_distance);
    if (vertex.contributors < 2 || (minor && !near_beam)) continue;
    vertex.x += beam.x;
    vertex.y += beam.y;
    if (team.rank() == 0) found[count] = vertex;
    ++count;
    team.sync();
  }
  if (team.rank() == 0) counts[team.item] = count;
}

O2FLOW_KERNEL(gather_vertices, int frame, const HitTable& table, Span<const Vertex> slots, Span<const int> starts,
              Span<Vertex> vertices) {
  const Vertex* found = slots.data + first_vertex_slot(table, frame);
  for (int index = starts[frame]; index < starts[frame + 1]; ++index) vertices[index] = *found++;
}

// The mean of the vertices, weighted by their contributors. With too few, the beam stays where it was assumed.
O2FLOW_KERNEL(locate_beam, Team team, Span<const Vertex> vertices, const Extent& count, int min_contributors,
              float sigma, Span<Beam> beams) {
  i64 x = 0, y = 0, weight = 0;
  for (int index = team.rank(); index < count.items(); index += team.size()) {
    const Vertex& vertex = vertices[index];
    x += to_fixed_point(vertex.x * float(vertex.contributors));
    y += to_fixed_point(vertex.y * float(vertex.contributors));
    weight += vertex.contributors;
  }
  x = team.sum(x);
  y = team.sum(y);
  weight = team.sum(weight);
  if (team.rank() != 0 || weight < min_contributors) return;
  beams[0] = {float(from_fixed_point(x) / double(weight)), float(from_fixed_point(y) / double(weight)), sigma, 0.f};
}
