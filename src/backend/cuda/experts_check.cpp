// The self-test of a model's experts. It keeps their routing, schemes and tiles, but makes them small: the
// GEMM's own check covers long sums.
#include "backend/cuda/check_data.h"
#include "backend/cuda/experts.h"
#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/reference/experts.h"

namespace quire::cuda {
namespace {

using namespace checks;

// Only the experts of the last row have weights. The others' stay zero.
class ExpertsCheck {
 public:
  static constexpr int kRows = 130;    // A shared expert ends inside a second tile of any height.
  static constexpr int kHidden = 320;  // More than wgmma's ring of stages holds.
  static constexpr int kWidth = 64;

  ExpertsCheck(const KernelCheck& test, const op::Experts& op)
      : test_(&test),
        model_(shape_of_experts(test.program, op, 0, test.fp8)),
        mixture_{kHidden, op.routing, op.activation,
                 std::vector<reference::Expert>(op.routing.all_experts())},
        in_(random_floats(kRows * kHidden, 6, model_.type, 1)),
        scores_(random_floats(kRows * op.routing.score_columns(), 7, kFloat32, 2)),
        gate_up_(allocate(WeightDecl::Kind::kGated, 2 * kWidth, kHidden, model_.gate_up.scheme)),
        down_(allocate(WeightDecl::Kind::kMatrix, kHidden, kWidth, model_.down.scheme)) {
    WeightUploader uploader = uploader_for(test, kWidth, kHidden);
    const auto fill = [&](const DeviceWeight& weight, int expert) {
      const Tensor whole = random_matrix(weight.scheme, model_.type, weight.rows, weight.columns,
                                         8 + 2 * expert + weight.gated);
      const int half = weight.rows / 2;
      uploader.write_matrix(std::array{quire::rows_of(whole, 0, half), quire::rows_of(whole, half, half)},
                            weight, expert);
      return floats_of(whole);
    };
    for (const reference::ChosenExpert& choice : reference::choose_experts(mixture_, last_scores())) {
      mixture_.experts[choice.expert] = {fill(gate_up_, choice.expert), fill(down_, choice.expert)};
    }
  }

  // With the portable tiles that the model would get for so many rows.
  ExpertsPlan plan(int rows) const {
    ExpertsOperands step = model_;
    step.rows = rows;
    return plan_experts(step, test_->device.multiprocessors, test_->device.max_shared_bytes,
                        /*allows_wgmma=*/false);
  }

  // Of the last `rows` rows.
  Floats run(ExpertsPlan plan, int rows) const {
    const int columns = model_.routing.score_columns();
    Floats scores(rows * padded(columns));
    for (int row = 0; row < rows; ++row) {
      std::ranges::copy(rows_of(scores_, columns, kRows - rows + row), &scores[row * padded(columns)]);
    }
    const DeviceMemory scores_on_device = upload_floats(scores, kPurpose, test_->stream);
    const DeviceWeight in = upload_rows(*test_, rows_of(in_, kHidden, kRows - rows, rows), kHidden);
    const Result out(*test_, kFloat32, rows, kHidden);
    ExpertsOperands operands = model_;
    operands.rows = plan.pass_rows = rows;
    operands.hidden = kHidden;
    operands.width = kWidth;
    operands.gate_up.weights = gate_up_.memory.get();
    operands.down.weights = down_.memory.get();
    operands.in = in.memory.get();
    operands.scores = as<float>(scores_on_device);
    operands.out = out.data<float>();
    const DeviceMemory scratch = allocate_device(scratch_bytes(operands), kPurpose);
    operands.scratch = scratch.get();
    check(mix_experts(operands, plan, test_->stream), "launch it");
    return out.values();
  }

  Floats reference_for_last_row() const {
    return reference::mix_experts(mixture_, rows_of(in_, kHidden, kRows - 1), last_scores(), [&](Floats row) {
      for (float& x : row) x = round_to(model_.type, x);
      const int inputs = static_cast<int>(row.size());
      const ExpertMatrices& matrices = inputs == kHidden ? model_.gate_up : model_.down;
      return matrices.fp8 == Fp8Arithmetic::kNone ? row : reference::round_to_fp8(row, inputs);
    });
  }

 private:
  DeviceWeight allocate(WeightDecl::Kind kind, int outputs, int inputs,
                        const std::optional<Scheme>& scheme) const {
    return allocate_weight({.kind = kind,
                            .outputs = {{0, outputs}},
                            .inputs = {0, inputs},
                            .type = model_.type,
                            .experts = model_.routing.all_experts(),
                            .scheme = scheme},
                           test_->stream);
  }

  std::span<const float> last_scores() const {
    return std::span(scores_).last(model_.routing.score_columns());
  }

  const KernelCheck* test_;
  ExpertsOperands model_;
  reference::Mixture mixture_;
  Floats in_;
  Floats scores_;
  DeviceWeight gate_up_;
  DeviceWeight down_;
};

// One op for each routing and pair of schemes.
std::vector<op::Experts> kinds_of_experts(const Program& program) {
  const auto kind_of = [&](const op::Experts& op) {
    return std::tuple(op.routing, program.weights[op.gate_up].scheme, program.weights[op.down].scheme);
  };
  std::vector<op::Experts> kinds;
  for (const op::Experts& op : program.ops_of<op::Experts>()) {
    if (std::ranges::count(kinds, kind_of(op), kind_of) == 0) kinds.push_back(op);
  }
  return kinds;
}

}  // namespace

void check_experts(const KernelCheck& test) {
  for (const op::Experts& op : kinds_of_experts(test.program)) {
    const ExpertsCheck experts(test, op);
    const Floats alone = experts.run(experts.plan(1), 1);
    const Floats wanted = experts.reference_for_last_row();
    // The size of the results depends on the schemes and the routing. The least difference in a sum can move
    // an activation to the next value of its type: in E4M3, by up to an eighth.
    const float largest = std::max(std::ranges::max(wanted), -std::ranges::min(wanted));
    require_close(alone, wanted, largest / (test.fp8 == Fp8Arithmetic::kNone ? 50 : 8));
    const int rows = std::min(test.options.max_step_rows, +ExpertsCheck::kRows);
    const Floats batch = experts.run(experts.plan(test.options.max_step_rows), rows);
    require_equal(alone, rows_of(batch, ExpertsCheck::kHidden, rows - 1), "between batch sizes");
  }
}

void check_wgmma_experts(const KernelCheck& test) {
  for (const op::Experts& op : kinds_of_experts(test.program)) {
    const ExpertsCheck experts(test, op);
    const ExpertsPlan wgmma{
        .group_rows = kGroupedWgmmaTile.rows, .wgmma = true, .multiprocessors = test.device.multiprocessors};
    require_equal(experts.run(wgmma, ExpertsCheck::kRows),
                  experts.run(experts.plan(ExpertsCheck::kRows), ExpertsCheck::kRows),
                  "from the portable kernel's");
  }
}

}  // namespace quire::cuda
