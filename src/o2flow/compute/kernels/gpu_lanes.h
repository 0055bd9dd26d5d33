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
O2FLOW_FN bool any_lane(Mask mask) { return __any_sync(~0u, mask); }
O2FLOW_FN u64 lanes_that_may_match(int key) { return __match_any_sync(~0u, key); }
O2FLOW_FN int word_from_lane(int word, int lane) { return __shfl_sync(~0u, word, lane); }
O2FLOW_FN void sync_lanes() { __syncwarp(); }

// The steps by which CUDA rounds these correctly, without its branches. tests/compute/test_math.py tries every
// mantissa.
O2FLOW_FN float exact_step(float a, float b, float c) {
  asm("fma.rn.ftz.f32 %0, %1, %2, %0; // exact" : "+f"(c) : "f"(a), "f"(b));
  return c;
}

O2FLOW_FN float reciprocal(float value) {
  float guess;
  asm("rcp.approx.ftz.f32 %0, %1; // exact" : "=f"(guess) : "f"(value));
  return exact_step(guess, fminf(exact_step(-value, guess, 1.f), 1.f), guess);  // fminf drops the NaN of 0 × ∞.
}

O2FLOW_FN float root_in_bounds(float value) {
  float inverse;
  asm("rsqrt.approx.ftz.f32 %0, %1; // exact" : "=f"(inverse) : "f"(value));
  const float guess = value * inverse;
  return exact_step(exact_step(-guess, guess, value), 0.5f * inverse, guess);
}

O2FLOW_FN int running_sum(int value) {
  O2FLOW_UNROLL
  for (int step = 1; step < kMostLanes; step *= 2) {
    asm volatile(
        "{ .reg .s32 lower; .reg .pred has; shfl.sync.up.b32 lower|has, %0, %1, 0, -1; @has add.s32 %0, %0, lower; }"
        : "+r"(value)
        : "r"(step));
  }
  return value;
}
#else
constexpr int kMostLanes = 64;
using LaneBits = u64;
O2FLOW_FN int lane_count() { return warpSize; }
O2FLOW_FN u64 lane_bits(Mask mask) { return __ballot(mask); }
O2FLOW_FN bool any_lane(Mask mask) { return __any(mask); }
O2FLOW_FN u64 lanes_that_may_match(int) { return ~0ull; }
O2FLOW_FN int word_from_lane(int word, int lane) { return __shfl(word, lane); }
O2FLOW_FN float root_in_bounds(float value) { return sqrtf(value); }
O2FLOW_FN void sync_lanes() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}
#endif

// Before a loop whose copies would only crowd the instruction cache.
#define O2FLOW_KEEP_LOOP _Pragma("unroll 1")

constexpr int kMostThreadsOnLanes = 256;

#define O2FLOW_LANES_LOCAL(Type, name)                \
  __shared__ Type name##_of_all[kMostThreadsOnLanes]; \
  Type* const name = name##_of_all + threadIdx.x / lane_count() * lane_count()

O2FLOW_FN Ints lane_numbers() { return threadIdx.x % lane_count(); }
O2FLOW_FN int count_lanes(Mask mask) { return count_bits(LaneBits(lane_bits(mask))); }
O2FLOW_FN int of_lane(Ints value, int lane) { return word_from_lane(value, lane); }

// Other warps take the next items, and even out the work.
O2FLOW_FN int shortest_run() { return lane_count(); }

O2FLOW_FN Ints lanes_below(Mask mask) {
  return count_bits(LaneBits(lane_bits(mask)) & ((LaneBits(1) << lane_numbers()) - 1));
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Each lane marks the place of its first task, and a task belongs to the last mark before it.
O2FLOW_FN Ints owner_of_task(Ints starts, Ints ends, int first, Ints) {
  O2FLOW_LANES_LOCAL(u8, owners);
  const int place = max(starts - first, 0);
  const bool has_any = place < min(ends - first, kMostLanes);
  sync_lanes();
  if (has_any) owners[place] = lane_numbers();
  const u32 marks = __reduce_or_sync(~0u, has_any ? 1u << place : 0u);
  sync_lanes();
  return owners[31 - __clz(marks & ~0u >> (31 - lane_numbers()))];
}
#endif

template <class Entry>
struct StackRoom {
  Entry entries[2];
};

template <class Entry>
O2FLOW_FN void store_packed(Mask mask, const Entry& entry, StackRoom<Entry>* room, int first) {
  const int place = first + lanes_below(mask);
  if (mask) reinterpret_cast<Entry*>(room)[place] = entry;
}

template <class Entry>
O2FLOW_FN Entry load_packed(const StackRoom<Entry>* room, int first, int count) {
  sync_lanes();
  const Entry entry = reinterpret_cast<const Entry*>(room)[first + (lane_numbers() < count ? lane_numbers() : 0)];
  sync_lanes();
  return entry;
}

template <class Struct>
O2FLOW_FN Struct from_lane(const Struct value, Ints lane) {  // By reference, memcpy would load single bytes.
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
  O2FLOW_KEEP_LOOP
  for (int item = run.first + lane_numbers(); item < run.end; item += lane_count()) work(item);
  sync_lanes();
}
