#include "api/openai/request.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/byte_prompter.h"
#include "tests/support/fails_with.h"

namespace quire::api {
namespace {

using testing::ElementsAre;
using testing::Pair;

class ReadRequest : public testing::Test {
 protected:
  static Json merged(const char* base, const Json& changes) {
    Json body = Json::parse(base);
    body.update(changes.is_string() ? Json::parse(changes.get<std::string>()) : changes);
    return body;
  }

  // `changes` is an object, or its text.
  serving::PreparedRequest completion(const Json& changes) const {
    return prepared_by<openai::read_completion>(merged(R"({"prompt": "a"})", changes), *prompter);
  }

  serving::PreparedRequest chat(const Json& changes) const {
    const Json body = merged(R"({"messages": [{"role": "user", "content": "Hi"}]})", changes);
    return prepared_by<openai::read_chat_completion>(body, *prompter);
  }

  std::string chat_text(const Json& changes) const {
    return prompter->tokenizer().decode(chat(changes).request.prompts.at(0), false);
  }

  std::optional<chat::Prompter> prompter = byte_prompter(
      "{% if no %}{{ raise_exception('No way') }}{% endif %}"
      "{% for m in messages %}{{ m.role }}{{ m.name }}:{{ m.content }}|{% endfor %}{{ extra }}"
      "{% if add_generation_prompt %}>{% endif %}");
};

TEST_F(ReadRequest, EachFieldReachesItsPlace) {
  const serving::PreparedRequest prepared = completion(R"({
    "logit_bias": {"7": -1.5}, "repetition_penalty": 1.25, "frequency_penalty": 0.5, "presence_penalty": -1,
    "temperature": 2, "min_p": 0.125, "top_k": 4.0, "top_p": 0.75, "seed": -2, "n": 3, "best_of": 3,
    "max_tokens": 9, "min_tokens": 5, "ignore_eos": true, "stop_token_ids": [1, 2], "stop": "x",
    "cache_salt": "salt", "include_stop_str_in_output": true, "skip_special_tokens": false, "stream": true,
    "logprobs": 0, "echo": true})");
  const Request& request = prepared.request;
  const SamplingParams& s = request.sampling;
  EXPECT_THAT(s.logit_bias, ElementsAre(Pair(7, -1.5)));
  EXPECT_EQ(std::tuple(s.repetition_penalty, s.frequency_penalty, s.presence_penalty, s.temperature),
            std::tuple(1.25, 0.5, -1, 2));
  EXPECT_EQ(std::tuple(s.min_p, s.top_k, s.top_p, *s.seed), std::tuple(0.125, 4, 0.75, UINT64_MAX - 1));
  EXPECT_EQ(std::tuple(request.n, request.max_tokens, request.min_tokens, request.logprobs),
            std::tuple(3, 9, 5, 0));
  EXPECT_THAT(request.stop_token_ids, ElementsAre(1, 2));
  EXPECT_EQ(request.cache_salt, "salt");
  EXPECT_THAT(prepared.output.stops, ElementsAre("x"));
  EXPECT_THAT(prepared.echoes, ElementsAre("a"));
  EXPECT_TRUE(request.ignore_eos && request.prompt_logprobs && prepared.output.include_stop &&
              prepared.output.stream);
  EXPECT_FALSE(prepared.output.skip_special_tokens);
}

TEST_F(ReadRequest, NullAndNeutralValuesAskForNothing) {
  const serving::PreparedRequest prepared =
      completion(R"({"max_tokens": null, "stop": null, "seed": null, "suffix": "", "tools": [],
    "tool_choice": "auto", "response_format": {"type": "text"}, "length_penalty": 1.0, "guided_json": null})");
  EXPECT_EQ(prepared.request.max_tokens, 16);
  EXPECT_FALSE(prepared.request.sampling.seed);
  EXPECT_EQ(completion(R"({"min_tokens": 20})").request.max_tokens, 20);
  EXPECT_FALSE(completion(R"({"n_predict": -1})").request.max_tokens);
  EXPECT_FALSE(chat("{}").request.max_tokens);
}

TEST_F(ReadRequest, ACompletionRefusesWhatOnlyAChatCanDo) {
  for (const char* changes : {R"({"tools": [{}]})", R"({"tool_choice": "required"})",
                              R"({"reasoning_effort": "low"})", R"({"include_reasoning": false})"}) {
    EXPECT_THAT([&] { completion(changes); }, fails_with("/v1/chat/completions only"));
  }
}

