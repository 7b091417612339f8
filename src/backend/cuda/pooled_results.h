// Takes a step's PooledRows to the host, without their padding.
#pragma once

#include <span>

#include "backend/cuda/device.h"
#include "base/error.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {

class PooledResults {
 public:
  PooledResults(int columns, int max_rows)
      : columns_(columns), max_rows_(max_rows), host_(allocate_pinned(max_rows * row_bytes())) {}

  // Queues the copy. The results of the step before are lost.
  void fetch(const float* padded_rows, int rows, cudaStream_t stream) {
    if (rows > max_rows_) fail("a step is larger than the CUDA backend was set up for");
    rows_ = rows;
    if (rows == 0) return;
    check(cudaMemcpy2DAsync(host_.get(), row_bytes(), padded_rows, padded(columns_) * sizeof(float),
                            row_bytes(), rows, cudaMemcpyDeviceToHost, stream),
          "fetch a step's results");
  }

  std::span<const float> values() const { return {as<float>(host_), std::size_t{1} * rows_ * columns_}; }

 private:
  std::int64_t row_bytes() const { return columns_ * sizeof(float); }

  int columns_;
  int max_rows_;
  int rows_ = 0;
  PinnedMemory host_;
};

}  // namespace quire::cuda
