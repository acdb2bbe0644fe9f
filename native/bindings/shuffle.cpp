#include "shuffle.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "python.hpp"
#include "strips.hpp"

using namespace feedline;

using Places = nb::ndarray<uint32_t, nb::ndim<1>, nb::c_contig>;
using Vector = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig>;
using Matrix = nb::ndarray<const uint64_t, nb::ndim<2>, nb::c_contig>;

// These three keep the GIL: they take less time than winning it back from a busy thread would.
static void permute_rows(Places places, uint64_t seed) {
  permute(places.data(), static_cast<uint32_t>(places.size()), seed);
}

static void deal_rows(Places chosen, uint32_t buckets, uint64_t seed) {
  deal(chosen.data(), static_cast<uint32_t>(chosen.size()), buckets, seed);
}

static std::vector<uint32_t> sort_rows(Places chosen, Places places, uint32_t buckets) {
  if (chosen.size() != places.size()) throw nb::value_error("shapes disagree");
  return sort_by_bucket(chosen.data(), places.data(), static_cast<uint32_t>(places.size()), buckets);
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

static std::vector<Strip> strips_of(const Vector& widths) { return plan_strips(widths.data(), widths.size()); }

static std::vector<size_t> strip_widths(Vector widths) {
  std::vector<size_t> found;
  for (const Strip& strip : strips_of(widths)) found.push_back(strip.width);
  return found;
}

static std::vector<uint8_t*> columns_of(const Strip& strip, const uint64_t* addresses) {
  std::vector<uint8_t*> columns;
  for (size_t column : strip.columns) columns.push_back(at<uint8_t>(addresses[column]));
  return columns;
}

static void distribute(Matrix origins, Matrix sources, Vector lengths, Vector widths, Places chosen, Places places) {
  std::vector<Strip> strips = strips_of(widths);
  check_rows(lengths, sources, places, widths.size());
  if (origins.shape(0) != strips.size() || chosen.size() != places.size()) throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  for (size_t number = 0; number < strips.size(); ++number) {
    const Strip& strip = strips[number];
    for (size_t run = 0, done = 0; run < lengths.size(); done += lengths(run++)) {
      const uint64_t* origin = &origins(number, 0);
      const uint32_t *bucket = chosen.data() + done, *place = places.data() + done;
      auto target = [=](size_t row, size_t size) { return at<uint8_t>(origin[bucket[row]] + place[row] * size); };
      std::vector<uint8_t*> columns = columns_of(strip, &sources(run, 0));
      if (strip.woven() && widths(strip.columns[0]) == 4) weave<uint32_t>(columns, lengths(run), target);
      else if (strip.woven()) weave<uint64_t>(columns, lengths(run), target);
      else if (strip.width % kLine == 0) scatter_lines(columns[0], lengths(run), strip.width, target);
      else scatter(columns[0], lengths(run), strip.width, target);
    }
  }
  publish_lines();
}

static void scatter_columns(Vector targets, Matrix sources, Vector lengths, Vector widths, Places places,
                            bool in_strips) {
  std::vector<Strip> strips = in_strips ? strips_of(widths) : std::vector<Strip>();
  for (size_t column = 0; !in_strips && column < widths.size(); ++column) strips.push_back({widths(column), {column}});
  check_rows(lengths, sources, places, strips.size());
  if (targets.size() != widths.size()) throw nb::value_error("shapes disagree");
  nb::gil_scoped_release unlocked;
  // Random writes to cold memory take over twice as long as a copy into the cache and random reads from there.
  size_t rows = places.size();
  std::vector<uint32_t> order(rows);
  for (uint32_t row = 0; row < order.size(); ++row) order[places(row)] = row;
  Buffer cached;
  for (size_t number = 0; number < strips.size(); ++number) {
    const Strip& strip = strips[number];
    std::vector<uint8_t*> columns = columns_of(strip, targets.data());
    size_t width = widths(strip.columns[0]);
    bool staged = width == 4 || width == 8;
    if (staged) cached.reserve(rows * strip.width);
    for (size_t run = 0, done = 0; run < lengths.size(); done += lengths(run++)) {
      const auto* source = at<const uint8_t>(sources(run, number));
      auto target = [start = columns[0], place = places.data() + done](size_t row, size_t size) {
        return start + place[row] * size;
      };
      if (staged) std::memcpy(cached.data() + done * strip.width, source, lengths(run) * strip.width);
      else if (width % kLine == 0) scatter_lines(source, lengths(run), width, target);
      else scatter(source, lengths(run), width, target);
    }
    auto finish = [&](auto* values) {
      using T = std::remove_pointer_t<decltype(values)>;
      if (strip.woven()) unweave<T>(columns, cached.data(), order.data(), rows);
      else gather(reinterpret_cast<T*>(columns[0]), values, order.data(), rows);
    };
    if (staged) width == 4 ? finish(cached.data<uint32_t>()) : finish(cached.data<uint64_t>());
  }
  publish_lines();
}

// One column of strings or lists, in runs. It holds addresses, which the caller keeps valid.
template <class Offset>
class Lists {
 public:
  Lists(Matrix sources, Vector lengths, size_t width) : width_(width) {
    if (sources.shape(0) != lengths.size() || sources.shape(1) != 2) throw nb::value_error("shapes disagree");
    for (size_t run = 0; run < lengths.size(); rows_ += lengths(run++))
      runs_.push_back({at<const Offset>(sources(run, 0)), at<const uint8_t>(sources(run, 1)), lengths(run)});
  }

  size_t total() const {
    size_t values = 0;
    for (auto& run : runs_) values += run.offsets[run.rows] - run.offsets[0];
    return values;
  }

  std::vector<uint64_t> totals(Places chosen, size_t buckets) const {
    std::vector<uint64_t> values(buckets);
    measure_ragged(values.data(), runs_, each_row(chosen));
    return values;
  }

  void distribute(const std::vector<std::pair<uint64_t, uint64_t>>& targets, Places chosen) const {
    std::vector<Offset*> offsets;
    std::vector<uint8_t*> values;
    for (auto [first, second] : targets) offsets.push_back(at<Offset>(first)), values.push_back(at<uint8_t>(second));
    const uint32_t* buckets = each_row(chosen);
    nb::gil_scoped_release unlocked;
    distribute_ragged(offsets, values, runs_, buckets, width_);
  }

  void scatter(uint64_t offsets, uint64_t values, Places places) const {
    const uint32_t* place = each_row(places);
    nb::gil_scoped_release unlocked;
    scatter_ragged(at<Offset>(offsets), at<uint8_t>(values), runs_, place, rows_, width_);
  }

  static void bind(nb::module_& module, const char* name) {
    nb::class_<Lists>(module, name)
        .def(nb::init<Matrix, Vector, size_t>())
        .def("total", &Lists::total)
        .def("totals", &Lists::totals)
        .def("distribute", &Lists::distribute)
        .def("scatter", &Lists::scatter);
  }

 private:
  const uint32_t* each_row(const Places& numbers) const {
    if (numbers.size() != rows_) throw nb::value_error("shapes disagree");
    return numbers.data();
  }

  std::vector<Ragged<Offset>> runs_;
  size_t width_, rows_ = 0;
};

NB_MODULE(shuffle, module) {
  start_module();
  module.def("permute", permute_rows);
  module.def("deal", deal_rows);
  module.def("sort_by_bucket", sort_rows);
  module.def("strip_widths", strip_widths);
  module.def("distribute", distribute);
  module.def("scatter", scatter_columns);
  Lists<int32_t>::bind(module, "Lists");
  Lists<int64_t>::bind(module, "LargeLists");
}
