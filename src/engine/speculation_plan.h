// Whether a model speculates, how far ahead, and what its draft tokens cost.
#pragma once

#include "backend/program.h"
#include "model/spec.h"
#include "quire/engine.h"
#include "scheduler/draft_policy.h"

namespace quire {

void check_speculation(const EngineOptions& options, const ModelSpec& spec);
void check_draft_vocabulary(const EngineOptions& options, const ModelSpec& draft, const ModelSpec& target);

// For one sequence in one step.
int most_drafts_for(const EngineOptions& options, const ModelSpec& spec);

// `draft` is null without a draft model.
StepCosts step_costs_of(const Program& target, const Program* draft, bool on_cuda);

}  // namespace quire
