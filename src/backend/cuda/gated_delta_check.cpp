// The self-test of Gated DeltaNet, on one key head and up to two value heads of the model's sizes.
#include "backend/cuda/check_data.h"
#include "backend/cuda/step_inputs.h"
#include "kernels/reference/gated_delta.h"

namespace quire::cuda {
namespace {

using namespace checks;

class DeltaCheck {
 public:
  static constexpr int kTokens = 36;  // More than the scan has in shared memory at once.
  static constexpr int kHeldTokens = 2;
  static constexpr int kSlots = 2;

  DeltaCheck(const KernelCheck& test, const GatedDeltaShape& shape)
      : test_(&test),
        layout_{shape, kHeldTokens},
        weights_{random_floats(shape.conv_taps * shape.conv_columns(), 6, kFloat32, 1),
                 Floats(shape.value_heads, -2), random_floats(shape.value_heads, 7, kFloat32, 1),
                 random_floats(shape.value_dim, 8, kFloat32, 1), 1e-6f},
        qkvz_(random_floats(kTokens * shape.qkvz_columns(), 9, test.program.dtype, 2)),
        ba_(random_floats(kTokens * 2 * shape.value_heads, 10, kFloat32, 2)),
        slots_(test, kFloat32, kSlots, static_cast<int>(layout_.slot_bytes() / sizeof(float))) {}

  Floats wanted() const { return reference::gated_delta(layout_.shape, weights_, qkvz_, ba_); }

  Floats run(const std::vector<SequenceSlice>& slices, const std::vector<StateSlice>& states) const {
    const GatedDeltaShape& shape = layout_.shape;
    const int rows = slices.back().first_row + slices.back().tokens;
    const int gates = 2 * shape.value_heads;
    Floats qkvz;
    Floats ba;
    for (const SequenceSlice& slice : slices) {
      for (int position = slice.first_position; position < slice.context(); ++position) {
        std::ranges::copy(rows_of(qkvz_, shape.qkvz_columns(), position), std::back_inserter(qkvz));
        std::ranges::copy(rows_of(ba_, gates, position), std::back_inserter(ba));
        ba.resize(ba.size() + padded(gates) - gates);
      }
    }
    std::vector<DeviceMemory> uploads;
    const auto upload = [&](const Floats& values) {
      return as<float>(uploads.emplace_back(upload_floats(values, kPurpose, test_->stream)));
    };
    const DeviceWeight in = upload_rows(*test_, qkvz, shape.qkvz_columns());
    const Result out(*test_, test_->program.dtype, rows, shape.out_columns());
    const Result scratch(*test_, kFloat32, rows + kSlots * kHeldTokens, layout_.token_floats());
    StepInputs inputs({}, {.max_step_rows = rows, .max_step_slices = kSlots}, {}, {},
                      StepInputs::Extras::kStates);
    inputs.pack({.tokens = std::vector<std::int32_t>(rows), .slices = slices, .states = states}, 0);
    inputs.send(test_->stream);
    const DeltaOperands operands{.layout = layout_,
                                 .type = test_->program.dtype,
                                 .slots = slots_.data<std::byte>(),
                                 .slot_stride = layout_.slot_bytes(),
                                 .qkvz = in.memory.get(),
                                 .ba = upload(ba),
                                 .out = out.data(),
                                 .conv = upload(weights_.conv),
                                 .a_log = upload(weights_.a_log),
                                 .dt_bias = upload(weights_.dt_bias),
                                 .norm = upload(weights_.norm),
                                 .epsilon = weights_.epsilon,
                                 .scratch = scratch.data<float>()};
    check(gated_delta(operands, inputs.arrays().delta, test_->stream), "launch it");
    return out.values();
  }

 private:
  const KernelCheck* test_;
  DeltaLayout layout_;
  reference::GatedDeltaWeights weights_;
  Floats qkvz_;
  Floats ba_;
  Result slots_;
};

void check_delta_heads(const KernelCheck& test, const GatedDeltaShape& shape) {
  const DeltaCheck delta(test, shape);
  const Floats prefill = delta.run({{0, DeltaCheck::kTokens}}, {{.saves = {{0, 10}, {1, 29}}}});
  const Floats wanted = delta.wanted();
  // The result is rounded to 8 bits or more.
  require_close(prefill, wanted,
                0.01f * std::abs(std::ranges::max(wanted, {}, [](float x) { return std::abs(x); })));

  // Two decodes save in place. One does so after its token, and one before it, after a replay.
  const int columns = shape.out_columns();
  for (int step = 0; step < 2; ++step) {
    const int first = 10 + step;
    const int second = 30 + step;
    const Floats decodes = delta.run({{0, 1, first}, {1, 1, second}},
                                     {{{0, first}, {{0, first + 1}}}, {{1, second - 1}, {{1, second}}}});
    require_equal(rows_of(decodes, columns, 0), rows_of(prefill, columns, first),
                  "between prefill and decode");
    require_equal(rows_of(decodes, columns, 1), rows_of(prefill, columns, second), "after a replay");
  }
}

}  // namespace

void check_gated_delta(const KernelCheck& test) {
  std::vector<GatedDeltaShape> checked;
  for (const op::GatedDelta& layer : test.program.ops_of<op::GatedDelta>()) {
    GatedDeltaShape shape = layer.shape;
    shape.value_heads = std::min(shape.group(), 2);
    shape.key_heads = 1;
    if (std::ranges::count(checked, shape) == 0) check_delta_heads(test, checked.emplace_back(shape));
  }
}

}  // namespace quire::cuda
