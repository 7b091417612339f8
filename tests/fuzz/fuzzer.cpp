// What libFuzzer calls. QUIRE_FUZZ_TARGET names the target, and QUIRE_FUZZ_WORDS a file of JSON strings.
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <fstream>

#include "tests/fuzz/harness.h"
#include "tests/fuzz/mutations.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

namespace quire::fuzz {
namespace {

const Target* target = nullptr;
std::vector<std::string> words;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  spdlog::set_level(spdlog::level::off);
  const char* name = std::getenv("QUIRE_FUZZ_TARGET");
  check(name && Target::named().contains(name), "QUIRE_FUZZ_TARGET names a target");
  target = &Target::named().at(name);
  if (const char* path = std::getenv("QUIRE_FUZZ_WORDS")) {
    std::ifstream file(path);
    for (std::string word; std::getline(file, word);) words.push_back(word);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  target->run({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (target->syntax == Syntax::kOther || words.empty() || random() % 8 == 0) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  const auto mutate = target->syntax == Syntax::kJson ? mutate_json : mutate_jinja;
  return mutate({data, size}, words, random).copy(data, capacity);
}

}  // namespace quire::fuzz
