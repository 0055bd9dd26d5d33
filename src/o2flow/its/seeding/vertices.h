// The vertexer's second step. A team takes a frame, and repeats: find the highest significant peak among the z of
// the free lines, fit a vertex to it with outliers weighted down, and retire its lines.
#pragma once

#include "its/kernels/tally.h"
#include "its/seeding/free_lines.h"

namespace its {

constexpr int kZBins = 1024;
constexpr float kNoCut = 1e4f;               // cm
constexpr int kMinContributors = 2;          // One line fixes no point.
constexpr int kMaxVerticesPerFrame = 30000;  // Far more than collisions make.

// A peak must exceed its background by so many Poisson sigmas, and by half a line, since lines come whole.
constexpr int kPeakBins = 3, kSidebandBins = 10;
constexpr float kPeakSignificance = 3.f, kPeakMargin = 0.5f;
// A neighbouring vertex of like size must not hide this one, so the sidebands count only up to this share of the peak.
constexpr float kMostSidebandShare = 0.1f;
// The other lines are a background of this multiple of their mean density: they gather in the luminous region, but in
// a crowd most lie in peaks of their own.
constexpr float kBackgroundFactor = 2.f, kBackgroundFactorInCrowd = 0.5f;
// Of a vertex's lines, kTailSize / (distance² + kTailCore) fall into a peak at that distance. Both are in cm², for the
// resolution of ITS2, whose zoom is about kZoomOfIts2.
constexpr float kTailSize = 5e-4f, kTailCore = 1e-3f, kZoomOfIts2 = 3.f;

// The fit is annealed: a blur, in cm at a zoom of 1, widens every line's errors. It begins at about half a bin, or at
// half the beam's tolerance, and shrinks by a factor until it is below a line's own error.
constexpr float kFirstBlur = 0.03f, kLastBlur = 0.003f, kBlurFactor = 0.4f;
constexpr float kOutlierSigmas = 5.f, kOutlierChi2 = kOutlierSigmas * kOutlierSigmas;
constexpr float kOutlierChi2InCrowd = 9.f;  // A vertex retires fewer lines there, since they may be its neighbour's.

// A frame is crowded if so many bins hold so many lines, and at least this share of the fullest bin's.
constexpr int kCrowdedBins = 40, kLinesOfBusyBin = 4, kSharesOfFullestBin = 50;
constexpr int kMaxHitsOfCrowdedFrame = 32000;  // On an inner layer. It bounds the time of one team.

// The stretch of z that a histogram covers.
struct Stretch {
  float z_low, z_high;
  int zoom;

  O2FLOW_FN Mask covers(Floats z) const { return z >= z_low && z < z_high; }
  O2FLOW_FN float bin_width() const { return (z_high - z_low) / kZBins; }
  O2FLOW_FN Ints bin_of(Floats z) const { return to_int(clamped((z - z_low) / bin_width(), 0.f, kZBins - 1.f)); }
  O2FLOW_FN float z_of(int bin) const { return (float(bin) + 0.5f) * bin_width() + z_low; }

  O2FLOW_FN Stretch zoomed(int part, int parts) const {
    const auto edge = [&](int number) { return z_low + (z_high - z_low) * (float(number) / float(parts)); };
    return {edge(part), edge(part + 1), parts};
  }

