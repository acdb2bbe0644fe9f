// The first byte chooses the options; the rest is a column chunk.
#include <vector>

#include "parquet/column.hpp"

using namespace feedline::parquet;

template <class T>
static void decode(const uint8_t* data, size_t size) {
  Column<T> column({-1, {data, data + size}}, {1, size, (data[0] & 1) != 0, (data[0] & 2) != 0});
  feedline::Buffer scratch;
  try {
    for (size_t rows : {3, 8, 29, 100, 1000}) {
      std::vector<T> values(rows);
      feedline::Buffer present;
      column.read(values.data(), rows, present, scratch);
    }
  } catch (const Declined&) {
  }
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size) data[0] & 4 ? decode<uint32_t>(data, size) : decode<uint64_t>(data, size);
  return 0;
}
