// The CUDA and HIP back end of lanes.h: a lane is a thread of a warp.
#pragma once

using Floats = float;
using Doubles = double;
using Ints = int;
using Mask = bool;

O2FLOW_FN int count_bits(u32 bits) { return __popc(bits); }
O2FLOW_FN int count_bits(u64 bits) { return __popcll(bits); }

#ifdef __CUDACC__
constexpr int kMostLanes = 32;
using LaneBits = u32;
O2FLOW_FN constexpr int lane_count() { return kMostLanes; }
O2FLOW_FN u64 lane_bits(Mask mask) { return __ballot_sync(~0u, mask); }
O2FLOW_FN u64 lanes_that_may_match(int key) { return __match_any_sync(~0u, key); }
O2FLOW_FN int word_from_lane(int word, int lane) { return __shfl_sync(~0u, word, lane); }
O2FLOW_FN void sync_lanes() { __syncwarp(); }
#else
constexpr int kMostLanes = 64;
using LaneBits = u64;
O2FLOW_FN int lane_count() { return warpSize; }
O2FLOW_FN u64 lane_bits(Mask mask) { return __ballot(mask); }
O2FLOW_FN u64 lanes_that_may_match(int) { return ~0ull; }
O2FLOW_FN int word_from_lane(int word, int lane) { return __shfl(word, lane); }
O2FLOW_FN void sync_lanes() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}
#endif

constexpr int kMostThreadsOnLanes = 256;

#define O2FLOW_LANES_LOCAL(Type, name)                                  \
  __shared__ Type name##_by_warp[kMostThreadsOnLanes / 32][kMostLanes]; \
  Type* const name = name##_by_warp[threadIdx.x / lane_count()]

O2FLOW_FN Ints lane_numbers() { return threadIdx.x % lane_count(); }
O2FLOW_FN bool any_lane(Mask mask) { return lane_bits(mask) != 0; }
O2FLOW_FN int count_lanes(Mask mask) { return count_bits(LaneBits(lane_bits(mask))); }
O2FLOW_FN int of_lane(Ints value, int lane) { return word_from_lane(value, lane); }

O2FLOW_FN Ints list_lanes(Mask mask) {
  const u64 bits = lane_bits(mask);
  int lane = 0;
  O2FLOW_UNROLL
  for (int step = lane_count() / 2; step > 0; step /= 2) {
    if (count_bits(LaneBits(bits & ((1ull << (lane + step)) - 1))) <= lane_numbers()) lane += step;
  }
  return lane;
}

template <class Struct>
O2FLOW_FN Struct from_lane(const Struct& value, Ints lane) {
  int words[sizeof(Struct) / 4];
  memcpy(words, &value, sizeof words);
  O2FLOW_UNROLL
  for (int& word : words) word = word_from_lane(word, lane);
  Struct result;
  memcpy(&result, words, sizeof words);
  return result;
}

template <class Word = Floats, class Struct>
O2FLOW_FN void assign_where(Mask mask, Struct& target, const Struct& value) {
  if (mask) target = value;
}

template <class Word = Floats, class Struct, class Change>
O2FLOW_FN void change_where(Mask mask, Struct& target, Change change) {
  if (mask) change(target);
}

template <class Fetch>
O2FLOW_FN auto gather_with(Ints index, Fetch fetch) {
  return fetch(index);
}

O2FLOW_FN Ints consecutive(const int* first) { return first[lane_numbers()]; }

template <class T>
O2FLOW_FN T gather(const T* array, Ints index) {
  return array[index];
}

template <class T>
O2FLOW_FN T gather_alike(const T* array, Ints index) {
  return array[index];
}

struct Own {
  int lane;

  template <class T>
  O2FLOW_FN const T& operator()(const T& value) const {
    return value;
  }

  template <class T>
  O2FLOW_FN void set(T& target, T value) const {
    target = value;
  }
};

template <class Work>
O2FLOW_FN void each_lane(Mask mask, Work work) {
  sync_lanes();
  if (mask) work(Own{lane_numbers()});
  sync_lanes();
}

template <class Work>
O2FLOW_FN void in_turn(Mask mask, Ints key, Work work) {
  const u64 waiting = lane_bits(mask);
  if (!waiting) return;
  const int ahead = count_bits(LaneBits(waiting & lanes_that_may_match(key) & ((1ull << lane_numbers()) - 1)));
  for (int turn = 0; any_lane(mask && ahead >= turn); ++turn) each_lane(mask && ahead == turn, work);
}

template <class Work>
O2FLOW_FN void each_item(Run run, Work work) {
  for (int item = run.first + lane_numbers(); item < run.end; item += lane_count()) work(item);
  sync_lanes();
}
