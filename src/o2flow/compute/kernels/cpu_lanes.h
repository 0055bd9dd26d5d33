// The CPU back end of lanes.h: one thread holds the values of all lanes, in vector registers.
#pragma once

#include <type_traits>
#include <utility>

#include "compute/kernels/instructions.h"

#define O2FLOW_KEEP_LOOP
#define O2FLOW_LANES_LOCAL(Type, name) Type name[kMostLanes]

struct Mask {
  instructions::Flags flags;

  Mask() = default;
  O2FLOW_FN Mask(bool value) : flags(instructions::all_flags(value)) {}
  O2FLOW_FN static Mask of(instructions::Flags flags) {
    Mask mask;
    mask.flags = flags;
    return mask;
  }
  O2FLOW_FN Mask operator!() const { return of(~flags); }
  O2FLOW_FN friend Mask operator&&(Mask a, Mask b) { return of(a.flags & b.flags); }
  O2FLOW_FN friend Mask operator||(Mask a, Mask b) { return of(a.flags | b.flags); }
};

template <class T>
struct Wide {
  using Register = typename instructions::Register<T>::type;
  static constexpr int kParts = sizeof(T) / 4;
  Register parts[kParts];

  Wide() = default;
  O2FLOW_FN Wide(T value) {
    for (Register& part : parts) part = value - Register{};  // A sum would lose the sign of -0.
  }

  template <class Part>
  O2FLOW_FN static Wide of(Part part) {
    Wide wide;
    wide.parts[0] = part(0);
    if constexpr (kParts == 2) wide.parts[1] = part(1);
    return wide;
  }

#define O2FLOW_BY_PART(result) of([&](int part) { return result; })
#define O2FLOW_OPERATOR(sign)                                                                                      \
  O2FLOW_FN friend Wide operator sign(Wide a, Wide b) { return O2FLOW_BY_PART(a.parts[part] sign b.parts[part]); } \
  O2FLOW_FN Wide& operator sign## = (Wide other) { return *this = *this sign other; }
  O2FLOW_OPERATOR(+)
  O2FLOW_OPERATOR(-)
  O2FLOW_OPERATOR(*)
  O2FLOW_OPERATOR(/)
  O2FLOW_OPERATOR(&)
  O2FLOW_OPERATOR(|)
  O2FLOW_OPERATOR(^)
  O2FLOW_OPERATOR(<<)
  O2FLOW_OPERATOR(>>)
  O2FLOW_FN Wide operator-() const { return O2FLOW_BY_PART(-parts[part]); }

  template <instructions::Relation relation>
  O2FLOW_FN static Mask compare(Wide a, Wide b) {
    if constexpr (kParts == 1) {
      return Mask::of(instructions::compare<relation>(a.parts[0], b.parts[0]));
    } else {
      return Mask::of(instructions::compare<relation>(a.parts[0], b.parts[0], a.parts[1], b.parts[1]));
    }
  }
  O2FLOW_FN friend Mask operator==(Wide a, Wide b) { return compare<instructions::kEqual>(a, b); }
  O2FLOW_FN friend Mask operator!=(Wide a, Wide b) { return !(a == b); }
  O2FLOW_FN friend Mask operator<(Wide a, Wide b) { return compare<instructions::kLess>(a, b); }
  O2FLOW_FN friend Mask operator<=(Wide a, Wide b) { return compare<instructions::kAtMost>(a, b); }
  O2FLOW_FN friend Mask operator>(Wide a, Wide b) { return b < a; }
  O2FLOW_FN friend Mask operator>=(Wide a, Wide b) { return b <= a; }

  O2FLOW_FN friend Wide where(Mask mask, Wide a, Wide b) {
    return O2FLOW_BY_PART(instructions::blend(mask.flags, a.parts[part], b.parts[part], part));
  }
  // As those of math.h.
  O2FLOW_FN friend Wide at_least(Wide a, Wide b) {
    return O2FLOW_BY_PART(a.parts[part] > b.parts[part] ? a.parts[part] : b.parts[part]);
  }
  O2FLOW_FN friend Wide at_most(Wide a, Wide b) {
    return O2FLOW_BY_PART(a.parts[part] < b.parts[part] ? a.parts[part] : b.parts[part]);
  }
  O2FLOW_FN friend Wide clamped(Wide value, Wide low, Wide high) { return at_most(at_least(value, low), high); }
  O2FLOW_FN friend Wide square_root(Wide value) { return O2FLOW_BY_PART(instructions::root(value.parts[part])); }
  O2FLOW_FN friend Wide magnitude(Wide value) {
    using Bits = instructions::I32;
    return O2FLOW_BY_PART(Register(Bits(value.parts[part]) & ~Bits(-Register{})));
  }
#undef O2FLOW_OPERATOR
#undef O2FLOW_BY_PART
};

using Floats = Wide<float>;
using Doubles = Wide<double>;
using Ints = Wide<int>;

template <class To, class Register>
O2FLOW_FN To from_register(Register bits) {
  To wide;
  wide.parts[0] = typename To::Register(bits);
  return wide;
}

