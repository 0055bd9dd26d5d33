// A store into a mapped file raises SIGBUS if its disk has failed, or another process has cut it short.
#pragma once

#include <setjmp.h>
#include <signal.h>

#include <atomic>
#include <mutex>

#include "io/root/native/bytes.h"

namespace records {

// While one exists, any thread may call `copy`. A bus error elsewhere goes to the earlier handler.
class BusErrorGuard {
 public:
  BusErrorGuard() {
    const std::lock_guard lock(mutex);
    struct sigaction action = {};
    action.sa_sigaction = on_bus_error, action.sa_flags = SA_SIGINFO | SA_NODEFER;
    if (!guards++) sigaction(SIGBUS, &action, &earlier);
  }
  BusErrorGuard(const BusErrorGuard&) = delete;
  ~BusErrorGuard() {
    const std::lock_guard lock(mutex);
    if (!--guards) sigaction(SIGBUS, &earlier, nullptr);
  }

  static bool copy(u8* target, const u8* source, i64 size) {
    sigjmp_buf place;
    if (sigsetjmp(place, 0)) return way_out = nullptr, false;
    way_out = &place;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    copy_past_the_cache(target, source, size);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    way_out = nullptr;
    return true;
  }

 private:
  static void on_bus_error(int number, siginfo_t* cause, void*) {
    const bool is_from_a_fault = cause->si_code > 0;
    if (way_out && is_from_a_fault) siglongjmp(*way_out, 1);
    sigaction(number, &earlier, nullptr);
    raise(number);
  }

  static inline std::mutex mutex;
  static inline int guards = 0;
  static inline struct sigaction earlier;
  static inline thread_local sigjmp_buf* way_out __attribute__((tls_model("initial-exec"))) = nullptr;
};

}  // namespace records
