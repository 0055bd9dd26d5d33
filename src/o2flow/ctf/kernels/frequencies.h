// Chooses a column's table by what the block will cost: its precision, which values are escaped, and the frequencies.
#pragma once

#include "compute/kernels/math.h"
#include "ctf/kernels/histogram.h"

namespace ctf {

// A symbol's slots. A list of them has rising values, and ends with the escape.
struct Code {
  u32 value, start, frequency;
};

O2FLOW_FN double binary_log(double value) { return logarithm(float(value)) * 1.4426950409; }
O2FLOW_FN int bit_length(u32 number) { return 32 - __builtin_clz(number); }
O2FLOW_FN int delta_code_bits(u32 number) { return bit_length(number) + 2 * bit_length(bit_length(number)) - 2; }

// As read_table reads it, but from the bottom. Returns the number of words.
O2FLOW_FN i64 write_table(const Code* codes, i64 symbols, u32* words) {
  u64 pending = 0;
  i64 written = 0, bits = 0;
  const auto put = [&](u32 field, int width) {
    pending |= u64(field) << bits;
    if ((bits += width) >= 32) words[written++] = swapped(u32(pending)), pending >>= 32, bits -= 32;
  };
  const auto put_code = [&](u32 number) {
    const int length = bit_length(number);
    put(number ^ 1u << (length - 1), length - 1);
    put(length, 2 * bit_length(length) - 1);
  };
  for (i64 index = 0; index < symbols; ++index) {
    put_code(codes[index].frequency);
    if (index + 1 < symbols) put_code(codes[index + 1].value - codes[index].value);
  }
  put_code(codes[symbols].frequency + 1);
  put_code(1);
  if (bits) words[written++] = swapped(u32(pending));
  return written;
}

class TableChooser {
  // Symbols of one count fare alike, and there are far fewer counts than symbols.
  struct Group {
    i64 count = 0, symbols = 0, step_bits = 0;
    KeyRange range;
  };

  // What some groups add up to in a table.
  struct Sums {
    i64 symbols = 0, slots = 0, table_bits = 0;
    i64 single_symbols = 0, single_values = 0;  // Of the symbols that have one slot.
    double slot_logs = 0;                       // The sum over values of log2(frequency).

    void add(const Group& group, double slots_per_value, int sign) {
      const i64 frequency = rounded(group.count, slots_per_value), number = sign * group.symbols;
      symbols += number, slots += number * frequency;
      table_bits += sign * group.step_bits + number * delta_code_bits(frequency);
      if (frequency == 1) single_symbols += number, single_values += number * group.count;
      slot_logs += number * group.count * binary_log(frequency);
    }
  };

  const Histogram& histogram;
  std::vector<Group> groups;  // By rising count.
  i64 uncounted = histogram.length;

  static i64 rounded(i64 count, double slots_per_value) { return std::max<i64>(1, i64(count * slots_per_value + 0.5)); }

  // In bits. Symbols of one slot keep it, and the others make up for the rounding.
  double cost_of(Sums sums, i64 escaped, int literal_bits, int bits) const {
    const double slots = 1 << bits, length = histogram.length;
    if (escaped) sums.add({escaped, 1, 0, {}}, slots / length, 1);
    const double left = slots - sums.single_symbols, others = sums.slots - sums.single_symbols;
    if (sums.symbols > slots) return kNever;
    const double stretch = others ? binary_log(left / others) : 0;
    // A state that is hardly larger than the number of slots is rounded coarsely.
    const double rounding = kRoundingBits / (1ll << 2 * (kStateBits - bits));
    const double data = length * (bits + rounding) - sums.slot_logs - (length - sums.single_values) * stretch;
    return data + sums.table_bits + escaped * literal_bits;
  }

  // Escapes the rarest groups, one after the other.
  void try_precision(int bits) {
    const double slots_per_value = double(1 << bits) / histogram.length;
    Sums kept;
    for (const Group& group : groups) kept.add(group, slots_per_value, 1);
    Choice choice{kNever, bits, 0, uncounted, uncounted ? histogram.range : KeyRange{}}, cheapest = choice;
    for (auto group = groups.begin();; ++group) {
      choice.cost = cost_of(kept, choice.escaped, choice.literal_bits(), bits);
      if (choice.cost < cheapest.cost) cheapest = choice;
      if (group == groups.end() || (cheapest.cost < kNever && group->count > 32 + 1 / slots_per_value)) break;
      kept.add(*group, slots_per_value, -1);
      choice.most_escaped_count = group->count, choice.escaped += group->count * group->symbols;
      choice.literals.add(group->range);
    }
    // Fewer slots decode faster, so more must be worth it.
    if (cheapest.cost < best.cost * (1 - 1. / 8192)) best = cheapest;
  }

  i64 slots_at(double slots_per_value) const {
    i64 slots = best.escaped ? rounded(best.escaped, slots_per_value) : 0;
    for (const Group& group : groups) {
      if (group.count > best.most_escaped_count) slots += group.symbols * rounded(group.count, slots_per_value);
    }
    return slots;
  }

 public:
  static constexpr double kNever = 1e30, kRoundingBits = 0.003;

  struct Choice {
    double cost = kNever;
    int bits = 0;
    i64 most_escaped_count = 0, escaped = 0;
    KeyRange literals;

    int literal_bits() const { return std::max(literals.width(), 1); }  // O2 cannot unpack 0 bits.
  } best;

  TableChooser(const Histogram& histogram, int least_bits, int most_bits) : histogram(histogram) {
    const size_t shared = std::min<i64>(histogram.length + 1, 1024);  // A higher count gets a group of its own.
    groups.resize(shared);
    u32 last_key = histogram.range.least;
    for (const auto [key, count] : histogram.symbols) {
      Group& group = count < shared ? groups[count] : groups.emplace_back();
      group.count = count, ++group.symbols, group.step_bits += delta_code_bits(std::max(key - last_key, 1u));
      last_key = key;
      group.range.add({key, key});
      uncounted -= count;
    }
    std::stable_sort(groups.begin() + shared, groups.end(), [](auto& a, auto& b) { return a.count < b.count; });
    groups.erase(std::remove_if(groups.begin(), groups.end(), [](auto& own) { return !own.symbols; }), groups.end());
    for (int bits = least_bits; bits <= most_bits; ++bits) try_precision(bits);
  }

  // Returns the number of symbols, and leaves in `data_bits` what all values take at their frequencies.
  i64 fill_codes(u32 offset, Code* codes, double& data_bits) const {
    // Rounding at `low` leaves a few slots over, and those go where rounding at `high` would put them.
    const i64 slots = 1ll << best.bits;
    double low = 0, high = 2. * slots / histogram.length;
    for (int halving = 0; halving < 26; ++halving) {
      const double middle = (low + high) / 2;
      (slots_at(middle) <= slots ? low : high) = middle;
    }
    i64 over = slots - slots_at(low), symbols = 0;
    u32 start = 0;
    data_bits = 0;
    const auto code_of = [&](u32 key, i64 count) {
      const i64 least = rounded(count, low), added = std::min(over, rounded(count, high) - least);
      const u32 frequency = u32(least + added);
      over -= added, data_bits += count * (best.bits - binary_log(frequency));
      return Code{key + offset, std::exchange(start, start + frequency), frequency};
    };
    for (const auto [key, count] : histogram.symbols) {
      if (count > best.most_escaped_count) codes[symbols++] = code_of(key, count);
    }
    codes[symbols] = best.escaped ? code_of(0, best.escaped) : Code{0, start, 0};
    return symbols;
  }
};

}  // namespace ctf
