// The requests of /v1/responses and /v1/messages must become the request of the chat completion that means
// the same.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/anthropic/request.h"
#include "api/openai/request.h"
#include "api/responses/request.h"
#include "tests/support/byte_prompter.h"
#include "tests/support/fails_with.h"

namespace quire::api {
namespace {

constexpr const char* kTemplate =
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ enable_thinking }} {{ reasoning_effort }}"
    "{% for m in messages %}|{{ m.role }}:{{ m.tool_call_id }}:{{ m.reasoning_content }}:{{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %};{% endfor %}"
    "{% if add_generation_prompt %}>{% endif %}";

constexpr const char* kChatWithCalls = R"({
  "messages": [
    {"role": "system", "content": "Be brief.\nBe kind."},
    {"role": "user", "content": "One\nTwo"},
    {"role": "assistant", "reasoning_content": "Hmm", "content": "Wait", "tool_calls": [
      {"id": "a", "function": {"name": "f", "arguments": "{\"x\": 1}"}},
      {"id": "b", "function": {"name": "mcp__g", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    {"role": "tool", "tool_call_id": "b", "content": "Error: no"},
    {"role": "user", "content": "Go on"}],
  "tools": [{"function": {"name": "f", "description": "Does", "parameters": {"type": "object"}}},
            {"function": {"name": "mcp__g"}}],
  "reasoning_effort": "low"})";

WireRequest<responses::ReplyOptions> read_response(const Field& body, const SamplingParams& defaults) {
  return responses::read_request(body, defaults, {});
}

struct Refusal {
  const char* changes;
  const char* words;
};

class Translation : public testing::Test {
 public:
  static Json merged(const char* base, const char* changes) {
    Json body = Json::parse(base);
    body.update(Json::parse(changes));
    return body;
  }

  serving::PreparedRequest chat(const char* changes) const {
    return prepared_by<openai::read_chat_completion>(
        merged(R"({"messages": [{"role": "user", "content": "Hi"}]})", changes), *prompter);
  }

  serving::PreparedRequest response(const char* changes) const {
    return prepared_by<read_response>(merged(R"({"input": "Hi"})", changes), *prompter);
  }

  serving::PreparedRequest message(const char* changes) const {
    const char* base = R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9})";
    return prepared_by<anthropic::read_request>(merged(base, changes), *prompter);
  }

  std::string text(const serving::PreparedRequest& prepared) const {
    return prompter->tokenizer().decode(prepared.request.prompts.at(0), false);
  }
  static std::string grammar(const serving::PreparedRequest& prepared) {
    return prepared.grammar_source ? prepared.grammar_source->key() : "";
  }

  std::optional<chat::Prompter> prompter = byte_prompter(kTemplate, {chat::ToolCallFormat::kHermes});
};

TEST_F(Translation, ItemsBecomeTheTurnsOfAChat) {
  const serving::PreparedRequest prepared = response(R"({
    "instructions": "Be brief.",
    "input": [
      {"role": "developer", "content": "Be kind."},
      {"role": "user", "content": [{"type": "input_text", "text": "One"}, {"type": "input_text", "text": "Two"}]},
      {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hmm"}]},
      {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
      {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{\"x\": 1}"},
      {"type": "function_call", "call_id": "b", "namespace": "mcp", "name": "g", "arguments": "{}"},
      {"type": "function_call_output", "call_id": "a", "output": "Rain"},
      {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "Error: no"}]},
      {"role": "user", "content": "Go on"}],
    "tools": [{"type": "function", "name": "f", "description": "Does", "parameters": {"type": "object"}},
              {"type": "namespace", "name": "mcp", "tools": [{"type": "function", "name": "g"}]}],
    "reasoning": {"effort": "low"}})");
  EXPECT_EQ(text(prepared), text(chat(kChatWithCalls)));
  EXPECT_THAT(text(prepared), testing::HasSubstr("|assistant::Hmm:Wait["));
}

