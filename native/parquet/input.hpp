// The bytes of a Parquet file, and bounds-checked reading of a run of them.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstring>

namespace feedline::parquet {

// Thrown at anything unusual or damaged. Arrow then decodes the row group, and reports the damage if there is any.
struct Declined {};

inline void require(bool holds) {
  if (!holds) throw Declined{};
}

template <class T>
T load(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

struct View {
  const uint8_t* at = nullptr;
  const uint8_t* end = nullptr;

  size_t left() const { return static_cast<size_t>(end - at); }
  const uint8_t* take(uint64_t count) {
    require(count <= left());
    return (at += count) - count;
  }
  View cut(uint64_t count) {
    const uint8_t* start = take(count);
    return {start, at};
  }
  uint8_t byte() { return *take(1); }
  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      uint8_t next = byte();
      value |= uint64_t{next & 0x7Fu} << shift;
      if (next < 0x80) return value;
    }
    throw Declined{};
  }
};

// An open file, or bytes of it that are in memory.
struct Input {
  int descriptor = -1;
  View memory;

  void read(uint8_t* target, uint64_t offset, size_t count) const {
    if (!count) return;
    if (descriptor >= 0) return require(pread(descriptor, target, count, static_cast<off_t>(offset)) == ssize_t(count));
    View rest = memory;
    rest.take(offset);
    std::memcpy(target, rest.take(count), count);
  }
};

}  // namespace feedline::parquet