  // Returns the number of lines in it.
  O2FLOW_FN int fill(Team team, const FreeLines& free, int* histogram) const {
    team.sync();
    for (int bin = team.rank(); bin < kZBins; bin += team.size()) histogram[bin] = 0;
    team.sync();
    int count = 0;
    free.each([&](Mask is_real, Ints, const Lines& line) {
      const Ints bin = bin_of(line.z);
      each_lane(is_real && covers(line.z), [&](Own own) { team.add(histogram[own(bin)], 1), ++count; });
    });
    return int(team.sum(count));
  }
};

O2FLOW_FN bool is_crowded(Team team, const int* histogram, int lines) {
  if (lines < kCrowdedBins * kLinesOfBusyBin) return false;
  int fullest = 0, busy = 0;
  for (int bin = team.rank(); bin < kZBins; bin += team.size()) fullest = at_least(fullest, histogram[bin]);
  const int least = at_least(int(team.max(fullest)) / kSharesOfFullestBin, kLinesOfBusyBin);
  for (int bin = team.rank(); bin < kZBins; bin += team.size()) busy += histogram[bin] >= least;
  return team.sum(busy) >= kCrowdedBins;
}

// The lines that a peak at z may owe to the tails of the vertices already found.
O2FLOW_FN float tails_at(float z, const Vertex* found, int count, const VertexerCuts& cuts, int zoom) {
  const float sharpness = at_least(float(zoom) / kZoomOfIts2, 1.f);
  float lines = 0.f;
  for (int index = 0; index < count; ++index) {
    const float distance = magnitude(z - found[index].z);
    if (!(distance < cuts.cluster_cut)) continue;
    lines += float(found[index].contributors) * kTailSize / (square(sharpness * distance) + kTailCore);
  }
  return lines * sharpness / float(zoom);
}

// The middle bin of the best peak, or -1.
O2FLOW_FN int find_peak(Team team, const int* histogram, int free_lines, const Stretch& stretch, const Vertex* found,
                        int count, const VertexerCuts& cuts) {
  constexpr int kBinBits = 12, kLineBits = 24;  // The lines of the peak, then of its middle bin, rank it.
  i64 best = -1;
  const auto judge = [&](int bin, int peak) {
    const i64 rank = (i64(peak) << kLineBits | at_most(histogram[bin], (1 << kLineBits) - 1)) << kBinBits | bin;
    if (rank < best) return;
    int beside = -peak;
    const int last = at_most(bin + 1 + kSidebandBins, kZBins - 1);
    for (int other = at_least(bin - 1 - kSidebandBins, 0); other <= last; ++other) beside += histogram[other];
    const float local = at_most(float(beside) * (0.5f * kPeakBins / kSidebandBins), kMostSidebandShare * float(peak));
    const float factor = stretch.zoom > 1 ? kBackgroundFactorInCrowd : kBackgroundFactor;
    const float spread = float(free_lines - peak) * factor * (float(kPeakBins) / kZBins);
    const auto stands_out = [&](float chance) {
      return float(peak) >= kPeakMargin + chance + kPeakSignificance * square_root(chance);
    };
    const float chance = at_least(local, spread);
    if (stands_out(chance) && stands_out(chance + tails_at(stretch.z_of(bin), found, count, cuts, stretch.zoom))) {
      best = rank;
    }
  };
  for (Run bins = team.share({1, kZBins - 1}); bins.first < bins.end; bins.first += lane_count()) {
    const Ints middle = load_items(histogram, bins);
    const auto shifted = [&](int by) { return load_items(histogram, {bins.first + by, bins.end + by}); };
    const Ints peak = shifted(-1) + middle + shifted(1);
    each_lane(middle > 0 && peak >= kMinContributors, [&](Own own) { judge(bins.first + own.lane, own(peak)); });
  }
  best = team.max(best);
  return best < 0 ? -1 : int(best % (1 << kBinBits));
}

// A point's residuals from a line. Its x and y are taken from the beam.
struct LineResidual {
  Floats miss, z;

  O2FLOW_FN LineResidual(const Lines& line, const Vertex& point)
      : miss(line.miss + point.y * line.ux - point.x * line.uy),
        z(point.z - line.z - line.slope * (point.x * line.ux + point.y * line.uy)) {}