TEST_F(Translation, BlocksBecomeTheTurnsOfAChat) {
  const serving::PreparedRequest prepared = message(R"({
    "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"},
               {"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}],
    "messages": [
      {"role": "user", "content": "One"},
      {"role": "user", "content": [{"type": "text", "text": "Two"}]},
      {"role": "assistant", "content": [
        {"type": "thinking", "thinking": "Hmm", "signature": "s"}, {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "Wait"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
        {"type": "tool_use", "id": "b", "name": "mcp__g", "input": {}}]},
      {"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Rain"}]},
        {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": true},
        {"type": "text", "text": "Go on"}]}],
    "tools": [{"name": "f", "description": "Does", "input_schema": {"type": "object"}}, {"name": "mcp__g"}],
    "thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}})");
  EXPECT_EQ(text(prepared), text(chat(kChatWithCalls)));
}

TEST_F(Translation, AConversationGoesOnAfterACallThatIsNoJson) {
  const std::string wanted = text(chat(R"({"messages": [
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{\"x"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "Bad"}]})"));
  EXPECT_THAT(wanted, testing::HasSubstr(R"("arguments": {"INVALID_JSON": "{\"x"})"));
  EXPECT_EQ(text(response(R"({"input": [
    {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{\"x"},
    {"type": "function_call_output", "call_id": "a", "output": "Bad"}]})")),
            wanted);
}

TEST_F(Translation, ThinkingIsTheTemplatesChoiceInResponsesAndOffInMessages) {
  EXPECT_EQ(text(response("{}")), " |user:::Hi;>");
  EXPECT_EQ(text(response(R"({"reasoning": {"effort": "none"}})")), "False none|user:::Hi;>");
  EXPECT_EQ(text(message("{}")), "False |user:::Hi;>");
  EXPECT_EQ(text(message(R"({"output_config": {"effort": "max"}})")), "False max|user:::Hi;>");
  EXPECT_EQ(text(message(R"({"chat_template_kwargs": {"enable_thinking": true}})")), "True |user:::Hi;>");
}

TEST_F(Translation, APrefillIsLeftOpenUnlessItIsEmpty) {
  EXPECT_EQ(text(message(R"({"messages": [{"role": "user", "content": "Hi"},
                                          {"role": "assistant", "content": "Well"}]})")),
            "False |user:::Hi;|assistant:::Well");
  EXPECT_EQ(text(message(R"({"messages": [{"role": "user", "content": "Hi"},
                                          {"role": "assistant", "content": ""}]})")),
            text(message("{}")));
}

