#include "chat/parsers/output_parser.h"

#include <algorithm>
#include <utility>

namespace quire::chat {

std::vector<std::string_view> markers_of(const OutputSyntax& syntax) {
  std::vector<std::string_view> markers;
  if (syntax.reasoning != Reasoning::kNone) markers = {kThinkOpener, kThinkCloser};
  if (syntax.calls == nullptr) return markers;
  markers.push_back(syntax.calls->opener);
  if (syntax.calls->format == ToolCallFormat::kHermes) markers.push_back(syntax.calls->closer);
  if (syntax.calls->format == ToolCallFormat::kMistral) {
    markers.insert(markers.end(), {kMistralArguments, kMistralCallId});
  }
  return markers;
}

OutputParser::OutputParser(const OutputSyntax& syntax, std::vector<std::string_view> special)
    : markers_(markers_of(syntax)),
      special_(std::move(special)),
      stage_(syntax.reasoning == Reasoning::kPossible ? Stage::kStart : Stage::kAnswer) {
  if (syntax.reasoning == Reasoning::kOpened) stage_ = Stage::kReasoning;
  if (syntax.calls != nullptr) calls_.emplace(syntax);
  // The markers inside a call start nothing that the grammar would have to follow.
  std::erase_if(special_, [&](std::string_view marker) {
    return marker != kThinkOpener && marker != kThinkCloser && (!calls_ || marker != syntax.calls->opener);
  });
}

void OutputParser::push(std::string_view text, std::vector<Part>& parts) {
  const auto starts_a_marker = [&](std::string_view start) {
    return std::ranges::any_of(markers_, [&](std::string_view marker) { return marker.starts_with(start); });
  };
  for (const char byte : text) {
    if (!starts_a_marker(marker_start_ + byte)) take_bytes(std::exchange(marker_start_, {}), parts);
    marker_start_ += byte;
    ++pushed_bytes_;
    const bool ends_token = !token_ends_.empty() && token_ends_.front() == pushed_bytes_;
    if (ends_token) token_ends_.pop();
    if (!ends_token && std::ranges::count(special_, marker_start_) > 0) {
      take_bytes(std::exchange(marker_start_, {}), parts);
    } else if (!starts_a_marker(marker_start_) || std::ranges::count(markers_, marker_start_) > 0) {
      take(std::exchange(marker_start_, {}), parts);
    }
  }
}

void OutputParser::finish(std::vector<Part>& parts) {
  take_bytes(std::exchange(marker_start_, {}), parts);
  if (stage_ == Stage::kStart) start_answer(parts);
  if (in_reasoning()) append(parts, {.kind = Part::Kind::kReasoning, .text = std::exchange(blanks_, {})});
  if (calls_) calls_->finish(parts);
}

void OutputParser::take(std::string_view piece, std::vector<Part>& parts) {
  if (piece == "\n" && newlines_to_drop_ > 0) {
    --newlines_to_drop_;
    return;
  }
  newlines_to_drop_ = 0;

  if (stage_ == Stage::kStart) {
    if (piece == " " || piece == "\n") {
      blanks_ += piece;
    } else if (piece == kThinkOpener) {
      stage_ = Stage::kReasoning;
      blanks_.clear();
      newlines_to_drop_ = 1;
    } else {
      start_answer(parts);
    }
    if (stage_ != Stage::kAnswer) return;
  }
  if (in_reasoning()) {
    take_reasoning(piece, parts);
  } else if (calls_) {
    calls_->push(piece, parts);
  } else {
    append(parts, {.text = std::string(piece)});
  }
}

void OutputParser::take_reasoning(std::string_view piece, std::vector<Part>& parts) {
  if (piece == kThinkCloser) {
    stage_ = Stage::kAnswer;
    blanks_.clear();
    newlines_to_drop_ = 2;
    return;
  }
  blanks_ += piece;
  if (piece != "\n") append(parts, {.kind = Part::Kind::kReasoning, .text = std::exchange(blanks_, {})});
}

void OutputParser::take_bytes(std::string_view bytes, std::vector<Part>& parts) {
  for (const char& byte : bytes) take({&byte, 1}, parts);
}

void OutputParser::start_answer(std::vector<Part>& parts) {
  stage_ = Stage::kAnswer;
  take_bytes(std::exchange(blanks_, {}), parts);
}

}  // namespace quire::chat
