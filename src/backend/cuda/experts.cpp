#include "backend/cuda/experts.h"

#include "kernels/cuda/gemm_fp8.h"

namespace quire::cuda {

ExpertsOperands shape_of_experts(const Program& program, const op::Experts& op, int rows, Fp8Arithmetic fp8) {
  const WeightDecl& gate_up = program.weights[op.gate_up];
  const WeightDecl& down = program.weights[op.down];
  return {.type = program.dtype,
          .routing = op.routing,
          .activation = op.activation,
          .rows = rows,
          .hidden = gate_up.inputs.count,
          .width = down.inputs.count,
          .gate_up = {.scheme = gate_up.scheme, .fp8 = arithmetic_for(gate_up.scheme, fp8)},
          .down = {.scheme = down.scheme, .fp8 = arithmetic_for(down.scheme, fp8)}};
}

ExpertsOperands with_weights(ExpertsOperands shape, const op::Experts& op,
                             std::span<const DeviceWeight> weights) {
  const auto floats = [&](std::optional<WeightId> id) {
    return id ? as<float>(weights[*id].memory) : nullptr;
  };
  shape.gate_up.weights = weights[op.gate_up].memory.get();
  shape.gate_up.bias = floats(op.gate_up_bias);
  shape.down.weights = weights[op.down].memory.get();
  shape.down.bias = floats(op.down_bias);
  shape.scales = floats(op.scales);
  return shape;
}

DeviceCounter::DeviceCounter(cudaStream_t stream)
    : stream_(stream), memory_(allocate_device(sizeof(std::uint64_t), "the profile")) {
  clear();
}

std::int64_t DeviceCounter::take() {
  std::int64_t sum = 0;
  check(cudaMemcpyAsync(&sum, address(), sizeof sum, cudaMemcpyDeviceToHost, stream_), "fetch a count");
  check(cudaStreamSynchronize(stream_), "fetch a count");
  clear();
  return sum;
}

void DeviceCounter::clear() {
  check(cudaMemsetAsync(address(), 0, sizeof(std::uint64_t), stream_), "clear a count");
}

}  // namespace quire::cuda
