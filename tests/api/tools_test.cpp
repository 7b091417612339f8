#include <gmock/gmock.h>

#include "api/openai/request.h"
#include "chat/parsers/output_parser.h"
#include "tests/support/byte_prompter.h"
#include "tests/support/fails_with.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

using namespace chat;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kPlain = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}";

// A template that lists the tools, and writes each call `c` of a message `m` so.
std::string writing_calls(const std::string& call) {
  return "{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}>{{ m.tool_call_id }}{{ m.content "
         "}}"
         "{% for c in m.tool_calls or [] %}" +
         call + "{% endfor %}{% endfor %}";
}

constexpr const char* kHermesCall = "<tool_call>{{ c.function | tojson }}</tool_call>";
constexpr const char* kLlama3Call =
    R"({% if loop.length > 1 %}{{ raise_exception("One call") }}{% endif %})"
    R"({"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}})";
constexpr const char* kMistralCall =
    "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments | tojson }}";
constexpr const char* kHarmonyCall =
    " to=functions.{{ c.function.name }}<|channel|>commentary<|message|>{{ c.function.arguments | tojson }}";
constexpr const char* kForeignCall =
    R"({"tool": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}})";

constexpr const char* kTwoCalls = R"({"messages": [
  {"role": "user", "content": "Q"},
  {"role": "assistant", "content": null, "tool_calls": [
    {"id": "one", "type": "function", "function": {"name": "f", "arguments": "{\"a\":[1,\",\"]}"}},
    {"id": "two", "type": "function", "function": {"name": "f", "arguments": ""}}]},
  {"role": "tool", "tool_call_id": "two", "content": "B"},
  {"role": "tool", "tool_call_id": "one", "content": [{"type": "text", "text": "A"}]},
  {"role": "user", "content": "R"}]})";

class Tools : public testing::Test {
 protected:
  const chat::TemplateTraits& use(const std::string& source, ToolCallFormat calls = ToolCallFormat::kAuto,
                                  ReasoningFormat reasoning = ReasoningFormat::kAuto) {
    return prompter.emplace(byte_prompter(source, {calls, reasoning})).traits();
  }

  serving::PreparedRequest chat(const std::string& changes) const {
    Json body = Json::parse(R"({"messages": [{"role": "user", "content": "Q"}],
                                "tools": [{"type": "function", "function": {"name": "f"}}]})");
    body.update(Json::parse(changes));
    return prepared_by<openai::read_chat_completion>(body, *prompter);
  }

  std::string prompt(const std::string& changes) const {
    return prompter->tokenizer().decode(chat(changes).request.prompts.at(0), false);
  }

  std::optional<chat::Prompter> prompter;
};

TEST_F(Tools, TheTemplateTellsTheFormatUnlessAnOptionDoes) {
  EXPECT_EQ(use(writing_calls(kHermesCall)).calls, &hermes_calls());
  EXPECT_TRUE(prompter->traits().tools && prompter->traits().parallel_calls);
  EXPECT_EQ(use(writing_calls(kLlama3Call)).calls, &llama3_calls());
  EXPECT_EQ(use(writing_calls(kMistralCall)).calls, &mistral_named_calls());
  EXPECT_EQ(use(writing_calls("[TOOL_CALLS] [{{ c.function | tojson }}]")).calls, &mistral_array_calls());
  EXPECT_EQ(use(writing_calls(kMistralCall), ToolCallFormat::kMistral).calls, &mistral_named_calls());
  EXPECT_EQ(use(writing_calls(kHermesCall), ToolCallFormat::kLlama3).calls, &llama3_calls());
  EXPECT_FALSE(use(writing_calls(kForeignCall)).tools);
  EXPECT_TRUE(use(writing_calls(kForeignCall), ToolCallFormat::kHermes).tools);
}

