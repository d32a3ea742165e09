#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace reel::detail {

/// A vector that keeps its first N elements inside itself, so that shapes and operand lists cost no allocation.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): a defaulted one would zero the buffer
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  SmallVector(const std::vector<T>& values) { append(values.begin(), values.end()); }
  explicit SmallVector(size_t count, const T& value) { resize(count, value); }
  template <class Iterator>
    requires(!std::is_arithmetic_v<Iterator>)
  explicit SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  [[nodiscard]] T* begin() { return data_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] T* end() { return data_ + size_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  [[nodiscard]] T& operator[](size_t i) { return data_[i]; }
  [[nodiscard]] const T& operator[](size_t i) const { return data_[i]; }
  [[nodiscard]] T& front() { return data_[0]; }
  [[nodiscard]] const T& front() const { return data_[0]; }
  [[nodiscard]] T& back() { return data_[size_ - 1]; }
  [[nodiscard]] const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) reserve(2 * capacity_);
    new (data_ + size_) T(std::move(value));
    ++size_;
  }
  void pop_back() { data_[--size_].~T(); }
  void clear() {
    while (size_ > 0) pop_back();
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    const size_t total = size_ + static_cast<size_t>(last - first);
    if (total > capacity_) reserve(total > 2 * capacity_ ? total : 2 * capacity_);
    for (T* slot = end(); first != last; ++first) new (slot++) T(*first);
    size_ = total;
  }
  void insert(const T* position, T value) {
    const auto index = static_cast<size_t>(position - data_);
    push_back(std::move(value));
    for (size_t i = size_ - 1; i > index; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase(const T* position) {
    for (auto i = static_cast<size_t>(position - data_); i + 1 < size_; ++i) data_[i] = std::move(data_[i + 1]);
    pop_back();
  }
  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    T* grown = static_cast<T*>(::operator new(capacity * sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
    const size_t count = size_;
    for (size_t i = 0; i < count; ++i) new (grown + i) T(std::move(data_[i]));
    release();
    data_ = grown;
    size_ = count;
    capacity_ = capacity;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  T* inside() { return reinterpret_cast<T*>(buffer_); }

  void release() {
    clear();
    if (data_ != inside()) ::operator delete(data_);
    data_ = inside();
    capacity_ = N;
  }

  void take(SmallVector& other) {
    if (other.data_ != other.inside()) {
      data_ = std::exchange(other.data_, other.inside());
      capacity_ = std::exchange(other.capacity_, N);
      size_ = std::exchange(other.size_, 0);
      return;
    }
    for (size_t i = 0; i < other.size_; ++i) new (data_ + i) T(std::move(other[i]));
    size_ = other.size_;
    other.clear();
  }

  T* data_ = inside();
  size_t size_ = 0;
  size_t capacity_ = N;
  alignas(T) std::byte buffer_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression)
};

}  // namespace reel::detail
