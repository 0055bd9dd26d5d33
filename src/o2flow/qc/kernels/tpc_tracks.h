// The histograms of TPC tracks (tpc/collector.py).
#pragma once

#include "qc/kernels/counting.h"
#include "tpc/tracking/records.h"

namespace qc {

constexpr int kLongTpcTrack = 60;                     // clusters; the χ² and dE/dx of a shorter track say little
constexpr float kLeastMipP = 0.4f, kMostMipP = 0.6f;  // GeV/c, where pions ionise least

struct TpcHistograms {
  Histogram tpc_pt, tpc_q2pt, tpc_eta_phi, tpc_phi_a, tpc_phi_c, tpc_time0;
  Histogram tpc_length_sector, tpc_chi2_sector, tpc_dedx_p, tpc_mip_sector;
};

// A track belongs to the side of its last cluster, and to the azimuth of its first. Without a field, all momenta are
// in the underflow.
O2FLOW_KERNEL_ON_LANES(count_tpc_tracks, Run run, Table<const tpc::Track> tracks, Table<const track::State> inner,
                       Span<const float> last_z, Span<const float> dedx, int has_field, const TpcHistograms& to) {
  for_each_item(run, [&](Mask is_real, Ints row) {
    const Run rows{of_lane(row, 0), run.end};
    const auto load = [&](float track::State::* member) -> Floats { return inner.load_lanes(member, rows); };
    const Ints clusters = tracks.load_lanes(&tpc::Track::clusters, rows);
    const Ints sides = tracks.load_lanes(&tpc::Track::sides, rows);
    const Ints side = to_int(sides == tpc::kSideC || (sides != tpc::kSideA && load_items(last_z.data, rows) < 0.f));
    const Floats tgl = load(&track::State::tgl), curvature = load(&track::State::q2pt);
    const Floats phi = azimuth(load(&track::State::alpha), load(&track::State::x), load(&track::State::y));
    const Floats place = clamped(phi * (tpc::kSectorsPerSide / (2.f * kPi)), 0.f, tpc::kSectorsPerSide - 1.f);
    const Ints sector = 1 + side * tpc::kSectorsPerSide + to_int(place);
    const Floats log_pt = has_field ? log_of_pt(curvature) : Floats(-1e9f);
    const Floats log_p = log_pt + logarithm(bounded_root(1.f + tgl * tgl));
    const Floats charge = load_items(dedx.data, rows), log_charge = logarithm(clamped(charge, 1e-9f, 1e9f));
    const Floats length = to_float(clusters), chi2 = tracks.load_lanes(&tpc::Track::chi2, rows);

    const Ints pt = to.tpc_pt.x.bin(log_pt), q2pt = has_field ? to.tpc_q2pt.x.bin(curvature) : Ints(0);
    const Ints eta_phi = to.tpc_eta_phi.cell_of(pseudorapidity(tgl), phi), on_side = to.tpc_phi_a.x.bin(phi);
    const Ints time0 = to.tpc_time0.x.bin(tracks.load_lanes(&tpc::Track::time0, rows));
    const auto by_sector = [&](const Histogram& each, Floats value) { return each.cell(sector, each.y.bin(value)); };
    const Ints by_length = by_sector(to.tpc_length_sector, length);
    each_lane(is_real, [&](Own own) {
      to.tpc_pt.cells[own(pt)] += 1., to.tpc_q2pt.cells[own(q2pt)] += 1., to.tpc_eta_phi.cells[own(eta_phi)] += 1.;
      (own(side) ? to.tpc_phi_c : to.tpc_phi_a).cells[own(on_side)] += 1.;
      to.tpc_time0.cells[own(time0)] += 1., to.tpc_length_sector.cells[own(by_length)] += 1.;
    });

    const Mask is_long = is_real && clusters >= kLongTpcTrack, has_charge = is_long && charge > 0.f;
    const Ints fit = by_sector(to.tpc_chi2_sector, chi2 / (2.f * length - 5.f));
    const Ints dedx_p = to.tpc_dedx_p.cell_of(log_p, log_charge), mip = by_sector(to.tpc_mip_sector, log_charge);
    each_lane(is_long, [&](Own own) { to.tpc_chi2_sector.cells[own(fit)] += 1.; });
    each_lane(has_charge, [&](Own own) { to.tpc_dedx_p.cells[own(dedx_p)] += 1.; });
    each_lane(has_charge && log_p > logarithm(kLeastMipP) && log_p < logarithm(kMostMipP) && magnitude(tgl) < 1.f,
              [&](Own own) { to.tpc_mip_sector.cells[own(mip)] += 1.; });
  });
}

}  // namespace qc
