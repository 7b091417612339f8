// Whatever a format's grammar allows, its reader takes for calls that are valid. The oracle is satisfies().
#include <gmock/gmock.h>

#include <algorithm>

#include "chat/output_grammar.h"
#include "tests/chat/parsing.h"
#include "tests/grammar/json/random_schema.h"
#include "tests/grammar/support.h"
#include "tests/support/fails_with.h"

namespace quire::chat {
namespace {

using grammar::RandomSchemas;
using Progress = GrammarMatcher::Progress;

// A model of one format. Its tokens are the bytes, its markers, and texts that run across its syntax.
class Speaker {
 public:
  Speaker(const CallFormat& format, bool has_special_markers) : traits_{.calls = &format} {
    if (format.has_channels()) traits_.tags = &kHarmonyTags;
    for (int byte = 0; byte < 256; ++byte) texts_.emplace_back(1, static_cast<char>(byte));
    texts_.insert(texts_.end(), {"ab",
                                 "a<",
                                 "</",
                                 "a\n",
                                 "\n</",
                                 ">\n",
                                 ">\na",
                                 "a:",
                                 "a=",
                                 "\",",
                                 "1,",
                                 "1\n",
                                 "12",
                                 "é",
                                 "null",
                                 "None",
                                 "True",
                                 "true",
                                 "parameter>",
                                 "a</arg_value>",
                                 "a<|\"|>",
                                 "call:",
                                 "functions.",
                                 "commentary",
                                 "analysis",
                                 "assistant",
                                 R"({"name": ")",
                                 R"(", "arguments": )"});
    std::vector<std::string> tokens = texts_;
    for (const std::string_view marker : markers_of({.reasoning = Reasoning::kPossible, .calls = &format})) {
      if (has_special_markers) traits_.special_markers[marker] = static_cast<Token>(texts_.size());
      texts_.emplace_back(marker);
      tokens.emplace_back(has_special_markers ? "" : marker);
    }
    vocabulary_ = std::make_shared<const grammar::Vocabulary>(std::move(tokens));
  }

  // Of a conversation with the tool f, and the tool g that takes anything.
  void compile(const Json& schema, Conversation conversation, Reasoning reasoning) {
    conversation.tools = {{.name = "f", .parameters = Field(schema, refuse_in_file({})), .strict = true},
                          {.name = "g", .parameters = Field(Json(), refuse_in_file({}))}};
    grammar_ = grammar::compile(output_grammar(conversation, traits_, reasoning).value(), vocabulary_);
    syntax_ = {.reasoning = reasoning,
               .calls = traits_.calls,
               .tools = {"f", "g"},
               .strict_tools = {"f"},
               .argument_kinds = {{"f", grammar::member_kinds(schema)}},
               .special = traits_.special_markers};
  }

  bool takes(std::string_view text) const { return grammar::takes(*grammar_, text); }

  // What all calls of f start with, up to a marker's first byte.
  std::vector<Token> start_of_call() const {
    const std::string empty = written(*traits_.calls, {{.name = "f", .arguments = Json::object()}});
    const std::string full = written(*traits_.calls, {{.name = "f", .arguments = {{"b", 1}}}});
    std::vector<Token> tokens;
    for (std::string_view rest(empty.begin(), std::ranges::mismatch(empty, full).in1);
         !rest.empty() && rest != "<";) {
      Token token = vocabulary_->size() - 1;
      while (!rest.starts_with(texts_[token])) --token;
      tokens.push_back(token);
      rest.remove_prefix(texts_[token].size());
    }
    return tokens;
  }

  // A whole output, or nothing if it gets too long.
  std::optional<std::vector<Token>> walk(RandomSchemas& random, std::vector<Token> output,
                                         bool checks_masks = false) const {
    GrammarMatcher matcher(*grammar_);
    std::vector<MaskWord> mask(mask_words(vocabulary_->size()));
    while (output.size() < 160) {
      const bool is_complete = matcher.fill_mask(output, {}, mask);
      if (checks_masks) check_mask(output, mask);
      if (is_complete && (allows_none(mask) || random.below(3) == 0)) return output;
      std::vector<Token> allowed;
      for (Token token = 0; token < vocabulary_->size(); ++token) {
        if (allows(mask.data(), token)) allowed.push_back(token);
      }
      if (allowed.empty()) {
        ADD_FAILURE() << "A dead end after " << text_of(output);
        break;
      }
      output.push_back(steer(random, allowed));
    }
    return std::nullopt;
  }

