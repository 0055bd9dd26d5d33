// Prints the native stack of a crashing thread in O2's form, and then lets the earlier handler have the signal.
// A crash may hold any lock, so the handler neither allocates nor uses stdio.

#include <execinfo.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace {

struct FatalSignal {
  int number;
  const char* text;
  struct sigaction earlier;
};

FatalSignal fatal_signals[] = {
    {SIGSEGV, "Segmentation fault", {}},
    {SIGABRT, "Aborted", {}},
    {SIGBUS, "Bus error", {}},
    {SIGILL, "Illegal instruction", {}},
    {SIGFPE, "Floating point exception", {}},
};
constexpr int max_frames = 64;
constexpr int own_frames = 2;  // the handler, and the kernel's way into it
std::atomic<pid_t> printing_thread{0};

void print(const char* text) { [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text, strlen(text)); }

void print_stack(const char* signal_text, void** frames, int count) {
  print("*** Program crashed (");
  print(signal_text);
  print(")\nBacktrace by DPL:\n");
  if (count > own_frames) backtrace_symbols_fd(frames + own_frames, count - own_frames, STDERR_FILENO);
  print("Backtrace complete.\n");
}

void on_fatal_signal(int number) {
  // All threads of a kernel tend to crash at once. The first one speaks, and the others wait for their end.
  const auto thread = static_cast<pid_t>(syscall(SYS_gettid));
  pid_t first = 0;
  const bool is_first = printing_thread.compare_exchange_strong(first, thread);
  if (!is_first && first != thread) sleep(2);
  for (const FatalSignal& fatal : fatal_signals) {
    if (fatal.number != number) continue;
    void* frames[max_frames];
    if (is_first) print_stack(fatal.text, frames, backtrace(frames, max_frames));
    sigaction(number, &fatal.earlier, nullptr);
  }
  raise(number);
}

}  // namespace

extern "C" void o2flow_print_stack_on_crash() {
  void* frame;
  backtrace(&frame, 1);  // the first call loads a library, which a handler must not do
  struct sigaction action = {};
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (FatalSignal& fatal : fatal_signals) sigaction(fatal.number, &action, &fatal.earlier);
}
