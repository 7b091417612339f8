#pragma once

#include <string>

#include "checkpoint/weights.h"
#include "engine/loaded_model.h"

namespace quire {

// Covers all that can change a bit of a result, and nothing else. The weights have been loaded.
std::string fingerprint_of(const LoadedModel& model, const Weights& weights, const Program& program);

}  // namespace quire
