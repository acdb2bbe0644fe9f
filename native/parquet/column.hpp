// One column chunk of 4-byte or 8-byte numbers, decoded a page at a time.
#pragma once

#include "buffer.hpp"
#include "hybrid.hpp"
#include "page_header.hpp"
#include "snappy.hpp"

namespace feedline::parquet {

constexpr size_t kMaxPageSize = 16 << 20, kMaxHeaderSize = 512;

struct Chunk {
  uint64_t start, stop;
  bool snappy, optional;
};

template <class T>
class Column {
 public:
  Column(const Input& input, Chunk chunk) : input_(input), chunk_(chunk) {}

  // Decodes the next rows. `present` stays empty unless some are null; it then has a byte for each row.
  void read(T* out, size_t rows, Buffer& present, Buffer& scratch) {
    for (size_t done = 0, count; done < rows; done += count, page_rows_ -= count) {
      while (!page_rows_) next_page(scratch);
      count = std::min(rows - done, page_rows_);
      if (!chunk_.optional || levels_.skip_repeats(1, count)) {
        read_values(out + done, count);
        continue;
      }
      if (!present.size()) std::memset(present.extend(rows), 1, rows);
      uint8_t* flags = present.data() + done;
      levels_.read(flags, count);
      size_t values = static_cast<size_t>(std::count(flags, flags + count, 1));
      read_values(out + done, values);
      for (size_t row = count; row > values; --row) out[done + row - 1] = flags[row - 1] ? out[done + --values] : 0;
    }
  }

  bool finished() const { return !page_rows_; }

 private:
  void read_values(T* out, size_t count) {
    if (in_dictionary_) return indices_.read(out, count);
    if (count) std::memcpy(out, plain_.take(count * sizeof(T)), count * sizeof(T));
  }

  void next_page(Buffer& scratch) {
    require(chunk_.start < chunk_.stop);
    uint8_t head[kMaxHeaderSize];
    View rest{head, head + std::min<uint64_t>(sizeof head, chunk_.stop - chunk_.start)};
    input_.read(head, chunk_.start, rest.left());
    PageHeader header = HeaderReader(rest).read();
    chunk_.start += static_cast<size_t>(rest.at - head);
    if (header.type == kDictionaryPage) {
      require(!dictionary_size_ && (header.encoding == kPlain || header.encoding == kPlainDictionary));
      load_page(header, dictionary_, scratch).take(uint64_t(header.values) * sizeof(T));
      dictionary_size_ = static_cast<size_t>(header.values);
      return;
    }
    require((header.type == kDataPage || header.type == kDataPageV2) && !header.repetitions_size);
    View page = load_page(header, page_, scratch);
    View levels = page.cut(static_cast<size_t>(header.levels_size));
    if (chunk_.optional) {
      static constexpr uint8_t kLevels[] = {0, 1};
      require(header.level_encoding == kRle);
      levels_ = {header.type == kDataPage ? page.cut(load<uint32_t>(page.take(4))) : levels, 1, kLevels, 2};
    }
    plain_ = page, page_rows_ = static_cast<size_t>(header.values);
    if ((in_dictionary_ = header.encoding != kPlain)) {
      require(header.encoding == kRleDictionary || header.encoding == kPlainDictionary);
      unsigned width = page.byte();
      require(width <= kMaxBitWidth);
      dictionary_.reserve(sizeof(T) << width);
      indices_ = {page, width, dictionary_.template data<T>(), dictionary_size_};
    }
  }

  View load_page(const PageHeader& header, Buffer& target, Buffer& scratch) {
    size_t size = header.size, stored_size = header.stored_size, levels_size = header.levels_size;
    require(std::max(size, stored_size) <= kMaxPageSize && stored_size <= chunk_.stop - chunk_.start);
    bool compressed = chunk_.snappy && header.compressed;
    require(compressed ? levels_size <= size : size == stored_size);
    target.reserve(size + kSlack);
    if (compressed) scratch.reserve(stored_size + kSlack);
    uint8_t* bytes = compressed ? scratch.data() : target.data();
    input_.read(bytes, chunk_.start, stored_size);
    chunk_.start += stored_size;
    View stored{bytes, bytes + stored_size};
    require(!header.crc || crc32(stored) == *header.crc);
    if (compressed) {
      std::memcpy(target.data(), stored.take(levels_size), levels_size);
      unsnap(stored, target.data() + levels_size, size - levels_size);
    }
    return {target.data(), target.data() + size};
  }

  Input input_;
  Chunk chunk_;
  Buffer page_, dictionary_;
  size_t page_rows_ = 0, dictionary_size_ = 0;
  bool in_dictionary_ = false;
  View plain_;
  Hybrid<uint8_t> levels_;
  Hybrid<T> indices_;
};

}  // namespace feedline::parquet
