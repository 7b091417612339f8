#include "backend/cuda/fp8_inputs.h"

#include "kernels/cuda/gemm_fp8.h"

namespace quire::cuda {

Fp8Inputs::Fp8Inputs(const Program& program, Fp8Arithmetic arithmetic, int most_rows) {
  if (arithmetic == Fp8Arithmetic::kNone) return;
  const auto in_fp8 = [&](const Op& op) {
    const auto* linear = std::get_if<op::Linear>(&op);
    return linear && suits_fp8(program.weights[linear->matrix].scheme) ? linear : nullptr;
  };
  int most_inputs = program.lm_head() ? program.values[program.lm_head()->in].columns : 0;
  for (const Op& op : program.ops) {
    const op::Linear* gemm = in_fp8(op);
    if (!gemm) continue;
    const int inputs = program.values[gemm->in].columns;
    most_inputs = std::max(most_inputs, inputs);
    const Op& before = *(&op - 1);  // Some op has made its input.
    if (const auto* norm = std::get_if<op::Norm>(&before);
        norm && norm->out == gemm->in && inputs % kBrickInputs == 0) {
      fused_.insert({norm, gemm});
    } else if (const op::Linear* other = in_fp8(before); other && other->in == gemm->in) {
      fused_.insert(gemm);
    }
  }
  memory_ = allocate_device(most_rows * Fp8Rows::most_row_bytes(most_inputs),
                            "activations (see --max-num-batched-tokens)");
}

void Fp8Inputs::prepare(GemmOperands& gemm, const op::Linear* op, Queue queue) const {
  if (gemm.fp8 == Fp8Arithmetic::kNone) return;
  if (!fused_.contains(op))
    check(round_to_fp8(gemm.type, gemm.in, gemm.rows, gemm.inputs, memory_.get(), queue), "round to FP8");
  gemm.in = memory_.get();
}

}  // namespace quire::cuda
