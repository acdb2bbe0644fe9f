// Key-value lines to Arrow columns.
#pragma once

#include <optional>

#include "keyvalue_survey.hpp"

namespace feedline::keyvalue {

// A sound line that does not fit the types taken from the sample. It is never skipped.
struct Misjudged : Damage {
  using Damage::Damage;
};

struct Column {
  Column(std::string name, Kind kind, bool is_list, bool stated)
      : name(std::move(name)), kind(kind), is_list(is_list), stated(stated) {
    list_offsets.push<int32_t>(0);
    text_offsets.push<int32_t>(0);
  }

  std::string name;
  Kind kind;
  bool is_list, stated;
  Buffer present, list_offsets, text_offsets, values;  // `present` has a byte per row
  size_t items = 0;
  Column* follower = nullptr;  // the key that came next last time

  size_t rows() const { return present.size(); }
  size_t width() const { return kind == Kind::kFloat32 ? 4 : kind == Kind::kIgnored || kind == Kind::kNull ? 0 : 8; }

  void end_row(bool is_present) {
    if (is_list) {
      list_offsets.push(static_cast<int32_t>(items));
    } else if (!is_present) {
      ++items;
      if (kind == Kind::kText) {
        text_offsets.push(static_cast<int32_t>(values.size()));
      } else if (width()) {
        std::memset(values.extend(width()), 0, width());
      }
    }
    present.push<uint8_t>(is_present);
  }

  void fill_to(size_t count) {
    while (rows() < count) end_row(false);
  }

  // Forgets the rows from `count` on, and any unfinished one.
  void truncate(size_t count) {
    present.truncate(count);
    list_offsets.truncate(4 * (rows() + 1));
    items = is_list ? static_cast<size_t>(list_offsets.data<int32_t>()[rows()]) : rows();
    text_offsets.truncate(4 * (items + 1));
    values.truncate(kind == Kind::kText ? static_cast<size_t>(text_offsets.data<int32_t>()[items]) : items * width());
  }
};

// Decodes one run of lines. Keys that have no column are ignored if `ignore_others`, and otherwise `misjudged`.
class Decoder {
 public:
  Decoder(std::vector<Column> wanted, bool ignore_others) : columns(std::move(wanted)), ignore_others_(ignore_others) {
    for (Column& column : columns) by_name_[column.name] = &column;
  }

  std::vector<Column> columns;
  size_t rows = 0, skipped = 0;
  std::optional<Damage> misjudged;

  void decode(const uint8_t* data, size_t size, const Syntax& syntax, bool skip) {
    if (size > INT32_MAX) throw Damage("a line is longer than 2GiB", 0);
    limit_ = data + size;
    lines::Reader reader(data, size);
    for (Span line; reader.next(line);) {
      const Span words = lines::trimmed(line);
      if (!words.size()) continue;
      const size_t offset = static_cast<size_t>(line.begin - data);
      try {
        column_ = &no_column_;
        syntax.parse(words, *this);
        end_key();
        ++rows;
      } catch (const Misjudged& damage) {
        misjudged.emplace(damage.what(), offset, -1, damage.column);
        return;
      } catch (const Damage& damage) {
        if (!skip) throw Damage(damage.what(), offset, -1, damage.column);
        for (Column& column : columns) column.truncate(rows);
        ++skipped;
      }
    }
    for (Column& column : columns) column.fill_to(rows);
  }

  bool knows(Span name) const { return by_name_.count(name.text()); }

  void key(Span name) {
    end_key();
    Column* next = column_->follower;
    if (!next || !is_named(*next, name)) next = column_->follower = look_up(name);
    column_ = next;
    if (next->kind == Kind::kIgnored) return;
    if (next->rows() > rows) throw Damage("the key is given twice", 0, -1, next->name);
    next->fill_to(rows);
    first_item_ = next->items;
  }

  const uint8_t* numbers(const uint8_t* at, const Syntax& syntax) {
    if (!numerals::is_digit(*at) && *at != '-') return nullptr;
    if (column_->kind == Kind::kInt64) return take<int64_t>(at, syntax);
    if (column_->kind == Kind::kFloat64) return take<double>(at, syntax);
    if (column_->kind == Kind::kFloat32) return take<float>(at, syntax);
    return column_->kind == Kind::kUint64 ? take<uint64_t>(at, syntax) : nullptr;
  }

