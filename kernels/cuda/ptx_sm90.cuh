// The instructions that only sm_90a has: mbarriers, TMA and wgmma. Shared memory is named by 32-bit address.
#pragma once

#include <cuda.h>

#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpThreads;

// Each sets the registers of every thread in the warpgroup. Taking waits until others have given enough.
template <int kRegisters>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A named barrier opens once `threads` have waited at it or passed it. Number 0 is __syncthreads's.
__device__ inline void wait_at_named_barrier(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void pass_named_barrier(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// True in one lane of the warp. Unlike a test of the lane's number, it tells the compiler so, which then
// issues a TMA copy with no loop over the lanes.
__device__ inline bool is_elected() {
  int elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected != 0;
}

template <typename T>
__device__ std::uint32_t address_of(const T& in_shared_memory) {
  return __cvta_generic_to_shared(&in_shared_memory);
}

// TMA and wgmma see this thread's earlier stores to shared memory only after this.
__device__ inline void show_to_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier's phase ends when it has had its arrivals and all the bytes that they announced.
__device__ inline void init_barrier(std::uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  show_to_async_proxy();
}

__device__ inline void arrive(std::uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void arrive_expecting(std::uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits until the latest phase with this parity has ended. For a new barrier, parity 1 has.
__device__ inline void wait_for_phase(std::uint32_t barrier, std::uint32_t parity) {
  asm volatile(
      "{\n.reg .pred ended;\n"
      "again:\nmbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Starts to copy the box at `corner` by TMA. What lies outside the tensor becomes zero unread, and counts
// towards the barrier's bytes too.
__device__ inline void copy_box(std::uint32_t to, const CUtensorMap& map, const int (&corner)[4],
                                std::uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(barrier)
      : "memory");
}

// The same for a run of bytes. Its size and both addresses are multiples of 16.
__device__ inline void copy_bytes(std::uint32_t to, const void* from, int bytes, std::uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// Hints to L2, like prefetch_to_l2.
__device__ inline void prefetch_line(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

__device__ inline void prefetch_map_ahead(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// wgmma reads and writes its registers from start_products() to the wait that covers it. The compiler does
// not know that, so pin them before the first and after the second: no use of them moves across a pin.
template <int kBlocks>
__device__ void pin(float (&registers)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) asm volatile("" : "+f"(registers[i / 4][i % 4]));
}

template <int kBlocks>
__device__ void pin(std::uint32_t (&registers)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) asm volatile("" : "+r"(registers[i / 4][i % 4]));
}

__device__ inline void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for this warp's groups of products, except the newest kPending.
template <int kPending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Describes a matrix in shared memory to wgmma: panels that lie kPanelBytes apart, each of rows of kRowBytes
// (64 or 128) under TMA's swizzle of that width. A panel starts at a multiple of 8 rows' size. Adding
// bytes / 16 to a descriptor moves its start.
template <int kRowBytes, int kPanelBytes>
__device__ std::uint64_t describe_matrix(std::uint32_t start) {
  constexpr std::uint64_t kSwizzle = kRowBytes == 128 ? 1 : 2;
  constexpr std::uint64_t kEightRows = 8 * kRowBytes / 16;
  return kSwizzle << 62 | kEightRows << 32 | (kPanelBytes / 16 << 16 | start / 16 % (1 << 14));
}

// An asm statement must spell out each register. These do so for c, 32 columns at a time.
// clang-format off
#define QUIRE_BLOCK(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define QUIRE_BLOCKS(i) QUIRE_BLOCK(i), QUIRE_BLOCK((i) + 1), QUIRE_BLOCK((i) + 2), QUIRE_BLOCK((i) + 3)
#define QUIRE_SUMS_32 QUIRE_BLOCKS(0)
#define QUIRE_SUMS_64 QUIRE_SUMS_32, QUIRE_BLOCKS(4)
#define QUIRE_SUMS_96 QUIRE_SUMS_64, QUIRE_BLOCKS(8)
#define QUIRE_SUMS_128 QUIRE_SUMS_96, QUIRE_BLOCKS(12)
#define QUIRE_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define QUIRE_NAMES_64 QUIRE_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define QUIRE_NAMES_96 QUIRE_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define QUIRE_NAMES_128 QUIRE_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define QUIRE_WGMMA_OF(type, columns, inputs)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type                    \
               " {" QUIRE_NAMES_##columns "}, " inputs ";"                                              \
               : QUIRE_SUMS_##columns                                                                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds}), "n"(int{kByRows}) \
               : "memory")
#define QUIRE_WGMMA(columns, inputs)                                                                    \
  if constexpr (kBlocks * 8 == (columns) && std::is_same_v<T, __half>) QUIRE_WGMMA_OF("f16", columns, inputs); \
  if constexpr (kBlocks * 8 == (columns) && !std::is_same_v<T, __half>) QUIRE_WGMMA_OF("bf16", columns, inputs)
// clang-format on

// Starts c (64 x 8 kBlocks) = a (64 x 16) * b, added to c if kAdds. Warp w of the warpgroup holds rows
// 16 w to 16 w + 15 of a and c, laid out as in multiply_add. The described matrix is b if kByRows, or else
// its transpose.
template <typename T, bool kAdds, bool kByRows, int kBlocks>
__device__ void multiply_async(float (&c)[kBlocks][4], const std::uint32_t (&a)[4], std::uint64_t b) {
  static_assert(kBlocks % 4 == 0 && kBlocks <= 16);
  QUIRE_WGMMA(32, "{%16,%17,%18,%19}, %20, %21, 1, 1, %22");
  QUIRE_WGMMA(64, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38");
  QUIRE_WGMMA(96, "{%48,%49,%50,%51}, %52, %53, 1, 1, %54");
  QUIRE_WGMMA(128, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70");
}

}  // namespace quire::cuda
