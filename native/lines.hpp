// Finding lines. One ends at LF, CRLF or CR, and a byte-order mark at its start is no part of it.
#pragma once

#include <string_view>

#include "buffer.hpp"

namespace feedline::lines {

// A line, or a piece of one.
struct Span {
  const uint8_t *begin, *end;
  size_t size() const { return static_cast<size_t>(end - begin); }
  std::string_view text() const { return {reinterpret_cast<const char*>(begin), size()}; }
  std::string quoted() const { return "'" + std::string(text().substr(0, 40)) + (size() > 40 ? "...'" : "'"); }
};

class Reader {
 public:
  Reader(const uint8_t* data, size_t size) : data_(data), at_(data), end_(data + size) {}

  bool next(Span& line) {
    if (end_ - at_ >= 3 && at_[0] == 0xEF && at_[1] == 0xBB && at_[2] == 0xBF) at_ += 3;
    if (at_ == end_) return false;
    if (!feed_ || feed_ < at_) feed_ = find('\n', at_, end_);
    // Looking ahead for CR in strides costs a file that has none almost nothing.
    if (!return_ || return_ < at_ || (return_ < feed_ && *return_ != '\r')) {
      return_ = find('\r', at_, feed_ + std::min<ptrdiff_t>(end_ - feed_, 4096));
    }
    line = {at_, std::min(feed_, return_)};
    at_ = line.end == end_ ? end_ : line.end + 1;
    if (at_ != end_ && *line.end == '\r' && *at_ == '\n') ++at_;
    return true;
  }

  // The bytes read so far, line ends included.
  size_t position() const { return static_cast<size_t>(at_ - data_); }

 private:
  static const uint8_t* find(int byte, const uint8_t* from, const uint8_t* to) {
    const void* found = std::memchr(from, byte, static_cast<size_t>(to - from));
    return found ? static_cast<const uint8_t*>(found) : to;
  }

  const uint8_t *data_, *at_, *end_, *feed_ = nullptr, *return_ = nullptr;
};

inline bool is_space(uint8_t byte) { return byte == ' ' || byte == '\t'; }

inline Span trimmed(Span line) {
  while (line.begin != line.end && is_space(*line.begin)) ++line.begin;
  while (line.begin != line.end && is_space(line.end[-1])) --line.end;
  return line;
}

// The length of the lines that are certainly complete: a last CR may yet be followed by LF.
inline size_t whole(const uint8_t* data, size_t size) {
  if (size && data[size - 1] == '\r') --size;
  while (size && data[size - 1] != '\n' && data[size - 1] != '\r') --size;
  return size;
}

inline size_t count(const uint8_t* data, size_t size, bool blank, bool comments) {
  size_t lines = 0;
  Reader reader(data, size);
  for (Span line; reader.next(line);) {
    line = trimmed(line);
    lines += line.size() ? comments || *line.begin != '#' : blank;
  }
  return lines;
}

// The length of the first lines, up to the one that reaches either limit.
inline size_t first(const uint8_t* data, size_t size, size_t max_bytes, size_t max_lines) {
  if (size <= max_bytes && size <= max_lines) return size;
  Reader reader(data, size);
  for (Span line; reader.next(line) && --max_lines && reader.position() < max_bytes;) {
  }
  return reader.position();
}

// The lines that are not blank, or -1 if one of them is not in braces. A JSON value cannot span such lines.
inline int64_t count_braced(const uint8_t* data, size_t size) {
  int64_t lines = 0;
  Reader reader(data, size);
  for (Span line; reader.next(line);) {
    line = trimmed(line);
    if (!line.size()) continue;
    if (*line.begin != '{' || line.end[-1] != '}') return -1;
    ++lines;
  }
  return lines;
}

// Every line as an Arrow binary column, and where in the input each starts.
struct Column {
  Buffer offsets, bytes, starts;
};

inline Column split(const uint8_t* data, size_t size) {
  if (size > INT32_MAX) throw Damage("a line is longer than 2GiB", 0);
  Column column;
  column.bytes.reserve(size);
  column.offsets.push<int32_t>(0);
  Reader reader(data, size);
  for (Span line; reader.next(line);) {
    column.bytes.append(line.begin, line.size());
    column.offsets.push(static_cast<int32_t>(column.bytes.size()));
    column.starts.push(static_cast<int32_t>(line.begin - data));
  }
  return column;
}

}  // namespace feedline::lines