O2FLOW_FN Ints bits_of(Floats value) { return from_register<Ints>(value.parts[0]); }
O2FLOW_FN Floats float_of(Ints bits) { return from_register<Floats>(bits.parts[0]); }
O2FLOW_FN Ints to_int(Mask mask) { return where(mask, Ints(1), 0); }
O2FLOW_FN Ints to_int(Floats value) {
  return from_register<Ints>(__builtin_convertvector(value.parts[0], Ints::Register));
}
O2FLOW_FN Floats to_float(Ints value) {
  return from_register<Floats>(__builtin_convertvector(value.parts[0], Floats::Register));
}
O2FLOW_FN Floats to_float(Doubles value) {
  return from_register<Floats>(instructions::narrow(value.parts[0], value.parts[1]));
}
O2FLOW_FN Doubles to_double(Floats value) {
  return Doubles::of([&](int half) { return instructions::widen(value.parts[0], half); });
}

template <class F>
O2FLOW_FN F root_in_bounds(F value) {
  if constexpr (std::is_same_v<F, float>) {
    return __builtin_sqrtf(value);
  } else {
    return square_root(value);
  }
}

constexpr int lane_count() { return kMostLanes; }
constexpr int shortest_run() { return 1024; }

O2FLOW_FN Ints lane_numbers() {
  static constexpr int kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Ints numbers;
  __builtin_memcpy(numbers.parts, kNumbers, sizeof numbers);
  return numbers;
}

O2FLOW_FN void sync_lanes() {}
O2FLOW_FN bool any_lane(Mask mask) { return instructions::flag_bits(mask.flags) != 0; }
O2FLOW_FN int count_lanes(Mask mask) { return __builtin_popcount(instructions::flag_bits(mask.flags)); }
O2FLOW_FN int of_lane(Ints value, int lane) { return value.parts[0][lane]; }

// A struct of Floats and Ints, or of Doubles, seen as an array.
template <class Word, class Struct>
O2FLOW_FN Word word_of(const Struct& value, int number) {
  Word word;
  O2FLOW_UNROLL
  for (int part = 0; part < Word::kParts; ++part) {
    const char* bytes = reinterpret_cast<const char*>(&value) + number * sizeof word;
    __builtin_memcpy(&word.parts[part], bytes + part * sizeof word.parts[0], sizeof word.parts[0]);
  }
  return word;
}

template <class Struct, class Word, class Make>
O2FLOW_FN Struct struct_of(Make make) {
  static_assert(sizeof(Struct) % sizeof(Word) == 0);
  Struct value;
  _Pragma("GCC unroll 64") for (int number = 0; number < int(sizeof(Struct) / sizeof(Word)); ++number) {
    const Word word = make(number);
    O2FLOW_UNROLL
    for (int part = 0; part < Word::kParts; ++part) {
      char* bytes = reinterpret_cast<char*>(&value) + number * sizeof word;
      __builtin_memcpy(bytes + part * sizeof word.parts[0], &word.parts[part], sizeof word.parts[0]);
    }
  }
  return value;
}

template <class Struct>
O2FLOW_FN Struct from_lane(const Struct& value, Ints lane) {
  return struct_of<Struct, Floats>([&](int number) {
    return from_register<Floats>(instructions::permute(word_of<Floats>(value, number).parts[0], lane.parts[0]));
  });
}

template <class Word = Floats, class Struct>
O2FLOW_FN void assign_where(Mask mask, Struct& target, const Struct& value) {
  target = struct_of<Struct, Word>(
      [&](int number) { return where(mask, word_of<Word>(value, number), word_of<Word>(target, number)); });
}

template <class Word = Floats, class Struct, class Change>
O2FLOW_FN void change_where(Mask mask, Struct& target, Change change) {
  if (!any_lane(mask)) return;
  Struct changed = target;
  change(changed);
  assign_where<Word>(mask, target, changed);
}

// The lanes' values in memory, from where single ones are fetched much faster than from a register.
template <class T>
struct Spilled {
  T values[kMostLanes];

  O2FLOW_FN Spilled(Wide<T> wide) {
    __builtin_memcpy(values, wide.parts, sizeof values);
    asm("" : "+m"(values));
  }
};

// Loads and inserts, since the instruction for this is slow on many processors without AVX-512.
template <class Fetch, int... lanes>
O2FLOW_FN auto gather_lanes(Fetch fetch, const Spilled<int>& at, std::integer_sequence<int, lanes...>) {
  using T = std::conditional_t<std::is_same_v<decltype(fetch(0)), float>, float, int>;
  return from_register<Wide<T>>(typename Wide<T>::Register{T(fetch(at.values[lanes]))...});
}

template <class Fetch>
O2FLOW_FN auto gather_with(Ints index, Fetch fetch) {
  return gather_lanes(fetch, index, std::make_integer_sequence<int, kMostLanes>());
}

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
O2FLOW_FN auto gather(const T* array, Ints index) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) {
    using Word = std::conditional_t<std::is_same_v<T, float>, float, int>;
    return from_register<Wide<Word>>(instructions::gather_words(array, index.parts[0]));
  }
#endif
  return gather_with(index, [&](int own) { return array[own]; });
}

