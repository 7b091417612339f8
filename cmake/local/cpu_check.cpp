// Linked into a program that has kernels for one instruction set. A message is better than SIGILL.
#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>

namespace {

[[gnu::constructor]] void refuse_another_cpu() {
  if (hwy::SupportedTargets() & HWY_STATIC_TARGET) return;
  std::fprintf(stderr, "quire: this build is for CPUs with %s; tools/run builds one for this machine\n",
               hwy::TargetName(HWY_STATIC_TARGET));
  std::_Exit(1);
}

}  // namespace
