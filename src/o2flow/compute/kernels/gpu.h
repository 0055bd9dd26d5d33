// The CUDA and HIP back end of kernel.h.
#pragma once

#include "compute/kernels/gpu_lanes.h"

#define O2FLOW_TEAM_LOCAL __shared__

// A thread that works through a long list should ask for so many entries before it waits for the first.
constexpr int kLoadsInFlight = 4;

#ifdef __CUDACC__
#define O2FLOW_IN_PLACE __grid_constant__
#else
#define O2FLOW_IN_PLACE
#endif

// A thread block, of a whole number of warps. Every thread must reach every call but add.
struct Team {
  int item;

  O2FLOW_FN static int rank() { return threadIdx.x; }
  O2FLOW_FN static int size() { return blockDim.x; }
  O2FLOW_FN void sync() const { __syncthreads(); }
  // The part of these items that this thread's lanes take.
  O2FLOW_FN static Run share(Run all) {
    const int length = (all.end - all.first + size() - 1) / size() * warpSize;
    return {min(all.first + warp() * length, all.end), min(all.first + (warp() + 1) * length, all.end)};
  }
  // Returns the earlier value.
  O2FLOW_FN int add(int& team_local, int value) const { return atomicAdd(&team_local, value); }

  O2FLOW_FN i64 sum(i64 value) const {
    return reduce(value, [](i64 a, i64 b) { return a + b; });
  }

  // Replaces each by its sum. It costs little more than one, and least where most threads have only zeros.
  template <int count>
  O2FLOW_FN void sum_each(i64 (&values)[count]) const {
    __shared__ i64 of_warp[32][count];
    i64 any_bits = 0;
    O2FLOW_UNROLL
    for (const i64 value : values) any_bits |= value;
    for (int step = any_lane(any_bits != 0) ? warpSize / 2 : 0; step > 0; step /= 2) {
      O2FLOW_UNROLL
      for (i64& value : values) value += from_lane(value, lane() ^ step);
    }
    O2FLOW_UNROLL
    for (int term = 0; term < count; ++term) {
      if (lane() == 0) of_warp[warp()][term] = values[term];
    }
    sync();
    i64 own = 0;
    for (int other = 0; other < warps() && lane() < count; ++other) own += of_warp[other][lane()];
    O2FLOW_UNROLL
    for (int term = 0; term < count; ++term) values[term] = from_lane(own, term);
    sync();
  }

  O2FLOW_FN i64 max(i64 value) const {
    return reduce(value, [](i64 a, i64 b) { return a > b ? a : b; });
  }

  template <class T>
  O2FLOW_FN T sum_of_lower_ranks(T value, T& total) const {
    __shared__ T of_warp[32];
    T inclusive = value;
    for (int step = 1; step < warpSize; step *= 2) {
      const T lower = from_lane(inclusive, lane() - step);
      if (lane() >= step) inclusive += lower;
    }
    if (lane() == warpSize - 1) of_warp[warp()] = inclusive;
    sync();
    T before = inclusive - value;
    total = 0;
    for (int other = 0; other < warps(); ++other) {
      total += of_warp[other];
      if (other < warp()) before += of_warp[other];
    }
    sync();
    return before;
  }

 private:
  O2FLOW_FN static int lane() { return rank() % warpSize; }
  O2FLOW_FN static int warp() { return rank() / warpSize; }
  O2FLOW_FN static int warps() { return size() / warpSize; }

  template <class Combine>
  O2FLOW_FN i64 reduce(i64 value, Combine combine) const {
    __shared__ i64 of_warp[32];
    for (int step = warpSize / 2; step > 0; step /= 2) value = combine(value, from_lane(value, lane() ^ step));
    if (lane() == 0) of_warp[warp()] = value;
    sync();
    value = of_warp[0];
    for (int other = 1; other < warps(); ++other) value = combine(value, of_warp[other]);
    sync();
    return value;
  }
};

// The other lanes get any value.
template <class T>
O2FLOW_FN T gather_where(Mask mask, const T* array, Ints index) {
  return mask ? array[index] : T{};
}

// Lane n has item run.first + n, or 0 if that lies beyond the run.
template <class T>
O2FLOW_FN T load_items(const T* array, Run run) {
  return run.first + lane_numbers() < run.end ? array[run.first + lane_numbers()] : T(0);
}

