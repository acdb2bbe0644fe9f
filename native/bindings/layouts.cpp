// The two copies that NumPy can only make in many small calls, each of which gives up the GIL.
#include <nanobind/stl/vector.h>

#include "python.hpp"
#include "shuffle.hpp"

using namespace feedline;

using Source = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig>;
using Target = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig>;
using Sizes = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;

static void interleave(Target target, const std::vector<Source>& columns, size_t width) {
  constexpr size_t kTileBytes = 16 << 10;
  size_t stride = width * columns.size(), rows = stride ? target.size() / stride : 0;
  for (const Source& column : columns)
    if (column.size() != rows * width) throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  for (size_t start = 0, count; start < rows; start += count) {
    count = std::min(rows - start, std::max<size_t>(kTileBytes / stride, 64));
    uint8_t* first = target.data() + start * stride;
    for (const Source& column : columns) {
      scatter(column.data() + start * width, count, width, [=](size_t row, size_t) { return first + row * stride; });
      first += width;
    }
  }
}

static void pad(Target target, Source values, Sizes edges, Source filler) {
  size_t rows = edges.size() - 1, stride = rows ? target.size() / rows : 0;
  if (!edges.size() || stride > filler.size()) throw nb::value_error("shapes disagree");
  for (size_t row = 0; row < rows && stride; ++row) {
    size_t start = edges(row), stop = edges(row + 1), size = stop - start;
    if (start > stop || stop > values.size() || size > stride) throw nb::value_error("shapes disagree");
    if (size) std::memcpy(target.data() + row * stride, values.data() + start, size);
    std::memcpy(target.data() + row * stride + size, filler.data(), stride - size);
  }
}

NB_MODULE(layouts, module) {
  start_module();
  module.def("interleave", interleave);
  module.def("pad", pad);
}
