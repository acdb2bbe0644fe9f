// Puts one feature's values into its column, or says why they do not fit.
#pragma once

#include "tfrecord/column.hpp"
#include "tfrecord/example.hpp"
#include "tfrecord/tensor.hpp"

namespace feedline::tfrecord {

// A sound feature that its column cannot hold. It is never skipped.
struct DoesNotFit : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a column is, and which features it takes.
struct Layout {
  std::string key;
  Type type;
  std::vector<int64_t> dims;
  bool context, sequence;           // where the key is looked for
  bool values, tensor, tensor_list; // plain values; one serialized tensor; one for each entry of a dimension
  bool converts;                    // whether numbers of another type are taken, where none changes
};

class FeatureReader {
 public:
  const Layout& layout;
  Column column;
  uint64_t padding = 0;  // elements made up for nulls and repeated values, which no input byte pays for

  FeatureReader(const Layout& layout, const Options& options)
      : layout(layout), column(layout.type, layout.dims), options_(options),
        scalar_(layout.values && layout.dims.empty() ? layout.type : kNull) {}

  // The commonest features, one float or one small integer, are matched whole. Reads up to 8 bytes before the message.
  bool add_scalar(Span message) {
    size_t size = message.size();
    if (scalar_ == kFloat32 && size == 8 && load<uint32_t>(message.begin) == 0x040a0612) {
      column.values.push(load<uint32_t>(message.begin + 4));
      return true;
    }
    if (scalar_ != kInt64 || size - 5 >= 8) return false;
    constexpr uint64_t kMore = 0x8080808080808080;
    size_t length = size - 4, unused = 64 - 8 * length;
    uint64_t word = load<uint64_t>(message.end - 8) >> unused;
    if (load<uint32_t>(message.begin) != 0x000a021a + length * 0x01000100) return false;
    if ((word & kMore) != kMore >> 8 >> unused) return false;
    // Lengths vary from row to row, so the 7-bit groups are joined without a branch.
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    column.values.push((word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4);
    return true;
  }

  // Adds a row from a Feature or, if `sequence`, a FeatureList.
  void add(Span message, bool sequence, size_t row) {
    row_start_ = padding;
    if (!sequence) return add_feature(Feature(message), 0, row);
    int64_t steps = 0;
    for (Span rest = message; !rest.empty(); ++steps) take_field(rest);
    add_shape(0, &steps, 1);
    size_t index = column.children(row);
    each_step(message, [&](const Feature& step) { add_feature(step, 1, index++); });
  }

 private:
  void add_feature(const Feature& feature, size_t depth, size_t index) {
    if (feature.count == 0) {
      bool is_list = depth < layout.dims.size() && layout.dims[depth] == kVaries;
      if (is_list && (feature.kind != kNoKind || depth)) return column.add_lengths(depth, 1, 0);
      return pad(column.add_null(depth, index));
    }
    if (feature.kind == kBytesList && (layout.tensor || layout.tensor_list)) return add_tensors(feature, depth);
    Type stored = feature.kind == kBytesList ? kBinary : feature.kind == kFloatList ? kFloat32 : kInt64;
    if (!layout.values) throw DoesNotFit(std::string("it holds ") + kTypes[stored].name + " values, not tensors");
    check_type(stored);
    add_flat_shape(depth, feature.count);
    feature.each([&](Span run) {
      if (stored == kBinary) return add_bytes(run);
      if (stored == kFloat32) return add_numbers(run, stored);
      if (layout.type == kInt64) return add_varints(run, column.values);
      scratch_.truncate(0);
      add_varints(run, scratch_);
      add_numbers({scratch_.data(), scratch_.data() + scratch_.size()}, stored);
    });
  }

  static void add_varints(Span run, Buffer& out) {
    while (!run.empty()) out.push(run.take_varint());
  }

  // Lays plain values out over the dimensions from `depth` on, of which one may vary.
  void add_flat_shape(size_t depth, size_t count) {
    shape_.assign(layout.dims.begin() + static_cast<ptrdiff_t>(depth), layout.dims.end());
    int64_t fixed = 1, varying = 0, total = static_cast<int64_t>(count);
    for (int64_t length : shape_) length == kVaries ? ++varying : fixed *= length;
    if (varying > 1 || (varying ? fixed == 0 || total % fixed : total != fixed)) {
      throw DoesNotFit("it holds a list of " + std::to_string(count) + (count == 1 ? " value" : " values"));
    }
    if (varying) std::replace(shape_.begin(), shape_.end(), kVaries, total / fixed);
    add_shape(depth, shape_.data(), shape_.size());
  }

  void add_shape(size_t depth, const int64_t* shape, size_t rank) {
    uint64_t count = 1;
    for (size_t i = 0; i < rank; count *= static_cast<uint64_t>(shape[i++])) {
      int64_t expected = layout.dims[depth + i];
      if (expected == kVaries) column.add_lengths(depth + i, count, static_cast<uint64_t>(shape[i]));
      else if (count && expected != shape[i]) wrong_shape(shape, rank);
    }
  }

  [[noreturn]] static void wrong_shape(const int64_t* shape, size_t rank) {
    std::string text;
    for (size_t i = 0; i < rank; ++i) text += (i ? ", " : "") + std::to_string(shape[i]);
    throw DoesNotFit("it has shape [" + text + "]");
  }

  void add_tensors(const Feature& feature, size_t depth) {
    bool first = true;
    feature.each([&](Span message) {
      if (!tensor_.parse(message)) throw DoesNotFit("it holds bytes that are not a serialized tensor");
      tensor_.check_limits(options_);
      size_t rank = tensor_.shape.size();
      if (std::exchange(first, false)) {
        int64_t count = static_cast<int64_t>(feature.count);
        if (layout.tensor_list && depth + rank + 1 == layout.dims.size()) add_shape(depth++, &count, 1);
        else if (count > 1) throw DoesNotFit("it holds " + std::to_string(count) + " tensors");
        else if (!layout.tensor) wrong_shape(tensor_.shape.data(), rank);
      }
      if (depth + rank != layout.dims.size()) wrong_shape(tensor_.shape.data(), rank);
      check_type(tensor_.dtype.type);
      pad(tensor_.cells - tensor_.stored);
      add_shape(depth, tensor_.shape.data(), rank);
      tensor_.dtype.type == kBinary ? add_string_elements() : add_number_elements();
    });
  }

  void add_string_elements() {
    Span last;
    tensor_.each_string([&](Span text) { add_bytes(last = text); });
    for (uint64_t i = tensor_.stored; i < tensor_.size; ++i) pad(last.size()), column.add_bytes(last);
  }

  void add_number_elements() {
    add_numbers(tensor_.numbers(scratch_), tensor_.dtype.type);
    size_t width = kTypes[layout.type].width, missing = (tensor_.size - tensor_.stored) * width;
    if (!missing) return;
    uint8_t* out = column.values.extend(missing);
    const uint8_t* last = tensor_.stored ? out - width * tensor_.dtype.parts : nullptr;
    for (size_t i = 0; i < missing; ++i) out[i] = last ? last[i] : 0;
  }

  void check_type(Type stored) const {
    bool numbers = layout.type >= kBool && stored >= kBool;
    if (numbers ? layout.converts || widened(stored) == layout.type : is_bytes(layout.type) && stored == kBinary) return;
    throw DoesNotFit(std::string("it holds ") + kTypes[stored].name + " values");
  }

  void add_numbers(Span numbers, Type stored) {
    if (convert(numbers, stored, column.values, layout.type)) return;
    throw DoesNotFit(std::string("one of its ") + kTypes[stored].name + " values would change");
  }

  void add_bytes(Span bytes) {
    if (layout.type == kString && !is_utf8(bytes)) throw DoesNotFit("it holds bytes that are not UTF-8");
    column.add_bytes(bytes);
  }

  void pad(uint64_t count) {
    padding += count;
    if (padding - row_start_ > options_.max_tensor_elements) {
      throw Malformed("a feature expands to more elements than max_tensor_elements");
    }
  }

  const Options& options_;
  const Type scalar_;
  uint64_t row_start_ = 0;
  Tensor tensor_;
  Buffer scratch_;
  std::vector<int64_t> shape_;
};

}  // namespace feedline::tfrecord
