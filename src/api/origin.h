#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "api/allowance.h"

namespace quire::api {

// `prefix`, such as "call_", and 32 hex digits.
std::string random_id(std::string_view prefix);

// Called now and then while a request is slow to start. It throws if the request is no longer wanted.
using CheckWanted = std::function<void()>;

// What is known of a request apart from its body.
struct Origin {
  std::string id = random_id("");  // The reply's id ends with it.
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
  // Tenants get fair shares of the engine, and share no cached prefix. All names have the same length.
  std::string tenant;
  CheckWanted check_wanted = [] {};                // Only called until Service::post returns.
  Allowance* allowance = &Allowance::unlimited();  // It outlives the Reply.
  std::optional<std::uint64_t> default_seed;       // As in Request.
};

}  // namespace quire::api
