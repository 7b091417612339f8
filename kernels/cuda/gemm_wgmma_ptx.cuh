// What the GEMM needs of sm_90a beyond ptx_sm90.cuh: clusters, multicast, and wgmma from shared memory alone.
#pragma once

#include <algorithm>

#include "kernels/cuda/ptx_sm90.cuh"

namespace quire::cuda {

// Like __syncthreads for a cluster. It also shows new mbarriers to the other blocks.
__device__ inline void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive;\nbarrier.cluster.wait;" ::
                   : "memory");
}

// At the barrier with this address in block `rank` of the cluster.
__device__ inline void arrive_in_block(std::uint32_t barrier, int rank) {
  asm volatile(
      "{\n.reg .b32 far;\nmapa.shared::cluster.u32 far, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [far];\n}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// From this address in the same way.
__device__ inline Pack<float, 4> load_from_block(std::uint32_t from, int rank) {
  Pack<float, 4> four;
  asm volatile(
      "{\n.reg .b32 far;\nmapa.shared::cluster.u32 far, %4, %5;\nld.shared::cluster.v4.f32 {%0, %1, %2, %3}, "
      "[far];\n}"
      : "=f"(four.elements[0]), "=f"(four.elements[1]), "=f"(four.elements[2]), "=f"(four.elements[3])
      : "r"(from), "r"(rank)
      : "memory");
  return four;
}

// How many blocks the GPU runs at once, if it has `room` for so many alone. `cluster` is a launch of one.
template <typename Kernel>
cudaError_t count_resident_blocks(Kernel* kernel, const LaunchShape& cluster, int room, int& blocks) {
  blocks = room;
  if (cluster.cluster_blocks == 1) return cudaSuccess;
  const LaunchConfig one(kernel, cluster);
  if (one.status != cudaSuccess) return one.status;
  int clusters = 0;
  const cudaError_t status = cudaOccupancyMaxActiveClusters(&clusters, kernel, &one.config);
  blocks = std::min(clusters, room / cluster.cluster_blocks) * cluster.cluster_blocks;
  return status;
}

// How long L2 keeps what a copy reads. The values are those that createpolicy gives.
enum class Eviction : std::uint64_t { kNormal = 0x1000000000000000, kFirst = 0x12F0000000000000 };

// As copy_box. Unless `blocks` is 0, the box goes to the same address and barrier in each block of that mask.
__device__ inline void share_box(std::uint32_t to, const CUtensorMap& map, const int (&corner)[4],
                                 std::uint32_t barrier, std::uint16_t blocks, Eviction eviction) {
  const auto policy = static_cast<std::uint64_t>(eviction);
  if (blocks == 0) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
        "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(barrier), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(to),
        "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(barrier), "h"(blocks),
        "l"(policy)
        : "memory");
  }
}

// As copy_bytes.
__device__ inline void copy_bytes(std::uint32_t to, const void* from, int bytes, std::uint32_t barrier,
                                  Eviction eviction) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "l"(static_cast<std::uint64_t>(eviction))
      : "memory");
}

// The widths that ptx_sm90.cuh does not spell out.
// clang-format off
#define QUIRE_SUMS_48 QUIRE_SUMS_32, QUIRE_BLOCK(4), QUIRE_BLOCK(5)
#define QUIRE_SUMS_112 QUIRE_SUMS_96, QUIRE_BLOCK(12), QUIRE_BLOCK(13)
#define QUIRE_SUMS_192 QUIRE_SUMS_128, QUIRE_BLOCKS(16), QUIRE_BLOCKS(20)
#define QUIRE_SUMS_224 QUIRE_SUMS_192, QUIRE_BLOCKS(24)
#define QUIRE_SUMS_256 QUIRE_SUMS_224, QUIRE_BLOCKS(28)
#define QUIRE_NAMES_48 QUIRE_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define QUIRE_NAMES_112 QUIRE_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define QUIRE_NAMES_192 QUIRE_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
                                        ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define QUIRE_NAMES_224 QUIRE_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define QUIRE_NAMES_256 QUIRE_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define QUIRE_GEMM_LINK_OF(type, columns, inputs)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type     \
               " {" QUIRE_NAMES_##columns "}, " inputs ", 1, 1, 1, 0, 0;"                \
               : QUIRE_SUMS_##columns : "l"(a), "l"(b) : "memory")
#define QUIRE_GEMM_LINK(columns, inputs)                                                                           \
  if constexpr (kBlocks * 8 == (columns) && std::is_same_v<T, __half>) QUIRE_GEMM_LINK_OF("f16", columns, inputs); \
  if constexpr (kBlocks * 8 == (columns) && !std::is_same_v<T, __half>) QUIRE_GEMM_LINK_OF("bf16", columns, inputs)
#define QUIRE_E4M3_LINK(columns, adds, inputs)                                                              \
  if constexpr (kBlocks * 8 == (columns))                                                                   \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds ", 0;\nwgmma.mma_async.sync.aligned.m64n"   \
                 #columns "k32.f32.e4m3.e4m3 {" QUIRE_NAMES_##columns "}, " inputs ", adds, 1, 1;\n}"       \
                 : QUIRE_SUMS_##columns : "l"(a), "l"(b), "r"(int{is_added}) : "memory")
// clang-format on

// Starts c (64 x 8 kBlocks) += a (64 x 16) * transpose(b), for two described matrices. c is as in
// multiply_async.
template <typename T, int kBlocks>
__device__ void multiply_add_async(float (&c)[kBlocks][4], std::uint64_t a, std::uint64_t b) {
  QUIRE_GEMM_LINK(32, "%16, %17");
  QUIRE_GEMM_LINK(48, "%24, %25");
  QUIRE_GEMM_LINK(64, "%32, %33");
  QUIRE_GEMM_LINK(96, "%48, %49");
  QUIRE_GEMM_LINK(112, "%56, %57");
  QUIRE_GEMM_LINK(128, "%64, %65");
  QUIRE_GEMM_LINK(192, "%96, %97");
  QUIRE_GEMM_LINK(224, "%112, %113");
  QUIRE_GEMM_LINK(256, "%128, %129");
}

// The same for 32 inputs of E4M3. Unless `is_added`, the product replaces c.
template <int kBlocks>
__device__ void multiply_e4m3_async(float (&c)[kBlocks][4], std::uint64_t a, std::uint64_t b, bool is_added) {
  QUIRE_E4M3_LINK(32, "%18", "%16, %17");
  QUIRE_E4M3_LINK(64, "%34", "%32, %33");
  QUIRE_E4M3_LINK(96, "%50", "%48, %49");
  QUIRE_E4M3_LINK(128, "%66", "%64, %65");
}

}  // namespace quire::cuda
