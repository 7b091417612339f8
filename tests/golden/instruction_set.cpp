// A library to preload into the program, which makes its CPU kernels run with the Highway target that
// INSTRUCTION_SET names. If this CPU lacks that target, the program exits with status 77.
#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

[[gnu::constructor]] void force_instruction_set() {
  const char* name = std::getenv("INSTRUCTION_SET");
  if (!name) return;
  for (std::int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    if (std::string_view(name) == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  std::_Exit(77);
}

}  // namespace