TEST_F(Translation, ToolChoicesForceWhatChatsDo) {
  const std::string named =
      grammar(chat(R"({"tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}],
                                           "tool_choice": {"function": {"name": "g"}}})"));
  const std::string one_of_two =
      grammar(chat(R"({"tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}],
                                                "tool_choice": "required", "parallel_tool_calls": false})"));
  ASSERT_NE(named, one_of_two);
  EXPECT_EQ(
      named,
      grammar(response(R"({"tools": [{"type": "function", "name": "f"}, {"type": "function", "name": "g"}],
                                      "tool_choice": {"type": "function", "name": "g"}})")));
  EXPECT_EQ(named, grammar(message(R"({"tools": [{"name": "f"}, {"name": "g"}],
                                     "tool_choice": {"type": "tool", "name": "g"}})")));
  EXPECT_EQ(one_of_two, grammar(message(R"({"tools": [{"name": "f"}, {"name": "g"}],
                                          "tool_choice": {"type": "any", "disable_parallel_tool_use": true}})")));
  EXPECT_EQ(one_of_two, grammar(chat(R"({
    "tools": [{"function": {"name": "e"}}, {"function": {"name": "f"}}, {"function": {"name": "g"}}],
    "tool_choice": {"type": "allowed_tools", "allowed_tools": {
      "mode": "required", "tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}]}},
    "parallel_tool_calls": false})")));
  EXPECT_EQ(one_of_two, grammar(response(R"({
    "tools": [{"type": "function", "name": "e"}, {"type": "function", "name": "f"}, {"type": "function", "name": "g"}],
    "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"name": "f"}, {"name": "g"}]},
    "parallel_tool_calls": false})")));
}

TEST_F(Translation, EveryApiHonoursOtherEnginesSpellings) {
  const auto summary = [&](const serving::PreparedRequest& prepared) {
    const Request& request = prepared.request;
    return Json{text(prepared),
                grammar(prepared),
                prepared.output.stops,
                prepared.output.include_stop,
                request.min_tokens,
                request.sampling.temperature,
                request.sampling.repetition_penalty,
                request.sampling.seed.value_or(0)};
  };
  const char* const schema = R"({"guided_json": {"type": "array"}})";
  for (const auto& [theirs, ours] : std::vector<std::pair<const char*, const char*>>{
           {R"({"grammar": "root ::= \"a\""})", R"({"guided_grammar": "root ::= \"a\""})"},
           {R"({"ebnf": "root ::= \"a\"", "grammar": ""})", R"({"guided_grammar": "root ::= \"a\""})"},
           {R"({"regex": "a+"})", R"({"guided_regex": "a+"})"},
           {R"({"json_schema": {"type": "array"}})", schema},
           {R"({"response_format": {"type": "json_object", "schema": {"type": "array"}}})", schema},
           {R"({"response_format": {"type": "json_schema", "schema": {"type": "array"}}})", schema},
           {R"({"repeat_penalty": 1.5, "repeat_last_n": -1})", R"({"repetition_penalty": 1.5})"},
           {R"({"do_sample": false, "temperature": 0.5})", R"({"temperature": 0})"},
           {R"({"stop_sequences": ["a"], "stop_words": "b"})", R"({"stop": ["a", "b"]})"},
           {R"({"min_new_tokens": 2, "random_seed": 3})", R"({"min_tokens": 2, "seed": 3})"},
           {R"({"enable_thinking": true})", R"({"chat_template_kwargs": {"enable_thinking": true}})"},
           {R"({"thinking": {"type": "enabled"}})", R"({"think": true})"},
           {R"({"reasoning": {"enable": true}})", R"({"think": true})"},
           {R"({"reasoning": {"reasoning_effort": "low"}})", R"({"reasoning_effort": "low"})"},
           {R"({"reasoning": {"effort": "low"}})", R"({"reasoning_effort": "low"})"}}) {
    for (const auto api : {&Translation::chat, &Translation::response, &Translation::message}) {
      EXPECT_EQ(summary((this->*api)(theirs)), summary((this->*api)(ours))) << theirs;
      EXPECT_NE(summary((this->*api)(theirs)), summary((this->*api)("{}"))) << theirs;
    }
  }
  EXPECT_EQ(chat(R"({"n_predict": 2})").request.max_tokens, 2);
  EXPECT_EQ(chat(R"({"n_predict": -1, "max_tokens": 3})").request.max_tokens, 3);
  EXPECT_EQ(response(R"({"max_new_tokens": 2})").request.max_tokens, 2);
}

TEST_F(Translation, EveryApiRefusesWhatItHasNotReadAndWouldChangeTheOutput) {
  const std::vector<Refusal> refusals = {
      {R"({"typical_p": 0.9})", "'typical_p'"},
      {R"({"mirostat": 2})", "'mirostat'"},
      {R"({"previous_input_messages": [{}]})", "'previous_input_messages'"},
      {R"({"return_prompt_token_ids": true})", "'return_prompt_token_ids'"},
      {R"({"moderation": {"model": "a"}})", "'moderation'"},
      {R"({"topP": 0.5})", "looks like 'top_p'"},
      {R"({"extra_body": {"top_k": 1}})", "'extra_body'"},
      {R"({"repeat_penalty": 1.5, "repeat_last_n": 64})", "'repeat_last_n'"},
      {R"({"repeat_penalty": 1.5, "repetition_penalty": 1.25})", "'repeat_penalty' means the same"},
      {R"({"max_tokens": 9, "n_predict": 2})", "'n_predict' means the same"},
      {R"({"regex": "a", "json_schema": {}})", "cannot be combined"},
      {R"({"response_format": {"type": "text", "schema": {}}})", "'response_format.schema'"},
      {R"({"reasoning": {"exclude": true}})", "'reasoning.exclude'"},
      {R"({"thinking_token_budget": -2})", "'thinking_token_budget'"},
      {R"({"echo": true})", "'echo'"}};
  for (const auto api : {&Translation::chat, &Translation::response, &Translation::message}) {
    for (const Refusal& refusal : refusals) {
      EXPECT_THAT([&] { (this->*api)(refusal.changes); }, fails_with(refusal.words)) << refusal.changes;
    }
    (this->*api)(R"({"typical_p": 1.0, "mirostat": 0, "mirostat_tau": 5, "repeat_last_n": 64, "lora": null,
                     "user": "a", "metadata": {"top_a": 1}, "some_future_field": {"a": [1]}})");
    (this->*api)(R"({"logit_bias": [], "penalize_nl": false, "extra_key": "a", "session_params": {},
                     "lora_path": "", "watermark": {"enabled": false}})");
  }
}

TEST_F(Translation, AFieldOfOneApiIsNotIgnoredInAnother) {
  EXPECT_THAT([&] { chat(R"({"system": "a"})"); }, fails_with("'system'"));
  EXPECT_THAT([&] { chat(R"({"text": {"format": {"type": "json_object"}}})"); }, fails_with("'text'"));
  EXPECT_THAT([&] { chat(R"({"messages": [{"role": "assistant", "content": "a", "prefix": true}]})"); },
              fails_with("'messages[0].prefix'"));
  EXPECT_THAT([&] { response(R"({"messages": [{}]})"); }, fails_with("'messages'"));
  EXPECT_THAT([&] { response(R"({"include_reasoning": false})"); }, fails_with("'include_reasoning'"));
  EXPECT_THAT([&] { message(R"({"logprobs": true})"); }, fails_with("'logprobs'"));
  EXPECT_THAT([&] { message(R"({"tools": [{"name": "f", "parameters": {}}]})"); },
              fails_with("'tools[0].parameters'"));
  const char* const nested = R"({"tools": [{"type": "namespace", "name": "n",
                                 "tools": [{"type": "function", "name": "f", "inputSchema": {}}]}]})";
  EXPECT_THAT([&] { response(nested); }, fails_with("'tools[0].tools[0].inputSchema'"));
}

