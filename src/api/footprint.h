// About how much memory a request takes, for its Allowance. Each figure errs on the high side.
#pragma once

#include <string_view>

#include "api/job.h"
#include "api/service.h"

namespace quire::api {

// From before it is parsed until Service::post returns. Fails if it is over JSON's limits.
std::size_t body_bytes(std::string_view text);

std::size_t json_bytes(const Json& value);

// From its submission on, without its reply.
std::size_t job_bytes(const Job& job, const EngineInfo& engine);

}  // namespace quire::api