template <class T>
O2FLOW_FN void store_items(T* array, Run run, T values) {
  if (run.first + lane_numbers() < run.end) array[run.first + lane_numbers()] = values;
}

template <class T>
O2FLOW_FN void store_records(T* array, Run run, const T& record) {
  store_items(array, run, record);
}

template <class T>
struct WarmScratch {
  O2FLOW_FN T* instead_of(T* part, int) { return part; }
};

O2FLOW_FN void prefetch(const void*, Ints = 0) {}  // Other warps run while one waits.
O2FLOW_FN void prefetch_to_write(const void*) {}

template <class T>
O2FLOW_FN T atomic_add(T& target, T value) {
  return atomicAdd(&target, value);
}

template <class T>
O2FLOW_FN void atomic_max(T& target, T value) {
  atomicMax(&target, value);
}

// After each_item: where the places begin that this thread has asked for. All lanes call it, and add once.
O2FLOW_FN int take_places(int& count, int own) {
  int end = own;
  for (int step = 1; step < lane_count(); step *= 2) {
    const int lower = from_lane(end, lane_numbers() - step);
    if (lane_numbers() >= step) end += lower;
  }
  const int first = lane_numbers() == lane_count() - 1 ? atomicAdd(&count, end) : 0;
  return of_lane(first, lane_count() - 1) + end - own;
}

O2FLOW_FN int atomic_replace(int& target, int value) { return atomicExch(&target, value); }
O2FLOW_FN int atomic_replace_zero(int& target, int value) { return atomicCAS(&target, 0, value); }

O2FLOW_FN int leading_zeros(u64 bits) { return __clzll(bits); }
O2FLOW_FN float square_root(float value) { return sqrtf(value); }
O2FLOW_FN double square_root(double value) { return sqrt(value); }
O2FLOW_FN float magnitude(float value) { return fabsf(value); }
O2FLOW_FN double magnitude(double value) { return fabs(value); }
O2FLOW_FN u32 bits_of(float value) { return __float_as_uint(value); }
O2FLOW_FN float float_of(u32 bits) { return __uint_as_float(bits); }

template <auto body, class... Parameters>
O2FLOW_FN void run_kernel(const Launch<void(int, Parameters...)>& launch) {
  const u32 items = launch.extent.items();
  for (u32 item = blockIdx.x * blockDim.x + threadIdx.x; item < items; item += gridDim.x * blockDim.x) {
    launch.arguments.template call<body>(int(item));
  }
}

template <auto body, class... Parameters>
O2FLOW_FN void run_kernel(const Launch<void(Team, Parameters...)>& launch) {
  const u32 items = launch.extent.items();
  for (u32 item = blockIdx.x; item < items; item += gridDim.x) {
    launch.arguments.template call<body>(Team{int(item)});
    __syncthreads();  // The next item reuses the team's local memory.
  }
}

// A warp takes a run. Blocks have a whole number of warps.
template <auto body, class... Parameters>
O2FLOW_FN void run_kernel(const Launch<void(Run, Parameters...)>& launch) {
  constexpr u32 kMostSteps = 4;  // Longer runs fill the queues better, but even out less well.
  const u32 items = launch.extent.items(), threads = gridDim.x * blockDim.x;
  const u32 steps = min((items + threads - 1) / threads, kMostSteps), length = steps * lane_count();
  const u32 warp = of_lane((blockIdx.x * blockDim.x + threadIdx.x) / lane_count(), 0);  // Provably the same in all.
  for (u64 first = u64(warp) * length; first < items; first += u64(threads) * steps) {
    launch.arguments.template call<body>(Run{int(first), int(min(u32(first) + length, items))});
  }
}

#define O2FLOW_ENTRY(name, bounds, parameters)                                                         \
  extern "C" __global__ void bounds name(const O2FLOW_IN_PLACE Launch<decltype(name##_body)> launch) { \
    run_kernel<name##_body>(launch);                                                                   \
  }

// Left alone, such a kernel takes so many registers that too few warps run to hide the waits for memory.
#define O2FLOW_BOUNDS_ON_LANES __launch_bounds__(kMostThreadsOnLanes, 2)