TEST_F(Translation, ANamespacesDescriptionReachesTheModel) {
  EXPECT_THAT(text(response(R"({"tools": [{"type": "namespace", "name": "n", "description": "All",
                                "tools": [{"type": "function", "name": "f", "description": "One"}]}]})")),
              testing::HasSubstr(R"("All\nOne")"));
}

TEST_F(Translation, TheModelIsToldOfAnImageInTheFirstMessageOfAnAgent) {
  const auto is_told = testing::HasSubstr("An image was left out");
  EXPECT_THAT(text(chat(R"({"tools": [{"function": {"name": "f"}}],
    "messages": [{"role": "user", "content": [{"type": "image_url"}]}]})")),
              is_told);
  EXPECT_THAT(text(response(R"({"tools": [{"type": "function", "name": "f"}],
    "input": [{"role": "user", "content": [{"type": "input_image"}]}]})")),
              is_told);
  EXPECT_THAT(
      text(response(R"({"input": [{"type": "additional_tools", "tools": [{"type": "function", "name": "f"}]},
    {"role": "user", "content": [{"type": "input_image"}]}]})")),
      is_told);
  EXPECT_THAT(text(message(R"({"tools": [{"name": "f", "input_schema": {"type": "object"}}],
    "messages": [{"role": "user", "content": [{"type": "image"}]}]})")),
              is_told);
}

TEST_F(Translation, TheModelIsToldOfAnImageInAConversationThatIsUnderWay) {
  const std::string wanted = text(chat(R"({"think": false, "messages": [
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "See"}, {"type": "image_url"}]},
    {"role": "user", "content": [{"type": "file"}]}]})"));
  EXPECT_THAT(wanted, testing::ContainsRegex("See\n.An image was left out.*user:::.A file was left out"));
  EXPECT_EQ(wanted, text(response(R"({"think": false, "input": [
    {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a",
     "output": [{"type": "input_text", "text": "See"}, {"type": "input_image"}]},
    {"role": "user", "content": [{"type": "input_file"}]}]})")));
  EXPECT_EQ(wanted, text(message(R"({"messages": [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
    {"role": "user", "content": [
      {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "See"}, {"type": "image"}]},
      {"type": "document", "source": {"type": "base64"}}]}]})")));
  EXPECT_THAT([&] { chat(R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})"); },
              fails_with("'messages[0].content[0].type'"));
  EXPECT_THAT([&] { chat(R"({"messages": [{"role": "assistant", "content": [{"type": "txet"}]}]})"); },
              fails_with("'messages[0].content[0].type'"));
}

TEST_F(Translation, DocumentsAndSearchResultsAreText) {
  EXPECT_EQ(text(message(R"({"messages": [{"role": "user", "content": [
    {"type": "document", "title": "A", "context": "B", "source": {"type": "text", "data": "C"}},
    {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "D"}]}},
    {"type": "search_result", "title": "E", "source": "F", "content": [{"type": "text", "text": "G"}]}]}]})")),
            "False |user:::A\nB\nC\nD\nE\nF\nG;>");
}

