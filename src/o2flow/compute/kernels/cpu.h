// The OpenMP back end of kernel.h.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "compute/kernels/cpu_lanes.h"

#define O2FLOW_TEAM_LOCAL

constexpr int kLoadsInFlight = 1;  // The processor runs ahead by itself.

// One thread does the work of a whole team.
struct Team {
  int item;

  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static Run share(Run all) { return all; }
  void sync() const {}
  i64 sum(i64 value) const { return value; }
  template <int count>
  void sum_each(i64 (&)[count]) const {}
  i64 max(i64 value) const { return value; }
  int add(int& team_local, int value) const { return (team_local += value) - value; }
  template <class T>
  T sum_of_lower_ranks(T value, T& total) const {
    total = value;
    return 0;
  }
};

// The other lanes get any value.
template <class T>
O2FLOW_FN auto gather_where(Mask mask, const T* array, Ints index) {
  return gather(array, where(mask, index, 0));
}

// Lane n has item run.first + n, or 0 if that lies beyond the run.
template <class T>
O2FLOW_FN Wide<T> load_items(const T* array, Run run) {
  typedef typename Wide<T>::Register Unaligned __attribute__((aligned(4), may_alias));
  if (run.end - run.first >= kMostLanes) {
    return from_register<Wide<T>>(typename Wide<T>::Register(*reinterpret_cast<const Unaligned*>(array + run.first)));
  }
  Wide<T> values = T(0);
  for (int lane = 0; lane < run.end - run.first; ++lane) Own{lane}.set(values, array[run.first + lane]);
  return values;
}

template <class T>
O2FLOW_FN void store_items(T* array, Run run, Wide<T> values) {
  typedef typename Wide<T>::Register Unaligned __attribute__((aligned(4), may_alias));
  if (run.end - run.first >= kMostLanes)
    return void(*reinterpret_cast<Unaligned*>(array + run.first) = values.parts[0]);
  const Spilled<T> spilled(values);
  for (int lane = 0; lane < run.end - run.first; ++lane) array[run.first + lane] = spilled.values[lane];
}

// The same for a Record<Floats> of 16 bytes or a multiple.
template <template <class> class Record>
O2FLOW_FN void store_records(Record<float>* array, Run run, const Record<Floats>& record) {
  using namespace instructions;
  if (run.end - run.first < kMostLanes) {
    for (int lane = 0; lane < run.end - run.first; ++lane) array[run.first + lane] = Own{lane}(record);
    return;
  }
  O2FLOW_UNROLL
  for (int first = 0; first < int(sizeof *array / 4); first += 4) {
    const auto word = [&](int number) { return word_of<Floats>(record, first + number).parts[0]; };
    const F32 low_ac = low_pairs(word(0), word(2)), low_bd = low_pairs(word(1), word(3));
    const F32 high_ac = high_pairs(word(0), word(2)), high_bd = high_pairs(word(1), word(3));
    const F32 quads[4] = {low_pairs(low_ac, low_bd), high_pairs(low_ac, low_bd), low_pairs(high_ac, high_bd),
                          high_pairs(high_ac, high_bd)};
    O2FLOW_UNROLL
    for (int lane = 0; lane < kMostLanes; ++lane) {
      __builtin_memcpy(reinterpret_cast<char*>(array + run.first + lane) + 4 * first,
                       reinterpret_cast<const char*>(&quads[lane % 4]) + 16 * (lane / 4), 16);
    }
  }
}

// Stands in for a team's part of a scratch array, if that fits: it stays in the cache from one item to the next.
template <class T>
struct WarmScratch {
  static constexpr int kCapacity = (1 << 19) / sizeof(T);
  T values[kCapacity];

  T* instead_of(T* part, int count) { return count <= kCapacity ? values : part; }
};

// The address need not be valid.
O2FLOW_FN void prefetch(const void* address) { __builtin_prefetch(address); }
O2FLOW_FN void prefetch_to_write(const void* address) { __builtin_prefetch(address, 1); }

// A kernel's only thread needs no locked instructions, which cost it twenty cycles each.
static thread_local bool works_alone __attribute__((tls_model("initial-exec")));

template <class T>
O2FLOW_FN T atomic_add(T& target, T value) {
  return works_alone ? std::exchange(target, target + value) : __atomic_fetch_add(&target, value, __ATOMIC_RELAXED);
}

