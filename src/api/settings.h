#pragma once

#include "api/generation_defaults.h"
#include "api/prompter.h"

namespace quire::api {

// For Service::settings(). It reads the tokenizer's files again.
Json describe_settings(const EngineInfo& engine, const Prompter& prompter,
                       const GenerationDefaults& defaults);

}  // namespace quire::api
