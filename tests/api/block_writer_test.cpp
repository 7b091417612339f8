#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/anthropic/reply.h"
#include "api/responses/reply.h"
#include "tests/support/fails_with.h"

namespace quire::api {
namespace {

using Kind = Part::Kind;
using Parts = std::vector<Part>;
using testing::ElementsAre;

constexpr Usage kUsage{
    .prompt_tokens = 50, .cached_tokens = 32, .completion_tokens = 9, .reasoning_tokens = 2};

// Every row of up to four blocks. Only calls can stand beside their own kind.
std::vector<Parts> all_answers() {
  const Parts blocks = {{Kind::kReasoning, "hmm"}, {Kind::kText, "hi"}, {Kind::kToolCall, R"({"a":1})", "f"}};
  std::vector<Parts> answers(1);
  for (std::size_t i = 0; answers[i].size() < 4; ++i) {
    for (const Part& block : blocks) {
      Parts longer = answers[i];
      if (!longer.empty() && longer.back().kind == block.kind && block.kind != Kind::kToolCall) continue;
      longer.push_back(block);
      answers.push_back(longer);
    }
  }
  return answers;
}

// A character at a time, and a call's name by itself.
std::vector<Delta> trickle(const Parts& answer, FinishReason finish) {
  std::vector<Delta> deltas = {{.first = true}};
  for (const Part& block : answer) {
    if (block.kind == Kind::kToolCall) deltas.push_back({.parts = {{block.kind, "", block.name}}});
    for (const char c : block.text) deltas.push_back({.parts = {{block.kind, {c}}}});
  }
  deltas.back().finish = finish;
  return deltas;
}

Json without_ids_and_times(Json value) {
  if (value.is_object()) {
    for (const char* key : {"id", "call_id", "created_at", "completed_at"}) value.erase(key);
  }
  if (value.is_structured()) {
    for (Json& inner : value) inner = without_ids_and_times(inner);
  }
  return value;
}

template <typename Options, auto make_writer>
class WriterTest : public testing::Test {
 protected:
  std::unique_ptr<ReplyWriter> new_writer() const { return make_writer(options, {"m", tokenizer.get()}); }

  std::vector<Json> stream(const std::vector<Delta>& deltas) const {
    const std::unique_ptr<ReplyWriter> writer = new_writer();
    std::vector<Json> events;
    for (const Delta& delta : deltas) writer->add_chunks(delta, kUsage, events);
    writer->add_last_chunks(kUsage, events);
    return events;
  }

  Json whole(const Parts& answer, FinishReason finish = FinishReason::kStop) const {
    return without_ids_and_times(new_writer()->whole({{.finish = finish, .parts = answer}}, kUsage));
  }

  static std::vector<std::string> types_of(const std::vector<Json>& events) {
    std::vector<std::string> types;
    types.reserve(events.size());
    for (const Json& event : events) types.push_back(event["type"]);
    return types;
  }

