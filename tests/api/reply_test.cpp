#include "api/openai/reply.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/errors.h"

namespace quire::api {
namespace {

TEST(ChatWriter, NumbersTheCallsOfEachChoiceInAStream) {
  constexpr Part::Kind kToolCall = Part::Kind::kToolCall;
  const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(256);
  const auto writer =
      openai::chat_writer({.stream = true, .with_reasoning = false}, {.tokenizer = tokenizer.get()});
  std::vector<Json> chunks;
  writer->add_chunks({.parts = {{kToolCall, "{}", "f"}, {kToolCall, "{", "g"}}}, {}, chunks);
  writer->add_chunks({.choice = 1, .finish = FinishReason::kStop, .parts = {{Part::Kind::kReasoning, "Hm"}}},
                     {}, chunks);
  writer->add_chunks({.finish = FinishReason::kStop, .parts = {{kToolCall, "}"}}}, {}, chunks);

  const Json calls = chunks.at(0)["choices"][0]["delta"]["tool_calls"];
  EXPECT_NE(calls.at(0).at("id"), calls.at(1).at("id"));
  EXPECT_EQ(chunks.at(1)["choices"][0],
            Json::parse(R"({"index": 1, "delta": {"content": ""}, "logprobs": null, "finish_reason": "stop",
              "stop_reason": null})"));
  EXPECT_EQ(chunks.at(2)["choices"][0], Json::parse(R"({"index": 0,
              "delta": {"content": null, "tool_calls": [{"function": {"arguments": "}"}, "index": 1}]},
              "logprobs": null, "finish_reason": "tool_calls", "stop_reason": null})"));
}

TEST(ChatWriter, SendsACustomCallOnceItIsWhole) {
  constexpr Part::Kind kToolCall = Part::Kind::kToolCall;
  const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(256);
  const auto writer =
      openai::chat_writer({.stream = true, .custom_tools = {"c"}}, {.tokenizer = tokenizer.get()});
  std::vector<Json> chunks;
  writer->add_chunks({.parts = {{kToolCall, R"({"input": "a)", "c"}}}, {}, chunks);
  writer->add_chunks({.finish = FinishReason::kStop,
                      .parts = {{kToolCall, R"(\n"})"}, {kToolCall, "{}", "f"}, {kToolCall, "b", "c"}}},
                     {}, chunks);
  EXPECT_FALSE(chunks.at(0)["choices"][0]["delta"].contains("tool_calls"));
  Json calls = chunks.at(1)["choices"][0]["delta"]["tool_calls"];
  for (Json& call : calls) call.erase("id");
  EXPECT_EQ(calls, Json::parse(R"([
    {"type": "custom", "custom": {"name": "c", "input": "a\n"}, "index": 0},
    {"type": "function", "function": {"name": "f", "arguments": "{}"}, "index": 1},
    {"type": "custom", "custom": {"name": "c", "input": "b"}, "index": 2}])"));
}

TEST(CompletionWriter, SpellsPartsOfCharactersAndListsTheSampledToken) {
  const std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(256);
  const Delta delta{.text = "é!",
                    .tokens = {{.token = {0xC3}, .scored = false},
                               {.token = {0xA9, -3}},
                               {.token = {'!', -5, {{0xC3, -1}, {0xA9, -2}}}, .text_offset = 1}},
                    .finish = FinishReason::kLength};
  const auto writer = openai::completion_writer({.with_logprobs = true}, {.tokenizer = tokenizer.get()});
  EXPECT_EQ(writer->whole({delta}, {})["choices"][0], Json::parse(R"({"index": 0, "text": "é!", "logprobs": {
              "tokens": ["bytes:\\xc3", "bytes:\\xa9", "!"],
              "token_logprobs": [null, -3, -5],
              "top_logprobs": [null, {"bytes:\\xa9": -3}, {"bytes:\\xc3": -1, "bytes:\\xa9": -2, "!": -5}],
              "text_offset": [0, 0, 1]}, "finish_reason": "length", "stop_reason": null})"));
}

TEST(ErrorBody, IsUtf8AndBlamesTheRightSide) {
  const std::runtime_error failure("bad \xFF byte");
  EXPECT_EQ(status_of(failure), 500);
  EXPECT_EQ(
      body_of(failure).dump(),
      "{\"error\":{\"message\":\"bad \uFFFD byte\",\"type\":\"server_error\",\"param\":null,\"code\":null}}");
  EXPECT_EQ(status_of(InvalidRequest("n", "too many")), 400);
  EXPECT_EQ(status_of(unknown_path("/x")), 404);
}

}  // namespace
}  // namespace quire::api