  std::vector<Part> parse(const std::vector<Token>& output) const {
    OutputParser parser(syntax_);
    std::vector<Part> parts;
    for (std::size_t end = 0; const Token token : output) {
      end += texts_[token].size();
      if (vocabulary_->bytes_of(token).empty()) parser.expect_token(end);
      parser.push(texts_[token], parts);
    }
    parser.finish(parts);
    return parts;
  }

  std::string text_of(const std::vector<Token>& output) const {
    std::string text;
    for (const Token token : output) text += texts_[token];
    return text;
  }

 private:
  // It favours syntax, and what is like it.
  Token steer(RandomSchemas& random, const std::vector<Token>& allowed) const {
    constexpr std::string_view kFavourites = "\"\"\n\n,]})<>:=abff1[{";
    for (int tries = 0; tries < 12; ++tries) {
      const Token token = random.below(2) == 0 ? kFavourites[random.below(kFavourites.size())]
                                               : 256 + random.below(texts_.size() - 256);
      if (std::ranges::binary_search(allowed, token)) return token;
    }
    return allowed[random.below(allowed.size())];
  }

  void check_mask(std::vector<Token> output, const std::vector<MaskWord>& mask) const {
    for (Token token = 256; token < vocabulary_->size(); ++token) {
      output.push_back(token);
      EXPECT_EQ(allows(mask.data(), token), GrammarMatcher(*grammar_).follow(output) != Progress::kImpossible)
          << text_of(output);
      output.pop_back();
    }
  }

  TemplateTraits traits_;
  std::vector<std::string> texts_;
  std::shared_ptr<const grammar::Vocabulary> vocabulary_;
  std::shared_ptr<const Grammar> grammar_;
  OutputSyntax syntax_;
};

Json random_parameters(RandomSchemas& random) {
  if (Json schema = random.schema(); schema.is_object() && random.below(4) == 0) {
    schema["type"] = "object";
    return schema;
  }
  return {{"properties", {{"b", random.schema(2)}, {"a", random.schema(1)}}},
          {"required", Json::array({"b"})}};
}

const Conversation kForced{.tool_choice = ToolChoice::kRequired};

// Calls check(speaker, random, is_valid) for each that compiles. Formats with JSON get few.
template <typename Check>
void for_random_tools(int count, const Conversation& conversation, const Check& check) {
  for (int seed = 0; const CallFormat* format : call_formats()) {
    const std::array speakers = {Speaker(*format, false), Speaker(*format, true)};
    for (int round = format->outline().arguments ? count : 1 + count / 8;
         round > 0 && !testing::Test::HasFailure(); --round) {
      RandomSchemas random(++seed);
      const Json schema = random_parameters(random);
      SCOPED_TRACE(fmt::format("{} {}: {}", seed, format->outline().sign, schema.dump()));
      grammar::Budget budget(INT64_MAX, "");
      const grammar::Formula formula = read_schema(schema, grammar::Unenforceable::kRefuse, budget);
      Speaker speaker = speakers.at(seed % 2);
      try {
        speaker.compile(schema, conversation, seed % 3 == 0 ? Reasoning::kPossible : Reasoning::kNone);
      } catch (const grammar::Refusal&) {
        continue;
      }
      check(speaker, random, [&](const std::string& json) {
        return Json::accept(json) && satisfies(Json::parse(json), formula, formula.root, budget);
      });
    }
  }
}

TEST(CallGrammar, AllowsOnlyValidCallsWhenOneIsForced) {
  int calls = 0;
  for_random_tools(32, kForced, [&](const Speaker& speaker, RandomSchemas& random, const auto& is_valid) {
    const auto output = speaker.walk(random, {});
    if (!output) return;
    const std::vector<Part> parts = speaker.parse(*output);
    ASSERT_FALSE(parts.empty() || parts.back().name.empty()) << speaker.text_of(*output);
    for (const Part& part : parts) {
      ASSERT_NE(part.kind, Part::Kind::kText) << speaker.text_of(*output);
      ASSERT_TRUE(part.name != "f" || is_valid(part.text))
          << part.text << " from " << speaker.text_of(*output);
      calls += part.name == "f";
    }
  });
  EXPECT_GT(calls, 60);
}

TEST(CallGrammar, AllowsOnlyValidCallsOfAStrictToolAmidText) {
  int calls = 0;
  for_random_tools(16, {}, [&](const Speaker& speaker, RandomSchemas& random, const auto& is_valid) {
    const auto output = speaker.walk(random, speaker.start_of_call());
    for (const Part& part : output ? speaker.parse(*output) : std::vector<Part>()) {
      ASSERT_TRUE(part.name != "f" || is_valid(part.text))
          << part.text << " from " << speaker.text_of(*output);
      calls += part.name == "f";
    }
  });
  EXPECT_GT(calls, 50);
}

TEST(CallGrammar, HasMasksOfExactlyTheTokensThatCanFollow) {
  const Json schema = Json::parse(
      R"({"properties": {"a": {"type": ["string", "null"], "maxLength": 6}}, "required": ["a"]})");
  RandomSchemas random(1);
  for (const CallFormat* format : {&qwen_xml_calls(), &glm47_calls(), &gemma4_calls(), &pythonic_calls()}) {
    Speaker speaker(*format, format == &gemma4_calls());
    speaker.compile(schema, {.tool_choice = ToolChoice::kRequired, .required_tool = "f"}, Reasoning::kNone);
    EXPECT_TRUE(speaker.walk(random, {}, /*checks_masks=*/true));
  }
}

TEST(CallGrammar, TakesCallsAsTheirFormatWritesThem) {
  const Json schema =
      Json::parse(R"({"properties": {"a": {"type": "string"}, "b c": {"type": ["string", "null"]},
    "d": {"type": "array"}, "e": {"type": "number"}}, "additionalProperties": {"type": "boolean"}})");
  const Json arguments = Json::parse(
      R"({"a": "[1\n<\"\\\u0001é\n", "b c": "null?", "d": [null, "", {"e": {}}], "e": 1, "f": true})");
  for (const CallFormat* format : call_formats()) {
    Speaker speaker(*format, false);
    const std::string call =
        replace_all(written(*format, {{.name = "f", .arguments = arguments}}), "<|call|>", "");
    const std::string wrong =
        replace_all(written(*format, {{.name = "f", .arguments = {{"e", "one"}}}}), "<|call|>", "");
    for (const Conversation& conversation : {kForced, Conversation()}) {
      speaker.compile(schema, conversation,
                      format->may_start_in_reasoning() ? Reasoning::kOpened : Reasoning::kNone);
      EXPECT_TRUE(speaker.takes(call)) << call;
      EXPECT_FALSE(speaker.takes(wrong)) << wrong;
    }
  }
}

