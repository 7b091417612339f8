#include "attention/error.h"
#include "attention/gpu.h"

namespace quire::attention::gpu {
namespace {

[[noreturn]] void unsupported() {
  throw Error(QUIRE_UNSUPPORTED, "this build of Quire has no CUDA: build it where nvcc 13 is installed");
}

}  // namespace

std::size_t workspace_bytes(const Operation&) { unsupported(); }
void run(const Operation&, const Tensors&, std::byte*, const quire_context&) { unsupported(); }
std::int32_t read_status_word(const quire_context&) { unsupported(); }
std::shared_ptr<void> allocate_zeroed(std::size_t, void*) { unsupported(); }

}  // namespace quire::attention::gpu
