// A seeded mutation loop around one fuzz target, for compilers that lack libFuzzer.
//
//     target RUNS SEED FAILURE_FILE [INPUT...]
//
// Each input is run as it is, then RUNS mutations of them. An input that kills the target is saved as FAILURE_FILE.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// Every finding ends in SIGABRT, so one handler sees them all. A short input has no honest need of a huge allocation.
extern "C" const char* __asan_default_options() { return "abort_on_error=1:max_allocation_size_mb=1024"; }
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1:print_stacktrace=1"; }

namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxInputSize = 64 << 10;
constexpr unsigned kSecondsPerInput = 10;

// Lengths and numbers at which decoders go wrong: as fixed-width integers, as varints and as text.
constexpr std::string_view kEdges[] = {
    "\x00"sv, "\x01"sv, "\x7f"sv, "\x80"sv, "\xff"sv, "\n"sv, "\""sv, "-"sv,
    "\x00\x00\x00\x00"sv, "\xff\xff\xff\x7f"sv, "\x00\x00\x00\x80"sv, "\xff\xff\xff\xff"sv,
    "\xff\xff\xff\xff\xff\xff\xff\x7f"sv, "\xff\xff\xff\xff\xff\xff\xff\xff"sv,
    "\xfe\xff\xff\xff\x0f"sv, "\xff\xff\xff\xff\x07"sv, "\x80\x80\x80\x80\x80\x80\x80\x80\x40"sv,
    "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"sv, "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"sv,
    "2147483648"sv, "9223372036854775808"sv, "1e999"sv,
};

class Mutator {
 public:
  Mutator(const std::vector<std::string>& inputs, uint64_t seed) : inputs_(inputs), random_(seed) {}

  std::string next() {
    std::string input = inputs_[below(inputs_.size())];
    for (size_t edits = size_t{1} << below(4); edits; --edits) edit(input);
    input.resize(std::min(input.size(), kMaxInputSize));
    return input;
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }

  void edit(std::string& input) {
    if (input.empty()) input.push_back('\0');
    const size_t at = below(input.size()), length = 1 + below(size_t{1} << below(8));
    const std::string_view edge = kEdges[below(std::size(kEdges))];
    const std::string& other = inputs_[below(inputs_.size())];
    switch (below(10)) {
      case 0: input[at] = static_cast<char>(input[at] ^ (1 << below(8))); break;
      case 1: input[at] = static_cast<char>(below(256)); break;
      case 2: input[at] = static_cast<char>(input[at] + below(9) - 4); break;
      case 3: input[at] = input[below(input.size())]; break;
      case 4: input.replace(at, edge.size(), edge); break;
      case 5: input.replace(at, below(2), edge); break;
      case 6: input.erase(at, length); break;
      case 7: input.insert(at, other, below(other.size() + 1), length); break;
      case 8: {
        const std::string piece = input.substr(at, length);
        for (size_t copies = size_t{1} << below(9); copies; --copies) input.insert(at, piece);
        break;
      }
      default: input.resize(at);
    }
  }

  const std::vector<std::string>& inputs_;
  std::mt19937_64 random_;
};

const char* failure_path;
const std::string* running;

void save_and_exit(int signal) {
  if (running) {
    const int file = open(failure_path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (write(file, running->data(), running->size()) >= 0) {
      dprintf(STDERR_FILENO, "%s; the input is in %s\n", signal == SIGALRM ? "Timed out" : "Failed", failure_path);
    }
  }
  _exit(1);
}

void run(const std::string& input) {
  // A copy of exactly this size, so that AddressSanitizer sees a read one byte past its end.
  const auto exact = std::make_unique<uint8_t[]>(input.size());
  std::memcpy(exact.get(), input.data(), input.size());
  running = &input;
  alarm(kSecondsPerInput);
  LLVMFuzzerTestOneInput(exact.get(), input.size());
  alarm(0);
  running = nullptr;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) {
    std::fprintf(stderr, "Usage: %s RUNS SEED FAILURE_FILE [INPUT...]\n", arguments[0]);
    return 2;
  }
  failure_path = arguments[3];
  std::signal(SIGABRT, save_and_exit);
  std::signal(SIGALRM, save_and_exit);

  std::vector<std::string> inputs;
  for (int index = 4; index < count; ++index) {
    std::ifstream file(arguments[index], std::ios::binary);
    if (!file) {
      std::fprintf(stderr, "Cannot read %s\n", arguments[index]);
      return 2;
    }
    inputs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  if (inputs.empty()) inputs.emplace_back();
  for (const std::string& input : inputs) run(input);

  Mutator mutator(inputs, std::stoull(arguments[2]));
  for (uint64_t runs = std::stoull(arguments[1]); runs; --runs) run(mutator.next());
}
