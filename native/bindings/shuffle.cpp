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

static std::vector<uint32_t> deal_rows(Places chosen, Places places, uint32_t buckets, uint64_t seed) {
  if (!buckets || chosen.size() != places.size()) throw nb::value_error("shapes disagree");
  return deal(chosen.data(), places.data(), static_cast<uint32_t>(places.size()), buckets, seed);
}

static void check_rows(const Vector& lengths, const Matrix& sources, const Places& places, size_t columns) {
  size_t rows = 0;
  for (size_t run = 0; run < lengths.size(); ++run) rows += lengths(run);
  if (sources.shape(0) != lengths.size() || sources.shape(1) != columns || rows != places.size())
    throw nb::value_error("shapes disagree");
}

template <class T>
static T* at(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

static void scatter_columns(Vector targets, Matrix sources, Vector lengths, Vector widths, Places places, bool random) {
  size_t columns = widths.size(), rows = places.size();
  check_rows(lengths, sources, places, columns);
  if (targets.size() != columns) throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  // Random writes to cold memory take over twice as long as a copy into the cache and random reads from there.
  std::vector<uint32_t> order(random ? rows : 0);
  for (uint32_t row = 0; row < order.size(); ++row) order[places(row)] = row;
  Buffer cached;
  cached.reserve(order.size() * sizeof(uint64_t));
  for (size_t column = 0; column < columns; ++column) {
    size_t width = widths(column);
    bool staged = random && (width == 4 || width == 8);
    for (size_t run = 0, done = 0; run < lengths.size(); done += lengths(run++)) {
      const auto* source = at<const uint8_t>(sources(run, column));
      auto target = [start = at<uint8_t>(targets(column)), place = places.data() + done](size_t row, size_t size) {
        return start + place[row] * size;
      };
      if (staged) std::memcpy(cached.data() + done * width, source, lengths(run) * width);
      else scatter(source, lengths(run), width, target);
    }
    if (staged && width == 4) gather(at<uint32_t>(targets(column)), cached.data<uint32_t>(), order.data(), rows);
    if (staged && width == 8) gather(at<uint64_t>(targets(column)), cached.data<uint64_t>(), order.data(), rows);
  }
}

static void distribute(Matrix origins, Matrix sources, Vector lengths, Vector widths, Places chosen, Places places) {
  check_rows(lengths, sources, places, widths.size());
  if (origins.shape(0) != widths.size() || chosen.size() != places.size()) throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  for (size_t column = 0; column < widths.size(); ++column) {
    for (size_t run = 0, done = 0; run < lengths.size(); done += lengths(run++)) {
      const uint64_t* origin = &origins(column, 0);
      const uint32_t *bucket = chosen.data() + done, *place = places.data() + done;
      scatter(at<const uint8_t>(sources(run, column)), lengths(run), widths(column),
              [=](size_t row, size_t size) { return at<uint8_t>(origin[bucket[row]] + place[row] * size); });
    }
  }
}

template <class Offset>
static void scatter_lists(uint64_t offsets, uint64_t values, Matrix sources, Vector lengths, size_t width, Places places) {
  check_rows(lengths, sources, places, 2);
  std::vector<Ragged<Offset>> runs;
  for (size_t run = 0; run < lengths.size(); ++run)
    runs.push_back({at<const Offset>(sources(run, 0)), at<const uint8_t>(sources(run, 1)), lengths(run)});
  nb::gil_scoped_release unlocked;
  scatter_ragged(at<Offset>(offsets), at<uint8_t>(values), runs, places.data(), places.size(), width);
}

NB_MODULE(shuffle, module) {
  nb::set_leak_warnings(false);
  module.def("permute", permute_rows);
  module.def("deal", deal_rows);
  module.def("distribute", distribute);
  module.def("scatter", scatter_columns);
  module.def("scatter_lists", scatter_lists<int32_t>);
  module.def("scatter_large_lists", scatter_lists<int64_t>);
}
