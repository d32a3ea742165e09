#include "reel/data/workers.h"

#include <system_error>

namespace reel::detail {

Workers::Workers(int64_t threads, std::function<Ref<AnyBatch>(int64_t)> make) : make_(std::move(make)) {
  try {
    while (std::ssize(threads_) < threads) threads_.emplace_back(&Workers::work, this);
  } catch (const std::system_error& error) {
    stop();
    fail("DataLoader", "cannot start {} workers: {}", threads, error.what());
  }
}

void Workers::order(int64_t number) {
  if (threads_.empty()) return;
  const std::lock_guard lock(mutex_);
  orders_.push_back(number);
  ordered_.notify_one();
}

bool Workers::is_ready(int64_t number) {
  const std::lock_guard lock(mutex_);
  return threads_.empty() || results_.contains(number);
}

Workers::Result Workers::take(int64_t number) {
  if (threads_.empty()) return attempt(number);
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return results_.contains(number); });
  return std::move(results_.extract(number).mapped());
}

void Workers::cancel() {
  std::unique_lock lock(mutex_);
  orders_.clear();
  finished_.wait(lock, [&] { return busy_ == 0; });
  results_.clear();
}

Workers::Result Workers::attempt(int64_t number) const {
  try {
    return {.batch = make_(number)};
  } catch (...) {
    return {.error = std::current_exception()};
  }
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ordered_.wait(lock, [&] { return stopping_ || !orders_.empty(); });
    if (stopping_) return;
    const int64_t number = orders_.front();
    orders_.pop_front();
    ++busy_;
    lock.unlock();
    Result result = attempt(number);
    lock.lock();
    results_[number] = std::move(result);
    --busy_;
    finished_.notify_one();
  }
}

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  ordered_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace reel::detail