TEST_F(Tools, EachFamilyIsKnownByHowItsTemplateWritesACall) {
  const auto call = [](const std::string& head, const std::string& member, const std::string& tail) {
    return writing_calls(replace_all(head, "NAME", "{{ c.function.name }}") +
                         "{% for k, v in c.function.arguments | items %}" +
                         replace_all(replace_all(member, "K", "{{ k }}"), "V", "{{ v }}") + "{% endfor %}" +
                         tail);
  };
  for (const auto& [source, format] : std::vector<std::pair<std::string, const CallFormat*>>{
           {call("<tool_call>\n<function=NAME>\n", "<parameter=K>\nV\n</parameter>\n", "</function>"),
            &qwen_xml_calls()},
           {call("<tool_call>NAME\n", "<arg_key>K</arg_key>\n<arg_value>V</arg_value>\n", ""),
            &glm45_calls()},
           {call("<tool_call>NAME", "<arg_key>K</arg_key><arg_value>V</arg_value>", ""), &glm47_calls()},
           {call("<|tool_call>call:NAME{ ", R"(K:<|"|>V<|"|>)", "}<tool_call|>"), &gemma4_calls()},
           {call("<|tool_call_start|>[NAME(", "K='V'", ")]"), &lfm2_calls()},
           {call("[NAME(", "K=V", ")]"), &pythonic_calls()},
           {writing_calls(kHarmonyCall), &harmony_calls()}}) {
    EXPECT_EQ(use(source).calls, format) << source;
    EXPECT_TRUE(prompter->traits().tools && prompter->traits().calls_beside_tools) << source;
  }
  EXPECT_EQ(use(kPlain, ToolCallFormat::kAuto, ReasoningFormat::kHarmony).calls, &harmony_calls());
  use(kPlain, ToolCallFormat::kPythonic);
  EXPECT_THAT(prompt(kTwoCalls),
              AllOf(HasSubstr(R"([NAME(KEY="VALUE")])"), HasSubstr(R"([f(a=[1, ","]), f()])")));
}

TEST_F(Tools, ATemplateThatListsToolsButWritesNoCallsGetsThoseAsText) {
  use(std::string(R"({% if tools %}{{ tools }} Write <tool_call>{"name": ...{% endif %})") + kPlain);
  EXPECT_THAT(prompt(kTwoCalls), AllOf(StartsWith("[{'type'"), Not(HasSubstr("You can call")),
                                       HasSubstr("<assistant><tool_call>\n{\"name\": \"f\"")));

  use("{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools "
      "}}{% endfor %}");
  EXPECT_THAT(prompt(kTwoCalls), AllOf(HasSubstr(R"(<|tool|>[{"name": "f", "description": "", )"),
                                       HasSubstr(R"({"name": "f", "arguments": {}}]<|/tool_call|><user>)")));
}

TEST_F(Tools, EarlierReasoningGoesBackAsTheFamilysTemplateTakesIt) {
  const char* const request = R"({"reasoning_effort": "minimal", "messages": [
    {"role": "assistant", "reasoning": "R", "content": "T", "tool_calls": [
      {"id": "1", "function": {"name": "f", "arguments": "{}"}}]}]})";
  use("{{ reasoning_effort }}" + writing_calls(std::string("({{ m.thinking }})") + kHarmonyCall));
  EXPECT_THAT(prompt(request), AllOf(StartsWith("low["), HasSubstr("<assistant>(R\nT) to=functions.f")));
  use(writing_calls(
      "({{ m.reasoning }})<|tool_call>call:{{ c.function.name }}{key:{{ c.function.arguments }}"));
  EXPECT_THAT(prompt(request), HasSubstr("<assistant>(R\nT)<|tool_call>"));
  use("{# [THINK] #}" + writing_calls(kMistralCall));
  EXPECT_THAT(prompt(request), HasSubstr("<assistant>[THINK]R[/THINK]T[TOOL_CALLS]f"));
}

TEST_F(Tools, ATemplateWithoutToolsGetsThemAsText) {
  use(kPlain);
  const std::string text = prompt(kTwoCalls);
  EXPECT_THAT(text, StartsWith("<system>You can call"));
  EXPECT_THAT(text, HasSubstr(R"({"type": "function", "function": {"name": "f", "description": "", )"));
  EXPECT_THAT(text, EndsWith(R"(<user>Q<assistant><tool_call>
{"name": "f", "arguments": {"a": [1, ","]}}
</tool_call>
<tool_call>
{"name": "f", "arguments": {}}
</tool_call><user><tool_response>
B
</tool_response>
<tool_response>
A
</tool_response>
R)"));
  EXPECT_THAT(prompt(R"({"messages": [{"role": "system", "content": "S"}]})"),
              StartsWith("<system>S\n\nYou can"));
  EXPECT_EQ(prompt(R"({"tools": []})"), "<user>Q");

  use(std::string("{{ raise_exception('No') if messages[0].role == 'system' }}") + kPlain);
  EXPECT_THAT(prompt("{}"), AllOf(StartsWith("<user>You can call"), EndsWith("\n\nQ")));
}

TEST_F(Tools, NeitherToolsNorSystemMessagesVanish) {
  const auto each = [](const std::string& messages) {
    return "{% for m in " + messages + " %}<{{ m.role }}>{{ m.content }}{% endfor %}";
  };
  const std::string calls =
      writing_calls(kHermesCall).substr(std::string_view("{{ tools | tojson if tools }}").size());
  const char* const request = R"({"messages": [
    {"role": "system", "content": "Early"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},
    {"role": "system", "content": "Late"}, {"role": "user", "content": "R"}], "tools": [
    {"function": {"name": "f", "description": "Boils"}}, {"function": {"name": "g", "description": "Pours"}}]})";
  for (const std::string& source : {
           each("messages if m.role != 'system'"),
           each("messages if m.role != 'system' or m == messages[0]"),
           "{{ raise_exception('No') if 'system' in messages | map(attribute='role') }}" + each("messages"),
           "{% for t in tools %}{{ t.function.name }}{% endfor %}" + each("messages"),
           "{{ tools[0].function.name }}" + each("messages"),
           "{{ tools | tojson if messages[0].role != 'system' }}" + calls,
           "{{ tools[0] | tojson if tools }}" + calls,
           "{% if tools %}{{ tools }}{% set messages = messages | rejectattr('role', '==', 'system') %}{% "
           "endif %}" +
               calls,
       }) {
    use(source);
    EXPECT_THAT(prompt(request),
                AllOf(HasSubstr("Boils"), HasSubstr("Pours"), HasSubstr("Early"), HasSubstr("Late")))
        << source;
  }
  use(each("messages[-1:]"));
  EXPECT_THAT(prompt(request), AllOf(HasSubstr("Boils"), EndsWith("R")));
  use("Nothing");
  EXPECT_THAT([&] { prompt(request); }, fails_with("'tools' cannot be shown"));
}

