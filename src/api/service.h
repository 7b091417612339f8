// OpenAI's and vLLM's JSON endpoints, without sockets. The server and every subcommand go through this.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/origin.h"
#include "base/json.h"
#include "engine/step_loop.h"
#include "quire/engine.h"

namespace quire::api {

using quire::Json;

// Whence the sampling defaults come: the model's generation_config.json, or nowhere. The names are vLLM's.
enum class GenerationConfig { kAuto, kVllm };

// How the model writes tool calls, and whether it thinks between <think> and </think>. kAuto asks the
// template.
enum class CallFormat { kAuto, kHermes, kLlama3, kMistral };
enum class ReasoningFormat { kAuto, kThink, kNone };

struct ServiceOptions {
  EngineOptions engine;
  std::vector<std::string> served_model_names;  // Replies use the first. Empty: engine.model.
  // The tokenizer and the chat template may come from another model, or another revision.
  std::optional<std::string> tokenizer;
  std::optional<std::string> tokenizer_revision;
  std::optional<std::filesystem::path> chat_template;
  std::string default_template_variables = "{}";  // A JSON object.
  GenerationConfig generation_config = GenerationConfig::kAuto;
  CallFormat call_format = CallFormat::kAuto;
  ReasoningFormat reasoning = ReasoningFormat::kAuto;
  int max_grammar_seconds = 30;             // Of CPU time, to compile one request's shape.
  bool special_tokens_in_messages = false;  // A message may spell control tokens, as a template does.
  std::optional<std::int64_t> seed;         // Of a SeedSequence.
};

struct Account;

// A request in progress, for one thread at a time. Destroying it cancels the work. It must not outlive
// its Service.
class Reply {
 public:
  virtual ~Reply() = default;

  // Whether the request asked for a stream.
  virtual bool streamed() const = 0;

  // Waits up to `timeout` and returns the JSON that is ready: a stream's chunks, or in the end the one
  // whole body.
  virtual std::vector<Json> next(std::chrono::milliseconds timeout) = 0;

  virtual bool done() const = 0;

  // Whether a stream's events are named by their chunks' "type". Otherwise it ends with [DONE].
  virtual bool names_events() const = 0;

  // The chunk that ends a stream which has failed.
  virtual Json error_chunk(const std::exception& error) = 0;

  // Null for a request that needs no work of the engine.
  virtual const Account* account() const = 0;
};

// A refusal whose status is not InvalidRequest's 400.
class StatusError : public InvalidRequest {
 public:
  StatusError(int status, const std::string& message, std::string field = {}, std::string code = {})
      : InvalidRequest(std::move(field), message, std::move(code)), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

StatusError unknown_path(std::string_view path);

// Any exception of a Service or a Reply, as an HTTP status and as a body: OpenAI's {"error": {...}}, or
// Anthropic's if `path` is one of theirs.
int status_of(const std::exception& error);
Json body_of(const std::exception& error, std::string_view path = {});

// The engine with its tokenizer and chat template. Any number of threads may share one.
class Service {
 public:
  explicit Service(const ServiceOptions& options);
  ~Service();

  // Validates and starts a POST to `path`, such as "/v1/chat/completions". A missing "model" means the
  // served one. Throws before any work is done if the path is unknown or the request is bad.
  std::unique_ptr<Reply> post(std::string_view path, const Json& body, const Origin& origin = {});

  static std::vector<std::string_view> post_paths();

  // An entry of /v1/models. Throws unless `name` is among model_names().
  Json model_card(std::string_view name) const;

  // In Prometheus's text format.
  std::string metrics() const;
  void count_http_response(int status);

  // What the web page shows of the engine.
  Json page_state() const;

  // All that decides the answer to a seeded request, besides the request: a flat object, mostly of digests.
  Json settings() const;

  // The model's own limit on a chat answer, for requests that give none.
  std::optional<int> max_new_tokens() const;

  const std::vector<std::string>& model_names() const;
  const std::string& model_name() const { return model_names()[0]; }
  const StepLoop& engine() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quire::api