  O2FLOW_FN Mask within(float distance, const Lines& line) const {
    return miss * miss + z * z * reciprocal(1.f + line.slope * line.slope) < distance * distance;
  }
};

// Rounded to a multiple of 2^-11. The sum of 40,000 of the largest is then exact, and so the same in any order.
O2FLOW_FN Doubles summable(Floats value) {
  constexpr float kLargest = 1e8f, kRounder = 12288.f;
  return to_double(clamped(value, -kLargest, kLargest) + kRounder - kRounder);
}

// One step of a least-squares fit with Tukey's weights. `blur` widens every line while the position is rough.
O2FLOW_FN void refine_vertex(Team team, const FreeLines& free, const Beam& beam, float pair_cut, float blur,
                             Vertex& vertex) {
  constexpr int kTerms = 10;  // The normal matrix by rows (6), the gradient (3), and the number of lines.
  Doubles in_lanes[kTerms] = {};
  free.each([&](Mask is_real, Ints, const Lines& line) {
    const LineResidual off(line, vertex);
    const Floats a = reciprocal(line.variance_miss + blur * blur), b = reciprocal(line.variance_z + blur * blur);
    const Floats chi2 = a * off.miss * off.miss + b * off.z * off.z;
    const Mask counts = is_real && chi2 < kOutlierChi2 && off.within(pair_cut + kOutlierSigmas * blur, line);
    if (!any_lane(counts)) return;
    const Floats weight = square(1.f - chi2 * (1.f / kOutlierChi2)), wa = weight * a, wb = weight * b;
    const Floats mx = -line.uy, my = line.ux, zx = -line.slope * line.ux, zy = -line.slope * line.uy;
    const Floats values[kTerms] = {wa * mx * mx + wb * zx * zx,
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
    for (int term = 0; term < kTerms; ++term) in_lanes[term] += summable(where(counts, values[term], 0.f));
  });
  i64 terms[kTerms] = {};
  O2FLOW_UNROLL
  for (int term = 0; term < kTerms; ++term) {
    const Doubles units = in_lanes[term] * kFixedPointUnit;
    each_item({0, lane_count()}, [&](int lane) { terms[term] += i64(Own{lane}(units)); });
  }
  team.sum_each(terms);
  double sums[kTerms];
  O2FLOW_UNROLL
  for (int term = 0; term < kTerms; ++term) sums[term] = from_fixed_point(terms[term]);
  vertex.contributors = int(sums[9]);
  if (!(sums[5] > 0.)) return;

  const double pull = 1. / square(double(beam.sigma));
  const double xx = sums[0] + pull, yx = sums[1], yy = sums[2] + pull, zx = sums[3], zy = sums[4], zz = sums[5];
  const double gx = sums[6] + pull * vertex.x, gy = sums[7] + pull * vertex.y, gz = sums[8];
  double cov[6] = {yy * zz - zy * zy, zx * zy - yx * zz, xx * zz - zx * zx,
                   yx * zy - yy * zx, yx * zx - xx * zy, xx * yy - yx * yx};
  const double inverse = 1. / (xx * cov[0] + yx * cov[1] + zx * cov[3]);
  O2FLOW_UNROLL
  for (int entry = 0; entry < 6; ++entry) vertex.cov[entry] = float(cov[entry] *= inverse);
  vertex.x -= float(cov[0] * gx + cov[1] * gy + cov[3] * gz);
  vertex.y -= float(cov[1] * gx + cov[2] * gy + cov[4] * gz);
  vertex.z -= float(cov[3] * gx + cov[4] * gy + cov[5] * gz);
}

// Retires the vertex's lines and those of its peak, so that every round makes progress. Returns their number.
O2FLOW_FN int retire_lines(Team team, FreeLines& free, const Stretch& stretch, const Vertex& vertex, int rank, int peak,
                           int* histogram) {
  int retired = 0;
  free.retire(rank, [&](Mask is_real, const Lines& line) {
    const Ints bin = stretch.bin_of(line.z);
    const Mask is_counted = stretch.covers(line.z), is_in_peak = is_counted && square(bin - peak) <= 1;
    const float max_chi2 = stretch.zoom > 1 ? kOutlierChi2InCrowd : kOutlierChi2;
    const Mask is_taken =
        is_real && (is_in_peak || !(square(LineResidual(line, vertex).z) > max_chi2 * line.variance_z));
    each_lane(is_taken && is_counted, [&](Own own) { team.add(histogram[own(bin)], -1), ++retired; });
    return is_taken;
  });
  return int(team.sum(retired));
}

// Each line that is left and passes the beam gives a vertex of its own. Returns the frame's new count.
O2FLOW_FN int add_single_lines(int frame, const FreeLines& free, Span<Line> lines, const Beam& beam, float pair_cut,
                               Vertex* found, int count, int room) {
  free.in_order(0, 1, [&](int index) {
    Line& line = lines[index];
    const float variance = square(beam.sigma), variance_z = line.variance_z + variance * square(line.slope);
    const float max_miss2 = at_most(square(pair_cut), kOutlierChi2 * (line.variance_miss + variance));
    if (count == room || !(square(line.miss) < max_miss2)) return;
    line.set_vertex(count);
    found[count++] = {beam.x, beam.y, line.z, {variance, 0.f, variance, 0.f, 0.f, variance_z}, frame, 1};
  });
  return count;
}

// A frame's vertices get one slot for every two of its clusters.
O2FLOW_FN int first_vertex_slot(const HitTable& table, int frame) {
  return table.frame_starts[frame] / kMinContributors;
}

// Adds those of the histogram's stretch to the `count` that have been found, and returns the new count.
O2FLOW_FN int add_vertices(Team team, FreeLines& free, const Stretch& stretch, const VertexerCuts& cuts,
                           const Beam& beam, int* histogram, int free_lines, Vertex* found, int count, int room) {
  const float first_blur = at_least(0.5f * beam.tolerance, kFirstBlur) / float(stretch.zoom);
  while (free_lines >= kMinContributors && count < room) {
    const int peak = find_peak(team, histogram, free_lines, stretch, found, count, cuts);
    if (peak < 0) break;
    Vertex vertex{0.f, 0.f, stretch.z_of(peak), {}, team.item, 0};
    for (float blur = first_blur;; blur *= kBlurFactor) {
      const bool is_last = !(blur > kLastBlur / float(stretch.zoom));
      refine_vertex(team, free, beam, cuts.pair_cut, is_last ? 0.f : blur, vertex);
      if (is_last) break;
    }
    const bool minor = count > 0 && vertex.contributors < cuts.contributors_cut;
    float max_distance = cuts.max_beam_distance + beam.tolerance;
    max_distance = at_most(max_distance, minor ? cuts.low_multiplicity_distance : kNoCut);
    const bool accepted =
        vertex.contributors >= kMinContributors && square(vertex.x) + square(vertex.y) < square(max_distance);
    free_lines -= retire_lines(team, free, stretch, vertex, accepted ? count : kNoLine, peak, histogram);
    if (!accepted) continue;
    vertex.x += beam.x;
    vertex.y += beam.y;
    if (team.rank() == 0) found[count] = vertex;
    ++count;
    team.sync();
  }
  return count;
}

// Adds to the vertices that the frame has already. A crowded frame is searched stretch by stretch, in finer bins.
O2FLOW_KERNEL(find_vertices, Team team, const HitTable& table, const VertexerCuts& cuts, Span<const Beam> beams,
              Span<Line> lines, Span<const int> last_road_layers, Span<Vertex> slots, Span<int> counts,
              Span<int> crowded, Span<int> lists, const Tally& tally) {
  O2FLOW_TEAM_LOCAL int histogram[kZBins], counter;
  const int frames_ahead = at_most(cuts.delta_frames, int(counts.size) - 1 - team.item);
  const auto lists_before = [&](int frame) {
    const int next = at_most(frame + 1, int(counts.size));
    return 2 * (i64(table.frame_starts[frame]) + cuts.delta_frames * table.frame_starts[next]);
  };
  const Span<int> own_lists{lists.data + lists_before(team.item),
                            lists_before(team.item + 1) - lists_before(team.item)};
  if (own_lists.size == 0) return;
  FreeLines free(team, table, lines, last_road_layers, frames_ahead, own_lists, counter);
  const Stretch whole{-cuts.max_z, cuts.max_z, 1};
  const Beam beam = beams[0].widened(cuts.extra_sigma);
  Vertex* found = slots.data + first_vertex_slot(table, team.item);
  const int clusters = table.frame_starts[team.item + 1] - table.frame_starts[team.item];
  const int room = at_most(clusters / kMinContributors, kMaxVerticesPerFrame);
  int count = counts[team.item], free_lines = whole.fill(team, free, histogram);

  const bool is_in_crowd = is_crowded(team, histogram, free_lines);
  if (is_in_crowd && team.rank() == 0) crowded[team.item] = 1;
  int hits = 0;
  for (int layer = 0; layer < kVertexerLayers; ++layer) hits = at_least(hits, table.hits_on(team.item, layer));
  if (is_in_crowd && hits > kMaxHitsOfCrowdedFrame) return tally.add(team.item, kOvercrowded, team.rank() == 0);
  const int parts = is_in_crowd ? cuts.zoom : 1;
  for (int part = 0; part < parts; ++part) {
    const Stretch stretch = whole.zoomed(part, parts);
    if (parts > 1) free_lines = stretch.fill(team, free, histogram);
    count = add_vertices(team, free, stretch, cuts, beam, histogram, free_lines, found, count, room);
  }
  if (team.rank() != 0) return;
  if (cuts.min_contributors == 1)
    count = add_single_lines(team.item, free, lines, beam, cuts.pair_cut, found, count, room);
  counts[team.item] = count;
}

O2FLOW_KERNEL(copy_counts, int frame, Span<const int> counts, Span<int> copies) { copies[frame] = counts[frame]; }

O2FLOW_KERNEL(gather_vertices, int frame, const HitTable& table, Span<const Vertex> slots, Span<const int> starts,
              Span<Vertex> vertices) {
  const Vertex* found = slots.data + first_vertex_slot(table, frame);
  for (int index = starts[frame]; index < starts[frame + 1]; ++index) vertices[index] = *found++;
}

// For the labels: the hit that each line of a vertex belongs to.
struct Contributor {
  int vertex, cluster;
};

O2FLOW_KERNEL(list_contributors, int index, Span<const Source> sources, Span<const Line> lines,
              Span<const int> last_road_layers, Span<const int> starts, Span<Contributor> contributors,
              Span<int> count) {
  const Source source = sources[index];
  if (!has_lines(source.layer(), last_road_layers[source.frame()]) || lines[index].vertex() < 0) return;
  const int vertex = starts[source.frame() - lines[index].frames_back()] + lines[index].vertex();
  contributors[atomic_add(count[0], 1)] = {vertex, source.cluster};
}

}  // namespace its
