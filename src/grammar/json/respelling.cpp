#include "grammar/json/respelling.h"

#include <fmt/format.h>

#include <algorithm>

namespace quire::grammar {

void append_escaped(char byte, std::string& json) {
  constexpr std::string_view kMeanings = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\') {
    json += byte;
  } else if (const std::size_t index = kMeanings.find(byte); index != std::string_view::npos) {
    json += {'\\', kLetters[index]};
  } else {
    json += fmt::format("\\u{:04x}", static_cast<int>(byte));
  }
}

Respelling::Respelling(const ObjectWriting& writing) : syntax_(writing.syntax) {
  using enum Site;
  const ObjectSyntax& syntax = *syntax_;
  const auto add = [&](Site site, std::string_view text, std::string_view json) {
    if (!text.empty()) add_move(site, text, json, writing.special);
  };
  const std::string next = fmt::format("{}{}{}", syntax.after_value, syntax.between, syntax.before_name);
  const std::string last = fmt::format("{}{}", syntax.after_value, syntax.close);
  add(kBeforeObject, fmt::format("{}{}", syntax.open, syntax.before_name), R"({")");
  add(kBeforeObject, fmt::format("{}{}", syntax.open, syntax.close), "{}");
  add(kInName, syntax.after_name, R"(":)");
  add(kAfterMember, next, R"(,")");
  add(kAfterMember, last, "}");
  if (syntax.strings == ObjectSyntax::Strings::kBare) {
    add(kInName, syntax.after_name, R"(":")");
    add(kInString, next, R"(",")");
    add(kInString, last, R"("})");
  } else if (syntax.strings == ObjectSyntax::Strings::kDelimited) {
    add(kBeforeValue, syntax.delimiter, "\"");
    add(kInString, syntax.delimiter, "\"");
  }
  if (syntax.words == ObjectSyntax::Words::kJson) return;
  add(kBeforeWord, "True", "true");
  add(kBeforeWord, "False", "false");
  add(kBeforeWord, "None", "null");
}

void Respelling::add_move(Site site, std::string_view text, std::string_view json,
                          const SpecialTexts& special) {
  Move& move = moves_.emplace_back(Move{.site = site, .json = json});
  while (!text.empty()) {
    const auto found =
        std::ranges::find_if(special, [&](const auto& one) { return text.starts_with(one.first); });
    const bool is_token = found != special.end();
    move.text.push_back(is_token ? symbol_of(found->second) : static_cast<unsigned char>(text.front()));
    text.remove_prefix(is_token ? found->first.size() : 1);
    if (is_token && std::ranges::count(special_, found->second) == 0) special_.push_back(found->second);
  }
}

bool Respelling::is_at(Site site, const JsonState& state) const {
  using Phase = JsonState::Phase;
  switch (site) {
    case Site::kBeforeObject:
      return state.phase == Phase::kValue && (syntax_->nests || state.frame->depth == 0);
    case Site::kBeforeValue:
      return state.phase == Phase::kValue;
    case Site::kBeforeWord:
      return state.phase == Phase::kValue &&
             (syntax_->words == ObjectSyntax::Words::kPython || is_own_level(state));
    case Site::kInName:
      return state.phase == Phase::kNameString && is_unescaped(state);
    case Site::kInString:
      return state.phase == Phase::kString && is_unescaped(state);
    case Site::kAfterMember:
      return (state.phase == Phase::kAfterValue || state.phase == Phase::kNumber) && state.frame->is_object &&
             is_own_level(state);
  }
  return false;
}

bool Respelling::is_unescaped(const JsonState& state) const {
  if (state.phase == JsonState::Phase::kNameString) return is_own_level(state);
  return syntax_->strings == ObjectSyntax::Strings::kDelimited ||
         (syntax_->strings == ObjectSyntax::Strings::kBare && is_own_level(state));
}

std::string Respelling::json_of_byte(const JsonState& state, char byte) const {
  std::string json;
  if (state.frame->depth == 0) {
    if (!syntax_->open.empty() || !syntax_->before_name.empty()) return json;
    json = R"({")";
    append_escaped(byte, json);
  } else if (state.is_in_string() && is_unescaped(state)) {
    append_escaped(byte, json);
  } else if (state.is_in_string() || stands_for_itself(state, byte)) {
    json += byte;
  }
  return json;
}

bool Respelling::stands_for_itself(const JsonState& state, char byte) const {
  using Phase = JsonState::Phase;
  const bool is_own = is_own_level(state);
  if (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r') return !is_own;
  if (state.phase != Phase::kValue) return !is_own || !state.frame->is_object || (byte != ',' && byte != '}');
  if (byte == '"') return !is_unescaped(state);
  if (byte == '{') return !syntax_->nests;
  return syntax_->words != ObjectSyntax::Words::kPython || (byte != 't' && byte != 'f' && byte != 'n');
}

}  // namespace quire::grammar
