#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/pooling/request.h"
#include "serving/errors.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::api::pooling {
namespace {

using testing::ElementsAre;
using Texts = std::vector<std::string>;

// For a model whose tokens are bytes, with no special ones.
class PoolingRequests : public testing::Test {
 protected:
  static PromptEncoder with_prompts(const TempFolder& folder) {
    folder.write("config_sentence_transformers.json", R"({"default_prompt_name": "topic",
        "prompts": {"query": "q:", "document": "", "passage": "p:", "topic": "t:"}})");
    return PromptEncoder({.model_folder = folder.path(), .byte_vocab_size = 256});
  }

  template <auto read>
  serving::PreparedPooling prepared(const Json& body) const {
    return serving::prepare_pooling(read(Field(body, serving::refuse_request), encoder, engine).request,
                                    encoder, engine, origin);
  }

  // What the model is given for `base`, with `changes` laid over it.
  template <auto read>
  Texts texts(const char* base, const char* changes) const {
    Json body = Json::parse(base);
    body.update(Json::parse(changes));
    Texts all;
    for (const PoolingInput& input : prepared<read>(body).request.inputs) {
      all.emplace_back(input.tokens.begin(), input.tokens.end());
    }
    return all;
  }

  Texts embedded(const char* changes) const { return texts<read_embeddings>(R"({"input": "a"})", changes); }
  Texts ranked(const char* changes) const {
    return texts<read_rerank>(R"({"query": "ab", "documents": ["c", {"text": "def"}]})", changes);
  }

  TempFolder folder;
  PromptEncoder bytes = with_prompts(folder);
  InputEncoder encoder{bytes, /*ranks_in_chat=*/false};
  EngineInfo engine{.vocab_size = 256, .max_model_len = 8, .task = Task::kEmbed, .output_size = 4};
  serving::Origin origin;
};

TEST_F(PoolingRequests, ChooseAPromptInAnySpelling) {
  EXPECT_THAT(embedded(R"({"input": ["a", [98], ""]})"), ElementsAre("t:a", "b", "t:"));
  EXPECT_THAT(embedded(R"({"prompt": ""})"), ElementsAre("a"));
  EXPECT_THAT(embedded(R"({"prompt": "x "})"), ElementsAre("x a"));
  EXPECT_THAT(embedded(R"({"prompt_name": "query"})"), ElementsAre("q:a"));
  EXPECT_THAT(embedded(R"({"input_type": "search_query"})"), ElementsAre("q:a"));
  EXPECT_THAT(embedded(R"({"input_type": "document"})"), ElementsAre("p:a"));
  EXPECT_THAT(embedded(R"({"task": "retrieval.passage"})"), ElementsAre("p:a"));
}

TEST_F(PoolingRequests, AnEmbedderReadsTheQueryOnceAndARerankerWithEachDocument) {
  EXPECT_THAT(ranked("{}"), ElementsAre("q:ab", "p:c", "p:def"));
  EXPECT_THAT(ranked(R"({"prompt": "x"})"), ElementsAre("xab", "p:c", "p:def"));
  engine.task = Task::kClassify;
  EXPECT_THAT(ranked("{}"), ElementsAre("t:abc", "t:abdef"));
  EXPECT_THAT(texts<read_score>(R"({"text_1": ["a", "b"], "text_2": ["c", "d"]})", R"({"prompt": ""})"),
              ElementsAre("ac", "bd"));
}

TEST_F(PoolingRequests, AreCutOnlyIfTheyAsk) {
  const auto cut = [&](const char* wish) {
    return texts<read_embeddings>(R"({"input": ["a", "0123456789"], "prompt": ""})", wish).at(1);
  };
  for (const char* wish :
       {"{}", R"({"truncate": false})", R"({"truncate": "NONE"})", R"({"truncation_side": "left"})"}) {
    EXPECT_THAT([&] { cut(wish); },
                fails_with("context length is 8", "'input[1]' has 10 tokens", "truncate"));
  }
  for (const char* wish : {R"({"truncate": true})", R"({"truncation": true})", R"({"truncate": "END"})",
                           R"({"truncate_prompt_tokens": -1})", R"({"truncate_prompt_tokens": 9})"}) {
    EXPECT_EQ(cut(wish), "01234567") << wish;
  }
  EXPECT_EQ(cut(R"({"truncate": "START"})"), "23456789");
  EXPECT_EQ(cut(R"({"truncate_prompt_tokens": 3, "truncation_side": "left"})"), "789");
  EXPECT_THAT(embedded(R"({"input": [97, 98, 99], "truncate_prompt_tokens": 2, "truncation_side": "left"})"),
              ElementsAre("bc"));
}

TEST_F(PoolingRequests, ALimitOnATextCountsItsOwnTokens) {
  const char* const limits = R"({"max_tokens_per_query": 1, "max_tokens_per_doc": 2})";
  EXPECT_THAT(ranked(limits), ElementsAre("q:a", "p:c", "p:de"));
  engine.task = Task::kClassify;
  EXPECT_THAT(ranked(limits), ElementsAre("t:ac", "t:ade"));
  EXPECT_THAT(ranked(R"({"documents": "0123456789", "max_tokens_per_doc": 4096})"), ElementsAre("t:ab0123"));
  EXPECT_THAT([&] { ranked(R"({"documents": ["a", "01234"]})"); },
              fails_with("'documents[1]' with 'query' has 9"));
}

