#include "recordio.hpp"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [length, records] = recordio::frame(data, size, true);
  if (length != size || recordio::frame(data, size, false).first > size) std::abort();
  for (const bool image_header : {false, true}) {
    const recordio::Columns out = recordio::Decoder({image_header, true, true, 1 << 10}).decode(data, size);
    if (out.rows + out.skipped != records || out.data.size() > size) std::abort();
  }
  return 0;
}
