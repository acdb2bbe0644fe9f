// A page's header, in Thrift's compact protocol. Field numbers are those of parquet.thrift.
#pragma once

#include <optional>

#include "input.hpp"

namespace feedline::parquet {

enum PageType { kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3 };
enum Encoding { kPlain = 0, kPlainDictionary = 2, kRle = 3, kRleDictionary = 8 };

struct PageHeader {
  int32_t type = -1, size = -1, stored_size = -1, values = -1, encoding = -1, level_encoding = kRle;
  int32_t levels_size = 0, repetitions_size = 0;  // version 2 keeps its levels apart, uncompressed
  bool compressed = true;
  std::optional<uint32_t> crc;
};

class HeaderReader {
 public:
  explicit HeaderReader(View& bytes) : bytes_(bytes) {}

  PageHeader read() {
    fields(0, [&](int id, int type) {
      if (type == kStruct && (id == 5 || id == 7 || id == 8)) return details(id), true;
      if (type == kInt32 && id == 4) return header_.crc = static_cast<uint32_t>(integer()), true;
      return store(type, id == 1 ? &header_.type : id == 2 ? &header_.size : id == 3 ? &header_.stored_size : nullptr);
    });
    require(header_.size >= 0 && header_.stored_size >= 0 && header_.values >= 0 && header_.levels_size >= 0);
    return header_;
  }

 private:
  enum Type { kTrue = 1, kFalse = 2, kInt32 = 5, kInt64 = 6, kBinary = 8, kStruct = 12 };

  void details(int kind) {
    fields(1, [&](int id, int type) {
      if (id == 1) return store(type, &header_.values);
      if (id == (kind == 8 ? 4 : 2)) return store(type, &header_.encoding);
      if (kind == 5 && id == 3) return store(type, &header_.level_encoding);
      if (kind == 8 && id == 7) header_.compressed = type == kTrue;
      return kind == 8 && store(type, id == 5 ? &header_.levels_size : id == 6 ? &header_.repetitions_size : nullptr);
    });
  }

  // Calls `wanted(id, type)` for each field of a struct, and passes over those for which it gives false.
  template <class Wanted>
  void fields(int depth, Wanted wanted) {
    require(depth < 4);
    int id = 0;
    while (uint8_t head = bytes_.byte()) {
      id = head >> 4 ? id + (head >> 4) : static_cast<int16_t>(integer());
      if (!wanted(id, head & 15)) skip(head & 15, depth);
    }
  }

  void skip(int type, int depth) {
    if (type == kInt32 || type == kInt64) bytes_.varint();
    else if (type == kBinary) bytes_.take(bytes_.varint());
    else if (type == kStruct) fields(depth + 1, unwanted);
    else require(type == kTrue || type == kFalse);
  }

  static bool unwanted(int, int) { return false; }

  bool store(int type, int32_t* field) {
    if (!field || type != kInt32) return false;
    return *field = integer(), true;
  }

  int32_t integer() {
    uint64_t zigzag = bytes_.varint();
    require(zigzag >> 32 == 0);
    return static_cast<int32_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
  }

  View& bytes_;
  PageHeader header_;
};

}  // namespace feedline::parquet
