#include "shuffle.hpp"

#include <nanobind/stl/vector.h>

#include "python.hpp"

using namespace feedline;

using Places = nb::ndarray<uint32_t, nb::ndim<1>, nb::c_contig>;
using Vector = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig>;
using Matrix = nb::ndarray<const uint64_t, nb::ndim<2>, nb::c_contig>;

// These two keep the GIL: they take less time than winning it back from a busy thread would.
static void permute_rows(Places places, uint64_t seed) {
  permute(places.data(), static_cast<uint32_t>(places.size()), seed);
}

static std::vector<uint32_t> deal_rows(Places places, uint32_t buckets, uint64_t seed) {
  if (!buckets) throw nb::value_error("no buckets");
  return deal(places.data(), static_cast<uint32_t>(places.size()), buckets, seed);
}

static void scatter_columns(Vector targets, Matrix sources, Vector lengths, Vector widths, Places places) {
  size_t columns = widths.size(), rows = 0;
  for (size_t run = 0; run < lengths.size(); ++run) rows += lengths(run);
  if (targets.size() != columns || sources.shape(0) != lengths.size() || sources.shape(1) != columns ||
      rows != places.size())
    throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  for (size_t column = 0; column < columns; ++column) {
    const uint32_t* next = places.data();
    for (size_t run = 0; run < lengths.size(); next += lengths(run++))
      scatter(reinterpret_cast<uint8_t*>(targets(column)), reinterpret_cast<const uint8_t*>(sources(run, column)), next,
              lengths(run), widths(column));
  }
}

NB_MODULE(shuffle, module) {
  nb::set_leak_warnings(false);
  module.def("permute", permute_rows);
  module.def("deal", deal_rows);
  module.def("scatter", scatter_columns);
}
