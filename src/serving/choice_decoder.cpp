#include "serving/choice_decoder.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "text/utf8.h"

namespace quire::serving {
namespace {

int count_characters(std::string_view utf8) {
  return static_cast<int>(std::ssize(utf8) - std::ranges::count_if(utf8, is_continuation));
}

// The start of `text` that a prompt token with this `piece` of text stands for. The tokenizer may have
// added the token (BOS) or its leading space (SentencePiece), and then the text lacks them.
std::string_view covered_by(std::string_view piece, bool special, std::string_view text) {
  if (!text.starts_with(piece)) {
    if (special) return {};
    if (piece.starts_with(' ')) piece.remove_prefix(1);
  }
  return text.substr(0, piece.size());
}

ScoredToken with_top(ScoredToken token, int count) {
  token.top.resize(count);
  return token;
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const PreparedRequest& prepared, const Tokenizer& tokenizer, StopMatcher stops)
    : prepared_(&prepared),
      tokenizer_(&tokenizer),
      detokenizer_(tokenizer, prepared.output.skip_special_tokens),
      stop_matcher_(std::move(stops)) {
  if (prepared.syntax) parser_.emplace(*prepared.syntax, prepared.output.skip_special_tokens);
}

Delta ChoiceDecoder::push(Update update) {
  Delta delta{.choice = update.choice, .first = generated_tokens_ == 0, .finish = update.finish};
  if (delta.first) start(update, delta);

  std::string text;
  bool may_stop = true;
  if (update.token) {
    ++generated_tokens_;
    if (update.finish != FinishReason::kStop || prepared_->output.include_stop)
      text = text_of(update.token->id);
    if (update.finish == FinishReason::kStop && !is_plain_end(update.token->id))
      delta.stop_token = update.token->id;
    if (prepared_->output.with_ids) delta.ids.push_back(update.token->id);
    may_stop = may_end_stop(update.token->id);
    if (prepared_->request.logprobs) delta.tokens.push_back({std::move(*update.token), characters_});
  }
  if (update.finish) text += detokenizer_.finish();
  add_text(text, may_stop, delta);
  if (parser_) parse(delta);
  return delta;
}

void ChoiceDecoder::start(Update& first, Delta& delta) {
  const Request& request = prepared_->request;
  const OutputOptions& output = prepared_->output;
  if (request.sampling.temperature > 0 && request.sampling.top_p > 0)
    delta.seed = static_cast<std::int64_t>(first.seed);
  if (!prepared_->echoes.empty()) echo(first, delta);
  if (output.with_prompt_ids) delta.prompt.ids = request.prompts[first.choice / request.n];
  if (!output.prompt_logprobs) return;
  for (ScoredToken& token : first.prompt) token.top.resize(*output.prompt_logprobs);
  delta.prompt.logprobs = std::move(first.prompt);
}

bool ChoiceDecoder::is_plain_end(Token token) const {
  return token == tokenizer_->end_token() && !prepared_->request.ignore_eos;
}

bool ChoiceDecoder::is_marker(Token token) const {
  return parser_ && tokenizer_->is_special(token) &&
         prepared_->syntax->special.contains(tokenizer_->bytes_of(token));
}

// A special marker is no text, so only a stop string that names it ends there.
bool ChoiceDecoder::may_end_stop(Token token) const {
  return !is_marker(token) || std::ranges::any_of(prepared_->output.stops, [&](const std::string& stop) {
    return stop.ends_with(tokenizer_->bytes_of(token));
  });
}

std::string ChoiceDecoder::text_of(Token token) {
  if (!is_marker(token)) return detokenizer_.push(token);
  std::string text = detokenizer_.finish().append(tokenizer_->bytes_of(token));
  parser_->expect_token(bytes_ + text.size());
  return text;
}

void ChoiceDecoder::parse(Delta& delta) {
  const bool was_reasoning = parser_->in_reasoning();
  parser_->push(std::exchange(delta.text, {}), delta.parts);
  if (was_reasoning || parser_->in_reasoning())
    reasoning_tokens_ = generated_tokens_;  // Reasoning comes first.
  if (parser_->done()) delta.finish = FinishReason::kStop;
  if (delta.finish) parser_->finish(delta.parts);
}

void ChoiceDecoder::add_text(const std::string& text, bool may_stop, Delta& delta) {
  bytes_ += text.size();
  characters_ += count_characters(text);
  // A stop string would leave broken arguments in a call that is said to be complete.
  const bool in_call = parser_ && (prepared_->syntax->forced_call || parser_->is_unbreakable());
  may_stop &= generated_tokens_ > prepared_->request.min_tokens && !in_call;
  delta.text += stop_matcher_.push(text, may_stop);
  if (stop_matcher_.stopped()) {
    delta.finish = FinishReason::kStop;
    delta.stop = stop_matcher_.match();
  } else if (delta.finish) {
    delta.text += stop_matcher_.finish();
  }
}

void ChoiceDecoder::echo(const Update& first, Delta& delta) {
  const int prompt = first.choice / prepared_->request.n;
  delta.text = prepared_->echoes[prompt];
  characters_ = count_characters(delta.text);
  const std::optional<int> top_count = prepared_->request.logprobs;
  if (!top_count) return;

  delta.tokens.push_back({.token = {.id = prepared_->request.prompts[prompt].front()}, .scored = false});
  for (const ScoredToken& token : first.prompt)
    delta.tokens.push_back({.token = with_top(token, *top_count)});

  Detokenizer pieces(*tokenizer_, /*skip_special_tokens=*/false);
  std::string_view rest = delta.text;
  int offset = 0;
  for (PlacedToken& placed : delta.tokens) {
    const Token id = placed.token.id;
    const std::string_view covered = covered_by(pieces.push(id), tokenizer_->is_special(id), rest);
    placed.text_offset = offset;
    offset += count_characters(covered);
    rest.remove_prefix(covered.size());
  }
}

}  // namespace quire::serving
