// What the TPC kernels exchange with each other and with Python.
#pragma once

#include "compute/kernels/math.h"

namespace tpc {

constexpr int kSectors = 36, kSectorsPerSide = 18, kRowsPerSector = 152, kRows = kSectors * kRowsPerSector;
constexpr int kTimeBits = 24, kTimeMask = (1 << kTimeBits) - 1, kPadMask = 0xffff;
constexpr int kStepsPerUnit = 64;                               // Pads and time bins are stored in 64ths.
constexpr float kDriftLength = 250.f, kTimeBinsPerCm = 2.048f;  // cm; the compression's nominal values.
// A track's q/pT, in 1/GeV, is stored as a byte: up to kMaxQ2pt in kQ2ptSteps, on either side of the code kQ2ptSteps.
constexpr float kMaxQ2pt = 20.f;
constexpr int kQ2ptSteps = 127;
// No ordinary cluster has so large a qTot. Since 2026, O2 packs the charge of a saturated signal into these values.
constexpr int kFirstSaturatedQTot = 25 * 1024;

// The sign of z there.
template <class I>
O2FLOW_FN auto side_of(I sector) {
  using F = decltype(to_float(sector));
  return where(sector < kSectorsPerSide, F(1.f), F(-1.f));
}

// O2's ClusterNative. It is kept in whole words, which a GPU moves in three steps and not in six.
struct Cluster {
  u32 time_flags O2FLOW_SEEN_AS(u32 timeFlagsPacked);
  u32 pad_widths O2FLOW_SEEN_AS(u16 padPacked | u8 sigmaTimePacked, sigmaPadPacked);
  u32 charges O2FLOW_SEEN_AS(u16 qMax, qTot);

  O2FLOW_FN u32 time() const { return time_flags & kTimeMask; }
  O2FLOW_FN u8 flags() const { return u8(time_flags >> kTimeBits); }
  O2FLOW_FN u16 pad() const { return u16(pad_widths); }
  O2FLOW_FN u8 sigma_time() const { return u8(pad_widths >> 16); }
  O2FLOW_FN u8 sigma_pad() const { return u8(pad_widths >> 24); }
  O2FLOW_FN u16 q_max() const { return u16(charges); }
  O2FLOW_FN u16 q_tot() const { return u16(charges >> 16); }
  O2FLOW_FN bool is_saturated() const { return q_tot() >= kFirstSaturatedQTot; }
};

// Where a cluster lies. `row` counts through all sectors.
struct alignas(8) Position {
  u32 time;
  u16 pad, row;
};

// The arrays of a compressed timeframe, in the groups of tpc/codec/compressed.py.
struct Properties {
  Span<u16> q_tot, q_max;
  Span<u8> flags, sigma_pad, sigma_time;

  O2FLOW_FN Cluster cluster(int index, u32 time, u16 pad) const {
    return {time | u32(flags[index]) << kTimeBits, pad | u32(sigma_time[index]) << 16 | u32(sigma_pad[index]) << 24,
            q_max[index] | u32(q_tot[index]) << 16};
  }
};

struct TrackStarts {
  Span<u8> q2pt_code, row, sector;
  Span<u32> time;
  Span<u16> pad;
};

struct Residuals {
  Span<u8> row, sector_and_leg;
  Span<u16> pad;
  Span<u32> time;
};

struct Steps {
  Span<u16> pad;
  Span<u32> time;
};

}  // namespace tpc
