// Sets what `quire bench` measures against what the machine could do at best.
#pragma once

#include <string>

#include "backend/profiler.h"
#include "quire/engine.h"

namespace quire::cli {

// Measures the limits, and gives each kernel's time and its share of them, as tables.
std::string profile_report(const EngineOptions& options, const Profile& prefill, const Profile* decode);

// Measures the limits, and gives them as JSON with the model's sizes: all that a floor on a time needs.
std::string limits_report(const EngineOptions& options);

}  // namespace quire::cli