template <class T>
O2FLOW_FN void atomic_max(T& target, T value) {
  if (works_alone) return void(target = std::max(target, value));
  T seen = __atomic_load_n(&target, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(&target, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

// After each_item: where the places begin that this thread has asked for.
O2FLOW_FN int take_places(int& count, int own) { return atomic_add(count, own); }

// These two return the earlier value.
O2FLOW_FN int atomic_replace(int& target, int value) {
  return works_alone ? std::exchange(target, value) : __atomic_exchange_n(&target, value, __ATOMIC_RELAXED);
}

O2FLOW_FN int atomic_replace_zero(int& target, int value) {
  return works_alone ? std::exchange(target, int(target ? target : value))
                     : __sync_val_compare_and_swap(&target, 0, value);
}

O2FLOW_FN int count_bits(u64 bits) { return __builtin_popcountll(bits); }
O2FLOW_FN int leading_zeros(u64 bits) { return __builtin_clzll(bits); }  // Some bit must be set.
O2FLOW_FN float square_root(float value) { return __builtin_sqrtf(value); }
O2FLOW_FN double square_root(double value) { return __builtin_sqrt(value); }
O2FLOW_FN float magnitude(float value) { return __builtin_fabsf(value); }
O2FLOW_FN double magnitude(double value) { return __builtin_fabs(value); }

O2FLOW_FN u32 bits_of(float value) {
  u32 bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

O2FLOW_FN float float_of(u32 bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// CuPy compiles every kernel with denormals flushed to zero, so each worker thread must flush them too.
class FlushDenormals {
#if defined(__x86_64__)
  static constexpr u64 kFlush = 0x8040;
  static u64 mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(u64 value) { __builtin_ia32_ldmxcsr(u32(value)); }
#elif defined(__aarch64__)
  static constexpr u64 kFlush = 1 << 24;
  static u64 mode() {
    u64 value;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_mode(u64 value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "o2flow's CPU kernels need x86-64 or AArch64"
#endif
  const u64 saved = mode();

 public:
  FlushDenormals() { set_mode(saved | kFlush); }
  ~FlushDenormals() { set_mode(saved); }
};

template <auto body, class Item, class Arguments>
O2FLOW_SHARED_FN void run_items(const Arguments& __restrict arguments, Run run) {
  if constexpr (std::is_same_v<Item, Run>) {
    arguments.template call<body>(run);
  } else {
    for (int item = run.first; item < run.end; ++item) arguments.template call<body>(Item{item});
  }
}

template <auto body, class Function>
void run_kernel(const Launch<Function>& shared, int threads) {
  const int items = shared.extent.items();
  // Items differ a lot in cost, so threads take short runs of them.
  using Item = typename Launch<Function>::Item;
  constexpr int kInStep = std::is_same_v<Item, Run> ? 4 * kMostLanes : 1;
  const int run = std::clamp(items / (64 * threads * kInStep), 1, 2048 / kInStep) * kInStep;
  // Each begins with a share of its own, and then helps with the others'. So it keeps to its own part of the memory,
  // and seldom waits for a counter that another holds.
  struct alignas(64) Share {
    int next, end;  // In runs.
  };
  const int runs = (i64(items) + run - 1) / run, parts = std::clamp(runs, 1, threads);
  std::vector<Share> shares(parts);
  for (i64 part = 0; part < parts; ++part) shares[part] = {int(runs * part / parts), int(runs * (part + 1) / parts)};
  int begun = 0;
#pragma omp parallel num_threads(threads) if (runs > 1)
  {
    const FlushDenormals flush;
    works_alone = parts == 1;
    const int own = atomic_add(begun, 1);
    for (int visited = 0; visited < parts; ++visited) {
      Share& share = shares[(own + visited) % parts];
      while (__atomic_load_n(&share.next, __ATOMIC_RELAXED) < share.end) {
        const i64 taken = atomic_add(share.next, 1), first = taken * run;
        if (taken < share.end)
          run_items<body, Item>(shared.arguments, {int(first), int(std::min<i64>(first + run, items))});
      }
    }
  }
}

// Python reads each kernel's parameter list from the CPU build, and checks every launch against it.
template <class T>
constexpr int kDescribedSize = sizeof(T);
template <class T>
constexpr int kDescribedSize<Span<T>> = sizeof(T);
template <class T>
constexpr int kDescribedSize<Table<T>> = sizeof(T);

template <class... Parameters>
std::string describe(const char* function, const char* parameters, void (*)(Parameters...)) {
  const std::string sizes = ((std::to_string(kDescribedSize<typename ByValue<Parameters>::type>) + " ") + ...);
  return std::string(function) + "\n" + parameters + "\n" + sizes;
}

#define O2FLOW_EXPORT extern "C" __attribute__((visibility("default")))

#define O2FLOW_ENTRY(name, bounds, parameters)                                              \
  O2FLOW_EXPORT void name(const Launch<decltype(name##_body)>* launch, int threads) {       \
    run_kernel<name##_body>(*launch, threads);                                              \
  }                                                                                         \
  O2FLOW_EXPORT const char* name##_parameters() {                                           \
    static const std::string text = describe(__PRETTY_FUNCTION__, parameters, name##_body); \
    return text.c_str();                                                                    \
  }
