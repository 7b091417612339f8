#include "api/token_fields.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "text/detokenizer.h"

namespace quire::api {
namespace {

std::vector<std::uint8_t> byte_values(std::string_view bytes) { return {bytes.begin(), bytes.end()}; }

Json candidate_json(const TokenNames& names, const Candidate& candidate) {
  return {{"token", names(candidate.id)},
          {"logprob", logprob_number(candidate.logprob)},
          {"bytes", byte_values(names.tokenizer->bytes_of(candidate.id))}};
}

// The keys differ, so none is looked up.
Json position_json(const ScoredToken& token, const TokenNames& names) {
  const std::vector<RankedToken> tokens = ranked_tokens(token);
  Json position = object_for(tokens.size());
  for (const auto& [id, logprob, rank] : tokens) {
    position.get_ref<Json::object_t&>().emplace_back(
        std::to_string(id),
        Json{{"logprob", logprob_number(logprob)}, {"rank", rank}, {"decoded_token", names(id)}});
  }
  return position;
}

}  // namespace

// A token that is not whole characters is spelled "bytes:\xe2\x82", so that no two of them look alike.
std::string TokenNames::operator()(Token token) const {
  if (by_id) return fmt::format("token_id:{}", token);
  const std::string_view bytes = tokenizer->bytes_of(token);
  if (Detokenizer(*tokenizer, /*skip_special_tokens=*/false).push(token) == bytes) return std::string(bytes);
  return fmt::format("bytes:\\x{:02x}", fmt::join(byte_values(bytes), "\\x"));
}

Json object_for(std::size_t members) {
  Json object = Json::object();
  object.get_ref<Json::object_t&>().reserve(members);
  return object;
}

Json logprob_number(float logprob) {
  constexpr float kLeast = -9999;
  return logprob > kLeast ? logprob : kLeast;
}

Json logprob_json(const TokenNames& names, const ScoredToken& token) {
  Json entry = candidate_json(names, {token.id, token.logprob});
  Json& top = entry["top_logprobs"] = Json::array();
  for (const Candidate& candidate : token.top) top.push_back(candidate_json(names, candidate));
  return entry;
}

std::vector<RankedToken> ranked_tokens(const ScoredToken& token) {
  std::vector<RankedToken> tokens = {{token.id, token.logprob, token.rank}};
  for (int index = 0; index < std::ssize(token.top); ++index) {
    const Candidate& top = token.top[index];
    if (top.id != token.id) tokens.push_back({top.id, top.logprob, index + 1});
  }
  return tokens;
}

void add_prompt_report(const serving::PromptReport& report, const Tokenizer& tokenizer, Json& object) {
  if (!report.ids.empty()) object["prompt_token_ids"] = report.ids;
  if (!report.logprobs) return;
  Json& positions = object["prompt_logprobs"];
  positions.push_back(nullptr);  // Nothing comes before the first token.
  for (const ScoredToken& token : *report.logprobs) positions.push_back(position_json(token, {&tokenizer}));
}

void add_seed_and_stop_reason(const Delta& delta, Json& choice) {
  if (delta.finish) {
    Json& reason = choice["stop_reason"];
    if (delta.stop_token) reason = *delta.stop_token;
    if (delta.stop) reason = *delta.stop;
  }
  if (delta.first) choice["seed"] = seed_json(delta);
}

Json seed_json(const Delta& first) { return first.seed ? Json(*first.seed) : Json(); }

}  // namespace quire::api
