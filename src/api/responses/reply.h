// Writes the replies of OpenAI's /v1/responses.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "api/reply_writer.h"
#include "serving/response_store.h"

namespace quire::api::responses {

// What the client calls a tool that the model sees as a function.
struct ToolIdentity {
  enum class Kind { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string space;  // Or empty.
};

using ToolIdentities = std::map<std::string, ToolIdentity>;  // By the name that the model knows.

inline constexpr std::string_view kResponseIdPrefix = "resp_";

// Where a response is to be stored, and with what.
struct Keeping {
  serving::ResponseStore* store = nullptr;
  std::string tenant;
  std::string conversation;  // The JSON of each item so far, with commas between.
};

struct ReplyOptions {
  Json settings = Json::object();  // A response repeats those of its request.
  ToolIdentities tools;
  std::optional<Keeping> keeping;
};

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options, ReplyHeader header);

}  // namespace quire::api::responses