TEST_F(PoolingRequests, RefusalsNameTheField) {
  const std::map<const char*, const char*> of_embeddings = {
      {R"({"input": null})", "'input' is required"},
      {R"({"input": []})", "'input' must not be empty"},
      {R"({"input": ["a", 1]})", "'input[1]' must be a string or an array of token ids"},
      {R"({"input": [[1], [256]]})", "'input[1]' has the token id 256"},
      {R"({"input": [1], "prompt_name": "query"})", "cannot get a prompt"},
      {R"({"dimensions": 5})", "from 1 to 4"},
      {R"({"encoding_format": "bytes"})", "'encoding_format' must be"},
      {R"({"embed_dtype": "float16"})", "'embed_dtype' is not supported"},
      {R"({"promptName": "query"})", "looks like 'prompt_name'"},
      {R"({"prompt_name": "nope"})", R"("document", "passage", "query", "topic")"},
      {R"({"prompt_name": "query", "prompt": "a"})", "cannot be combined"},
      {R"({"instruction": "a"})", "language model"},
      {R"({"truncate_prompt_tokens": 0})", "-1 for the model's context"},
      {R"({"truncate_prompt_tokens": 4, "truncate": false})", "cannot be combined"},
      {R"({"truncate": "START", "truncation_side": "right"})", "another side"}};
  for (const auto& refusal : of_embeddings)
    EXPECT_THAT([&] { embedded(refusal.first); }, fails_with(refusal.second));
  const std::map<const char*, const char*> of_rerank = {
      {R"({"documents": []})", "'documents' must not be empty"},
      {R"({"documents": [{"title": "a"}]})", "'documents[0].text' is required"},
      {R"({"documents": [{"text": "a", "image": "b"}]})", "'documents[0].image' is not supported"},
      {R"({"query": ["a"]})", "'query' must be a string"},
      {R"({"top_n": -1})", "'top_n' must be"},
      {R"({"rank_fields": ["title"]})", "'rank_fields' is not supported"},
      {R"({"dimensions": 2})", "'dimensions' is not supported"}};
  for (const auto& refusal : of_rerank)
    EXPECT_THAT([&] { ranked(refusal.first); }, fails_with(refusal.second));
  EXPECT_THAT([&] { texts<read_score>(R"({"text_1": ["a", "b"], "text_2": ["c"]})", "{}"); },
              fails_with("'text_2' has 1 item(s) for 2 queries"));
}

TEST_F(PoolingRequests, WhatIsRepeatedForEachInputCountsTowardsTheLimit) {
  const std::string piece(1 << 16, 'a');
  const Texts many(kMaxChoices, "a");
  EXPECT_THAT([&] { prepared<read_rerank>({{"query", "a"}, {"documents", many}}); },
              fails_with("4097", "4096"));
  EXPECT_THAT([&] { prepared<read_embeddings>({{"input", many}, {"prompt", piece}, {"truncate", true}}); },
              fails_with("bytes of text", "134217728"));
  engine.task = Task::kClassify;
  EXPECT_EQ(prepared<read_rerank>({{"query", "a"}, {"documents", many}}).request.inputs.size(), kMaxChoices);
  EXPECT_THAT([&] { prepared<read_rerank>({{"query", piece}, {"documents", many}, {"truncate", true}}); },
              fails_with("bytes of text", "134217728"));
}

TEST_F(PoolingRequests, BelongToTheirTenantAndStopWhenThereIsNoRoomOrNoClient) {
  const Json body = {{"input", Texts(1000, "a")}, {"cache_salt", "salt"}};
  origin.tenant = "tenant";
  const PoolingRequest request = prepared<read_embeddings>(body).request;
  EXPECT_EQ(request.tenant, "tenant");
  EXPECT_EQ(request.cache_salt, "tenantsalt");

  struct Tight final : serving::Allowance {
    void hold(Use /*use*/, std::size_t bytes) override {
      if (bytes > 10000) throw serving::StatusError(429, "no room");
    }
    void leave_queue() override {}
  } tight;
  origin.allowance = &tight;
  EXPECT_THAT([&] { prepared<read_embeddings>(body); }, fails_with("no room"));
  origin = {.check_wanted = [] { throw std::runtime_error("hung up"); }};
  EXPECT_THAT([&] { prepared<read_embeddings>(body); }, fails_with("hung up"));
}

TEST(PoolingReplies, EqualScoresKeepTheDocumentsOrder) {
  Outcome outcome{.options = {.top_n = 99}};
  for (int i = 0; i < 100; ++i) outcome.results.push_back({i % 2 == 0 ? -1.0F : 2.0F});
  const Json results = Json::parse(to_text(rerank_reply(outcome))).at("results");
  ASSERT_EQ(results.size(), 99);
  for (int place = 0; place < 99; ++place)
    EXPECT_EQ(results[place]["index"], place < 50 ? 2 * place + 1 : 2 * place - 100);
}

TEST(PoolingReplies, TheLabelIsTheLikeliest) {
  const Json reply =
      classify_reply({.options = {.labels = {"a", "b", "c"}}, .results = {{0.2F, 0.7F, 0.1F}}});
  EXPECT_EQ(to_text(reply["data"]), R"([{"index":0,"label":"b","probs":[0.2,0.7,0.1],"num_classes":3}])");
}

}  // namespace
}  // namespace quire::api::pooling
