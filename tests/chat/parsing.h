// Outputs with the tools f and get-é, parsed in pieces.
#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "chat/formats/formats.h"
#include "chat/parsers/output_parser.h"
#include "text/utf8.h"

namespace quire::chat {

inline OutputSyntax syntax_of(const CallFormat* calls, Reasoning reasoning = Reasoning::kNone) {
  static const grammar::MemberKinds kinds = grammar::member_kinds(Json::parse(R"({
    "properties": {"s": {"$ref": "#/$defs/text"}, "n": {"type": "number"}, "flag": {"enum": [true, false]},
                   "list": {"type": "array"}, "optional": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    "$defs": {"text": {"type": "string"}}})"));
  return {.reasoning = reasoning, .calls = calls, .tools = {"f", "get-é"}, .argument_kinds = {{"f", kinds}}};
}

inline std::string written(const CallFormat& format, const std::vector<ToolCall>& calls) {
  return read_marks(format.write(calls)).str();
}

inline std::vector<Part> parse(const OutputSyntax& syntax, const std::vector<std::string_view>& pushes) {
  OutputParser parser(syntax);
  std::vector<Part> whole;
  for (const std::string_view& text : pushes) {
    std::vector<Part> parts;
    parser.push(text, parts);
    if (&text == &pushes.back()) parser.finish(parts);
    for (Part& part : parts) {
      require_utf8(part.text, "a part");
      append(whole, std::move(part));
    }
  }
  return whole;
}

// Text is «so», reasoning ~«so», and a call name«so».
inline std::string shown(const std::vector<Part>& parts) {
  std::string text;
  for (const Part& part : parts)
    text += (part.kind == Part::Kind::kReasoning ? "~" : part.name) + "«" + part.text + "»";
  return text;
}

// Between characters.
inline std::vector<std::string_view> random_cuts(std::string_view text, std::mt19937& random) {
  std::vector<std::string_view> pushes = {""};
  for (; !text.empty(); text.remove_prefix(pushes.back().size())) {
    std::size_t size = 1 + random() % 8;
    while (size < text.size() && is_continuation(text[size])) ++size;
    pushes.push_back(text.substr(0, size));
  }
  return pushes;
}

// Whole, and a character at a time.
inline void expect_parts(const OutputSyntax& syntax, std::string_view text, const std::string& expected) {
  std::vector<std::string_view> characters;
  for_each_character(text, [&](std::string_view character) { characters.push_back(character); });
  EXPECT_EQ(shown(parse(syntax, {text})), expected) << text;
  EXPECT_EQ(shown(parse(syntax, characters)), expected) << text;
}

inline void expect_cases(const OutputSyntax& syntax,
                         const std::vector<std::pair<const char*, const char*>>& cases) {
  for (const auto& [text, expected] : cases) expect_parts(syntax, text, expected);
}

inline void expect_only_text(const OutputSyntax& syntax, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) expect_parts(syntax, text, "«" + text + "»");
}

}  // namespace quire::chat