  Options options;
  std::unique_ptr<Tokenizer> tokenizer = byte_tokenizer(256);
};

using ResponseWriter = WriterTest<responses::ReplyOptions, responses::response_writer>;
using MessageWriter = WriterTest<anthropic::ReplyOptions, anthropic::message_writer>;

const Parts& mixed() {
  static const Parts parts = {
      {Kind::kReasoning, "hmm"}, {Kind::kText, "hi"}, {Kind::kToolCall, R"({"a":1})", "f"}};
  return parts;
}

TEST_F(ResponseWriter, HoldsOnlySoManyLogprobs) {
  const Delta delta{.tokens = std::vector<PlacedToken>(1024, {.token = {.top = std::vector<Candidate>(15)}})};
  const std::unique_ptr<ReplyWriter> writer = new_writer();
  std::vector<Json> events;
  for (int i = 0; i < 64; ++i) writer->add_chunks(delta, kUsage, events);
  EXPECT_THAT([&] { writer->add_chunks({.tokens = {PlacedToken()}}, kUsage, events); },
              fails_with("1048576 logprobs"));
}

TEST_F(ResponseWriter, OrdersTheEventsOfEveryMixOfBlocks) {
  for (const Parts& answer : all_answers()) {
    std::vector<std::string> expected = {"created", "in_progress"};
    for (const Part& block : answer) {
      const bool is_call = block.kind == Kind::kToolCall;
      std::string stem = block.kind == Kind::kText ? "output_text" : "reasoning_text";
      if (is_call) stem = "function_call_arguments";
      expected.emplace_back("output_item.added");
      if (!is_call) expected.emplace_back("content_part.added");
      expected.insert(expected.end(), block.text.size(), stem + ".delta");
      expected.push_back(stem + ".done");
      if (!is_call) expected.emplace_back("content_part.done");
      expected.emplace_back("output_item.done");
    }
    expected.emplace_back("completed");
    for (std::string& type : expected) type.insert(0, "response.");
    EXPECT_EQ(types_of(stream(trickle(answer, FinishReason::kStop))), expected);
  }
}

TEST_F(ResponseWriter, StreamsWhatItWouldSayWhole) {
  for (const Parts& answer : all_answers()) {
    for (const FinishReason finish : {FinishReason::kStop, FinishReason::kLength}) {
      const std::vector<Json> events = stream(trickle(answer, finish));
      const Json& response = events.back()["response"];
      ASSERT_EQ(without_ids_and_times(response), whole(answer, finish));

      std::vector<std::string> texts(answer.size());
      int number = 0;
      for (const Json& event : events) {
        EXPECT_EQ(event["sequence_number"], number++);
        if (!event.contains("output_index")) continue;
        const std::size_t index = event["output_index"];
        const Json& item = response["output"].at(index);
        EXPECT_EQ(event.contains("item") ? event["item"]["id"] : event["item_id"], item["id"]);
        texts[index] += event.value("delta", "");
      }
      for (std::size_t i = 0; i < answer.size(); ++i) EXPECT_EQ(texts[i], answer[i].text);
    }
  }
}

TEST_F(ResponseWriter, MarksOnlyTheLastItemOfACutOffAnswer) {
  const Json response = whole(mixed(), FinishReason::kLength);
  EXPECT_EQ(response["status"], "incomplete");
  EXPECT_EQ(response["output"], Json::parse(R"([
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hmm"}],
     "status": "completed"},
    {"type": "message", "role": "assistant",
     "content": [{"type": "output_text", "text": "hi", "annotations": [], "logprobs": []}], "status": "completed"},
    {"type": "function_call", "name": "f", "arguments": "{\"a\":1}", "status": "incomplete"}])"));
}

TEST_F(ResponseWriter, GivesLogprobsOfTheTokensAfterTheReasoning) {
  const auto token = [](Token id) { return PlacedToken{.token = {.id = id}}; };
  const std::vector<Json> events = stream({{.tokens = {token('x'), token('y')}, .parts = {mixed()[0]}},
                                           {.tokens = {token('h')}},
                                           {.tokens = {token('i')}, .parts = {mixed()[1]}},
                                           {.tokens = {token('.')}, .finish = FinishReason::kStop}});
  Json streamed = Json::array();
  for (const Json& event : events) {
    if (event["type"] != "response.output_text.delta") continue;
    streamed.insert(streamed.end(), event["logprobs"].begin(), event["logprobs"].end());
  }
  EXPECT_EQ(streamed, events.back()["response"]["output"][1]["content"][0]["logprobs"]);
  std::string tokens;
  for (const Json& entry : streamed) tokens += entry["token"].get<std::string>();
  EXPECT_EQ(tokens, "hi.");
}

TEST_F(ResponseWriter, GivesEachKindOfToolItsKindOfCall) {
  using enum responses::ToolIdentity::Kind;
  options.tools = {{"n__c", {kCustom, "c", "n"}}, {"s", {kSearch}}};
  const Parts calls = {{Kind::kToolCall, R"({"input":"a\n"})", "n__c"}, {Kind::kToolCall, R"({"q":1})", "s"}};
  EXPECT_EQ(whole(calls)["output"], Json::parse(R"([
    {"type": "custom_tool_call", "name": "c", "input": "a\n", "namespace": "n", "status": "completed"},
    {"type": "tool_search_call", "execution": "client", "arguments": {"q": 1}, "status": "completed"}])"));
  const std::vector<Json> events = stream(trickle(calls, FinishReason::kStop));
  EXPECT_THAT(types_of(events),
              ElementsAre("response.created", "response.in_progress", "response.output_item.added",
                          "response.custom_tool_call_input.delta", "response.custom_tool_call_input.done",
                          "response.output_item.done", "response.output_item.added",
                          "response.output_item.done", "response.completed"));
  EXPECT_EQ(events.at(3)["delta"], "a\n");
}

TEST_F(ResponseWriter, KeepsAStreamAliveAnywhereAndAddsNothing) {
  options.tools = {{"s", {responses::ToolIdentity::Kind::kSearch}}};
  Parts answer = mixed();
  answer.push_back({Kind::kToolCall, "{}", "s"});
  const std::unique_ptr<ReplyWriter> writer = new_writer();
  std::vector<Json> events;
  for (const Delta& delta : trickle(answer, FinishReason::kStop)) {
    const std::size_t before = events.size();
    writer->add_keep_alive(events);
    EXPECT_GT(events.size(), before);
    writer->add_chunks(delta, kUsage, events);
  }
  writer->add_last_chunks(kUsage, events);

  EXPECT_EQ(events.front()["type"], "response.created");
  EXPECT_EQ(std::ranges::count(types_of(events), "response.created"), 1);
  EXPECT_EQ(without_ids_and_times(events.back()["response"]), whole(answer));
  std::string text;
  int number = 0;
  for (const Json& event : events) {
    EXPECT_EQ(event["sequence_number"], number++);
    text += event.value("delta", "");
  }
  EXPECT_EQ(text, R"(hmmhi{"a":1})");
}

TEST_F(ResponseWriter, StoresTheItemAtWhichAStreamWasGivenUp) {
  serving::ResponseStore store(1 << 16);
  options.keeping = {.store = &store, .tenant = "t"};
  std::vector<Json> events;
  new_writer()->add_chunks({.parts = {{Kind::kText, "Onc"}}}, kUsage, events);
  const auto item = store.find("t", events.back()["item_id"]);
  ASSERT_TRUE(item);
  EXPECT_EQ(Json::parse(item->json)["content"][0]["text"], "Onc");
}

TEST_F(ResponseWriter, EndsABrokenStreamWithAFailedResponse) {
  const Json event = new_writer()->error_chunk(std::runtime_error("no memory"));
  EXPECT_EQ(event["type"], "response.failed");
  EXPECT_EQ(event["response"]["error"]["message"], "no memory");
  EXPECT_EQ(event["error"]["message"], "no memory");
}

// What a client makes of Anthropic's events, which must come in order.
Json accumulate(const std::vector<Json>& events) {
  Json message = events.front().at("message");
  Json& content = message["content"];
  std::optional<std::string> open;  // The open block's JSON so far.
  for (const Json& event : std::span(events).subspan(1, events.size() - 3)) {
    EXPECT_EQ(event["type"] == "content_block_start", !open);
    if (!open) {
      content.push_back(event.at("content_block"));
      open = "";
    } else if (event["type"] == "content_block_stop") {
      if (!open->empty()) content.back()["input"] = Json::parse(*open);
      open.reset();
    } else {
      const Json& delta = event.at("delta");
      *open += delta.value("partial_json", "");
      for (const char* key : {"text", "thinking", "signature"}) {
        if (delta.contains(key)) content.back().at(key).get_ref<std::string&>() += delta.value(key, "");
      }
    }
    EXPECT_EQ(event["index"], content.size() - 1);
  }
  EXPECT_FALSE(open);
  const Json& ending = events[events.size() - 2];
  message.update(ending.at("delta"));
  message["usage"] = ending.at("usage");
  return message;
}

TEST_F(MessageWriter, StreamsEveryMixOfBlocksInOrderAndAsWhole) {
  for (const Parts& answer : all_answers()) {
    for (const FinishReason finish : {FinishReason::kStop, FinishReason::kLength}) {
      const std::vector<Json> events = stream(trickle(answer, finish));
      const std::vector<std::string> types = types_of(events);
      EXPECT_THAT((std::array{types.front(), types[types.size() - 2], types.back()}),
                  ElementsAre("message_start", "message_delta", "message_stop"));
      EXPECT_EQ(without_ids_and_times(accumulate(events)), whole(answer, finish));
    }
  }
}

TEST_F(MessageWriter, WritesEachKindOfBlock) {
  EXPECT_EQ(whole(mixed()), Json::parse(R"({"type": "message", "role": "assistant", "model": "m",
    "content": [{"type": "thinking", "thinking": "hmm", "signature": "unsigned"}, {"type": "text", "text": "hi"},
                {"type": "tool_use", "name": "f", "input": {"a": 1}}],
    "stop_reason": "tool_use", "stop_sequence": null,
    "usage": {"input_tokens": 18, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 32,
              "output_tokens": 9, "output_tokens_details": {"thinking_tokens": 2}},
    "seed": null})"));
}

TEST_F(MessageWriter, KeepsTheTextOfACutOffCall) {
  const Json message = whole({{Kind::kToolCall, R"({"a":)", "f"}}, FinishReason::kLength);
  EXPECT_EQ(message["stop_reason"], "max_tokens");
  EXPECT_EQ(message["content"][0]["input"], Json({{"INVALID_JSON", R"({"a":)"}}));
}

TEST_F(MessageWriter, KeepsAStreamAliveWithPingsAndThenWithEmptyDeltas) {
  options.hides_thinking = true;
  const std::unique_ptr<ReplyWriter> writer = new_writer();
  std::vector<Json> events;
  for (const Delta& delta : trickle(mixed(), FinishReason::kStop)) {
    const std::size_t before = events.size();
    writer->add_keep_alive(events);
    EXPECT_EQ(events.size(), before + 1);
    writer->add_chunks(delta, kUsage, events);
  }
  writer->add_last_chunks(kUsage, events);
  EXPECT_EQ(std::erase(events, Json{{"type", "ping"}}),
            2);  // Before the message, and before its first block.
  EXPECT_EQ(without_ids_and_times(accumulate(events)), whole(mixed()));
}

TEST_F(MessageWriter, OmitsThinkingOnRequest) {
  options.hides_thinking = true;
  EXPECT_EQ(whole(mixed())["content"][0]["thinking"], "");
  EXPECT_EQ(without_ids_and_times(accumulate(stream(trickle(mixed(), FinishReason::kStop)))), whole(mixed()));
}

}  // namespace
}  // namespace quire::api
