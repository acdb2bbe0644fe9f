// How the flat columns of a slab lie between the two passes of a shuffle.
//
// Moving one number at a time to cold memory is bound by latency. So columns of 4-byte or 8-byte numbers are woven
// into strips whose rows are whole cache lines, which are written around the cache. Any other column is its own strip.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace feedline {

constexpr size_t kLine = 64;

struct Strip {
  size_t width;
  std::vector<size_t> columns;
  bool woven() const { return columns.size() > 1; }
};

// A woven strip is at least three quarters full.
inline std::vector<Strip> plan_strips(const uint64_t* widths, size_t count) {
  std::vector<Strip> strips;
  for (size_t width : {8, 4}) {
    std::vector<size_t> waiting;
    for (size_t column = 0; column < count; ++column) {
      if (widths[column] == width) waiting.push_back(column);
      if (waiting.size() * width >= (column + 1 < count ? kLine : kLine * 3 / 4)) {
        strips.push_back({kLine, waiting});
        waiting.clear();
      }
    }
    for (size_t column : waiting) strips.push_back({width, {column}});
  }
  for (size_t column = 0; column < count; ++column)
    if (widths[column] != 8 && widths[column] != 4) strips.push_back({widths[column], {column}});
  return strips;
}

template <class T>
T value_at(const uint8_t* values, size_t number) {
  T value;
  std::memcpy(&value, values + number * sizeof value, sizeof value);
  return value;
}

// Writes a line of `value(0)`, `value(1)`, ... to an address that is a multiple of 16. Call `publish_lines` afterwards.
template <class T, class Value>
void write_line(uint8_t* target, Value value) {
#ifdef __SSE2__
#pragma GCC unroll 4
  for (size_t at = 0; at < kLine / sizeof(T); at += 16 / sizeof(T)) {
    auto* quarter = reinterpret_cast<__m128i*>(target + at * sizeof(T));
    if constexpr (sizeof(T) == 8) _mm_stream_si128(quarter, _mm_set_epi64x(value(at + 1), value(at)));
    else _mm_stream_si128(quarter, _mm_set_epi32(value(at + 3), value(at + 2), value(at + 1), value(at)));
  }
#else
  for (size_t at = 0; at < kLine / sizeof(T); ++at) reinterpret_cast<T*>(target)[at] = value(at);
#endif
}

inline void publish_lines() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// Copies rows whose width is a multiple of a line to `target(row, width)`.
template <class Target>
void scatter_lines(const uint8_t* source, size_t rows, size_t width, Target target) {
  for (size_t row = 0; row < rows; ++row) {
    for (uint8_t *line = target(row, width), *end = line + width; line < end; line += kLine, source += kLine)
      write_line<uint64_t>(line, [=](size_t at) { return value_at<uint64_t>(source, at); });
  }
}

// Writes each row of some columns as the line at `target(row, kLine)`.
template <class T, class Target>
void weave(const std::vector<uint8_t*>& columns, size_t rows, Target target) {
  const uint8_t* lanes[kLine / sizeof(T)];
  for (size_t lane = 0; lane < std::size(lanes); ++lane) lanes[lane] = columns[std::min(lane, columns.size() - 1)];
  for (size_t row = 0; row < rows; ++row)
    write_line<T>(target(row, kLine), [&](size_t lane) { return value_at<T>(lanes[lane], row); });
}

// Fills some columns from woven lines, taken in the given order.
template <class T>
void unweave(const std::vector<uint8_t*>& columns, const uint8_t* lines, const uint32_t* order, size_t rows) {
  constexpr size_t kStep = kLine / sizeof(T), kAhead = 32;
  size_t row = 0;
  for (; row + kStep + kAhead <= rows; row += kStep) {
    const uint8_t* taken[kStep];
    for (size_t at = 0; at < kStep; ++at) {
      __builtin_prefetch(lines + order[row + at + kAhead] * kLine);
      taken[at] = lines + order[row + at] * kLine;
    }
    for (size_t lane = 0; lane < columns.size(); ++lane)
      write_line<T>(columns[lane] + row * sizeof(T), [&](size_t at) { return value_at<T>(taken[at], lane); });
  }
  for (; row < rows; ++row) {
    for (size_t lane = 0; lane < columns.size(); ++lane)
      std::memcpy(columns[lane] + row * sizeof(T), lines + order[row] * kLine + lane * sizeof(T), sizeof(T));
  }
}

}  // namespace feedline