TEST(CallGrammar, TakesEachFamilysLineBreaksAroundACall) {
  Speaker speaker(qwen_xml_calls(), false);
  speaker.compile(Json::object(), kForced, Reasoning::kPossible);
  for (const std::string gap : {"", "\n", "\n\n"})
    EXPECT_TRUE(
        speaker.takes("\n<think>a</think>" + gap + "<tool_call>\n<function=f>\n</function>\n</tool_call>\n"));
}

TEST(CallGrammar, FollowsGemmasOrderOfNames) {
  Speaker speaker(gemma4_calls(), false);
  speaker.compile(Json::parse(R"({"properties": {"Z": {}, "a": {}}})"), kForced, Reasoning::kNone);
  EXPECT_TRUE(speaker.takes("<|tool_call>call:f{a:1,Z:2}<tool_call|>"));
}

TEST(CallGrammar, RefusesWhatTheFormatCannotWrite) {
  const auto compiling = [](const CallFormat& format, const char* schema) {
    return
        [&format, schema] { Speaker(format, false).compile(Json::parse(schema), kForced, Reasoning::kNone); };
  };
  EXPECT_THAT(
      compiling(qwen_xml_calls(), R"({"properties": {"a": {"const": "</parameter>"}}, "required": ["a"]})"),
      fails_with("#/properties/a/const: this leaves no value"));
  EXPECT_THAT(
      compiling(gemma4_calls(),
                R"({"properties": {"a": {"type": "object", "required": ["b:c"]}}, "required": ["a"]})"),
      fails_with("#/properties/a/required: "));
  EXPECT_THAT(compiling(pythonic_calls(), R"({"required": ["a=b"]})"), fails_with("#/required: "));
}

}  // namespace
}  // namespace quire::chat
