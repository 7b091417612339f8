// Kernels in which no element depends on another. Pointers, types and padding are as in layers.h.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/activation.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/queue.h"
#include "kernels/element.h"

namespace quire::cuda {

// sum = (sum + update) * *factor; copy = sum, rounded to `type`. All but `sum` may be null.
[[nodiscard]] cudaError_t add_and_scale(float* sum, const float* update, const float* factor, int rows,
                                        int columns, ElementType type, void* copy, Queue queue);

// From gate_and_up [row][gate | up][padded(columns)], whose type may be float32 too.
[[nodiscard]] cudaError_t activate_rows(const Activation& activation, ElementType in_type,
                                        const void* gate_and_up, int rows, int columns, ElementType type,
                                        void* out, cudaStream_t stream);

// Those from `first` on, in rows of `columns` elements. `type` may be float32 too.
struct GatedColumns {
  ElementType type = ElementType::kFloat32;
  const void* values = nullptr;
  int columns = 0;
  int first = 0;
};

// gate = function(gate) * gated.
[[nodiscard]] cudaError_t apply_gate(GateFunction function, ElementType type, void* gate, int rows,
                                     int columns, const GatedColumns& gated, Queue queue);

// A row's first `columns` are multiplied by 1 + growth * ln(1 + floor(its position / period)).
struct QueryScale {
  int columns = 0;
  float growth = 0;
  int period = 1;
};

[[nodiscard]] cudaError_t scale_queries(ElementType type, void* qkv, int rows, int columns,
                                        const QueryScale& scale, const RowPlace* places, Queue queue);

// logit = cap * tanh(logit / cap).
[[nodiscard]] cudaError_t soft_cap(float* logits, int rows, int columns, float cap, Queue queue);

}  // namespace quire::cuda
