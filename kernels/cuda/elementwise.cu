#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/row_grid.cuh"

namespace quire::cuda {
namespace {

template <typename T>
__global__ void add_rows(float* sums, const float* update, const float* factor, int stride, T* copy) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (pack_index() * 4 >= stride) return;
  const std::int64_t at = block_row() * stride + pack_index() * 4;
  auto sum = Pack<float, 4>::load(sums + at);
  const auto added = update ? Pack<float, 4>::load(update + at) : Pack<float, 4>{};
  Pack<T, 4> rounded;
  for (int i = 0; i < 4; ++i) {
    sum.set(i, (sum[i] + added[i]) * (factor ? *factor : 1));
    rounded.set(i, sum[i]);
  }
  sum.store(sums + at);
  if (copy) rounded.store(copy + at);
}

template <typename From, typename T>
__global__ void activate_packs(const Activation activation, const From* gate_and_up, int stride, T* out) {
  const int column = pack_index() * kRowUnit;
  if (column >= stride) return;
  const From* in = gate_and_up + block_row() * 2 * stride + column;
  const auto gate = Pack<From, kRowUnit>::load(in);
  const auto up = Pack<From, kRowUnit>::load(in + stride);
  Pack<T, kRowUnit> gated;
  for (int i = 0; i < kRowUnit; ++i) gated.set(i, activate(activation, gate[i], up[i]));
  gated.store(out + block_row() * stride + column);
}

// A thread takes one element, as the gated columns may start anywhere.
template <typename T, typename Gated>
__global__ void gate_rows(GateFunction function, const Activation activation, T* gates, int columns,
                          const Gated* gated, int gated_stride) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (pack_index() >= columns) return;
  T& gate = gates[block_row() * padded(columns) + pack_index()];
  const auto value = static_cast<float>(gated[block_row() * gated_stride + pack_index()]);
  gate = static_cast<T>(function == GateFunction::kSigmoid ? times_sigmoid(value, gate)
                                                           : activate(activation, gate, value));
}

template <typename T>
__global__ void scale_rows(T* qkv, int stride, const QueryScale scale, const RowPlace* places) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int periods = places[block_row()].position / scale.period;
  if (periods <= 0 || pack_index() >= scale.columns) return;
  T& query = qkv[block_row() * stride + pack_index()];
  query = static_cast<T>(static_cast<float>(query) * (1 + scale.growth * logf(1 + periods)));
}

// Adding 0 * logit keeps a row that is not finite broken.
__global__ void cap_rows(float* logits, int stride, float cap) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (pack_index() * 4 >= stride) return;
  float* const at = logits + block_row() * stride + pack_index() * 4;
  auto four = Pack<float, 4>::load(at);
  for (int i = 0; i < 4; ++i) four.set(i, fmaf(0, four[i], cap * tanhf(four[i] / cap)));
  four.store(at);
}

}  // namespace

cudaError_t add_and_scale(float* sum, const float* update, const float* factor, int rows, int columns,
                          ElementType type, void* copy, Queue queue) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(add_rows<T>, pack_grid(rows, padded(columns) / 4, queue), sum, update, factor,
                  padded(columns), static_cast<T*>(copy));
  });
}

cudaError_t activate_rows(const Activation& activation, ElementType in_type, const void* gate_and_up,
                          int rows, int columns, ElementType type, void* out, cudaStream_t stream) {
  return with_any_type(in_type, [&]<typename From>(From) {
    return with_half_type(type, [&]<typename T>(T) {
      return launch(activate_packs<From, T>, pack_grid(rows, ceil_div(columns, kRowUnit), stream), activation,
                    static_cast<const From*>(gate_and_up), padded(columns), static_cast<T*>(out));
    });
  });
}

cudaError_t apply_gate(GateFunction function, ElementType type, void* gate, int rows, int columns,
                       const GatedColumns& gated, Queue queue) {
  return with_half_type(type, [&]<typename T>(T) {
    const auto run = [&]<typename Gated>(Gated) {
      return launch(gate_rows<T, Gated>, pack_grid(rows, columns, queue), function,
                    function == GateFunction::kGelu ? kGeGlu : Activation{}, static_cast<T*>(gate), columns,
                    static_cast<const Gated*>(gated.values) + gated.first, padded(gated.columns));
    };
    return gated.type == ElementType::kFloat32 ? run(float{}) : run(T{});
  });
}

cudaError_t scale_queries(ElementType type, void* qkv, int rows, int columns, const QueryScale& scale,
                          const RowPlace* places, Queue queue) {
  return with_half_type(type, [&]<typename T>(T) {
    return launch(scale_rows<T>, pack_grid(rows, scale.columns, queue), static_cast<T*>(qkv), padded(columns),
                  scale, places);
  });
}

cudaError_t soft_cap(float* logits, int rows, int columns, float cap, Queue queue) {
  return launch(cap_rows, pack_grid(rows, padded(columns) / 4, queue), logits, padded(columns), cap);
}

}  // namespace quire::cuda
