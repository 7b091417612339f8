#include "chat/parsers/tool_call_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"

namespace quire::chat {
namespace {

bool is_blank(std::string_view piece) {
  return piece == " " || piece == "\n" || piece == "\t" || piece == "\r";
}
bool is_name_byte(std::string_view piece) { return piece.size() == 1 && may_be_in_tool_name(piece.front()); }

// Models of every family mix the two up.
bool names_arguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

// Mistral adds an id to a call, and Llama 3.2 a type.
bool is_ignored(std::string_view key) { return key == "id" || key == "type"; }

// Empty if `json` is no JSON string.
std::string unquoted(const std::string& json) {
  const Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace

bool ToolCallParser::Nesting::push(std::string_view piece) {
  if (in_string) {
    in_string = escaped || piece != "\"";
    escaped = !escaped && piece == "\\";
    return true;
  }
  in_string = piece == "\"";
  if (piece == "{" || piece == "[") ++depth;
  if (piece == "}" || piece == "]") --depth;
  return piece.size() == 1;
}

ToolCallParser::ToolCallParser(const OutputSyntax& syntax)
    : syntax_(&syntax), state_(syntax.calls->needs_opener() ? State::kText : State::kBeforeCall) {}

void ToolCallParser::push(std::string_view piece, std::vector<Part>& parts) {
  if (done() || take(piece, parts)) return;
  give_up(parts);
  if (!done()) take(piece, parts);
}

void ToolCallParser::finish(std::vector<Part>& parts) {
  give_up(parts);
  if (!called_) append(parts, {.text = std::exchange(held_, {})});
}

bool ToolCallParser::take(std::string_view piece, std::vector<Part>& parts) {
  switch (state_) {
    case State::kText:
      if (piece == syntax_->calls->opener) return hold(piece, State::kBeforeCall);
      if (unclosed_ && (piece == "," || piece == ";")) return hold(piece, State::kBeforeCall);
      if (unclosed_ && piece == "{") return take_before_call(piece);
      if (unclosed_ && piece == syntax_->calls->closer) {
        unclosed_ = false;
        held_.clear();
      } else {
        take_text(piece, parts);
      }
      return true;
    case State::kBeforeCall:
      return take_before_call(piece);
    case State::kBareName:
    case State::kBareId:
      return take_bare(piece, parts);
    case State::kBeforeKey:
      return is_blank(piece) ? hold(piece, state_) : piece == "\"" && take_key(piece);
    case State::kKey:
      return take_key(piece);
    case State::kBeforeColon:
      return is_blank(piece) ? hold(piece, state_) : piece == ":" && hold(piece, State::kBeforeValue);
    case State::kBeforeValue:
      return take_before_value(piece, parts);
    case State::kValue:
      return take_value(piece, parts);
    case State::kArguments:
      return take_arguments(piece, parts);
    case State::kAfterValue:
      return take_after_value(piece, parts);
  }
  return false;
}

bool ToolCallParser::take_before_call(std::string_view piece) {
  const bool mistral = syntax_->calls->format == ToolCallFormat::kMistral;
  if (is_blank(piece) || (mistral && piece == "[")) return hold(piece, state_);
  if (piece == "{") {
    call_ = {};
    return hold(piece, State::kBeforeKey);
  }
  if (!mistral || !is_name_byte(piece)) return false;
  call_ = {.bare = true, .name = std::string(piece), .key = "arguments"};
  return hold(piece, State::kBareName);
}

bool ToolCallParser::take_bare(std::string_view piece, std::vector<Part>& parts) {
  if (is_name_byte(piece)) {
    if (state_ == State::kBareName) call_.name += piece;
    return hold(piece, state_);
  }
  if (!is_tool(call_.name)) return false;
  if (piece == kMistralCallId) return hold(piece, State::kBareId);
  if (piece == kMistralArguments) return hold(piece, State::kBeforeValue);
  return piece == "{" && take_before_value(piece, parts);
}

bool ToolCallParser::take_key(std::string_view piece) {
  if (state_ != State::kKey) call_.key.clear();
  call_.key += piece;
  call_.nesting.push(piece);
  if (!call_.nesting.closed()) return hold(piece, State::kKey);
  call_.key = unquoted(call_.key);
  const bool awaited = call_.key == "name" || names_arguments(call_.key);
  return ((awaited && !call_.announced) || is_ignored(call_.key)) && hold(piece, State::kBeforeColon);
}

bool ToolCallParser::take_before_value(std::string_view piece, std::vector<Part>& parts) {
  if (is_blank(piece)) return hold(piece, state_);
  const bool opens_arguments = piece == "{" && names_arguments(call_.key);
  if (opens_arguments && !call_.name.empty()) {
    if (escapes_its_schema()) return false;
    announce("", parts);
    state_ = State::kArguments;
    return take_arguments(piece, parts);
  }
  call_.value.clear();
  return (opens_arguments || (piece == "\"" && !call_.bare)) && take_value(piece, parts);
}

bool ToolCallParser::take_value(std::string_view piece, std::vector<Part>& parts) {
  if (!call_.nesting.push(piece)) return false;
  call_.value += piece;
  if (!call_.nesting.closed()) return hold(piece, State::kValue);

  if (call_.key == "name") {
    call_.name = unquoted(call_.value);
    if (!is_tool(call_.name)) return false;
  } else if (names_arguments(call_.key)) {
    // Some models write them as OpenAI does, in a string.
    call_.arguments = call_.value.starts_with('"') ? unquoted(call_.value) : call_.value;
    if (!call_.arguments->starts_with('{')) return false;
  }
  const bool is_whole = !call_.announced && !call_.name.empty() && call_.arguments;
  if (is_whole && escapes_its_schema()) return false;
  hold(piece, State::kAfterValue);
  if (is_whole) announce(*call_.arguments, parts);
  return true;
}

bool ToolCallParser::take_arguments(std::string_view piece, std::vector<Part>& parts) {
  if (!call_.nesting.push(piece)) return false;
  append(parts, {.kind = Part::Kind::kToolCall, .text = std::string(piece)});
  if (call_.nesting.closed()) state_ = call_.bare ? State::kText : State::kAfterValue;
  return true;
}

bool ToolCallParser::take_after_value(std::string_view piece, std::vector<Part>& parts) {
  if (is_blank(piece)) return hold(piece, state_);
  if (piece == ",") return hold(piece, State::kBeforeKey);
  if (piece != "}") return false;
  if (!call_.announced) {
    // Without an opener, an object that has just a name is as likely an answer.
    if (call_.name.empty() || !syntax_->calls->needs_opener()) return false;
    announce("{}", parts);
  }
  held_.clear();
  state_ = State::kText;
  return true;
}

bool ToolCallParser::hold(std::string_view piece, State next) {
  held_ += piece;
  state_ = next;
  return true;
}

// Blanks wait for what follows, as those that set a call apart are not part of the text.
void ToolCallParser::take_text(std::string_view piece, std::vector<Part>& parts) {
  held_ += piece;
  if (is_blank(piece)) return;
  append(parts, {.text = std::exchange(held_, {})});
  called_ = unclosed_ = false;
}

void ToolCallParser::give_up(std::vector<Part>& parts) {
  state_ = State::kText;
  for (const char& byte : std::exchange(held_, {})) take_text({&byte, 1}, parts);
}

void ToolCallParser::announce(std::string arguments, std::vector<Part>& parts) {
  append(parts, {.kind = Part::Kind::kToolCall, .text = std::move(arguments), .name = call_.name});
  held_.clear();
  call_.announced = called_ = true;
  unclosed_ = !call_.bare;
}

// Whether the call is of a strict tool, and has begun in a way that the grammar does not watch for.
bool ToolCallParser::escapes_its_schema() const {
  if (syntax_->calls->needs_opener() || !syntax_->strict_tools.contains(call_.name)) return false;
  return std::ranges::none_of(unmarked_call_leads(call_.name),
                              [&](const std::string& lead) { return held_.ends_with(lead); });
}

bool ToolCallParser::is_tool(std::string_view name) const { return syntax_->tools.contains(name); }

}  // namespace quire::chat
