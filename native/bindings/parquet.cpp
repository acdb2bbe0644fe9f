#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <variant>

#include "parquet/column.hpp"
#include "python.hpp"

using namespace feedline;
using namespace feedline::parquet;

class NumberColumns {
 public:
  using Description = std::tuple<nb::object, uint64_t, uint64_t, bool, bool, size_t>;

  explicit NumberColumns(const std::vector<Description>& chunks) {
    for (const auto& [file, start, stop, snappy, optional, width] : chunks) {
      Input input;
      if (nb::isinstance<nb::int_>(file)) {
        input.descriptor = nb::cast<int>(file);
      } else {
        const Bytes& bytes = borrowed_.emplace_back(file);
        input.memory = {bytes.data(), bytes.data() + bytes.size()};
      }
      Chunk chunk{start, stop, snappy, optional};
      if (width == 4) columns_.emplace_back(Column<uint32_t>(input, chunk));
      else columns_.emplace_back(Column<uint64_t>(input, chunk));
    }
  }
  NumberColumns(const NumberColumns&) = delete;

  nb::object read(const std::vector<uintptr_t>& targets, size_t rows, bool last) {
    if (targets.size() != columns_.size()) throw nb::value_error("a target for each column is needed");
    std::vector<Buffer> present(columns_.size());
    try {
      nb::gil_scoped_release unlocked;
      Buffer scratch;
      for (size_t number = 0; number < columns_.size(); ++number) {
        std::visit([&](auto& column) { read_column(column, targets[number], rows, last, present[number], scratch); },
                   columns_[number]);
      }
    } catch (const Declined&) {
      return nb::none();
    }
    nb::list flags;
    for (Buffer& column : present) flags.append(column.size() ? to_python(std::move(column)) : nb::none());
    return flags;
  }

 private:
  template <class T>
  static void read_column(Column<T>& column, uintptr_t target, size_t rows, bool last, Buffer& present, Buffer& scratch) {
    column.read(reinterpret_cast<T*>(target), rows, present, scratch);
    require(!last || column.finished());
  }

  std::deque<Bytes> borrowed_;
  std::vector<std::variant<Column<uint32_t>, Column<uint64_t>>> columns_;
};

NB_MODULE(parquet, module) {
  start_module();
  nb::class_<NumberColumns>(module, "NumberColumns")
      .def(nb::init<const std::vector<NumberColumns::Description>&>())
      .def("read", &NumberColumns::read);
}
