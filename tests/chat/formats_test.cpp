// What each format's reader makes of calls as models write them, well or badly.
#include "tests/chat/parsing.h"

namespace quire::chat {
namespace {

TEST(Formats, ReadsHermesCalls) {
  expect_cases(
      syntax_of(&hermes_calls()),
      {{"Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, {}]}}\n</tool_call>\n"
        "<tool_call>\n{\"name\": \"get-é\", \"arguments\": {}}\n</tool_call>\n",
        R"(«Wait.»f«{"a": [1, {}]}»get-é«{}»)"},
       {R"(<tool_call>{"arguments":{"a":1},"name":"get-\u00e9"}</tool_call> So.)", R"(get-é«{"a":1}»« So.»)"},
       {R"(<tool_call>{"name":"f","arguments":{"a":"}</tool_call>\"\\"}}</tool_call>)",
        R"(f«{"a":"}</tool_call>\"\\"}»)"},
       {R"(<tool_call>{"name":"f","arguments":"{\"a\":1}"}</tool_call>)", R"(f«{"a":1}»)"},
       {R"(<tool_call>{"name":"f"} {"name":"f","parameters":{}})", "f«{}»f«{}»"},
       {R"(<<tool_call><tool_call>{"name":"f"}</tool_call>, so)", "«<<tool_call>»f«{}»«, so»"}});
}

TEST(Formats, ReadsLlama3Calls) {
  expect_cases(syntax_of(&llama3_calls()),
               {{R"({"name": "f", "parameters": {"a": 1}})", R"(f«{"a": 1}»)"},
                {R"( <|python_tag|>{"type": "function", "name": "f", "parameters": {}})", "f«{}»"},
                {R"({"name": "f", "parameters": {}}; {"name": "get-é", "arguments": {}})", "f«{}»get-é«{}»"},
                {R"(Wait. <|python_tag|>{"name": "f", "parameters": {}})", "«Wait.»f«{}»"}});
}

TEST(Formats, ReadsBothOfMistralsForms) {
  for (const CallFormat* calls : {&mistral_array_calls(), &mistral_named_calls()}) {
    expect_cases(
        syntax_of(calls),
        {{R"([TOOL_CALLS] [{"name": "f", "arguments": {"a": [1]}, "id": "abc"}, {"name": "f", "arguments": {}}])",
          R"(f«{"a": [1]}»f«{}»)"},
         {R"(Wait.[TOOL_CALLS]f[ARGS]{"a": "[ARGS]"}[TOOL_CALLS]get-é[ARGS]{})",
          R"(«Wait.»f«{"a": "[ARGS]"}»get-é«{}»)"},
         {"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{}[TOOL_CALLS]f{}]", "f«{}»f«{}»«]»"}});
  }
}

TEST(Formats, KeepsWhatOnlyLooksLikeACall) {
  expect_only_text(
      syntax_of(&hermes_calls()),
      {"a <tool_cal", " Use <tool_call> and </tool_call>. \n", R"(<tool_call>{"name": "f", "argu)",
       R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)",
       R"(<tool_call>{"name": "f", "arguments": 5}</tool_call>)", "<tool_call>{'name': 'f'}",
       R"(<tool_call>{"arguments": {"a": 1}}</tool_call>)", R"({"name": "f", "arguments": {}})"});
  expect_only_text(syntax_of(&llama3_calls()),
                   {R"({"name": "f"})", R"( {"name": "f", "age": 3})", R"({"name": "Jo", "parameters": {}})",
                    R"(Write {"name": "f", "parameters": {}})", "<|python_tag|>print(1)", "\n"});
  expect_only_text(syntax_of(&mistral_array_calls()),
                   {"[TOOL_CALLS]other[ARGS]{}", "[TOOL_CALLS]f[ARGS]\"é\"", "[TOOL_CALLS] []", "a[ARGS]"});
  expect_only_text(syntax_of(nullptr), {R"(<think>a</think><tool_call>{"name": "f"}</tool_call>)"});
}

