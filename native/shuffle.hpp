// Seeded permutations and the copying of rows along them. Saved states rely on these exact sequences.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

namespace feedline {

constexpr size_t kPrefetchRows = 8;

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // Uniform in [0, bound), with a bias below bound / 2^64.
  uint32_t below(uint32_t bound) {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15ull;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    bits ^= bits >> 31;
    return static_cast<uint32_t>(((bits >> 32) * bound + (((bits & 0xFFFFFFFFu) * bound) >> 32)) >> 32);
  }

 private:
  uint64_t state_;
};

inline void permute(uint32_t* places, uint32_t rows, uint64_t seed) {
  Random random(seed);
  for (uint32_t row = 0; row < rows; ++row) {
    uint32_t other = random.below(row + 1);
    places[row] = row;
    places[row] = places[other];
    places[other] = row;
  }
}

inline void deal(uint32_t* chosen, uint32_t rows, uint32_t buckets, uint64_t seed) {
  Random random(seed);
  for (uint32_t row = 0; row < rows; ++row) chosen[row] = random.below(buckets);
}

// Gives each row's place after a stable sort by its bucket, and the buckets' edges.
inline std::vector<uint32_t> sort_by_bucket(const uint32_t* chosen, uint32_t* places, uint32_t rows, uint32_t buckets) {
  std::vector<uint32_t> edges(buckets + size_t{1});
  for (uint32_t row = 0; row < rows; ++row) ++edges.at(chosen[row] + size_t{1});
  for (uint32_t bucket = 0; bucket < buckets; ++bucket) edges[bucket + 1] += edges[bucket];
  std::vector<uint32_t> next(edges);
  for (uint32_t row = 0; row < rows; ++row) places[row] = next[chosen[row]]++;
  return edges;
}

// Copies each row of `width` bytes to `target(row, width)`.
template <class Target>
void scatter(const uint8_t* __restrict source, size_t rows, size_t width, Target target) {
  auto copy = [&](auto size) {
#pragma GCC unroll 4
    for (size_t row = 0; row < rows; ++row) std::memcpy(target(row, size), source + row * size, size);
  };
  switch (width) {
    case 1: return copy(std::integral_constant<size_t, 1>{});
    case 2: return copy(std::integral_constant<size_t, 2>{});
    case 4: return copy(std::integral_constant<size_t, 4>{});
    case 8: return copy(std::integral_constant<size_t, 8>{});
    default: return copy(width);
  }
}

template <class T>
void gather(T* __restrict target, const T* __restrict source, const uint32_t* order, size_t rows) {
#pragma GCC unroll 8
  for (size_t row = 0; row < rows; ++row) target[row] = source[order[row]];
}

// Rows of varying length, as Arrow holds strings and lists.
template <class Offset>
struct Ragged {
  const Offset* offsets;
  const uint8_t* values;
  size_t rows;
};

// Adds to each bucket's total the lengths of the rows that were dealt to it.
template <class Offset>
void measure_ragged(uint64_t* totals, const std::vector<Ragged<Offset>>& runs, const uint32_t* chosen) {
  for (auto& run : runs)
    for (size_t row = 0; row < run.rows; ++row) totals[*chosen++] += run.offsets[row + 1] - run.offsets[row];
}

// Appends each row to its bucket's offsets and values.
template <class Offset>
void distribute_ragged(std::vector<Offset*> offsets, const std::vector<uint8_t*>& values,
                       const std::vector<Ragged<Offset>>& runs, const uint32_t* chosen, size_t width) {
  for (Offset* first : offsets) *first = 0;
  for (auto& run : runs) {
    for (size_t row = 0; row < run.rows; ++row, ++chosen) {
      Offset length = run.offsets[row + 1] - run.offsets[row], start = *offsets[*chosen];
      *++offsets[*chosen] = start + length;
      if (length) std::memcpy(values[*chosen] + start * width, run.values + run.offsets[row] * width, length * width);
    }
  }
}

template <class Offset>
void scatter_ragged(Offset* offsets, uint8_t* values, const std::vector<Ragged<Offset>>& runs, const uint32_t* places,
                    size_t rows, size_t width) {
  const uint32_t* place = places;
  offsets[0] = 0;
  for (auto& run : runs)
    for (size_t row = 0; row < run.rows; ++row) offsets[*place++ + 1] = run.offsets[row + 1] - run.offsets[row];
  for (size_t row = 0; row < rows; ++row) offsets[row + 1] += offsets[row];
  place = places;
  for (auto& run : runs) {
    for (size_t row = 0; row < run.rows; ++row, ++place) {
      if (place + kPrefetchRows < places + rows) __builtin_prefetch(values + offsets[place[kPrefetchRows]] * width, 1);
      if (size_t length = run.offsets[row + 1] - run.offsets[row])
        std::memcpy(values + offsets[*place] * width, run.values + run.offsets[row] * width, length * width);
    }
  }
}

}  // namespace feedline
