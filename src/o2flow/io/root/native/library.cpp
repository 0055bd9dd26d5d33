// Appends records to a ROOT file, for disk.py. One call takes all baskets that are due. Threads compress those that
// shrink, and then each takes a stretch through its cache: into big-endian, through the checksum, and into the file.

#include "io/root/native/growing_file.h"
#include "io/root/native/lz4.h"
#include "io/root/native/pieces.h"

namespace records {

constexpr i64 kFrameBytes = 64 << 10, kStretchBytes = 256 << 10;
constexpr i64 kLeastStretchBytes = 32 << 10;  // Shorter records share a stretch of the seal.
constexpr i64 kLeastCompressedBytes = 256;    // as in ROOT, which leaves shorter records raw
constexpr i64 kSampleBytes = 4 << 10;
constexpr double kWorthwhileShare = 0.6;
constexpr int kOwnPlaceInKey = 18;
static_assert(2 * kStretchBytes <= Crew::kScratchBytes && kFrameBytes <= kStretchBytes);

// As disk.py packs it. The key and the tail, which ends the content, are the next of the call's bytes.
struct Record {
  i64 key_bytes, pieces, tail_bytes;
};

struct Stretch {
  u64 end, checksum;  // seal.py works out a checksum that is 0.
};

class Appender {
 public:
  Appender(int descriptor, int helpers) : crew(helpers), file(descriptor, crew) {}

  // Each key gets its record's length and place. `ends` gets where the records end. The first so many stay raw.
  void append(const Record* records, i64 count, const Piece* pieces, u8* bytes, size_t raw, i64* ends) {
    std::vector<Run> contents(count);
    std::vector<u8*> keys;
    for (i64 number = 0; number < count; ++number) {
      const Record& record = records[number];
      keys.push_back(bytes);
      for (i64 piece = 0; piece < record.pieces; ++piece) contents[number].add(*pieces++);
      contents[number].add(raw_piece(bytes + record.key_bytes, record.tail_bytes));
      bytes += record.key_bytes + record.tail_bytes;
    }
    if (raw < contents.size()) compress(contents, raw);

    std::vector<Run> stretches;
    Run open;
    i64 end = file.end();
    for (i64 number = 0; number < count; ++number) {
      const i64 key_bytes = records[number].key_bytes, size = key_bytes + contents[number].size;
      if (key_bytes) store(keys[number], swapped(u32(size))), store(keys[number] + kOwnPlaceInKey, swapped(u64(end)));
      ends[number] = end += size;
      open.add(raw_piece(keys[number], key_bytes)), open.add(contents[number]);
      if (open.size < kLeastStretchBytes && number + 1 < count) continue;
      for (Run& stretch : open.divided(kStretchBytes)) stretches.push_back(std::move(stretch));
      open = {};
    }
    write(stretches, end - file.end());
  }

  const std::vector<Stretch>& finish() { return file.wait(), seal; }

 private:
  // LZ4 stands for speed. It is slower than a disk on values that it shrinks only a little, so a sample decides.
  bool is_worth_trying(const Run& content) {
    if (content.size <= kLeastCompressedBytes) return false;
    const auto is_shorter = [](const Piece& one, const Piece& other) { return one.size() < other.size(); };
    const Piece& longest = *std::max_element(content.pieces.begin(), content.pieces.end(), is_shorter);
    if (longest.size() < kSampleBytes) return true;
    const Piece sample = longest.part(longest.rows / 2, kSampleBytes / longest.row_bytes() + 1);
    u8* scratch = crew.own_scratch();
    copy(sample, scratch);
    return lz4_block(scratch, sample.size(), scratch + sample.size()) <= kWorthwhileShare * sample.size();
  }

  // A content that does not shrink stays raw.
  void compress(std::vector<Run>& contents, size_t first) {
    struct Frame {
      size_t content;
      Run source;
      i64 place, size;
    };
    std::vector<Frame> frames;
    i64 room = 0;
    for (size_t number = first; number < contents.size(); ++number) {
      if (!is_worth_trying(contents[number])) continue;
      for (Run& source : contents[number].divided(kFrameBytes)) {
        frames.push_back({number, std::move(source), room, 0});
        room += most_frame_bytes(frames.back().source.size);
      }
    }
    if (room > frame_room) frame_memory.reset(new u8[frame_room = room + room / 4]);
    std::vector<Crew::Task> tasks;
    for (Frame& frame : frames) {
      tasks.push_back({[&](u8* scratch) {
        frame.source.copy_to(scratch);
        frame.size = lz4_frame(scratch, frame.source.size, &frame_memory[frame.place]);
      }});
    }
    crew.run(std::move(tasks));
    std::vector<Run> packed(contents.size());
    for (const Frame& frame : frames) packed[frame.content].add(raw_piece(&frame_memory[frame.place], frame.size));
    for (size_t number = 0; number < contents.size(); ++number)
      if (packed[number].size && packed[number].size < contents[number].size) contents[number] = packed[number];
  }

  void write(const std::vector<Run>& stretches, i64 size) {
    const size_t sealed = seal.size();
    std::vector<Part> parts;
    u64 place = file.end();
    for (const Run& stretch : stretches) {
      const auto make = [this, &stretch, number = seal.size()](u8* target) {
        stretch.copy_to(target);
        seal[number].checksum = long_xxh3(target, stretch.size);
      };
      parts.push_back({stretch.size, make});
      seal.push_back({place += stretch.size, 0});
    }
    file.append(parts);
    if (size && size < kLeastStretchBytes) {  // Short appends in a row share a stretch too.
      if (sealed && !seal[sealed - 1].checksum) seal.erase(seal.end() - 2);
      seal.back().checksum = 0;
    }
  }

  Crew crew;
  GrowingFile file;
  std::unique_ptr<u8[]> frame_memory;  // It is kept, because fresh pages cost more than filling them.
  i64 frame_room = 0;
  std::vector<Stretch> seal;
};

// Returns 0, or the error's number.
template <class Work>
int attempt(Work work) {
  try {
    return work(), 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
}

#pragma GCC visibility push(default)
extern "C" {

int o2flow_open_records(int descriptor, int helpers, Appender** appender) {
  return attempt([&] { *appender = new Appender(descriptor, helpers); });
}

int o2flow_append_records(Appender* appender, const Record* records, int count, const Piece* pieces, u8* bytes, int raw,
                          i64* ends) {
  return attempt([&] { appender->append(records, count, pieces, bytes, raw, ends); });
}

int o2flow_finish_records(Appender* appender, const Stretch** seal, i64* seal_bytes) {
  return attempt([&] {
    const std::vector<Stretch>& stretches = appender->finish();
    *seal = stretches.data(), *seal_bytes = stretches.size() * sizeof(Stretch);
  });
}

void o2flow_close_records(Appender* appender) { delete appender; }
}
#pragma GCC visibility pop

}  // namespace records
