// What every decoder writes into, and how it reports bad input.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

namespace feedline {

// Input that cannot be decoded. `offset` counts from the start of the bytes given, `record` from zero (-1: unknown).
struct Damage : std::runtime_error {
  size_t offset;
  int64_t record;
  std::string column;
  Damage(const std::string& reason, size_t offset, int64_t record = -1, std::string column = {})
      : std::runtime_error(reason), offset(offset), record(record), column(std::move(column)) {}
};

// Growable, uninitialised bytes that Python takes over as an Arrow buffer without a copy.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() { std::free(data_); }

  size_t size() const { return size_; }
  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }

  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    void* grown = std::realloc(data_, capacity);
    if (!grown) throw std::bad_alloc();
    data_ = static_cast<uint8_t*>(grown);
    capacity_ = capacity;
  }

  // Adds `count` bytes for the caller to fill.
  uint8_t* extend(size_t count) {
    if (count > capacity_ - size_) reserve(std::max(size_ + count, capacity_ * 2));
    size_ += count;
    return data_ + size_ - count;
  }

  void append(const void* bytes, size_t count) {
    if (count) std::memcpy(extend(count), bytes, count);
  }
  template <class T>
  void push(T value) {
    std::memcpy(extend(sizeof value), &value, sizeof value);
  }
  void truncate(size_t size) { size_ = std::min(size, size_); }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace feedline