TEST_F(Translation, MessagesChangeTheToolsAndTheEffort) {
  EXPECT_EQ(text(message(
                R"({"tools": [{"name": "f"}, {"name": "g"}], "output_config": {"effort": "low"}, "messages": [
    {"role": "user", "content": [
      {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "g"}]}]},
    {"role": "system", "output_config": {"effort": "max"}, "content": [
      {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}},
      {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "h"}}}]}]})")),
            text(chat(R"({"tools": [{"function": {"name": "g"}}, {"function": {"name": "h"}}],
    "think": false, "reasoning_effort": "max", "messages": [
    {"role": "tool", "tool_call_id": "a", "content": "The tool g is available."},
    {"role": "system", "content": "The tool f is no longer available.\nThe tool h is available."}]})")));
}

TEST_F(Translation, AToolSearchLoadsWhatItFinds) {
  EXPECT_EQ(text(response(R"({"tools": [{"type": "tool_search", "execution": "client"}], "input": [
    {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "n__f"}]},
    {"type": "tool_search_call", "call_id": "a", "arguments": {"query": "f"}},
    {"type": "tool_search_output", "call_id": "a", "tools": [
      {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f", "description": "New"}]}]}]})")),
            text(chat(R"({
    "tools": [{"function": {"name": "tool_search"}}, {"function": {"name": "n__f", "description": "New"}}], "messages": [
    {"role": "assistant", "tool_calls": [
      {"id": "a", "function": {"name": "tool_search", "arguments": "{\"query\": \"f\"}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "The tool n__f is available."}]})")));
}

TEST_F(Translation, ACustomToolIsAFunctionOfOneText) {
  const std::string wanted = text(chat(R"({"tools": [{"type": "custom", "custom": {"name": "f",
      "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: WORD"}}}}], "messages": [
    {"role": "assistant", "tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "f", "input": "up"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "Done"}]})"));
  EXPECT_THAT(wanted, testing::ContainsRegex(R"(start: WORD.*"arguments": ."input": "up")"));
  EXPECT_EQ(wanted, text(response(R"({"tools": [{"type": "custom", "name": "f",
      "format": {"type": "grammar", "syntax": "lark", "definition": "start: WORD"}}], "input": [
    {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": "up"},
    {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"}]})")));
}

TEST_F(Translation, EarlierTurnsLoseTheirReasoningOnRequest) {
  Json body = Json::parse(R"({"input": [
    {"type": "reasoning", "content": "A"}, {"role": "user", "content": "B"}, {"type": "reasoning", "content": "C"}]})");
  body["reasoning"]["context"] = "all_turns";
  EXPECT_EQ(text(response(body.dump().c_str())), " |assistant::A:;|user:::B;|assistant::C:;>");
  body["reasoning"]["context"] = "current_turn";
  EXPECT_EQ(text(response(body.dump().c_str())), " |assistant:::;|user:::B;|assistant::C:;>");
}

TEST_F(Translation, VerbosityIsASentenceOfTheSystemMessage) {
  EXPECT_EQ(text(chat(R"({"verbosity": "medium"})")), text(chat("{}")));
  EXPECT_EQ(text(chat(R"({"verbosity": "low"})")), " |system:::Keep your answers short.;|user:::Hi;>");
  EXPECT_EQ(text(response(R"({"instructions": "Be kind.", "text": {"verbosity": "high"}})")),
            " |system:::Be kind.\nGive thorough, detailed answers.;|user:::Hi;>");
}

TEST_F(Translation, TurnsAreJoinedOnlyForATemplateThatWantsThem) {
  const char* const turns = R"({"messages": [
    {"role": "user", "content": "A"}, {"role": "user", "content": "B"}, {"role": "developer", "content": "C"},
    {"role": "assistant", "content": "D", "reasoning": "E"}, {"role": "assistant", "content": "F", "reasoning": "G"},
    {"role": "system", "content": "H"}, {"role": "user", "content": "I"}, {"role": "user", "content": "J"}]})";
  EXPECT_EQ(std::ranges::count(text(chat(turns)), '|'), 8);
  prompter.emplace(byte_prompter(
      "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('No') }}"
      "{% endif %}|{{ m.role }}:{{ m.reasoning }}:{{ m.content }}{% endfor %}"));
  EXPECT_EQ(text(chat(turns)), "|user::A\n\nB\n\nC|assistant:E\nG:D\n\nF|user::H\n\nI\n\nJ");
}

