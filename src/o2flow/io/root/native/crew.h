// Threads that take tasks from one queue, and sleep while it is empty. Unlike OpenMP's, they can go on after a call.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "io/root/native/bytes.h"

namespace records {

class Crew {
 public:
  static constexpr i64 kScratchBytes = 512 << 10;

  struct Task {
    std::function<void(u8* scratch)> work;
    bool is_awaited = true;
  };

  const size_t most_helpers;

  explicit Crew(size_t most_helpers) : most_helpers(most_helpers) {}
  ~Crew() { dismiss(); }

  u8* own_scratch() { return scratch.get(); }

  // The caller works too, until the awaited tasks are done. Tasks start in the order of the queue.
  void run(std::vector<Task> tasks) {
    const int awaited = std::count_if(tasks.begin(), tasks.end(), [](const Task& task) { return task.is_awaited; });
    const size_t for_helpers = tasks.size() - (awaited > 0);
    while (helpers.size() < std::min(most_helpers, for_helpers))
      helpers.emplace_back([this, own = new_scratch()] { help(own.get()); });
    std::unique_lock lock(mutex);
    queue.insert(queue.end(), std::make_move_iterator(tasks.begin()), std::make_move_iterator(tasks.end()));
    unstarted = unfinished = awaited;
    if (for_helpers) has_tasks.notify_all();
    while (unstarted) take_task(lock, own_scratch());
    is_done.wait(lock, [&] { return !unfinished; });
  }

  // Drops the tasks that nobody awaits, and ends the threads. The next run has new ones.
  void dismiss() {
    {
      const std::lock_guard lock(mutex);
      queue.clear(), is_dismissed = true;
    }
    has_tasks.notify_all();
    for (std::thread& helper : helpers) helper.join();
    helpers.clear(), is_dismissed = false;
  }

 private:
  static std::unique_ptr<u8[]> new_scratch() { return std::unique_ptr<u8[]>(new u8[kScratchBytes]); }

  void help(u8* own) {
    std::unique_lock lock(mutex);
    for (;;) {
      has_tasks.wait(lock, [&] { return is_dismissed || !queue.empty(); });
      if (is_dismissed) return;
      take_task(lock, own);
    }
  }

  void take_task(std::unique_lock<std::mutex>& lock, u8* own) {
    const Task task = std::move(queue.front());
    queue.pop_front(), unstarted -= task.is_awaited;
    lock.unlock(), task.work(own), lock.lock();
    if (task.is_awaited && !--unfinished) is_done.notify_one();
  }

  const std::unique_ptr<u8[]> scratch = new_scratch();
  std::vector<std::thread> helpers;
  std::mutex mutex;
  std::condition_variable has_tasks, is_done;
  std::deque<Task> queue;
  int unstarted = 0, unfinished = 0;  // of the awaited tasks
  bool is_dismissed = false;
};

}  // namespace records