  void value(Span text) {
    Column& column = *column_;
    if (column.kind == Kind::kIgnored) return;
    if (column.kind == Kind::kNull) {
      throw Misjudged("found " + text.quoted() + " where the first lines have no value", 0, -1, column.name);
    }
    if (column.kind == Kind::kText) {
      if (column.stated && !column.is_list && column.items != first_item_) {  // one string, separators and all
        text.begin = text_end_;
        column.text_offsets.truncate(4 * column.items--);
      }
      check_utf8(text);
      column.values.append(text.begin, text.size());
      column.text_offsets.push(static_cast<int32_t>(column.values.size()));
      text_end_ = text.end;
      ++column.items;
    } else {
      push_number(text);
    }
    if (column.items > first_item_ + 1 && !column.is_list) misfit("expected one value, found several");
  }

 private:
  static bool is_named(const Column& column, Span name) {
    if (column.name.size() != name.size()) return false;
    for (size_t at = 0; at != name.size(); ++at) {  // names are short: this beats a call to memcmp
      if (static_cast<uint8_t>(column.name[at]) != name.begin[at]) return false;
    }
    return true;
  }

  Column* look_up(Span name) {
    if (const auto found = by_name_.find(name.text()); found != by_name_.end()) return found->second;
    check_utf8(name);
    if (ignore_others_) return &no_column_;
    throw Misjudged("this key is not in the first lines", 0, -1, std::string(name.text()));
  }

  void end_key() {
    if (column_->kind != Kind::kIgnored) column_->end_row(column_->is_list || column_->items != first_item_);
  }

  template <class T>
  [[gnu::always_inline]] bool push(const numerals::Numeral& numeral) {
    const bool altered = numeral.is_padded() || (std::is_floating_point_v<T> && !numeral.survives_as_double());
    T number;
    if ((altered && !column_->stated) || !numeral.to(number)) return false;
    column_->values.push(number);
    ++column_->items;
    return true;
  }

  template <class T>
  const uint8_t* take(const uint8_t* at, const Syntax& syntax) {
    if (!column_->is_list && column_->items != first_item_) return nullptr;
    const uint8_t* taken = nullptr;
    for (numerals::Numeral numeral; numeral.read(at, limit_); at = taken + 1) {
      if ((numeral.end() != limit_ && !syntax.ends_value(*numeral.end())) || !push<T>(numeral)) break;
      taken = numeral.end();
      if (!column_->is_list || taken == limit_ || *taken != syntax.value_separator()) break;
    }
    return taken;
  }

  void push_number(Span text) {
    numerals::Numeral numeral;
    if (!numeral.read(text.begin, text.end) || numeral.end() != text.end) {
      const char* remedy = "; to keep any value as text, state \"string\" in schema=";
      throw Damage("expected a number, found " + text.quoted() + remedy, 0, -1, column_->name);
    }
    const Kind kind = column_->kind;
    const bool fits = kind == Kind::kInt64     ? push<int64_t>(numeral)
                      : kind == Kind::kUint64  ? push<uint64_t>(numeral)
                      : kind == Kind::kFloat32 ? push<float>(numeral)
                                               : push<double>(numeral);
    const char* type = kind == Kind::kInt64 || kind == Kind::kUint64 ? "integers" : "floats";
    if (!fits) misfit(std::string("the column's ") + type + " cannot hold " + text.quoted() + " unchanged");
  }

  [[noreturn]] void misfit(const std::string& reason) const {
    if (column_->stated) throw Damage(reason, 0, -1, column_->name);
    throw Misjudged(reason, 0, -1, column_->name);
  }

  bool ignore_others_;
  std::unordered_map<std::string_view, Column*> by_name_;
  Column no_column_{"", Kind::kIgnored, false, false};
  Column* column_ = nullptr;
  size_t first_item_ = 0;
  const uint8_t *limit_ = nullptr, *text_end_ = nullptr;
};

}  // namespace feedline::keyvalue
