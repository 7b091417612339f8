#include "chat/parsers/json_call_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "chat/conversation.h"

namespace quire::chat {
namespace {

class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(const JsonCallWrapping& wrapping, const OutputSyntax& syntax, Transcript& out)
      : CallReader(syntax, out), wrapping_(wrapping) {}

 private:
  enum class State {
    kBeforeCall,
    kBareName,
    kBareId,
    kBeforeKey,
    kKey,
    kBeforeColon,
    kBeforeValue,
    kValue,
    kAfterValue,
    kAfterCall,
    kAfterList,
    kEnded,
  };

  struct Call {
    bool is_bare = false;  // Not inside an object.
    bool is_announced = false;
    std::string key, value;
    std::optional<std::string> arguments;  // Whole, and waiting for the name.
    JsonArguments nesting;                 // Of the key or value under way.
  };

  // Models of every family mix the two up.
  static bool names_arguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

  // Mistral adds an id to a call, and Llama 3.2 a type.
  static bool is_ignored(std::string_view key) { return key == "id" || key == "type"; }

  // Empty if `json` is no JSON string.
  static std::string unquoted(const std::string& json) {
    const Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
    return value.is_string() ? value.get<std::string>() : "";
  }

  bool go_on(Piece piece, State next) {
    state_ = next;
    return hold(piece);
  }

  bool take_syntax(Piece piece) override {
    using enum State;
    if (state_ == kEnded) return false;
    if (state_ == kBareName || state_ == kBareId) return take_bare(piece);
    if (state_ == kKey) return take_key(piece);
    if (state_ == kValue) return take_value(piece);
    if (piece.is_blank()) return hold(piece);
    if (state_ == kBeforeCall) return take_before_call(piece);
    if (state_ == kBeforeKey) return piece == "\"" && take_key(piece);
    if (state_ == kBeforeColon) return piece == ":" && go_on(piece, kBeforeValue);
    if (state_ == kBeforeValue) return take_before_value(piece);
    return state_ == kAfterValue ? take_after_value(piece) : take_after_call(piece);
  }

  bool take_after_broken_arguments(Piece piece) override { return take_after_call(piece); }

  bool take_before_call(Piece piece) {
    if (wrapping_.is_list && piece == "[") return hold(piece);
    name_.clear();
    call_ = {};
    if (piece == "{") return go_on(piece, State::kBeforeKey);
    call_ = {.is_bare = true, .key = "arguments"};
    state_ = State::kBareName;
    return wrapping_.has_bare_names && take_name(piece);
  }

  bool take_bare(Piece piece) {
    if (state_ == State::kBareName && take_name(piece)) return true;
    if (!names_tool()) return false;
    if (piece == kMistralCallId) return go_on(piece, State::kBareId);
    if (piece == kMistralArguments) return go_on(piece, State::kBeforeValue);
    if (piece == "{") return take_before_value(piece);
    return !piece.is_marker() && may_be_in_tool_name(piece.text.front()) && hold(piece);
  }

  bool take_key(Piece piece) {
    if (state_ != State::kKey) call_.key.clear();
    call_.nesting.take(piece, call_.key);
    if (!call_.nesting.is_complete()) return go_on(piece, State::kKey);
    call_.key = unquoted(call_.key);
    const bool is_awaited = call_.key == "name" || names_arguments(call_.key);
    return ((is_awaited && !call_.is_announced) || is_ignored(call_.key)) &&
           go_on(piece, State::kBeforeColon);
  }

  bool take_before_value(Piece piece) {
    const bool opens_arguments = piece == "{" && names_arguments(call_.key);
    if (opens_arguments && !name_.empty()) {
      state_ = call_.is_bare ? State::kEnded : State::kAfterValue;
      call_.is_announced = true;
      return !escapes_its_schema() && expect_arguments(std::make_unique<JsonArguments>()) && take(piece);
    }
    call_.value.clear();
    return (opens_arguments || (piece == "\"" && !call_.is_bare)) && take_value(piece);
  }

  bool take_value(Piece piece) {
    if (!call_.nesting.take(piece, call_.value)) return false;
    if (!call_.nesting.is_complete()) return go_on(piece, State::kValue);

    if (call_.key == "name") {
      name_ = unquoted(call_.value);
      if (!names_tool()) return false;
    } else if (names_arguments(call_.key)) {
      // Some models write them as OpenAI does, in a string.
      call_.arguments = call_.value.starts_with('"') ? unquoted(call_.value) : call_.value;
      if (!call_.arguments->starts_with('{')) return false;
    }
    const bool is_whole = !call_.is_announced && !name_.empty() && call_.arguments;
    if (is_whole && escapes_its_schema()) return false;
    go_on(piece, State::kAfterValue);
    if (is_whole) announce_whole(*call_.arguments);
    return true;
  }

  bool take_after_value(Piece piece) {
    if (piece == ",") return go_on(piece, State::kBeforeKey);
    if (piece != "}") return call_.is_announced && take_after_call(piece);
    if (!call_.is_announced) {
      // Without an opener, an object that has just a name is as likely an answer.
      if (name_.empty() || wrapping_.is_unmarked) return false;
      announce_whole("{}");
    }
    out_.drop_held();
    state_ = State::kAfterCall;
    return true;
  }

  bool take_after_call(Piece piece) {
    const bool is_in_list = state_ != State::kAfterList;
    if (is_in_list && piece.is_one_of(",;")) return go_on(piece, State::kBeforeCall);
    if (is_in_list && piece == "{") return take_before_call(piece);
    if (piece != wrapping_.closer && !(is_in_list && wrapping_.is_list && piece == "]")) return false;
    state_ = piece == wrapping_.closer ? State::kEnded : State::kAfterList;
    return take_closer();
  }

  void announce_whole(std::string arguments) {
    out_.begin_call(name_);
    out_.add_arguments(std::move(arguments));
    out_.end_call();
    call_.is_announced = true;
  }

  // Whether the call is of a strict tool, and has begun in a way that the grammar does not watch for.
  bool escapes_its_schema() const {
    if (!wrapping_.is_unmarked || !syntax_.strict_tools.contains(name_)) return false;
    return std::ranges::none_of(unmarked_call_leads(name_),
                                [&](const std::string& lead) { return out_.held().ends_with(lead); });
  }

  JsonCallWrapping wrapping_;
  State state_ = State::kBeforeCall;
  Call call_;
};

}  // namespace

std::unique_ptr<CallReader> json_call_reader(const JsonCallWrapping& wrapping, const OutputSyntax& syntax,
                                             Transcript& out) {
  return std::make_unique<JsonCallReader>(wrapping, syntax, out);
}

}  // namespace quire::chat
