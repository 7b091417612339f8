// The integer GEMM: inputs are rounded to bytes in short runs, each with its own scale, and meet a quantized
// strip in a dot instruction. A run's sum is exact, and the runs are added in depth order, so a row gets the
// same bits alone and among others.
#if defined(QUIRE_CPU_INTEGER_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_INTEGER_DOT_INL_H
#undef QUIRE_CPU_INTEGER_DOT_INL_H
#else
#define QUIRE_CPU_INTEGER_DOT_INL_H
#endif

#include <utility>

// Each is empty where the other applies.
#include "kernels/cpu/pair_dot-inl.h"
#include "kernels/cpu/quad_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

template <std::size_t... Indexes>
constexpr auto list_integer_kernels(std::index_sequence<Indexes...> /*indexes*/) {
  return std::array{kIntegerKernels<Unpacking(kEncodings[Indexes])>...};
}

inline const IntegerKernels& integer_kernels(const PackedMatrix& matrix) {
  static constexpr auto kKernels = list_integer_kernels(std::make_index_sequence<kEncodings.size()>());
  return kKernels[matrix.quantized->encoding_index];
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
