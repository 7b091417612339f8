// The target requests: a body becomes a Job as in Service, and an answer to it is written. There is no
// engine, and a shape is not compiled.
#include <nlohmann/json.hpp>

#include "api/anthropic_format.h"
#include "api/anthropic_request.h"
#include "api/job_limits.h"
#include "api/openai_request.h"
#include "api/responses_format.h"
#include "api/responses_request.h"
#include "base/json.h"
#include "tests/fuzz/harness.h"

namespace quire::fuzz {
namespace {

using namespace api;

constexpr int kVocabulary = 256;

constexpr std::string_view kPlainTemplate = R"({% for message in messages %}
  {% if message.role == 'system' %}{{ raise_exception('No system') }}{% endif %}
  {{ message.role + message.content | trim }}{% endfor %})";

constexpr std::string_view kToolsTemplate = R"({{ tools | tojson }}{% for message in messages %}
  {{ message.role ~ message.reasoning_content ~ message.content }}{% for call in message.tool_calls %}
  <tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}
  {{ '<think>' if enable_thinking }})";

Prompter make_prompter(std::string_view source, CallFormat calls) {
  put_files({{"chat_template.jinja", source}});
  Prompter prompter{.tokenizer = byte_tokenizer(kVocabulary),
                    .chat_template = ChatTemplate::load(folder(), std::nullopt)};
  prompter.dialect =
      detect_dialect(prompter.chat_template, *prompter.tokenizer, calls, ReasoningFormat::kAuto);
  return prompter;
}

template <auto read_job, auto make_format>
void answer(const Json& json, const Prompter& prompter) {
  const Field body(json, refuse_request);
  const Job job = read_job(body, prompter, {});
  check_job(job, {.vocab_size = kVocabulary, .max_model_len = 8192});
  if (job.shape) check(Json::accept(job.shape->format), "a shape is JSON");

  const Author author{.tokenizer = prompter.tokenizer.get()};
  const std::unique_ptr<Format> format = make_format(body, job, author);
  const Delta delta{.first = true, .text = "a", .finish = FinishReason::kStop, .parts = {{.text = "a"}}};
  std::vector<Json> chunks;
  if (job.stream) {
    format->add_chunks(delta, {}, chunks);
    format->add_last_chunks({}, chunks);
  } else {
    chunks.push_back(format->whole({delta}, {}));
  }
  for (const Json& chunk : chunks) check(!chunk.dump().empty(), "a reply can be written");
}

const std::map<std::string, void (*)(const Json&, const Prompter&)> kRoutes = {
    {"/v1/completions", answer<read_completion, completion_format>},
    {"/v1/chat/completions", answer<read_chat_completion, chat_completion_format>},
    {"/v1/responses", answer<read_response, responses_format>},
    {"/v1/messages", answer<read_anthropic_message, anthropic_format>}};

bool post(std::string_view input) {
  static const std::array kPrompters = {make_prompter(kToolsTemplate, CallFormat::kAuto),
                                        make_prompter(kPlainTemplate, CallFormat::kLlama3),
                                        make_prompter(kPlainTemplate, CallFormat::kMistral)};
  const auto bodies =
      sections_of(input, {"/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"});
  if (bodies.empty()) return false;
  const std::string& path = bodies.begin()->first;
  Json body;
  if (!reads([&] { body = parse_json_object<Json>(bodies.at(path)); })) return false;
  bool answered = false;
  for (const Prompter& prompter : kPrompters) {
    try {
      kRoutes.at(path)(body, prompter);
      answered = true;
    } catch (const InvalidRequest& refusal) {
      check(!body_of(refusal, path).dump().empty(), "a refusal can be written");
    }
  }
  return answered;
}

const Target kRequests("requests", post, Syntax::kJson);

}  // namespace
}  // namespace quire::fuzz
