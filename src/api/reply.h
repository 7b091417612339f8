#pragma once

#include <memory>

#include "api/format.h"
#include "api/run.h"
#include "api/service.h"

namespace quire::api {

// Takes room for the job, and for as much of its reply as is known or, with logprobs, as its max_tokens
// allows. Then the job can be submitted.
void hold_room(const Job& job, const Format& format, const EngineInfo& engine, Allowance& allowance);

std::unique_ptr<Reply> generated_reply(std::unique_ptr<Run> run, std::unique_ptr<Format> format,
                                       Allowance& allowance);

// For a request that needs no work of the engine.
std::unique_ptr<Reply> ready_reply(Json body);

}  // namespace quire::api
