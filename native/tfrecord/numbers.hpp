// Element types, and conversion between them that refuses to change a value.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "tfrecord/wire.hpp"

namespace feedline::tfrecord {

// Arrow has no bfloat16, so it is only ever read, and widened.
enum Type : uint8_t {
  kNull, kBinary, kString, kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
  kFloat16, kFloat32, kFloat64, kBFloat16,
};

constexpr struct {
  const char* name;
  size_t width;
} kTypes[] = {
    {"null", 0},    {"binary", 0},  {"string", 0},  {"bool", 1},     {"int8", 1},   {"int16", 2},
    {"int32", 4},   {"int64", 8},   {"uint8", 1},   {"uint16", 2},   {"uint32", 4}, {"uint64", 8},
    {"float16", 2}, {"float32", 4}, {"float64", 8}, {"bfloat16", 2},
};

inline bool is_bytes(Type type) { return type == kBinary || type == kString; }

inline Type widened(Type type) { return type == kBFloat16 ? kFloat32 : type; }

inline Type type_named(std::string_view name) {
  for (uint8_t type = kNull; type <= kFloat64; ++type) {
    if (name == kTypes[type].name) return static_cast<Type>(type);
  }
  throw std::invalid_argument("no such element type");
}

inline double half_value(unsigned bits) {
  int exponent = static_cast<int>(bits >> 10 & 31), fraction = static_cast<int>(bits & 1023);
  double size = std::ldexp(exponent ? 1024 + fraction : fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

template <class To, class From>
bool store_as(From value, uint8_t* out) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    double end = std::ldexp(1.0, std::numeric_limits<To>::digits);
    if (!(value >= static_cast<double>(std::numeric_limits<To>::min()) && value < end)) return false;
  }
  To stored = static_cast<To>(value);
  std::memcpy(out, &stored, sizeof stored);
  if constexpr (std::is_integral_v<From> && std::is_floating_point_v<To>) {
    if (stored >= std::ldexp(1.0, std::numeric_limits<From>::digits)) return false;
  }
  return value != value || (static_cast<From>(stored) == value && (stored > To{}) == (value > From{}));
}

inline bool store_half(double value, uint8_t* out) {
  double size = std::fabs(value);
  unsigned bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (size <= 65504) {
    int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
    bits = static_cast<unsigned>(((exponent + 14) << 10) + static_cast<int>(std::ldexp(size, 10 - exponent)));
  }
  bits |= std::signbit(value) ? 0x8000u : 0;
  return store_as<uint16_t>(bits, out) && (std::isnan(value) || half_value(bits) == value);
}

// Whether `to` holds the value exactly.
template <class From>
bool store(From value, Type to, uint8_t* out) {
  switch (to) {
    case kBool: return store_as<bool>(value, out);
    case kInt8: return store_as<int8_t>(value, out);
    case kInt16: return store_as<int16_t>(value, out);
    case kInt32: return store_as<int32_t>(value, out);
    case kInt64: return store_as<int64_t>(value, out);
    case kUInt8: return store_as<uint8_t>(value, out);
    case kUInt16: return store_as<uint16_t>(value, out);
    case kUInt32: return store_as<uint32_t>(value, out);
    case kUInt64: return store_as<uint64_t>(value, out);
    case kFloat16: return store_half(static_cast<double>(value), out);
    case kFloat32: return store_as<float>(value, out);
    case kFloat64: return store_as<double>(value, out);
    default: return false;
  }
}

inline bool convert_one(const uint8_t* in, Type from, uint8_t* out, Type to) {
  switch (from) {
    case kBool: return store<int64_t>(*in != 0, to, out);
    case kInt8: return store<int64_t>(load<int8_t>(in), to, out);
    case kInt16: return store<int64_t>(load<int16_t>(in), to, out);
    case kInt32: return store<int64_t>(load<int32_t>(in), to, out);
    case kInt64: return store<int64_t>(load<int64_t>(in), to, out);
    case kUInt8: return store<int64_t>(*in, to, out);
    case kUInt16: return store<int64_t>(load<uint16_t>(in), to, out);
    case kUInt32: return store<int64_t>(load<uint32_t>(in), to, out);
    case kUInt64: return store<uint64_t>(load<uint64_t>(in), to, out);
    case kFloat16: return store<double>(half_value(load<uint16_t>(in)), to, out);
    case kBFloat16: {
      const uint8_t wide[] = {0, 0, in[0], in[1]};
      return store<double>(load<float>(wide), to, out);
    }
    case kFloat32: return store<double>(load<float>(in), to, out);
    case kFloat64: return store<double>(load<double>(in), to, out);
    default: return false;
  }
}

// Appends numbers as type `to`. False if one of them would change.
inline bool convert(Span numbers, Type from, Buffer& out, Type to) {
  if (from == to) return out.append(numbers.begin, numbers.size()), true;
  for (; !numbers.empty(); numbers.begin += kTypes[from].width) {
    if (!convert_one(numbers.begin, from, out.extend(kTypes[to].width), to)) return false;
  }
  return true;
}

}  // namespace feedline::tfrecord
