#include "chat/parsers/output_parser.h"

#include <algorithm>
#include <utility>

#include "chat/formats/call_format.h"

namespace quire::chat {

std::vector<std::string_view> markers_of(const OutputSyntax& syntax) {
  std::vector<std::string_view> markers;
  if (syntax.calls) markers = syntax.calls->markers();
  if (syntax.reasoning != Reasoning::kNone)
    markers.insert(markers.end(), {syntax.tags->opener, syntax.tags->closer});
  return markers;
}

OutputParser::OutputParser(const OutputSyntax& syntax, bool skip_special_tokens)
    : syntax_(&syntax),
      skip_special_tokens_(skip_special_tokens),
      has_channels_(syntax.calls && syntax.calls->has_channels()),
      markers_(markers_of(syntax)),
      out_(std::make_unique<Transcript>(syntax)) {
  if (syntax.reasoning == Reasoning::kNone || has_channels_) {
    start_answer();
    return;
  }
  may_open_ = syntax.reasoning == Reasoning::kPossible;
  may_close_ = !may_open_;
  out_->set_reasoning(may_close_);
}

void OutputParser::push(std::string_view text, std::vector<Part>& parts) {
  const auto starts_a_marker = [&](std::string_view start) {
    return std::ranges::any_of(markers_, [&](std::string_view marker) { return marker.starts_with(start); });
  };
  for (const char byte : text) {
    if (!starts_a_marker(marker_start_ + byte)) take_bytes(std::exchange(marker_start_, {}));
    marker_start_ += byte;
    ++pushed_bytes_;
    const bool ends_token = !token_ends_.empty() && token_ends_.front() == pushed_bytes_;
    if (ends_token) token_ends_.pop();
    const bool is_special = syntax_->special.contains(marker_start_);
    if (is_special && !ends_token) {
      take_bytes(std::exchange(marker_start_, {}));
    } else if (!starts_a_marker(marker_start_) || std::ranges::count(markers_, marker_start_) > 0) {
      take({std::exchange(marker_start_, {}), is_special && skip_special_tokens_});
    }
  }
  out_->move_parts_to(parts);
}

void OutputParser::finish(std::vector<Part>& parts) {
  take_bytes(std::exchange(marker_start_, {}));
  if (may_open_) start_answer();
  if (reader_) reader_->finish();
  out_->flush_blanks();
  out_->move_parts_to(parts);
}

void OutputParser::take(Piece piece) {
  if (done() || skips(piece)) return;
  if (may_open_) return take_at_start(piece);
  if (!goes_on_with_calls(piece) && !done()) take_between_calls(piece);
}

void OutputParser::take_bytes(std::string_view bytes) {
  for (const char& byte : bytes) take({{&byte, 1}});
}

// A word that only starts as the label does is kept.
bool OutputParser::skips(Piece piece) {
  if (piece == to_skip_.substr(skipped_, 1)) {
    ++skipped_;
    return true;
  }
  const bool is_whole = skipped_ == to_skip_.size() || piece == syntax_->tags->closer;
  const std::string_view start = std::exchange(to_skip_, {}).substr(0, std::exchange(skipped_, 0));
  if (!is_whole && !start.starts_with('\n')) out_->say_bytes(start);
  return false;
}

void OutputParser::take_at_start(Piece piece) {
  if (piece.is_one_of(" \n")) {
    first_blanks_ += piece.text;
  } else if (piece == syntax_->tags->opener) {
    may_open_ = false;
    may_close_ = true;
    out_->set_reasoning(true);
    to_skip_ = syntax_->tags->label;
  } else {
    start_answer();
    take(piece);
  }
}

// What is still reasoning is no call yet, and so does not get past the closer.
bool OutputParser::goes_on_with_calls(Piece piece) {
  if (!reader_) return false;
  const bool closes = may_close_ && out_->in_reasoning() && piece == syntax_->tags->closer;
  if (!closes && reader_->take(piece)) return true;
  std::exchange(reader_, nullptr)->finish();
  return false;
}

void OutputParser::take_between_calls(Piece piece) {
  const CallFormat* calls = syntax_->calls;
  if (may_close_ && piece == syntax_->tags->closer) {
    may_close_ = false;
    out_->drop_blanks();
    out_->set_reasoning(false);
    start_answer();
    to_skip_ = syntax_->tags->gap;
  } else if (calls && calls->is_opener(piece.text, out_->in_reasoning())) {
    out_->hold(piece);
    reader_ = calls->reader(piece.text, *syntax_, *out_);
  } else {
    out_->say(piece);
  }
}

void OutputParser::start_answer() {
  const CallFormat* calls = syntax_->calls;
  if (calls && calls->outline().start != CallFormat::Start::kOpener)
    reader_ = calls->reader("", *syntax_, *out_);
  if (std::exchange(may_open_, false)) take_bytes(first_blanks_);
}

}  // namespace quire::chat