TEST_F(Tools, NoPartOfAToolVanishes) {
  const std::string calls =
      writing_calls(kHermesCall).substr(std::string_view("{{ tools | tojson if tools }}").size());
  const auto listing = [&](const std::string& parts) {
    use("{% for t in tools or [] %}{% set f = t.function %}{{ " + parts + " }}{% endfor %}" + calls);
    return prompt(R"({"tools": [{"function": {"name": "kettle", "description": "Boils",
                                              "parameters": {"properties": {"litres": {}}}}}]})");
  };
  for (const char* parts : {"f.name ~ f.description", "f.description ~ f.parameters"}) {
    EXPECT_THAT(listing(parts), AllOf(HasSubstr("kettle"), HasSubstr("Boils"), HasSubstr("litres"))) << parts;
  }
  EXPECT_THAT(listing("f.name ~ f.description ~ f.parameters.properties | join"),
              StartsWith("kettleBoilslitres<"));
}

TEST_F(Tools, OnlyACallThatTheGrammarHasWatchedIsOneOfAStrictTool) {
  use(writing_calls(kLlama3Call));
  const serving::PreparedRequest prepared =
      chat(R"({"tools": [{"function": {"name": "f", "strict": true}}]})");
  const auto calls = [&](std::string_view answer) {
    OutputParser parser(prepared.syntax.value());
    std::vector<Part> parts;
    parser.push(answer, parts);
    parser.finish(parts);
    return parts.at(0).kind == Part::Kind::kToolCall;
  };
  EXPECT_TRUE(calls(R"({"type": "function", "name": "f", "parameters": {}})"));
  EXPECT_TRUE(calls(R"({"name":"f","parameters":{}})"));
  EXPECT_FALSE(calls(R"({"name": "f",  "parameters": {"wrong": 1}})"));
  EXPECT_FALSE(calls(R"({"parameters": {"wrong": 1}, "name": "f"})"));
}

TEST_F(Tools, Llama3GetsOneCallAtATimeWithItsResult) {
  use(writing_calls(kLlama3Call));
  EXPECT_THAT(prompt(kTwoCalls),
              EndsWith(R"(<assistant>{"name": "f", "parameters": {"a": [1, ","]}}<tool>oneA)"
                       R"(<assistant>{"name": "f", "parameters": {}}<tool>twoB<user>R)"));
}

TEST_F(Tools, MistralGetsIdsOfNineCharacters) {
  use(writing_calls(kMistralCall));
  EXPECT_THAT(prompt(kTwoCalls),
              EndsWith(R"([CALL_ID]c00000000[ARGS]{"a": [1, ","]}[TOOL_CALLS]f[CALL_ID]c00000001)"
                       "[ARGS]{}<tool>c00000001B<tool>c00000000A<user>R"));
}

