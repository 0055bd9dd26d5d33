// The one layer that knows the back end. A kernel is a plain function:
//
//   O2FLOW_KERNEL(name, int item, ...)          runs once per item;
//   O2FLOW_KERNEL(name, Team team, ...)         runs once per item too, on a team of cooperating threads;
//   O2FLOW_KERNEL_ON_LANES(name, Run run, ...)  takes a run of items, and works on several in step (lanes.h).
//
// Its other parameters are int, float, Span, or a struct of those, which Python reads from its header (headers.py).
#pragma once

#if defined(__CUDACC__) || defined(__HIPCC__) || defined(__HIPCC_RTC__)
#define O2FLOW_GPU
#define O2FLOW_FN __device__ __forceinline__
#define O2FLOW_SHARED_FN O2FLOW_FN
#define O2FLOW_RARE_FN inline __device__ __attribute__((noinline))
#define O2FLOW_UNROLL _Pragma("unroll")
#define O2FLOW_UNROLL_LONG O2FLOW_UNROLL
#else
#define O2FLOW_FN inline
// All that it calls is inlined into it, or vectors would go through memory. For a long function with several callers.
#define O2FLOW_SHARED_FN inline __attribute__((noinline, flatten))
// Kept out of its callers on every back end, since they seldom need it.
#define O2FLOW_RARE_FN O2FLOW_SHARED_FN
#define O2FLOW_UNROLL _Pragma("GCC unroll 16")
#define O2FLOW_UNROLL_LONG _Pragma("GCC unroll 64")
#endif

// Follows members that kernels keep in other pieces than Python: `u32 word O2FLOW_SEEN_AS(u16 pad | u8 low, high);`
#define O2FLOW_SEEN_AS(...)

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

template <class T>
struct Span {
  T* data;
  i64 size;

  O2FLOW_FN T& operator[](i64 index) const { return data[index]; }
};

template <class Row>
struct Table;  // table.h

// How many items to run: `limit`, or fewer if an earlier kernel has left a count.
struct Extent {
  const int* count;
  i64 limit;

  O2FLOW_FN int items() const { return count && *count < limit ? *count : int(limit); }
};

struct Run {
  int first, end;
};

template <class T>
struct ByValue {
  using type = T;
};
template <class T>
struct ByValue<const T&> {
  using type = T;
};

// A kernel's arguments as Python packs them: each starts on a multiple of 8 bytes.
template <class First, class... Rest>
struct Packed {
  alignas(8) typename ByValue<First>::type first;
  Packed<Rest...> rest;

  template <auto body, class... Earlier>
  O2FLOW_FN void call(const Earlier&... earlier) const {
    rest.template call<body>(earlier..., first);
  }
};
template <class Last>
struct Packed<Last> {
  alignas(8) typename ByValue<Last>::type last;

  template <auto body, class... Earlier>
  O2FLOW_FN void call(const Earlier&... earlier) const {
    body(earlier..., last);
  }
};

template <class Function>
struct Launch;
template <class Index, class... Parameters>
struct Launch<void(Index, Parameters...)> {
  using Item = Index;
  Extent extent;
  Packed<Parameters...> arguments;
};

#ifdef O2FLOW_GPU
#include "compute/kernels/gpu.h"
#else
#include "compute/kernels/cpu.h"
#endif

#define O2FLOW_BOUNDED_KERNEL(name, bounds, ...) \
  O2FLOW_FN void name##_body(__VA_ARGS__);       \
  O2FLOW_ENTRY(name, bounds, #__VA_ARGS__)       \
  O2FLOW_FN void name##_body(__VA_ARGS__)

#define O2FLOW_KERNEL(name, ...) O2FLOW_BOUNDED_KERNEL(name, , __VA_ARGS__)
#define O2FLOW_KERNEL_ON_LANES(name, ...) O2FLOW_BOUNDED_KERNEL(name, O2FLOW_BOUNDS_ON_LANES, __VA_ARGS__)
// A multiprocessor of a GPU then holds so many of the largest blocks, and not two, each with fewer registers.
#define O2FLOW_KERNEL_ON_LANES_BY(name, blocks, ...) \
  O2FLOW_BOUNDED_KERNEL(name, __launch_bounds__(kMostThreadsOnLanes, blocks), __VA_ARGS__)
