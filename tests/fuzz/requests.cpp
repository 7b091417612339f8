// The target requests: a body is read and prepared as in api::post, and a reply to it is written. There is no
// engine, and no grammar is compiled.
#include <nlohmann/json.hpp>

#include "api/anthropic/request.h"
#include "api/errors.h"
#include "api/openai/request.h"
#include "api/pooling/request.h"
#include "api/responses/request.h"
#include "api/tokens/request.h"
#include "tests/fuzz/harness.h"

namespace quire::fuzz {
namespace {

using namespace api;
using chat::Prompter;
using chat::ToolCallFormat;

constexpr int kVocabulary = 256;

constexpr std::string_view kPlainTemplate = R"({% for message in messages %}
  {% if message.role == 'system' %}{{ raise_exception('No system') }}{% endif %}
  {{ message.role + message.content | trim }}{% endfor %})";

constexpr std::string_view kToolsTemplate = R"({{ tools | tojson }}{% for message in messages %}
  {{ message.role ~ message.reasoning_content ~ message.content }}{% for call in message.tool_calls %}
  <tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}
  {{ '<think>' if enable_thinking }})";

Prompter make_prompter(std::string_view source, ToolCallFormat calls) {
  put_files({{"chat_template.jinja", source}});
  return {PromptEncoder({.model_folder = folder(), .byte_vocab_size = kVocabulary}),
          {calls},
          serving::refuse_request};
}

WireRequest<responses::ReplyOptions> read_response(const Field& body, const SamplingParams& defaults) {
  static serving::ResponseStore store(1 << 16);
  return responses::read_request(body, defaults, {.store = &store});
}

template <auto read, auto make_writer>
void answer(const Json& body, const Prompter& prompter) {
  auto [request, reply] = read(Field(body, serving::refuse_request), {});
  const serving::PreparedRequest prepared =
      serving::prepare(std::move(request), prompter, {}, {.vocab_size = kVocabulary, .max_model_len = 8192});

  const std::unique_ptr<ReplyWriter> writer =
      make_writer(std::move(reply), {.tokenizer = &prompter.tokenizer()});
  const Delta delta{.first = true, .text = "a", .finish = FinishReason::kStop, .parts = {{.text = "a"}}};
  std::vector<Json> chunks;
  if (prepared.output.stream) {
    writer->add_chunks(delta, {}, chunks);
    writer->add_last_chunks({}, chunks);
  } else {
    chunks.push_back(writer->whole({delta}, {}));
  }
  for (const Json& chunk : chunks) check(!chunk.dump().empty(), "a reply can be written");
}

template <auto read, auto write, Task kTask>
void answer_pooling(const Json& body, const Prompter& prompter) {
  const InputEncoder encoder(prompter.encoder(), /*ranks_in_chat=*/false);
  const EngineInfo engine{.vocab_size = kVocabulary, .max_model_len = 32, .task = kTask, .output_size = 4};
  auto [request, reply] = read(Field(body, serving::refuse_request), encoder, engine);
  const serving::PreparedPooling prepared = serving::prepare_pooling(std::move(request), encoder, engine);
  const pooling::PoolingResults results(prepared.request.inputs.size() - prepared.embedded_queries, {0.5F});
  check(Json::accept(to_text(write({.options = std::move(reply), .results = results}))), "a reply is JSON");
}

const std::map<std::string, void (*)(const Json&, const Prompter&)> kRoutes = {
    {"/v1/completions", answer<openai::read_completion, openai::completion_writer>},
    {"/v1/chat/completions", answer<openai::read_chat_completion, openai::chat_writer>},
    {"/v1/responses", answer<read_response, responses::response_writer>},
    {"/v1/messages", answer<anthropic::read_request, anthropic::message_writer>},
    {"/inference/v1/generate", answer<tokens::read_request, tokens::tokens_writer>},
    {"/v1/embeddings", answer_pooling<pooling::read_embeddings, pooling::embeddings_reply, Task::kEmbed>},
    {"/v1/rerank", answer_pooling<pooling::read_rerank, pooling::rerank_reply, Task::kClassify>},
    {"/score", answer_pooling<pooling::read_score, pooling::score_reply, Task::kEmbed>},
    {"/classify", answer_pooling<pooling::read_classify, pooling::classify_reply, Task::kClassify>}};

bool post(std::string_view input) {
  static const std::array kPrompters = {make_prompter(kToolsTemplate, ToolCallFormat::kAuto),
                                        make_prompter(kPlainTemplate, ToolCallFormat::kLlama3),
                                        make_prompter(kPlainTemplate, ToolCallFormat::kMistral)};
  const auto bodies =
      sections_of(input, {"/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages",
                          "/inference/v1/generate", "/v1/embeddings", "/v1/rerank", "/score", "/classify"});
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
