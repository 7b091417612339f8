// Runs each target on its seeds. Each must be read to its end, or it would not lead the fuzzer far.
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "base/files.h"
#include "tests/fuzz/harness.h"

int main(int, char** arguments) {  // NOLINT(bugprone-exception-escape): that is how a finding shows.
  using namespace quire;
  spdlog::set_level(spdlog::level::off);
  for (const auto& folder : std::filesystem::directory_iterator(arguments[1])) {
    const fuzz::Target& target = fuzz::Target::named().at(folder.path().filename().string());
    for (const std::filesystem::path& seed : std::filesystem::directory_iterator(folder)) {
      fmt::print(stderr, "{}\n", seed.string());
      fuzz::check(target.run(read_file(seed)), "it is read");
    }
  }
}