TEST_F(ReadRequest, WrongTypesAndNumbersThatWouldWrapAreRefused) {
  for (const auto& refusal : std::vector<std::pair<const char*, const char*>>{
           {R"({"n": 4294967297})", "'n' must be an integer"},
           {R"({"top_k": -2147483649})", "'top_k' must be an integer"},
           {R"({"max_tokens": true})", "'max_tokens' must be an integer"},
           {R"({"seed": 18446744073709551616})", "'seed' must be an integer"},
           {R"({"temperature": 1e39})", "'temperature' must be within"},
           {R"({"stream": "yes"})", "'stream' must be true or false, not \"yes\""},
           {R"({"stream": "a\n"})", R"(true or false, not "a\n")"},
           {R"({"logit_bias": {"4294967301": 1}})", "'logit_bias' must have token ids"},
           {R"({"logit_bias": {"5x": 1}})", "'logit_bias' must have token ids"},
           {R"({"logit_bias": {"5": "1"}})", "'logit_bias' must be a number"},
           {R"({"prompt": [1, 4294967297]})", "'prompt' must hold token ids"},
           {R"({"prompt": ["a", ""]})", "'prompt[1]' must not be empty"},
           {R"({"stop": ["a", ""]})", "'stop[1]' must not be an empty string"}}) {
    EXPECT_THAT([&] { completion(refusal.first); }, fails_with(refusal.second));
  }
}

TEST_F(ReadRequest, LimitsAreExact) {
  const auto with_size = [&](const char* field, std::size_t size, const Json& item) {
    return completion({{field, item.is_null() ? Json(std::string(size, 'x')) : Json(size, item)}});
  };
  for (const auto& row :
       std::vector<std::tuple<const char*, std::size_t, Json>>{{"stop", kMaxStops, "x"},
                                                               {"stop", kMaxStopBytes, nullptr},
                                                               {"stop_token_ids", kMaxStopTokenIds, 1},
                                                               {"cache_salt", kMaxCacheSaltBytes, nullptr},
                                                               {"prompt", kMaxChoices, "x"}}) {
    const char* field = std::get<0>(row);
    const std::size_t limit = std::get<1>(row);
    with_size(field, limit, std::get<2>(row));
    EXPECT_THAT([&] { with_size(field, limit + 1, std::get<2>(row)); },
                fails_with(field, std::to_string(limit)));
  }
}

TEST(ParseBody, LimitsTheKeysOfEachObject) {
  std::string members = R"("a:":[{"b":1}])";
  for (int i = 1; i < kMaxOrderedKeys; ++i) members += R"(,"k":1)";
  EXPECT_EQ(parse_json_object<Json>('{' + members + '}').size(), 2);
  EXPECT_THAT([&] { parse_json_object<Json>('{' + members + R"(,"k":1})"); }, fails_with("16384 keys"));
}

TEST(ParseBody, GivesWhatTheLibraryGives) {
  for (const char* text :
       {"{}", "\xEF\xBB\xBF {\"a\": []}\r\n", R"({"z": 1, "a": {"z": 2}, "z": [3], "": "\u00e9\n"})",
        R"({"a": [null, true, -1, 18446744073709551615, 1e2, [[], {}], {"b": {"c": "d"}}]})"}) {
    EXPECT_EQ(parse_json_object<Json>(text).dump(), Json::parse(text).dump());
  }
  for (const char* text : {"", "{", "{}{}", R"({"a": 1e999})", R"({"a": [1,]})", "{\"a\": \"\xFF\"}"}) {
    EXPECT_THAT([&] { parse_json_object<Json>(text); }, fails_with("not valid JSON"));
  }
}

TEST_F(ReadRequest, MessagesAreMadePlainForTheTemplate) {
  EXPECT_EQ(chat_text(R"({"chat_template_kwargs": {"extra": 7}, "messages": [
              {"role": "developer", "content": "A"},
              {"role": "user", "name": "-jo",
               "content": [{"type": "text", "text": "B"}, {"type": "text", "text": "C"}]},
              {"role": "assistant", "content": null, "tool_calls": [], "refusal": null}]})"),
            "system:A|user-jo:B\nC|assistant:|7>");
  EXPECT_EQ(chat_text(R"({"add_generation_prompt": false})"), "user:Hi|");
  EXPECT_EQ(chat_text(R"({"continue_final_message": true})"), "user:Hi");
}

TEST_F(ReadRequest, BadChatsAreRefused) {
  for (const auto& refusal : std::vector<std::pair<const char*, const char*>>{
           {R"({"messages": [{"role": "user"}]})", "'messages[0].content' is required"},
           {R"({"messages": ["Hi"]})", "'messages[0]' must be an object"},
           {R"({"messages": [{"role": "tool", "content": "1"}]})", "'messages[0].tool_call_id' is required"},
           {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})", "'messages[0].tool_calls[0].id'"},
           {R"({"continue_final_message": true, "add_generation_prompt": true})", "cannot be combined"},
           {R"({"chat_template_kwargs": []})", "'chat_template_kwargs' must be an object"},
           {R"({"chat_template_kwargs": {"messages": []}})", "is reserved"},
           {R"({"chat_template_kwargs": {"tools": [{}]}})", "is reserved"},
           {R"({"chat_template_kwargs": {"no": true}})", "No way"},
           {R"({"top_logprobs": 2})", "needs 'logprobs'"},
           {R"({"echo": true})", "'echo'"}}) {
    EXPECT_THAT([&] { chat(refusal.first); }, fails_with(refusal.second));
  }
  prompter = byte_prompter("");
  EXPECT_THAT([&] { chat("{}"); }, fails_with("--chat-template"));
}

}  // namespace
}  // namespace quire::api