TEST_F(Tools, ThePromptsEndSaysWhetherTheModelThinks) {
  const auto thinking = [&](const std::string& changes) { return chat(changes).syntax.value().reasoning; };
  const auto continuing = [&](const std::string& begun) {
    return thinking(R"({"continue_final_message": true, "messages": [{"role": "assistant", "content": ")" +
                    begun + "\"}]}");
  };
  use(std::string(kPlain) +
      ".{{ reasoning_effort }}{% if enable_thinking is defined %}<think>\n"
      "{{ '</think>\n\n' if not enable_thinking }}{% endif %}");
  EXPECT_EQ(thinking(R"({"messages": [{"role": "user", "content": "<think>"}]})"), Reasoning::kPossible);
  EXPECT_THAT(prompt(R"({"reasoning_effort": "low"})"), EndsWith(".low<think>\n"));
  EXPECT_EQ(thinking(R"({"reasoning_effort": "low"})"), Reasoning::kOpened);
  EXPECT_EQ(thinking(R"({"reasoning_effort": "none"})"), Reasoning::kNone);
  EXPECT_EQ(thinking(R"({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": false}})"),
            Reasoning::kNone);
  EXPECT_EQ(continuing("<think>a"), Reasoning::kOpened);
  EXPECT_EQ(continuing("<think>a</think>b"), Reasoning::kNone);
  EXPECT_EQ(continuing("b"), Reasoning::kNone);

  use(std::string(kPlain) + "{{ '<|channel>thought\n' if enable_thinking }}");
  EXPECT_EQ(thinking("{}"), Reasoning::kPossible);
  EXPECT_EQ(thinking(R"({"enable_thinking": true})"), Reasoning::kOpened);

  EXPECT_FALSE(use(kPlain).parses_reasoning);
  EXPECT_TRUE(use(kPlain, ToolCallFormat::kAuto, ReasoningFormat::kThink).parses_reasoning);
  EXPECT_FALSE(use("<think>", ToolCallFormat::kAuto, ReasoningFormat::kNone).parses_reasoning);
}

TEST_F(Tools, AThinkingBudgetEndsAnyReasoningButNoCall) {
  const auto forced_after = [&](std::string_view output) {
    const serving::PreparedRequest prepared = chat(R"({"thinking_token_budget": 12})");
    ThinkingMeter meter(prepared.constraints.thinking_budget.get());
    for (const Token token : prompter->tokenizer().encode(output, false)) meter.observe(token);
    return meter.forced();
  };
  use("{# <think> #}" + writing_calls(kHermesCall));
  EXPECT_EQ(forced_after("<think>123456789012"), '<');
  EXPECT_EQ(forced_after("<think><tool_call>{\"name"), std::nullopt);
  use("{# [THINK] #}" + writing_calls(kMistralCall));
  EXPECT_EQ(forced_after("[THINK]123456789012"), '[');
  use(writing_calls(kHarmonyCall));
  EXPECT_EQ(forced_after("<|channel|>analysis<|message|>12345678901"), std::nullopt);
  EXPECT_EQ(forced_after("<|channel|>analysis<|message|>123456789012"), '<');
  EXPECT_EQ(forced_after("<|channel|>final<|message|>123456789012"), std::nullopt);
}

TEST_F(Tools, OnlyForcedCallsAndStrictToolsCostAGrammar) {
  use(kPlain);
  EXPECT_FALSE(chat("{}").grammar_source);
  EXPECT_TRUE(chat(R"({"tool_choice": "required"})").grammar_source);
  EXPECT_TRUE(chat(R"({"tools": [{"function": {"name": "f", "strict": true}}]})").grammar_source);
  EXPECT_FALSE(chat(R"({"tools": [{"function": {"name": "f", "strict": true}}], "tool_choice": "none"})")
                   .grammar_source);
}

TEST_F(Tools, BadToolsAreRefused) {
  use(kPlain);
  for (const auto& refusal : std::vector<std::pair<std::string, const char*>>{
           {R"({"tools": [], "tool_choice": "required"})", "there are no 'tools'"},
           {R"({"tool_choice": "any"})", "'tool_choice' must be none, auto"},
           {R"({"tool_choice": {"type": "function", "function": {"name": "g"}}})",
            "'tool_choice.function.name'"},
           {R"({"tools": [{"type": "web_search"}]})", "'tools[0].type'"},
           {R"({"tools": [{"type": "function"}]})", "'tools[0].function' is required"},
           {R"({"tools": [{"function": {"name": "a\"b"}}]})", "'tools[0].function.name'"},
           {R"({"tools": [{"function": {"name": ")" + std::string(kMaxToolNameBytes + 1, 'a') + "\"}}]}",
            "1 to 256"},
           {R"({"tools": [{"function": {"name": "f"}}, {"function": {"name": "f"}}]})", "more than one tool"},
           {R"({"tools": [{"function": {"name": "f", "parameters": []}}]})",
            "'tools[0].function.parameters'"},
           {R"({"tools": [{"function": {"name": "f", "strict": true, "parameters": {"type": "string"}}}]})",
            "'tools[0].function.parameters.type'"},
           {R"({"messages": [{"role": "assistant", "tool_calls": [{"id": "1", "function":
               {"name": "f", "arguments": 5}}]}]})",
            "'messages[0].tool_calls[0].function.arguments' must be a string"}}) {
    EXPECT_THAT([&] { chat(refusal.first); }, fails_with(refusal.second));
  }
}

}  // namespace
}  // namespace quire::api
