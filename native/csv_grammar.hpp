// Where CSV records and fields end. Counting, sampling and decoding all go through here, so they agree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace feedline::csv {

constexpr int kNone = -1;

struct Dialect {
  char delimiter = ',';
  int quote = '"';
  int escape = kNone;        // inside quotes, makes the next quote or escape plain
  bool skip_spaces = false;  // before each field, as in `a, "b"`
  int thousands = kNone;     // the mark between groups of digits
};

// The records that are not rows.
struct Filter {
  std::string header;            // empty where no header can repeat
  bool keep_delimiters = false;  // `,,,`
  bool keep_blank = false;
};

// Eight bytes, the first in the lowest place.
inline uint64_t load_word(const char* at) {
  uint64_t word;
  std::memcpy(&word, at, sizeof word);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word;
}

constexpr uint64_t each_byte(uint8_t byte) { return 0x0101010101010101u * byte; }

// The top bit of each byte of `word` that is `byte`.
inline uint64_t bytes_equal(uint64_t word, char byte) {
  word ^= each_byte(byte);
  return ~(((word & each_byte(0x7F)) + each_byte(0x7F)) | word) & each_byte(0x80);
}

// The first `byte`, or `end`.
inline const char* find_far(const char* at, const char* end, char byte) {
  const void* found = at < end ? std::memchr(at, byte, end - at) : nullptr;
  return found ? static_cast<const char*>(found) : end;
}

// The same within a record: most fields are too short to repay a call to memchr.
inline const char* find_near(const char* at, const char* end, char byte) {
  for (int words = 0; words < 4 && end - at >= 8; ++words, at += 8)
    if (uint64_t hits = bytes_equal(load_word(at), byte)) return at + __builtin_ctzll(hits) / 8;
  return find_far(at, end, byte);
}

// The quote that closes a field whose text starts at `text`, or `end`. Sets `escaped` if the text needs unescaping.
inline const char* closing_quote(const char* text, const char* end, const Dialect& dialect, bool& escaped) {
  for (const char* at = text;;) {
    const char* quote = find_near(at, end, static_cast<char>(dialect.quote));
    if (quote == end) return end;
    const char* run = quote;
    if (dialect.escape != kNone) {
      escaped = true;
      while (run > at && run[-1] == dialect.escape) --run;
    }
    if ((quote - run) % 2) {
      at = quote + 1;
    } else if (end - quote > 1 && quote[1] == dialect.quote) {
      escaped = true;
      at = quote + 2;
    } else {
      return quote;
    }
  }
}

struct Record {
  const char* start;
  const char* end;      // before the line break
  bool quoted = false;  // some field is
  bool open = false;    // the data ended inside quotes
};

// Walks from record to record. Only quotes and line breaks matter, so text without quotes goes at memchr's speed.
class Records {
 public:
  Records(std::string_view data, const Dialect& dialect, bool final)
      : dialect_(dialect), final_(final), at_(data.data()), end_(at_ + data.size()) {}

  // Where the next record starts.
  const char* position() const { return at_; }

  // False once no whole record is left.
  bool next(Record& record) {
    if (at_ == end_) return false;
    record = {at_, end_};
    for (const char* from = at_;;) {
      const char* line_feed = ahead(line_feed_, '\n', from, end_, 0);
      record.end = ahead(carriage_return_, '\r', from, line_feed, kWindow);
      if (dialect_.quote == kNone) break;
      const char* quote = ahead(quote_, static_cast<char>(dialect_.quote), from, record.end, kWindow);
      if (quote >= record.end) break;
      if (starts_field(quote)) {
        bool escaped;
        record.quoted = true;
        quote = closing_quote(quote + 1, end_, dialect_, escaped);
        if (quote == end_) {
          record = {at_, end_, true, true};
          break;
        }
      }
      from = quote + 1;
    }
    const char* after = record.end;
    if (after < end_ && *after == '\r') ++after;
    if (after == end_ && !final_) return false;  // a last CR may be half of a CRLF
    at_ = after < end_ && *after == '\n' ? after + 1 : after;
    return true;
  }

  bool next_row(Record& record, const Filter& filter) {
    while (next(record))
      if (is_row(record, filter)) return true;
    return false;
  }