// Mistral's templates count neither calls nor results as turns.
TEST_F(Translation, AUserWhoInterruptsJoinsTheResultIfTheTemplateWantsAnAnswerFirst) {
  prompter.emplace(
      byte_prompter("{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
                    "{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('No') }}{% endif "
                    "%}{% endfor %}" +
                        std::string(kTemplate),
                    {chat::ToolCallFormat::kHermes}));
  EXPECT_THAT(text(chat(kChatWithCalls)), testing::EndsWith("|tool:b::Error: no\n\nGo on;>"));
}

TEST_F(Translation, RefusalsOfResponsesNameTheField) {
  const std::vector<Refusal> refusals = {
      {R"({"input": null})", "'input'"},
      {R"({"input": []})", "'input'"},
      {R"({"input": [{"role": "user", "content": [{"type": "input_image"}]}]})",
       "'input[0].content[0].type'"},
      {R"({"input": [{"type": "item_reference", "id": "a"}]})", "'input[0].id'"},
      {R"({"input": [{"type": "web_search_call"}]})", "'input[0].type'"},
      {R"({"tools": [{"type": "tool_search"}]})", "'tools[0].execution'"},
      {R"({"tools": [{"type": "custom", "name": "f", "format": {"type": "grammar", "syntax": "peg"}}]})",
       "'tools[0].format.syntax'"},
      {R"({"previous_response_id": "a"})", "'previous_response_id'"},
      {R"({"background": true})", "'background'"},
      {R"({"truncation": "auto"})", "'truncation'"},
      {R"({"n": 2})", "'n'"},
      {R"({"bad_words_ids": [[1]]})", "'bad_words_ids'"},
      {R"({"text": {"verbosity": "loud"}})", "'text.verbosity'"},
      {R"({"text": {"format": {"type": "json_schema"}}})", "'text.format.schema'"},
      {R"({"text": {"format": {"type": "json_object"}}, "guided_regex": "a"})", "'guided_regex'"},
      {R"({"tools": [{"type": "web_search"}]})", "'tools[0].type'"},
      {R"({"tools": [{"type": "namespace", "name": "a b", "tools": []}]})", "'tools[0].name'"},
      {R"({"tools": [{"type": "function", "name": "f"}], "top_logprobs": 1})", "'top_logprobs'"},
      {R"({"tool_choice": {"type": "function", "name": "f"}})", "'tool_choice.name'"}};
  for (const Refusal& refusal : refusals) {
    EXPECT_THAT([&] { response(refusal.changes); }, fails_with(refusal.words)) << refusal.changes;
  }
}

TEST_F(Translation, RefusalsOfMessagesNameTheField) {
  const std::vector<Refusal> refusals = {
      {R"({"max_tokens": null})", "'max_tokens'"},
      {R"({"messages": [], "system": "a"})", "'messages'"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})",
       "'messages[0].content[0].type'"},
      {R"({"messages": [{"role": "tool", "content": "a"}]})", "'messages[0].role'"},
      {R"({"messages": [{"role": "assistant",
                              "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}]})",
       "no tool_result"},
      {R"({"messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "base64"}}]}]})",
       "'messages[0].content[0].type'"},
      {R"({"messages": [{"role": "user", "content": [{"type": "document", "citations": {"enabled": true},
                                                      "source": {"type": "text", "data": "a"}}]}]})",
       "'messages[0].content[0].citations.enabled'"},
      {R"({"stop_sequences": [""]})", "'stop_sequences[0]'"},
      {R"({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})", "'tools[0].type'"},
      {R"({"tool_choice": {"type": "tool", "name": "f"}})", "'tool_choice.name'"},
      {R"({"thinking": {"type": "between_tools"}})", "'thinking.type'"},
      {R"({"mcp_servers": [{}]})", "'mcp_servers'"},
      {R"({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}})",
       "'context_management.edits[0]'"}};
  for (const Refusal& refusal : refusals) {
    EXPECT_THAT([&] { message(refusal.changes); }, fails_with(refusal.words)) << refusal.changes;
  }
}

}  // namespace
}  // namespace quire::api
