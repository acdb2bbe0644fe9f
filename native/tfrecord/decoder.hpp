// Records to columns.
#pragma once

#include "tfrecord/feature_reader.hpp"

namespace feedline::tfrecord {

// DoesNotFit, with its place in the input.
struct Misfit : Damage {
  explicit Misfit(const Damage& damage) : Damage(damage) {}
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
    Records records(data, true, options_);
    for (uint64_t padding = 0; records.consumed() < kBlockInput && padding < kBlockPadding && records.next_intact();) {
      size_t column = Names::kAbsent;
      try {
        locate(records, names, found);
        for (column = 0; column < found.size(); ++column) {
          FeatureReader& reader = readers[column];
          Found feature = std::exchange(found[column], {});
          if (!feature.sequence && reader.add_scalar(feature.message)) continue;
          padding -= reader.padding;
          reader.add(feature.message, feature.sequence, block.rows);
          padding += reader.padding;
        }
        ++block.rows;
      } catch (const DoesNotFit& error) {
        throw Misfit(records.damage(error.what(), layouts_[column].key));
      } catch (const Malformed& error) {
        records.reject(error.what(), column < found.size() ? layouts_[column].key : "");
        if (column < found.size()) padding += readers[column].padding;
        for (FeatureReader& reader : readers) reader.column.truncate(block.rows);
        std::fill(found.begin(), found.end(), Found{});
      }
    }
    for (FeatureReader& reader : readers) block.columns.push_back(reader.column.finish(block.rows));
    block.consumed = records.consumed(), block.skipped = records.skipped();
    return block;
  }

 private:
  // An absent feature has an empty message, like one without a kind.
  struct Found {
    Span message;
    bool sequence = false;
  };

  // Finds each column's feature before any is read, since the last of two with one name is the one that counts.
  void locate(const Records& records, Names& names, std::vector<Found>& found) const {
    Span unknown;
    each_entry(records.payload(), [&](bool sequence, Entry entry) {
      size_t name = names.find(sequence, entry.key);
      if (name != Names::kAbsent) found[column_of_[name]] = {entry.value, sequence};
      else if (complete_) unknown = entry.key;
    });
    if (!unknown.begin) return;
    if (!is_utf8(unknown)) not_an_example();
    throw Misfit(records.damage("it was not in the sample that the columns were taken from", std::string(unknown.text())));
  }

  // Follows the lengths without checking them: this only sizes buffers.
  static size_t expected_rows(Span data) {
    size_t rows = 0;
    for (uint64_t at = 0, end = std::min(data.size(), kBlockInput); at + kHeaderSize <= end; ++rows) {
      at += kHeaderSize + load<uint32_t>(data.begin + at) + kFooterSize;
    }
    return rows;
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
