// Records to columns.
#pragma once

#include <numeric>

#include "tfrecord/pattern.hpp"

namespace feedline::tfrecord {

// DoesNotFit, with its place in the input.
struct Misfit : std::exception {
  Damage at;
  explicit Misfit(Damage place) : at(std::move(place)) {}
};

// A block ends early once it has taken this many bytes, or made up this many elements.
constexpr size_t kBlockInput = 64 << 20, kBlockPadding = 4 << 20;

struct Block {
  size_t consumed = 0, rows = 0, skipped = 0;
  std::vector<std::vector<Level>> columns;
};

// Made once for a set of columns; any number of threads may decode with it.
class Decoder {
 public:
  // If `complete`, a feature that no layout names is an error; otherwise it is passed over.
  Decoder(std::vector<Layout> layouts, bool complete, const Options& options)
      : layouts_(std::move(layouts)), complete_(complete), options_(options) {
    for (size_t column = 0; column < layouts_.size(); ++column) {
      const Layout& layout = layouts_[column];
      const auto* key = reinterpret_cast<const uint8_t*>(layout.key.data());
      for (bool sequence : {false, true}) {
        if (sequence ? !layout.sequence || layout.dims.empty() : !layout.context) continue;
        names_.add(sequence, {key, key + layout.key.size()});
        column_of_.push_back(column);
      }
    }
  }

  // Decodes one block from the start of `data`, which holds whole records.
  Block decode(Span data) const {
    std::vector<FeatureReader> readers;
    readers.reserve(layouts_.size());
    size_t expected = expected_rows(data), share = 8 * std::min(data.size(), kBlockInput);
    for (const Layout& layout : layouts_) readers.emplace_back(layout, options_).column.reserve(expected, share);

    Block block;
    Names names = names_;
    std::vector<Found> found(readers.size());
    std::vector<size_t> all(readers.size());
    std::iota(all.begin(), all.end(), 0);
    Pattern pattern(readers);
    size_t misses = 0;
    auto column_of = [&](Span key) {
      size_t name = names.find(false, key);
      return name == Names::kAbsent ? name : column_of_[name];
    };
    Records records(data, true, options_);
    for (uint64_t padding = 0; records.consumed() < kBlockInput && padding < kBlockPadding && records.next_intact();) {
      FeatureReader* reader = nullptr;
      try {
        bool matched = pattern.match(records.payload(), found);
        Span unknown;
        if (!matched) pattern.flush(), unknown = locate(records.payload(), names, found);
        for (size_t column : matched ? pattern.others : all) {
          reader = &readers[column];
          Found feature = std::exchange(found[column], {});
          if (!feature.sequence && reader->add_scalar(feature.message)) continue;
          padding += reader->add(feature.message, feature.sequence, block.rows);
        }
        if (unknown.begin && complete_) refuse_unknown(records, unknown);
        if (matched) pattern.keep();
        else if (misses++ % kMissesPerLesson == 0) pattern.learn(records.payload(), column_of);
        ++block.rows;
      } catch (const DoesNotFit& error) {
        throw Misfit(records.damage(error.what(), reader->layout.key));
      } catch (const Malformed& error) {
        records.reject(error.what(), reader ? reader->layout.key : "");
        pattern.flush();
        for (FeatureReader& each : readers) each.column.truncate(block.rows);
        std::fill(found.begin(), found.end(), Found{});
      }
    }
    pattern.flush();
    for (FeatureReader& reader : readers) block.columns.push_back(reader.column.finish(block.rows));
    block.consumed = records.consumed(), block.skipped = records.skipped();
    return block;
  }

 private:
  // Learning a pattern costs about as much as a record does, so writers that keep no order must not cause it often.
  static constexpr size_t kMissesPerLesson = 32;

  // Finds each column's feature before any is read, since the last of two with one name is the one that counts.
  // Returns a name that no column has, if there is one.
  Span locate(Span example, Names& names, std::vector<Found>& found) const {
    Span unknown;
    each_entry(example, [&](bool sequence, Entry entry) {
      size_t name = names.find(sequence, entry.key);
      if (name != Names::kAbsent) found[column_of_[name]] = {entry.value, sequence};
      else unknown = entry.key;
    });
    return unknown;
  }

  [[noreturn]] static void refuse_unknown(const Records& records, Span unknown) {
    if (!is_utf8(unknown)) not_an_example();
    throw Misfit(records.damage("it is not in the sample that gave the columns", std::string(unknown.text())));
  }

  // A generous guess from the first few lengths, which are not checked: it only sizes buffers.
  static size_t expected_rows(Span data) {
    uint64_t rows = 0, at = 0, end = std::min(data.size(), kBlockInput);
    for (; rows < 32 && at + kHeaderSize <= end; ++rows) {
      at += kHeaderSize + load<uint32_t>(data.begin + at) + kFooterSize;
    }
    return rows ? static_cast<size_t>(end * rows / at * 65 / 64 + 1) : 0;
  }

  std::vector<Layout> layouts_;
  bool complete_;
  Options options_;
  Names names_;
  std::vector<size_t> column_of_;
};

// One block of payloads as they are, in a single column of bytes.
inline Block decode_raw(Span data, const Options& options) {
  Block block;
  Column column(kBinary, {});
  column.values.reserve(std::min(data.size(), kBlockInput));
  Records records(data, true, options);
  while (records.consumed() < kBlockInput && records.next_intact()) {
    try {
      column.add_bytes(records.payload());
      ++block.rows;
    } catch (const Malformed& error) {
      records.reject(error.what());
    }
  }
  block.columns.push_back(column.finish(block.rows));
  block.consumed = records.consumed(), block.skipped = records.skipped();
  return block;
}

}  // namespace feedline::tfrecord
