#include "api/pooling/reply.h"

#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <nlohmann/json.hpp>
#include <numeric>

namespace quire::api::pooling {
namespace {

std::string base64_of(const std::vector<float>& values) {
  static_assert(std::endian::native == std::endian::little);
  const std::size_t bytes = values.size() * sizeof(float);
  std::string text((bytes + 2) / 3 * 4, '\0');  // The library writes the string's terminator too.
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(values.data()), static_cast<int>(bytes));
  return text;
}

// The items come last, as an object copies what it holds when it grows.
Json list_reply(const Outcome& outcome, const char* id_prefix, const char* items_key, Json items) {
  const Usage& usage = outcome.usage;
  Json reply = {{"id", id_prefix + outcome.header.request_id},
                {"object", "list"},
                {"created", std::time(nullptr)},
                {"model", outcome.header.model_name},
                {"system_fingerprint", outcome.fingerprint},
                {"usage",
                 {{"prompt_tokens", usage.prompt_tokens},
                  {"total_tokens", usage.prompt_tokens},
                  {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}}}};
  reply[items_key] = std::move(items);
  return reply;
}

}  // namespace

ReplyCosts ReplyOptions::costs() const {
  ReplyCosts costs;
  for (const std::string& document : documents)
    costs.fixed_bytes += document.size() * (1 + costs.per_text_byte);
  // A float's text stands in the JSON, and then in a string that grows by doubling.
  costs.per_float = 3 * (as_base64 ? 6 : kMostFloatBytes);
  return costs;
}

Json embeddings_reply(const Outcome& outcome) {
  Json data = Json::array();
  for (const std::vector<float>& embedding : outcome.results) {
    data.push_back(
        {{"object", "embedding"},
         {"index", data.size()},
         {"embedding", outcome.options.as_base64 ? Json(base64_of(embedding)) : floats_json(embedding)}});
  }
  return list_reply(outcome, "embd-", "data", std::move(data));
}

Json classify_reply(const Outcome& outcome) {
  const std::vector<std::string>& labels = outcome.options.labels;
  Json data = Json::array();
  for (const std::vector<float>& scores : outcome.results) {
    const std::size_t best = std::ranges::max_element(scores) - scores.begin();
    data.push_back({{"index", data.size()},
                    {"label", best < labels.size() ? Json(labels[best]) : Json()},
                    {"probs", floats_json(scores)},
                    {"num_classes", scores.size()}});
  }
  return list_reply(outcome, "classify-", "data", std::move(data));
}

Json score_reply(const Outcome& outcome) {
  Json data = Json::array();
  for (const std::vector<float>& score : outcome.results) {
    data.push_back({{"object", "score"}, {"index", data.size()}, {"score", float_json(score.front())}});
  }
  return list_reply(outcome, "score-", "data", std::move(data));
}

Json rerank_reply(const Outcome& outcome) {
  const auto score_of = [&](int index) { return outcome.results[index].front(); };
  std::vector<int> order(outcome.results.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), score_of);
  if (const std::optional<int> top_n = outcome.options.top_n; top_n && *top_n < std::ssize(order))
    order.resize(*top_n);

  const std::vector<std::string>& documents = outcome.options.documents;
  Json results = Json::array();
  for (const int index : order) {
    Json result = {{"index", index}, {"relevance_score", float_json(score_of(index))}};
    if (!documents.empty()) result["document"] = {{"text", documents[index]}};
    results.push_back(std::move(result));
  }
  return list_reply(outcome, "rerank-", "results", std::move(results));
}

}  // namespace quire::api::pooling