TEST(Formats, KeepsAllOfACallThatBreaksAfterItsStart) {
  expect_cases(syntax_of(&hermes_calls()),
               {{R"(<tool_call>{"name": "f", "arguments": {"a": "b)", R"(f«{"a": "b»)"},
                {R"(<tool_call>{"name": "f", "arguments": {"a": [1}}</tool_call>So)", R"(f«{"a": [1}}»«So»)"},
                {"<tool_call>{\"name\": \"f\", \"arguments\": {}\n</tool_call>", "f«{}»"},
                {R"(<tool_call>{"name": "f", "arguments": {}, "b": 2})", R"(f«{}»«, "b": 2}»)"}});
}

TEST(Formats, ReadsPhi4Calls) {
  expect_cases(
      syntax_of(&phi4_calls()),
      {{R"(<|tool_call|>[{"name": "f", "arguments": {}}, {"name": "f"}]<|/tool_call|>)", "f«{}»f«{}»"},
       {R"(<|tool_call|>{"name": "f", "arguments": {}}<|/tool_call|>So)", "f«{}»«So»"}});
  expect_cases(syntax_of(&functools_calls()), {{R"(functools[{"name": "f", "arguments": {}}])", "f«{}»"}});
}

TEST(Formats, ReadsQwenXmlCalls) {
  const OutputSyntax syntax = syntax_of(&qwen_xml_calls());
  expect_cases(syntax,
               {{"So.\n\n<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n<parameter=n>\n2\n</"
                 "parameter>\n</function>\n"
                 "</tool_call>\n<tool_call>\n<function=get-é>\n</function>\n</tool_call>",
                 R"(«So.»f«{"s": "a", "n": 2}»get-é«{}»)"},
                {"<function=f><parameter=s>a</parameter></function></tool_call>So", R"(f«{"s": "a"}»«So»)"},
                {"<tool_call><function=f><parameter=s>a</parameter></tool_call>", R"(f«{"s": "a"}»)"},
                {"<tool_call><function=f><parameter=n>1</parameter>\n", R"(f«{"n": 1}»)"},
                {"<tool_call><function=f><parameter=s>\na\n", R"(f«{"s": "a\n»)"},
                {"<tool_call><function=f><parameter=list>\n[1, ", R"(f«{"list": [1, »)"}});
  expect_only_text(syntax, {"<tool_call>\n<function=g>\n</function>\n</tool_call>", "<function=f> is a tag",
                            R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)"});
}

TEST(Formats, TypesBareValuesByTheSchema) {
  for (const auto& [name, text, json] : std::vector<std::array<std::string, 3>>{
           {"s", "007", R"("007")"},
           {"s", "null", R"("null")"},
           {"s", "", R"("")"},
           {"s", "\n  a\t\"\\ \n\n", R"("\n  a\t\"\\ \n\n")"},
           {"s", "a\n</parameter>\n</parameter> b</function>",
            R"("a\n</parameter>\n</parameter> b</function>")"},
           {"n", " 12345678901234567890123 ", "12345678901234567890123"},
           {"n", "1, 2", R"("1, 2")"},
           {"n", " many ", R"(" many ")"},
           {"flag", "True", "true"},
           {"list", R"([1,{"a":null}])", R"([1,{"a":null}])"},
           {"list", "['a', (None,), {'b': False}]", R"(["a", [null], {"b": false}])"},
           {"list", "[1", R"("[1")"},
           {"optional", "None", "null"},
           {"optional", "null ", R"("null ")"},
           {"optional", "12", R"("12")"},
           {"unlisted", "-1.5e300", "-1.5e300"},
           {"unlisted", "[a]", R"("[a]")"},
           {"unlisted", R"("a")", R"("\"a\"")"}}) {
    expect_parts(syntax_of(&qwen_xml_calls()),
                 fmt::format("<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>", name, text),
                 fmt::format(R"(f«{{"{}": {}}}»)", name, json));
  }
}

TEST(Formats, ReadsBothOfGlmsForms) {
  for (const CallFormat* format : {&glm45_calls(), &glm47_calls()}) {
    expect_cases(
        syntax_of(format),
        {{"\n<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>\n1\n</arg_value>\n</tool_call>\n<tool_call>f\n</"
          "tool_call>",
          R"(f«{"s": "\n1\n"}»f«{}»)"},
         {"<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value><arg_key>optional</arg_key><arg_value>None"
          "</arg_value></tool_call><tool_call>get-é</tool_call>",
          R"(f«{"n": 1, "optional": "None"}»get-é«{}»)"}});
    expect_only_text(syntax_of(format), {"<tool_call>g</tool_call>", "<tool_call>f is a name"});
  }
}

TEST(Formats, ReadsGemma4Calls) {
  const OutputSyntax syntax = syntax_of(&gemma4_calls());
  expect_cases(
      syntax,
      {{R"(So.<|tool_call>call:f{a b:<|"|>"\n},<|"|>,c:[1,{d:null},[]]}<tool_call|><|tool_call>call:get-é{}<tool_call|>)",
        R"(«So.»f«{"a b": "\"\\n},", "c": [1, {"d": null}, []]}»get-é«{}»)"},
       {R"(<|tool_call>call:f{ <|"|>a<|"|>: New York , "b": "c",}<tool_call|>)",
        R"(f«{"a": "New York", "b": "c"}»)"},
       {"<|tool_call>call:f{a:[1<tool_call|>So", R"(f«{"a": [1»«So»)"}});
  expect_only_text(syntax, {"<|tool_call>call:g{}<tool_call|>", "<|tool_call>call:f{a}<tool_call|>"});
}

TEST(Formats, ReadsPythonicCalls) {
  const OutputSyntax syntax = syntax_of(&pythonic_calls());
  expect_cases(syntax, {{R"( [f(a='it\'s "\x41\u00e9\U0001F600\d', b=(1, -2.5e3,), c={"d": None}), get-é()])",
                         R"(f«{"a": "it's \"A\u00e9😀\\d", "b": [1, -2.5e3], "c": {"d": null}}»get-é«{}»)"},
                        {"[\n  f(a = \"\"\"b\"\"c\n\"\"\", d=\"\", e=True),\n]",
                         R"(f«{"a": "b\"\"c\n", "d": "", "e": true}»)"},
                        {"So. <|python_start|>[f()]<|python_end|>", "«So.»f«{}»"},
                        {"[f(), g(a=1)]", "f«{}»«, g(a=1)]»"}});
  expect_only_text(syntax, {"[1, 2]", "[f(x) for x in y]", "[f('a')]", "[f](link)", "Write [f(a=1)]", "[]"});

  OutputSyntax strict = syntax;
  strict.strict_tools = {"f"};
  expect_only_text(strict, {"[ f(wrong=1)]"});
}

TEST(Formats, ReadsHarmonyChannels) {
  OutputSyntax syntax = syntax_of(&harmony_calls(), Reasoning::kPossible);
  expect_cases(
      syntax,
      {{"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>analysis<|message|>b<|end|>"
        "<|start|>assistant<|channel|>final <|constrain|>json<|message|>\nc <|return|>",
        "~«a\nb»«\nc »"},
       {"<|channel|>commentary<|message|>So.<|end|><|start|>assistant<|channel|>commentary to=functions.f "
        R"(<|constrain|>json<|message|>{"a": "}"}<|call|>)",
        R"(«So.»f«{"a": "}"}»)"},
       {" to=functions.get-é<|channel|>commentary json<|message|> {}", "get-é«{}»"},
       {"<|channel|>analysis<|message|>a<|channel|>analysis to=f<|message|><|call|>", "~«a»f«{}»"},
       {"<|channel|>commentary to=functions.g<|message|>{}<|call|>", "«to=functions.g {}»"},
       {"<|channel|>commentary to=functions.f<|message|>a=1<|call|>", "«to=functions.f a=1»"},
       {"<|channel|>analysis<|message|>a<|end|><|start|>assis", "~«a»"},
       {"<|channel|>final Hello<|return|>", "« final Hello»"}});
  expect_only_text(syntax, {"a plain text", "a"});
  syntax.continues = true;
  expect_cases(syntax, {{"final<|return|>", "«final»"}});
}

}  // namespace
}  // namespace quire::chat
