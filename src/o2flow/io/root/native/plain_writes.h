// Writes bytes to a file in order. A thread does nothing else, and never rests while the others make the next ones.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <future>

#include "io/root/native/crew.h"

namespace records {

// `make` puts the next `size` bytes of a file where it is told to. They fit a thread's scratch.
struct Part {
  i64 size;
  std::function<void(u8* target)> make;
};

class PlainWrites {
 public:
  PlainWrites(int descriptor, Crew& crew, std::atomic<int>& error) : descriptor(descriptor), crew(crew), error(error) {}

  // The last bytes are still on their way when it returns.
  void append(const std::vector<Part>& parts, i64 place) {
    for (auto part = parts.begin(); part != parts.end() && !error;) {
      Buffer& buffer = buffers[turn++ % std::size(buffers)];
      if (buffer.is_free.valid()) buffer.is_free.wait();
      std::vector<Crew::Task> tasks;
      i64 size = 0;
      for (; part != parts.end() && size + part->size <= kBufferBytes; size += part++->size)
        tasks.push_back({[part, target = &buffer.bytes[size]](u8*) { part->make(target); }});
      crew.run(std::move(tasks));
      const auto writing = std::make_shared<std::packaged_task<void(u8*)>>(
          [this, &buffer, size, place](u8*) { write(buffer.bytes.get(), size, place); });
      buffer.is_free = writing->get_future();
      writer.run({{[writing](u8* scratch) { (*writing)(scratch); }, false}});
      place += size;
    }
  }

  void wait() const {
    for (const Buffer& buffer : buffers)
      if (buffer.is_free.valid()) buffer.is_free.wait();
  }

 private:
  static constexpr i64 kBufferBytes = 4 << 20;

  struct Buffer {
    std::unique_ptr<u8[]> bytes{new u8[kBufferBytes]};
    std::future<void> is_free;
  };

  void write(const u8* bytes, i64 size, i64 place) {
    for (i64 done = 0; done < size && !error;) {
      const i64 count = pwrite(descriptor, bytes + done, size - done, place + done);
      if (count > 0) {
        done += count;
      } else if (count == 0 || errno != EINTR) {
        error = count ? errno : EIO;
      }
    }
  }

  const int descriptor;
  Crew& crew;
  std::atomic<int>& error;
  Buffer buffers[4];
  size_t turn = 0;
  Crew writer{1};
};

}  // namespace records