template <template <class> class Record>
O2FLOW_FN Record<Floats> gather(const Record<float>* array, Ints index) {
  using namespace instructions;
  constexpr int kWords = sizeof(Record<float>) / 4;
  static_assert(sizeof(Record<Floats>) == kWords * sizeof(Floats) && kWords % 4 == 0);
  const Spilled<int> at(index * (kWords / 2));  // In units of 8 bytes, by which an address can scale for nothing.
  F32 words[kWords];
  O2FLOW_UNROLL
  for (int first = 0; first < kWords; first += 4) {
    const auto quads = [&](int lane) {
      return load_quads([&](int quad) {
        return reinterpret_cast<const float*>(array) + 2 * u64(u32(at.values[4 * quad + lane])) + first;
      });
    };
    const F32 a = quads(0), b = quads(1), c = quads(2), d = quads(3);
    const F32 low_ac = low_pairs(a, c), low_bd = low_pairs(b, d);
    const F32 high_ac = high_pairs(a, c), high_bd = high_pairs(b, d);
    words[first] = low_pairs(low_ac, low_bd), words[first + 1] = high_pairs(low_ac, low_bd);
    words[first + 2] = low_pairs(high_ac, high_bd), words[first + 3] = high_pairs(high_ac, high_bd);
  }
  return struct_of<Record<Floats>, Floats>([&](int word) { return from_register<Floats>(words[word]); });
}

template <template <class> class Record>
O2FLOW_FN Record<Floats> gather_alike(const Record<float>* array, Ints index) {
  const int first = of_lane(index, 0);
  if (any_lane(index != first)) return gather(array, index);
  return struct_of<Record<Floats>, Floats>([&](int word) {
    int bits;
    __builtin_memcpy(&bits, reinterpret_cast<const char*>(array + first) + 4 * word, sizeof bits);
    return float_of(Ints(bits));
  });
}

// The indices need not be valid.
template <class T>
O2FLOW_FN void prefetch(const T* array, Ints index) {
  for (const int own : Spilled<int>(index).values) __builtin_prefetch(array + own);
}

O2FLOW_FN Ints consecutive(const int* first) {
  typedef Ints::Register Unaligned __attribute__((aligned(4)));  // GCC splits a memcpy of 32 bytes in two.
  return from_register<Ints>(Ints::Register(*reinterpret_cast<const Unaligned*>(first)));
}

// An array of these, one for each lane, has two registers' room for each word of an entry.
template <class Entry>
struct StackRoom {
  float words[2 * sizeof(Entry) / sizeof(Floats)];
};

typedef Floats::Register UnalignedFloats __attribute__((aligned(4), may_alias));

template <class Entry>
O2FLOW_FN void store_packed(Mask mask, const Entry& entry, StackRoom<Entry>* room, int first) {
  O2FLOW_UNROLL
  for (int number = 0; number < int(sizeof entry / sizeof(Floats)); ++number) {
    *reinterpret_cast<UnalignedFloats*>(reinterpret_cast<float*>(room) + 2 * kMostLanes * number + first) =
        instructions::pack_flagged(mask.flags, word_of<Floats>(entry, number).parts[0]);
  }
}

template <class Entry>
O2FLOW_FN Entry load_packed(const StackRoom<Entry>* room, int first, int count) {
  return struct_of<Entry, Floats>([&](int number) {
    const float* const words = reinterpret_cast<const float*>(room) + 2 * kMostLanes * number + first;
    const Floats::Register all = *reinterpret_cast<const UnalignedFloats*>(words);
    return from_register<Floats>(instructions::permute(all, where(lane_numbers() < count, lane_numbers(), 0).parts[0]));
  });
}

struct Own {
  int lane;

  template <class T>
  O2FLOW_FN T operator()(const Wide<T>& value) const {
    T own;
    __builtin_memcpy(&own, reinterpret_cast<const char*>(&value) + lane * sizeof own, sizeof own);
    return own;
  }

  template <class T>
  O2FLOW_FN void set(Wide<T>& target, T value) const {
    __builtin_memcpy(reinterpret_cast<char*>(&target) + lane * sizeof value, &value, sizeof value);
  }

  template <template <class> class Record>
  O2FLOW_FN Record<float> operator()(const Record<Floats>& record) const {
    Record<float> own;
    O2FLOW_UNROLL
    for (int word = 0; word < int(sizeof own / 4); ++word) {
      const char* from = reinterpret_cast<const char*>(&record) + word * sizeof(Floats) + 4 * lane;
      __builtin_memcpy(reinterpret_cast<char*>(&own) + 4 * word, from, 4);
    }
    return own;
  }
};

template <class Work>
O2FLOW_FN void each_lane(Mask mask, Work work) {
  for (u32 left = instructions::flag_bits(mask.flags); left; left &= left - 1) work(Own{__builtin_ctz(left)});
}

template <class Work>
O2FLOW_FN void in_turn(Mask mask, Ints, Work work) {
  each_lane(mask, work);
}

template <class Work>
O2FLOW_FN void each_item(Run run, Work work) {
  for (int item = run.first; item < run.end; ++item) work(item);
}
