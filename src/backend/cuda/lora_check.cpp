// The self-test of the adapters' kernels, which are the same for every shape.
#include "backend/cuda/check_data.h"
#include "kernels/cuda/lora.h"
#include "kernels/reference/lora.h"

namespace quire::cuda {
namespace {

using namespace checks;

// One adapter of a gate and up, which the last row and every other one before it have.
class LoraCheck {
 public:
  static constexpr int kRows = 19;      // Each kind of row has two groups.
  static constexpr int kInputs = 1040;  // Two splits.
  static constexpr int kWidth = 72;
  static constexpr int kRank = kLoraRankUnit;

  explicit LoraCheck(const KernelCheck& test)
      : test_(&test),
        type_(test.program.dtype),
        slot_{floats_of(random_matrix({}, type_, 2 * kRank, kInputs, 1)),
              floats_of(random_matrix({}, type_, 2 * kWidth, kRank, 2)),
              {kRank, kRank}},
        in_(random_floats(kRows * kInputs, 3, type_, 1)),
        out_(random_floats(kRows * 2 * kWidth, 4, kFloat32, 1)) {}

  // The last row's result in a step of the last `rows` rows.
  Floats run(int rows) const {
    std::vector<std::int32_t> row_slots(rows, kNoAdapter);
    for (int row = rows - 1; row >= 0; row -= 2) row_slots[row] = 0;
    std::vector<std::int32_t> words;
    LoraPlan plan = plan_lora(row_slots, std::nullopt, words);
    const DeviceMemory sent = upload_bytes(std::as_bytes(std::span(words)), kPurpose, test_->stream);
    plan.words = as<std::int32_t>(sent);

    const DeviceWeight a = upload_rows(*test_, slot_.a, kInputs);
    const DeviceWeight b = upload_rows(*test_, slot_.b, kRank);
    const DeviceMemory ranks = upload_floats(Floats(2, kRank), kPurpose, test_->stream);
    const DeviceWeight in = upload_rows(*test_, rows_of(in_, kInputs, kRows - rows, rows), kInputs);
    const DeviceMemory out =
        upload_floats(rows_of(out_, 2 * kWidth, kRows - rows, rows), kPurpose, test_->stream);
    const Result gated(*test_, type_, rows, kWidth);
    LoraOperands operands{.type = type_,
                          .out_type = kFloat32,
                          .inputs = kInputs,
                          .parts = 2,
                          .part_starts = {0, kWidth, 2 * kWidth},
                          .max_rank = kRank,
                          .a = a.memory.get(),
                          .b = b.memory.get(),
                          .ranks = as<float>(ranks),
                          .in = in.memory.get(),
                          .out = out.get(),
                          .gated = gated.data()};
    const DeviceMemory scratch = allocate_device(scratch_bytes(operands, rows), kPurpose);
    operands.scratch = as<float>(scratch);
    check(add_lora(operands, plan, test_->stream), "launch it");
    const Floats all = gated.values();
    return {all.end() - kWidth, all.end()};
  }

  Floats reference_for_last_row() const {
    const Floats sums =
        reference::add_lora({kInputs, {kWidth, kWidth}, kRank}, {&slot_, 1}, std::array{0},
                            rows_of(in_, kInputs, kRows - 1), rows_of(out_, 2 * kWidth, kRows - 1));
    return reference::activate(rows_of(sums, kWidth, 0), rows_of(sums, kWidth, 1));
  }

 private:
  const KernelCheck* test_;
  ElementType type_;
  reference::LoraSlot slot_;
  Floats in_;
  Floats out_;
};

}  // namespace

void check_lora(const KernelCheck& test) {
  if (test.program.ops_of<op::Lora>().empty()) return;
  const LoraCheck lora(test);
  const Floats alone = lora.run(1);
  const Floats wanted = lora.reference_for_last_row();
  require_close(alone, wanted, std::max(std::ranges::max(wanted), -std::ranges::min(wanted)) / 50);
  require_equal(alone, lora.run(LoraCheck::kRows), "between batch sizes");
}

}  // namespace quire::cuda
