// The sm80 instructions that CUDA C++ has no function for. Shared memory is named by 32-bit address.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/common.cuh"

namespace quire::cuda {

// Starts to copy `bytes` (0 to 16), and fills the rest of the 16 with zeros. Bypasses L1.
__device__ inline void copy_async(std::uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

// All 16 bytes or none, without a branch.
__device__ inline void copy_async_if(bool wanted, std::uint32_t to, const void* from) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p cp.async.cg.shared.global [%0], [%1], 16;\n}" ::"r"(to),
      "l"(from), "r"(int{wanted})
      : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's groups of copies, except the newest kPending.
template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// The same for 0, 1 or 2 groups.
__device__ inline void wait_for_copies_but(int pending) {
  wait_for_copies<2>();
  if (pending == 2) return;
  wait_for_copies<1>();
  if (pending == 0) wait_for_copies<0>();
}

// Four 8 x 8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline void load_matrices(std::uint32_t (&to)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// Two of them. The addresses of lanes 16 to 31 are not used.
__device__ inline void load_matrices(std::uint32_t (&to)[2], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1])
               : "r"(row)
               : "memory");
}

__device__ inline void load_matrices_transposed(std::uint32_t (&to)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// c (16 x 8) += a (16 x 16) * b (16 x 8). With g = lane / 4 and t = lane % 4 * 2, a lane holds
//   a[0], a[1]  columns t, t + 1 of rows g and g + 8        b0  rows t, t + 1 of column g
//   a[2], a[3]  columns t + 8, t + 9 of the same rows       b1  rows t + 8, t + 9 of column g
//   c[0], c[1]  columns t, t + 1 of row g                   c[2], c[3]  the same of row g + 8
template <typename T>
__device__ void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm text differs.
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

// Two neighbouring elements of T in one register, each rounded to nearest.
template <typename T>
__device__ std::uint32_t round_pair(float first, float second) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm text differs.
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

// a - b, for two neighbouring elements of T in each. Before sm90, bfloat16 has only the fused form.
template <typename T>
__device__ std::uint32_t subtract_pair(std::uint32_t a, std::uint32_t b) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(pair) : "r"(a), "r"(b), "r"(0xBF80BF80));
  }
  return pair;
}

// a * b + c, in the same way. Subnormal elements count.
template <typename T>
__device__ std::uint32_t multiply_add_pair(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm text differs.
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

// One element of a pair, twice. The instruction that uses it does that for free.
__device__ inline std::uint32_t repeat_half(std::uint32_t pair, int half) {
  const auto halves = reinterpret_cast<const __half2&>(pair);
  const __half2 both = half == 0 ? __low2half2(halves) : __high2half2(halves);
  return reinterpret_cast<const std::uint32_t&>(both);
}

// Each of the low four nibbles of `selectors` picks one of the eight bytes. Unlike in __byte_perm, a nibble's
// top bit fills the byte with its sign.
__device__ inline std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high,
                                              std::uint32_t selectors) {
  std::uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

// (word & mask) ^ flip in one instruction. The compiler takes two when both are constants.
__device__ inline std::uint32_t mask_and_flip(std::uint32_t word, std::uint32_t mask, std::uint32_t flip) {
  std::uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(bits) : "r"(word), "r"(mask), "r"(flip));
  return bits;
}

// One instruction. Exactly 1 at 0, and exactly 0 at minus infinity.
__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

}  // namespace quire::cuda
