#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "reel/data/batch_source.h"

namespace reel::detail {

/// Threads that make numbered batches, which are taken in any order. One thread calls the methods.
class Workers {
 public:
  /// A batch, or what making it threw.
  struct Result {
    Ref<AnyBatch> batch{};
    std::exception_ptr error{};
  };

  /// Without threads, take() makes the batch itself.
  Workers(int64_t threads, std::function<Ref<AnyBatch>(int64_t)> make);
  ~Workers() { stop(); }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  void order(int64_t number);
  /// Whether take() would not have to wait for a thread.
  [[nodiscard]] bool is_ready(int64_t number);
  [[nodiscard]] Result take(int64_t number);
  /// Drops all orders and results, and waits for the batches that are being made.
  void cancel();

 private:
  [[nodiscard]] Result attempt(int64_t number) const;
  void work();
  void stop();

  std::function<Ref<AnyBatch>(int64_t)> make_;
  std::mutex mutex_;
  std::condition_variable ordered_;
  std::condition_variable finished_;
  std::deque<int64_t> orders_;
  std::map<int64_t, Result> results_;
  int64_t busy_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace reel::detail