 private:
  static constexpr ptrdiff_t kWindow = 8192;

  // The first `byte` from `from`, or `limit`. No such byte lies before `clear`, which runs at most `window` past
  // `limit`: a search for a byte that never comes then warms the cache for the others.
  const char* ahead(const char*& clear, char byte, const char* from, const char* limit, ptrdiff_t window) const {
    clear = std::max(clear, from);
    if (clear < limit && *clear != byte) clear = find_far(clear, limit + std::min(window, end_ - limit), byte);
    return std::min(clear, limit);
  }

  // Anywhere else a quote is plain text, as in `5" disk`.
  bool starts_field(const char* quote) const {
    if (dialect_.skip_spaces)
      while (quote > at_ && quote[-1] == ' ') --quote;
    return quote == at_ || quote[-1] == dialect_.delimiter;
  }

  bool is_row(const Record& record, const Filter& filter) const {
    std::string_view text(record.start, record.end - record.start);
    if (text.size() >= 3 && std::memcmp(text.data(), "\xEF\xBB\xBF", 3) == 0) text.remove_prefix(3);
    if (!text.empty() && text == filter.header) return false;
    for (char byte : text)
      if (byte == dialect_.delimiter ? filter.keep_delimiters : byte != ' ' && byte != '\t') return true;
    return filter.keep_blank;
  }

  Dialect dialect_;
  bool final_;
  const char *at_, *end_;
  const char *line_feed_ = at_, *carriage_return_ = at_, *quote_ = at_;
};

struct Field {
  std::string_view text;  // without quotes or escapes
  const char* end;        // at the delimiter, or the record's end
  bool quoted;
  bool malformed;  // its quote is not closed, or text follows the closing quote
};

// The field that starts at `at`, in a record that ends at `end`. Its text may lie in `scratch`.
inline Field read_field(const char* at, const char* end, const Dialect& dialect, std::string& scratch) {
  if (dialect.skip_spaces)
    while (at < end && *at == ' ') ++at;
  if (at == end || static_cast<uint8_t>(*at) != dialect.quote) {
    const char* stop = find_near(at, end, dialect.delimiter);
    return {{at, static_cast<size_t>(stop - at)}, stop, false, false};
  }
  bool escaped = false;
  const char* close = closing_quote(++at, end, dialect, escaped);
  Field field{{at, static_cast<size_t>(close - at)}, end, true, true};
  if (close == end) return field;
  const char* after = close + 1;
  field.end = find_near(after, end, dialect.delimiter);
  while (after < field.end && *after == ' ') ++after;
  field.malformed = after != field.end;
  if (escaped) {
    scratch.clear();
    for (; at < close; ++at) {
      bool pair = close - at > 1 && (*at == dialect.quote || *at == dialect.escape);
      if (pair && (at[1] == dialect.quote || at[1] == *at)) ++at;
      scratch.push_back(*at);
    }
    field.text = scratch;
  }
  return field;
}

template <class Visit>
void each_field(const Record& record, const Dialect& dialect, Visit visit) {
  std::string scratch;
  for (const char* at = record.start;;) {
    Field field = read_field(at, record.end, dialect, scratch);
    visit(field);
    if (field.end == record.end) return;
    at = field.end + 1;
  }
}

struct Shape {
  size_t width = 0;
  size_t filled = 0;  // fields up to the last that holds something
  bool malformed = false;
};

inline Shape shape_of(const Record& record, const Dialect& dialect) {
  Shape shape;
  each_field(record, dialect, [&](const Field& field) {
    ++shape.width;
    if (!field.text.empty()) shape.filled = shape.width;
    shape.malformed |= field.malformed;
  });
  return shape;
}

struct Frame {
  size_t length = 0, rows = 0;
  int64_t open_record = kNone;  // where the record starts whose quote is never closed
};

inline Frame frame(std::string_view data, const Dialect& dialect, const Filter& filter, bool final) {
  Frame frame;
  Records records(data, dialect, final);
  for (Record record; records.next_row(record, filter); ++frame.rows)
    if (record.open) frame.open_record = record.start - data.data();
  frame.length = records.position() - data.data();
  return frame;
}

}  // namespace feedline::csv
