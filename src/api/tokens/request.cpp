#include "api/tokens/request.h"

#include "api/unread_fields.h"

namespace quire::api::tokens {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;

// vLLM's parser takes true for 1, and trainers send that.
std::optional<int> read_count(const Field& field) {
  return field.json().is_boolean() ? std::optional(field.as<bool>() ? 1 : 0) : field.optional<int>();
}

void refuse_fields_of_other_servers(const Field& body) {
  for (const char* key : {"features", "content_parts"}) {
    if (!body[key].json().empty())
      body[key].refuse("is not supported, as the model reads nothing but tokens");
  }
  body["return_prompt_features"].refuse_unless(false);
  body["reasoning_ended"].refuse_unless(true);  // An output constraint holds from the first token on.
}

bool read_output_mode(const Field& mode) {
  mode.expect(!mode || mode == "tokens" || mode == "text", "tokens or text");
  return mode == "text";
}

}  // namespace

WireRequest<ReplyOptions> read_request(const Field& body, const SamplingParams& /*defaults*/) {
  refuse_fields_of_other_servers(body);
  const Field params = body["sampling_params"];
  params.expect(params.json().is_object(), "an object");
  serving::TextRequest request = read_generation(params, {});
  request.params.logprobs = read_count(params["logprobs"]);
  if (body["cache_salt"]) request.params.cache_salt = read_cache_salt(body);
  request.names.prompt = "token_ids";
  request.input = serving::Completion{.prompts = {{body["token_ids"].as<std::vector<Token>>(), "token_ids"}},
                                      .constraint = read_constraint(params)};

  serving::OutputOptions& output = request.output;
  params["stream"].refuse_unless(false, "belongs beside 'sampling_params'");
  body["stream"].read_into(output.stream);
  output.with_ids = true;
  output.with_prompt_ids = body["return_token_ids"].value_or(false);
  output.prompt_logprobs = read_count(params["prompt_logprobs"]);
  output.reports_prompt_once = true;

  const bool usage_at_end = body["stream_options"]["include_usage"].value_or(false);
  ReplyOptions reply{
      .request_id = body["request_id"] ? read_short_string(body["request_id"], kMaxRequestIdBytes) : "",
      .with_logprobs = request.params.logprobs.has_value(),
      .with_text = read_output_mode(body["output_mode"]),
      .usage_at_end = usage_at_end,
      .usage_throughout = body["stream_options"]["continuous_usage_stats"].value_or(false) && usage_at_end};
  if (!params["detokenize"].value_or(true) && (reply.with_text || !output.stops.empty()))
    params["detokenize"].refuse("must be true for stop strings and for text");
  refuse_unread(params, Output::kGeneration);
  refuse_unread(body, Output::kGeneration);
  return {std::move(request), std::move(reply)};
}

}  // namespace quire::api::tokens
