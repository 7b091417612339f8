#pragma once

#include <string>

#include "checkpoint/weights.h"
#include "engine/loaded_model.h"

namespace quire {

// Covers all that can change a bit of a result, and nothing else. The weights have been loaded.
std::string fingerprint_of(const LoadedModel& model, const Weights& weights, const Program& program);

// That of the answers with this adapter, which may be null.
std::string fingerprint_with(const std::string& of_weights, const NamedAdapter* adapter);

}  // namespace quire
