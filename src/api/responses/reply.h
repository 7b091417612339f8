// Writes the replies of OpenAI's /v1/responses.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "api/reply_writer.h"

namespace quire::api::responses {

// The "name" and "namespace" of each function that is in a namespace, by the name that the model knows.
using NamespacedTools = std::map<std::string, Json>;

struct ReplyOptions {
  Json settings = Json::object();  // A response repeats those of its request.
  NamespacedTools namespaced;
};

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options, ReplyHeader header);

}  // namespace quire::api::responses
