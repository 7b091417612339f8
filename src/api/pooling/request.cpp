#include "api/pooling/request.h"

#include <limits>

#include "api/common_fields.h"
#include "api/pooling/prompts.h"
#include "api/unread_fields.h"
#include "serving/errors.h"

namespace quire::api::pooling {
namespace {

using serving::Prompt;
using serving::TextPoolingRequest;
using Truncation = InputOptions::Truncation;

constexpr int kAnyCount = std::numeric_limits<int>::max();

// In vLLM, 0 asks for no limit.
std::optional<int> read_limit(const Field& field) {
  return field.unless(0) ? std::optional(field.in_range(1, kAnyCount)) : std::nullopt;
}

// Nothing if the request does not say which side of a text to drop.
std::optional<Truncation> read_truncation_side(const Field& body) {
  const Field side = one_spelling({body["truncation_side"], body["truncation_direction"]});
  if (!side) return std::nullopt;
  if (side == "left" || side == "Left") return Truncation::kLeft;
  side.expect(side == "right" || side == "Right", R"("left" or "right")");
  return Truncation::kRight;
}

// Call it once the texts' own limits have been read, since they ask for truncation too.
void read_truncation(const Field& body, const InputEncoder& encoder, TextPoolingRequest& request) {
  std::optional<Truncation> side = read_truncation_side(body);
  const Field wish = one_spelling({body["truncate"], body["truncation"]});
  if (wish == "START" || wish == "END") {
    const Truncation named = wish == "START" ? Truncation::kLeft : Truncation::kRight;
    if (side.value_or(named) != named) wish.refuse("names another side than 'truncation_side'");
    side = named;
  } else {
    wish.expect(!wish || wish.json().is_boolean() || wish == "NONE",
                R"(true, false, "START", "END" or "NONE")");
  }
  const bool is_declined = wish == false || wish == "NONE";

  const Field length = body["truncate_prompt_tokens"];
  if (length && is_declined) length.refuse("cannot be combined with this value of '{}'", wish.path());
  if (length.unless(-1)) {
    length.expect(length.as<int>() > 0, "-1 for the model's context, or a number of tokens");
    request.truncated_tokens = length.as<int>();
  }
  if (!is_declined && (wish || length || request.inputs.max_tokens)) {
    request.truncation = side.value_or(encoder.usual_truncation());
  }
}

// Ends the reading of a body with what all routes take.
void read_pooling_options(const Field& body, const InputEncoder& encoder, TextPoolingRequest& request) {
  read_truncation(body, encoder, request);
  body["add_special_tokens"].read_into(request.add_special_tokens);
  if (const Field activation =
          one_spelling({body["use_activation"], body["normalize"], body["normalized"]})) {
    request.params.use_activation = activation.as<bool>();
  }
  request.params.cache_salt = read_cache_salt(body);
  refuse_unread(body, Output::kPooling);
}

// "input" is a text, a list of token ids, or a list of either.
TextPoolingRequest read_inputs(const Field& body, const InputEncoder& encoder) {
  TextPoolingRequest request{
      .inputs = {.texts = read_prompts(body["input"]), .prompt = read_prompt_choice(body, encoder)}};
  if (request.inputs.prompt.value_or("").empty()) return request;
  for (const Prompt& input : request.inputs.texts) {
    if (std::holds_alternative<std::string>(input.content)) continue;
    serving::refuse_request(
        {input.field, "is token ids, which are read as they are and cannot get a prompt"});
  }
  return request;
}

Prompt read_scored_text(const Field& field) {
  field.expect(field.json().is_string() || field.json().is_object(), "a string, or an object with a 'text'");
  if (field.json().is_string()) return {field.as<std::string>(), field.path()};
  for (const char* medium : {"image", "content"}) field[medium].refuse_unless(nullptr);
  return {field["text"].as<std::string>(), field.path()};
}

std::vector<Prompt> read_scored_texts(const Field& field) {
  if (!field.json().is_array()) return {read_scored_text(field)};
  std::vector<Prompt> texts;
  for (const Field& item : field.items(kMaxChoices)) texts.push_back(read_scored_text(item));
  if (texts.empty()) field.refuse("must not be empty");
  return texts;
}

TextPoolingRequest read_scoring(const Field& body, std::vector<Prompt> queries, const Field& documents,
                                const InputEncoder& encoder, const EngineInfo& engine) {
  TextPoolingRequest request{
      .queries = {.texts = std::move(queries),
                  .prompt = read_prompt_choice(body, encoder),
                  .max_tokens = read_limit(body["max_tokens_per_query"])},
      .inputs = {.texts = read_scored_texts(documents), .max_tokens = read_limit(body["max_tokens_per_doc"])},
      .field = documents.path()};
  if (engine.task == Task::kEmbed) {
    if (!request.queries.prompt) request.queries.prompt = query_prompt(encoder);
    request.inputs.prompt = document_prompt(encoder);
  }
  return request;
}

WireRequest read_ranking(const Field& body, const InputEncoder& encoder, const EngineInfo& engine,
                         bool returns_documents) {
  WireRequest wire{read_scoring(body, {read_scored_text(body["query"])}, body["documents"], encoder, engine),
                   {.top_n = read_limit(one_spelling({body["top_n"], body["top_k"]}))}};
  if (body["return_documents"].value_or(returns_documents)) {
    for (const Prompt& document : wire.request.inputs.texts) {
      wire.reply.documents.push_back(std::get<std::string>(document.content));
    }
  }
  read_pooling_options(body, encoder, wire.request);
  return wire;
}

}  // namespace

WireRequest read_embeddings(const Field& body, const InputEncoder& encoder, const EngineInfo& engine) {
  const Field format = body["encoding_format"];
  format.expect(!format || format == "float" || format == "base64", R"("float" or "base64")");
  WireRequest wire{read_inputs(body, encoder), {.as_base64 = format == "base64"}};
  if (const Field dimensions = one_spelling({body["dimensions"], body["output_dimension"]})) {
    wire.request.params.dimensions = dimensions.in_range(1, engine.output_size);
  }
  read_pooling_options(body, encoder, wire.request);
  return wire;
}

WireRequest read_classify(const Field& body, const InputEncoder& encoder, const EngineInfo& engine) {
  WireRequest wire{read_inputs(body, encoder), {.labels = engine.labels}};
  wire.request.params.use_activation = true;  // The reply calls them probabilities.
  read_pooling_options(body, encoder, wire.request);
  return wire;
}

WireRequest read_score(const Field& body, const InputEncoder& encoder, const EngineInfo& engine) {
  const Field queries = one_spelling({body["queries"], body["text_1"], body["data_1"]});
  const Field documents = one_spelling({body["documents"], body["text_2"], body["data_2"], body["items"]});
  WireRequest wire{read_scoring(body, read_scored_texts(queries), documents, encoder, engine), {}};
  read_pooling_options(body, encoder, wire.request);
  return wire;
}

WireRequest read_rerank(const Field& body, const InputEncoder& encoder, const EngineInfo& engine) {
  return read_ranking(body, encoder, engine, /*returns_documents=*/true);
}

WireRequest read_rerank_v2(const Field& body, const InputEncoder& encoder, const EngineInfo& engine) {
  return read_ranking(body, encoder, engine, /*returns_documents=*/false);
}

}  // namespace quire::api::pooling
