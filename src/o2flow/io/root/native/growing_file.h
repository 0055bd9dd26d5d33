// Puts bytes at the end of a file, in the fastest way that its file system has.
//
// Writes into one file take turns, whatever the threads. Through a mapping they go side by side, but that pays only
// with huge pages, since small ones fault singly and contend for the file's locks. So a file on a local disk gets its
// blocks ahead of time, and is mapped if a trial shows huge pages. All other files are written in order.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <system_error>

#include "io/root/native/guarded_copy.h"
#include "io/root/native/plain_writes.h"

namespace records {

class GrowingFile {
 public:
  GrowingFile(int descriptor, Crew& crew) : descriptor(descriptor), crew(crew), way(way_for(descriptor)) {}
  ~GrowingFile() { unmap(); }

  i64 end() const { return written; }

  // A failed write is thrown by this call, a later one, or `wait`.
  void append(const std::vector<Part>& parts) {
    i64 size = 0;
    for (const Part& part : parts) size += part.size;
    if (way != Way::kWrite && written + size >= kLeastReservedFile) reserve(size);
    mapping ? copy_into_mapping(parts, written + size) : plain_writes.append(parts, written);
    written += size;
    check();
  }

  void wait() { plain_writes.wait(), check(); }

 private:
  enum class Way { kWrite, kReserveAndWrite, kTryToMap, kMap };

  static constexpr i64 kPageBytes = 2 << 20, kMappingBytes = 1 << 30, kLeastReservedFile = 4 * kPageBytes;
  static constexpr i64 kLeastAhead = 8 * kPageBytes, kMostAhead = 32 * kPageBytes, kLeastReleased = 8 * kPageBytes;
  static constexpr size_t kMostPreparers = 4;  // More only contend for the kernel's locks.
  static constexpr int kPopulateWrite = 23;    // of madvise, since Linux 5.14

  static i64 rounded_down(i64 place) { return place / kPageBytes * kPageBytes; }
  static i64 rounded_up(i64 place) { return rounded_down(place + kPageBytes - 1); }

  void check() const {
    if (error) throw std::system_error(error, std::generic_category());
  }

  // On a network, a fault reads the page from the server. Where blocks are copied on write, reserving them is in vain.
  static Way way_for(int descriptor) {
    constexpr long kExt4 = 0xEF53, kXfs = 0x58465342, kOverlay = 0x794C7630;
    struct statfs system;
    if (fstatfs(descriptor, &system)) return Way::kWrite;
    const long kind = system.f_type;
    return kind == kExt4 || kind == kXfs || kind == kOverlay ? Way::kTryToMap : Way::kWrite;
  }

  // It expects the next append to be like this one. Whatever fails here is left for a plain write to meet and name.
  void reserve(i64 size) {
    const i64 wanted = rounded_up(written + size + std::clamp(size, kPageBytes, kMostAhead));
    if (wanted <= reserved) return;
    if (fallocate(descriptor, 0, reserved, wanted - reserved)) {
      unmap(), wait(), way = Way::kWrite;
      if (ftruncate(descriptor, written)) error = errno;
      return;
    }
    reserved = wanted;
    if (way == Way::kReserveAndWrite || reserved <= mapped_end) return;
    const bool is_mapped = map() && (way == Way::kMap || has_huge_pages());
    if (!is_mapped) unmap();
    way = is_mapped ? Way::kMap : Way::kReserveAndWrite;
  }

  // A huge page needs an address that is aligned like its place in the file.
  bool map() {
    unmap(), wait();
    mapped_first = released = prepared = rounded_down(written);
    const i64 size = std::max(kMappingBytes, reserved - mapped_first);
    void* room = mmap(nullptr, size + kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) return false;
    mapping = static_cast<u8*>(room), mapped_end = mapped_first + size;
    u8* first = address(mapped_first);
    if (mmap(first, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, mapped_first) != first)
      return false;
    // Without read-ahead, each thread clears the page that it has asked for.
    if (madvise(first, size, MADV_RANDOM)) return false;
    return !madvise(first, size, MADV_HUGEPAGE) && !madvise(first, size, MADV_DONTFORK);
  }

  void unmap() {
    if (!mapping) return;
    prepared = mapped_end;
    preparers.dismiss();
    munmap(mapping, mapped_end - mapped_first + kPageBytes);
    mapping = nullptr, mapped_end = 0;
  }

  u8* address(i64 place) const { return mapping + -uintptr_t(mapping) % kPageBytes + (place - mapped_first); }

  bool has_huge_pages() const {
    rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    if (madvise(address(rounded_up(written)), kPageBytes, kPopulateWrite)) return false;
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt < 16;
  }

  // Making a page ready costs as much as filling it, so that goes on while the caller is away. If the preparers
  // fall behind, the crew helps them.
  void copy_into_mapping(const std::vector<Part>& parts, i64 last_end) {
    const BusErrorGuard guard;
    i64 place = written;
    for (auto part = parts.begin(); part != parts.end();) {
      std::vector<Crew::Task> chores, copies;
      // The pages stay in the file, but no longer count as this process's memory.
      if (const i64 done = rounded_down(place) - released; done >= kLeastReleased) {
        chores.push_back({[done, first = address(released)](u8*) { madvise(first, done, MADV_DONTNEED); }, false});
        released += done;
      }
      for (const i64 end = place + kMostAhead; part != parts.end() && place < end; place += part++->size) {
        copies.push_back({[this, part, place, last_end](u8* scratch) {
          prepare_until(std::min(place + kLeastAhead, last_end));
          part->make(scratch);
          if (!BusErrorGuard::copy(address(place), scratch, part->size)) error = EIO;
        }});
      }
      const i64 ahead = std::min(place + kMostAhead, reserved);
      for (i64 count = std::min<i64>((ahead - prepared) / kPageBytes, preparers.most_helpers); count > 0; --count)
        chores.push_back({[this, ahead](u8*) { prepare_until(ahead); }, false});
      preparers.run(std::move(chores));
      crew.run(std::move(copies));
    }
  }

  // For any number of threads at once. A page that fails here fails again when it is filled.
  void prepare_until(i64 end) {
    for (i64 page; (page = prepared) < end;)
      if (prepared.compare_exchange_weak(page, page + kPageBytes)) madvise(address(page), kPageBytes, kPopulateWrite);
  }

  const int descriptor;
  Crew& crew;
  Crew preparers{std::min(crew.most_helpers, kMostPreparers)};
  Way way;
  std::atomic<int> error = 0;
  PlainWrites plain_writes{descriptor, crew, error};
  u8* mapping = nullptr;
  i64 written = 0, reserved = 0;  // These and the following are places in the file.
  i64 mapped_first = 0, mapped_end = 0, released = 0;
  std::atomic<i64> prepared = 0;
};

}  // namespace records
