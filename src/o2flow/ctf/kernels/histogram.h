// Reads a column that is to be encoded, and counts its values.
#pragma once

#include <vector>

#include "ctf/kernels/packing.h"

namespace ctf {

// A value less `offset` is its key. The offset is the least value of its type, so keys have the order of the values.
struct Source {
  Span<const u8> first, second;
  int value_bytes, first_bytes, second_bytes;
  int second_bits;  // The low bits of a value, which come from the second array.
  u32 offset;

  i64 length() const { return first.size / first_bytes; }

  // Returns how many keys the block from `start` on has.
  int load(i64 start, u32* keys) const {
    const int count = int(std::min<i64>(kBlock, length() - start));
    const u32 sign_bit = -offset;
    const int shift = second_bits;
    widen(first, first_bytes, start, count, keys, [=](u32, u32 value) { return (value ^ sign_bit) << shift; });
    if (shift) widen(second, second_bytes, start, count, keys, [](u32 key, u32 value) { return key | value; });
    return count;
  }

 private:
  template <class T, class Combine>
  static void combine_all(const T* __restrict array, int count, u32* __restrict keys, Combine combine) {
    for (int index = 0; index < count; ++index) keys[index] = combine(keys[index], array[index]);
  }

  template <class Combine>
  static void widen(Span<const u8> array, int bytes, i64 start, int count, u32* keys, Combine combine) {
    const u8* at = array.data + start * bytes;
    if (bytes == 1) return combine_all(at, count, keys, combine);
    if (bytes == 2) return combine_all(reinterpret_cast<const u16*>(at), count, keys, combine);
    combine_all(reinterpret_cast<const u32*>(at), count, keys, combine);
  }
};

constexpr int kPageKeys = 16;
constexpr int kPages = 1 << 22;  // They span the 26 bits of the TPC's widest column.
constexpr int kPlaces = 1 << 22;

// A thread's memory, of which most is never touched. The first two are zeros between kernels.
struct Workspace {
  Span<u32> pages;   // By page, its first place. One more stands for all keys outside them.
  Span<u64> opened;  // By page, a bit.
  Span<u64> places;  // Counts, or codes.
};

// Long columns of a narrow type have a place for every key.
O2FLOW_FN bool is_dense(const Source& source) { return source.length() >> 8 * source.value_bytes; }

// The other columns get places page by page, as their keys turn up. Keys that get none, since they are far from most
// others or since all places are taken, share the places of page 0 and are escaped.
class Pages {
  const Workspace space;
  u32 first_key = 0, taken = kPageKeys, lowest = kPages, highest = 0;

 public:
  Pages(const Source& source, Workspace space) : space(space) {
    constexpr u32 kKeys = kPages * kPageKeys;
    u32 keys[kBlock];
    const int count = std::min(source.load(0, keys), 63);
    std::nth_element(keys, keys + count / 2, keys + count);
    first_key = std::min(std::max(keys[count / 2], kKeys / 2) - kKeys / 2, -kKeys) / kPageKeys * kPageKeys;
  }

  ~Pages() {
    for_each([&](u32 key, u32) { space.pages[page_of(key)] = 0; });
    for (u32 word = lowest / 64; word <= highest / 64; ++word) space.opened[word] = 0;
  }

  u32 page_of(u32 key) const { return std::min<u32>((key - first_key) / kPageKeys, kPages); }

  // `on_opening` gets the first place of a new page.
  template <class OnOpening>
  u32 place_opening(u32 key, OnOpening on_opening) {
    const u32 page = page_of(key);
    if (!space.pages[page] && page < kPages && taken < kPlaces) {
      on_opening(space.pages[page] = std::exchange(taken, taken + kPageKeys));
      space.opened[page / 64] |= 1ull << page % 64;
      lowest = std::min(lowest, page), highest = std::max(highest, page);
    }
    return space.pages[page] + key % kPageKeys;
  }

  void place(const u32* __restrict keys, int count, u32* __restrict places) const {
    const u32* const firsts = space.pages.data;
    for (int index = 0; index < count; ++index) places[index] = page_of(keys[index]);
#pragma GCC unroll 4
    for (int index = 0; index < count; ++index) places[index] = firsts[places[index]];
    for (int index = 0; index < count; ++index) places[index] += keys[index] % kPageKeys;
  }

  // With each page's first key and first place, by rising key.
  template <class Visit>
  void for_each(Visit visit) const {
    for (u32 word = lowest / 64; word <= highest / 64; ++word) {
      for (u64 bits = space.opened[word]; bits; bits &= bits - 1) {
        const u32 page = 64 * word + __builtin_ctzll(bits);
        visit(first_key + page * kPageKeys, space.pages[page]);
      }
    }
  }
};

struct KeyRange {
  u32 least = ~0u, most = 0;

  void add(KeyRange other) { least = std::min(least, other.least), most = std::max(most, other.most); }
  int width() const { return least < most ? 32 - __builtin_clz(most - least) : 0; }
};

struct Counted {
  u32 key, count;
};

struct Histogram {
  std::vector<Counted> symbols;  // By rising key. They lack the keys that got no place.
  KeyRange range;
  i64 length;

  Histogram(const Source& source, Workspace space) : length(source.length()) {
    u32* counts = reinterpret_cast<u32*>(space.places.data);
    if (is_dense(source)) {
      count_densely(source, counts);
    } else {
      count_in_pages(source, Pages(source, space), counts);
    }
  }

 private:
  // Neighbours add to different counters, or a frequent value would always wait for its own last count.
  void count_densely(const Source& source, u32* __restrict counts) {
    constexpr u32 kCopies = 4;
    const u32 size = 1u << 8 * source.value_bytes;
    std::fill_n(counts, kCopies * size, 0);
    u32 keys[kBlock];
    for (i64 start = 0; start < length; start += kBlock) {
      const u32 count = source.load(start, keys);
      for (u32 index = 0; index < count; ++index) keys[index] = kCopies * keys[index] + index % kCopies;
#pragma GCC unroll 4
      for (u32 index = 0; index < count; ++index) ++counts[keys[index]];
    }
    for (u32 key = 0; key < size; ++key, counts += kCopies) {
      if (const u32 count = counts[0] + counts[1] + counts[2] + counts[3]) symbols.push_back({key, count});
    }
    range = {symbols.front().key, symbols.back().key};
  }

  void count_in_pages(const Source& source, Pages&& pages, u32* counts) {
    const auto clear = [=](u32 first) { std::fill_n(counts + first, kPageKeys, 0); };
    u32 keys[kBlock], places[kBlock];
    KeyRange seen;
    for (i64 start = 0; start < length; start += kBlock) {
      const int count = source.load(start, keys);
      for (int index = 0; index < count; ++index) seen.add({keys[index], keys[index]});
      pages.place(keys, count, places);
#pragma GCC unroll 4
      for (int index = 0; index < count; ++index) {
        ++counts[__builtin_expect(places[index] >= kPageKeys, true) ? places[index]
                                                                    : pages.place_opening(keys[index], clear)];
      }
    }
    pages.for_each([&](u32 key, u32 place) {
      for (u32 own = 0; own < kPageKeys; ++own) {
        if (const u32 count = counts[place + own]) symbols.push_back({key + own, count});
      }
    });
    range = seen;
  }
};

}  // namespace ctf
