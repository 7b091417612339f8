// The JSON endpoints of OpenAI, Anthropic and vLLM, without sockets: for the server and for batch rows.
#pragma once

#include <chrono>
#include <memory>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "serving/delta.h"
#include "serving/origin.h"

namespace quire::serving {
class Service;
struct ServedModel;
enum class Need;
}  // namespace quire::serving

namespace quire::api {

// A request in progress, for one thread at a time. Destroying it cancels the work. It must not outlive its
// Service.
class Reply {
 public:
  virtual ~Reply() = default;

  // Whether the request asked for a stream.
  virtual bool streamed() const = 0;

  // Waits up to `timeout` and returns the JSON that is ready: a stream's chunks, or in the end the one
  // whole body. They are for to_text() to write.
  virtual std::vector<Json> next(std::chrono::milliseconds timeout) = 0;

  virtual bool done() const = 0;

  // Chunks that tell a stream's client only that it goes on. None if the format has no such chunk.
  virtual std::vector<Json> keep_alive();

  // Whether a stream's events are named by their chunks' "type". Otherwise it ends with [DONE].
  virtual bool names_events() const = 0;

  // The chunk that ends a stream which has failed.
  virtual Json error_chunk(const std::exception& error) = 0;

  // Null for a request that needs no work of the engine.
  virtual const serving::Account* account() const = 0;
};

// Reads and starts a POST to `path`, such as "/v1/chat/completions". Throws before any work is done if the
// path or the model is unknown, or the request is bad.
std::unique_ptr<Reply> post(serving::Service& service, std::string_view path, const Json& body,
                            const serving::Origin& origin = {});

std::vector<std::string_view> post_paths();

// What a POST to `path` asks of a model, and the model that post() picks for `body`. They throw as it does.
serving::Need need_of(std::string_view path);
serving::ServedModel& model_for(serving::Service& service, std::string_view path, const Json& body);

// The entry of /v1/models for one of the model's names.
Json model_card(const serving::ServedModel& model, std::string_view name);

}  // namespace quire::api
