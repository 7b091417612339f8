#include "backend/cuda/gemm_kernels.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/sha256.h"
#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/cuda/quantized_wgmma.h"

namespace quire::cuda {
namespace {

// So many of each family are timed: about a thousand candidates for a model. A wgmma tile comes in three
// kinds of cluster, so its share covers three or four sizes.
constexpr int kPortableCandidates = 3;
constexpr int kWgmmaCandidates = 10;
constexpr int kFp8Candidates = 7;
constexpr int kBlasCandidates = 4;

GemmKernel wgmma_kernel(const WgmmaTile& tile, int blocks) {
  return {GemmKernel::Family::kWgmma,
          fmt::format("wgmma {}x{} in {} stages and clusters of {}x{}", tile.rows, tile.outputs, tile.stages,
                      tile.cluster_down, tile.cluster_across),
          [tile, blocks](const GemmOperands& operands, Queue queue) {
            check(multiply_by_wgmma(operands, tile, blocks, queue), "multiply");
          }};
}

GemmKernel wgmma_kernel(const QuantizedWgmmaTile& tile, int blocks) {
  return {GemmKernel::Family::kWgmma,
          fmt::format("wgmma of {} rows in {} KiB and clusters of {}", tile.rows, tile.shared_bytes >> 10,
                      tile.cluster_blocks()),
          [tile, blocks](const GemmOperands& operands, Queue queue) {
            check(multiply_by_wgmma(operands, tile, blocks, queue), "multiply");
          }};
}

// One of half the height would do as well.
bool is_too_tall(int tile_rows, const GemmOperands& operands) {
  return tile_rows >= 2 * std::max(operands.rows, 8);
}

template <typename Tile>
std::vector<GemmKernel> cheapest(std::vector<Tile> tiles, const GemmOperands& operands,
                                 const DeviceInfo& device, int most) {
  std::erase_if(tiles, [&](const Tile& tile) { return is_too_tall(tile.rows, operands); });
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    return estimated_cost(tile, operands.rows, operands.outputs, device.multiprocessors);
  });
  std::vector<GemmKernel> kernels;
  for (const Tile& tile : tiles) {
    if (std::ssize(kernels) == most) break;
    int blocks = 0;  // A share of a GPU may have no room for a cluster.
    check(count_resident_blocks(tile, device.multiprocessors, blocks), "count a GEMM's blocks");
    if (blocks > 0) kernels.push_back(wgmma_kernel(tile, blocks));
  }
  return kernels;
}

GemmKernel portable_kernel(int tile) {
  return {GemmKernel::Family::kPortable,
          fmt::format("mma {}x{}", kGemmTiles[tile].rows, kGemmTiles[tile].outputs),
          [tile](const GemmOperands& operands, Queue queue) {
            check(multiply(operands, tile, queue), "multiply");
          }};
}

std::vector<GemmKernel> fp8_kernels(const GemmOperands& operands, const DeviceInfo& device) {
  const std::span<const Fp8Tile> all = fp8_tiles(operands.fp8);
  std::vector<Fp8Tile> tiles(all.begin(), all.end());
  std::erase_if(tiles, [&](const Fp8Tile& tile) { return is_too_tall(tile.rows, operands); });
  std::ranges::stable_sort(
      tiles, {}, [&](const Fp8Tile& tile) { return estimated_cost(tile, operands, device.multiprocessors); });
  std::vector<GemmKernel> kernels{untuned_kernel(operands, device)};
  for (const Fp8Tile& tile : tiles) {
    if (std::ssize(kernels) == kFp8Candidates) break;
    int blocks = 0;
    check(count_resident_blocks(tile, device.multiprocessors, blocks), "count a GEMM's blocks");
    GemmKernel kernel = fp8_kernel(tile, blocks);
    if (blocks > 0 && kernel.name != kernels.front().name) kernels.push_back(std::move(kernel));
  }
  return kernels;
}

}  // namespace

GemmKernel fp8_kernel(const Fp8Tile& tile, int blocks) {
  return {GemmKernel::Family::kFp8,
          fmt::format("FP8 {}x{} in {} stages and clusters of {}x{}", tile.rows, tile.outputs, tile.stages,
                      tile.cluster_down, tile.cluster_across),
          [tile, blocks](const GemmOperands& operands, Queue queue) {
            check(multiply_fp8(operands, tile, blocks, queue), "multiply");
          }};
}

GemmKernel untuned_kernel(const GemmOperands& operands, const DeviceInfo& device) {
  if (operands.fp8 != Fp8Arithmetic::kNone)
    return fp8_kernel(choose_fp8_tile(operands, device.multiprocessors), device.multiprocessors);
  return portable_kernel(choose_gemm_tile(operands.scheme, operands.rows, operands.outputs,
                                          device.multiprocessors, device.max_shared_bytes));
}

std::vector<GemmKernel> wgmma_kernels(const GemmOperands& operands, const DeviceInfo& device, int most) {
  if (operands.scheme) return cheapest(quantized_wgmma_tiles(*operands.scheme), operands, device, most);
  if (!wgmma_takes(operands.inputs)) return {};
  return cheapest(wgmma_tiles(), operands, device, most);
}

std::vector<GemmKernel> GemmCandidates::own(const GemmOperands& operands) const {
  if (operands.fp8 != Fp8Arithmetic::kNone) return fp8_kernels(operands, device_);
  std::vector<int> tiles;
  for (int tile = 0; tile < std::ssize(kGemmTiles); ++tile) {
    if (kGemmTiles[tile].serves(operands.scheme, device_.max_shared_bytes)) tiles.push_back(tile);
  }
  std::ranges::stable_sort(tiles, {}, [&](int tile) {
    return estimated_cost(kGemmTiles[tile], operands.rows, operands.outputs, device_.multiprocessors);
  });

  std::vector<GemmKernel> kernels;
  if (with_wgmma_) kernels = wgmma_kernels(operands, device_, kWgmmaCandidates);
  kernels.insert(kernels.begin(), portable_kernel(tiles.front()));
  for (const int tile : std::span(tiles).subspan(1, kPortableCandidates - 1))
    kernels.push_back(portable_kernel(tile));
  return kernels;
}

std::vector<GemmKernel> GemmCandidates::of_cublaslt(const GemmOperands& operands) {
  if (!scratch_ || operands.scheme || operands.has_epilogue()) return {};
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  try {
    // SwiGLU must see the sums before they are rounded, as it does in our kernels.
    if (!blas_) blas_.emplace(Blas::Memory{.gate_and_up = *scratch_, .gate_type = ElementType::kFloat32});
    algorithms = blas_->algorithms(operands, kBlasCandidates);
  } catch (const std::runtime_error& error) {
    spdlog::warn("Not trying cuBLASLt: {}", error.what());
    scratch_.reset();
  }
  std::vector<GemmKernel> kernels;
  for (const cublasLtMatmulAlgo_t& algorithm : algorithms) {
    const Digest digest = Sha256().add(std::as_bytes(std::span(algorithm.data))).finish();
    kernels.push_back({GemmKernel::Family::kCublasLt, "cuBLASLt " + short_hex(digest),
                       [this, algorithm](const GemmOperands& any, Queue queue) {
                         blas_->multiply(any, algorithm, queue.stream);
                       }});
  }
  return kernels;
}

}  // namespace quire::cuda
