#include "engine/speculation_plan.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "backend/folds.h"
#include "base/error.h"
#include "engine/model_options.h"

namespace quire {
namespace {

constexpr int kDefaultDrafts = 8;

// See StepCosts. A GPU has some hundred operations for each byte that it can read.
constexpr int kCudaFreeRows = 100;

// A draft model's step is priced by the weights that it reads, within these shares of the target's. Even a
// tiny one has its kernels to launch, and one too large to pay is still tried, since it was asked for.
constexpr double kCheapestDraftStep = 0.1;
constexpr double kDearestDraftStep = 0.5;

// A CPU has a few, and weights that are narrower or slow to unpack leave it fewer. These are a Zen 3's.
int cpu_free_rows(const Program& program) {
  const auto rows_of = [&](const std::optional<Scheme>& scheme) {
    if (!scheme) return 5;
    return scheme->encoding.code == Code::kInt8 && program.rounds_activations ? 4 : 2;
  };
  double rows = 0;
  for (const WeightDecl& weight : program.weights) {
    if (weight.kind != WeightDecl::Kind::kVector)
      rows += static_cast<double>(weight_bytes(weight)) * rows_of(weight.scheme);
  }
  return static_cast<int>(std::lround(rows / static_cast<double>(matrix_bytes(program))));
}

float draft_step_cost(const Program& draft, const Program& target) {
  const double size = static_cast<double>(active_bytes(draft)) / static_cast<double>(active_bytes(target));
  if (size > kDearestDraftStep) {
    spdlog::warn("The draft model is {:.0f}% of the model's size, so it may well slow it down", 100 * size);
  }
  return static_cast<float>(std::clamp(size, kCheapestDraftStep, kDearestDraftStep));
}

}  // namespace

void check_speculation(const EngineOptions& options, const ModelSpec& spec) {
  if (!spec.pooler || (options.draft_model.empty() && options.num_speculative_tokens.value_or(0) == 0))
    return;
  fail("{} generates no text, so it takes neither --draft-model nor --num-speculative-tokens", options.model);
}

void check_draft_vocabulary(const EngineOptions& options, const ModelSpec& draft, const ModelSpec& target) {
  const bool differs_in_padding =
      options.tokenizer_vocab_size && draft.vocab_size >= *options.tokenizer_vocab_size;
  if (draft.vocab_size == target.vocab_size || differs_in_padding) return;
  fail("--draft-model must have the model's vocabulary of {} tokens, but has one of {}", target.vocab_size,
       draft.vocab_size);
}

// Lookup is the default only where it costs nothing while it finds nothing. A GPU would stop planning a step
// ahead for it, and each slot of recurrent state would grow by the tokens that may be taken back.
int most_drafts_for(const EngineOptions& options, const ModelSpec& spec) {
  const std::optional<int> asked = options.num_speculative_tokens;
  if (!options.draft_model.empty()) return asked > 0 ? *asked : kDefaultDrafts;
  const bool is_free = !runs_on_cuda(options) && !spec.has_recurrent_state();
  return asked.value_or(is_free && !spec.pooler ? kDefaultDrafts : 0);
}

StepCosts step_costs_of(const Program& target, const Program* draft, bool on_cuda) {
  StepCosts costs{.free_rows = on_cuda ? kCudaFreeRows : cpu_free_rows(target),
                  .draft_step = draft ? draft_step_cost(*draft, target) : 0};
  std::int64_t routed_bytes = 0;
  for (const op::Experts& op : target.ops_of<op::Experts>()) {
    routed_bytes += op.routing.top_k * expert_bytes(target, op);
    costs.rows_for_all_experts = op.routing.experts / std::max(op.routing.top_k, 1);
  }
  costs.expert_share = static_cast<float>(routed_bytes) / static_cast<float>(active_bytes(target));
  return costs;
}

}  // namespace quire
