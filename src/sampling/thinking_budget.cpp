#include "sampling/thinking_budget.h"

#include <algorithm>

namespace quire {

ThinkingMeter::ThinkingMeter(const ThinkingBudget* budget) : budget_(budget) {
  if (budget) stage_ = budget->opened ? Stage::kReasoning : Stage::kStart;
}

void ThinkingMeter::observe(Token token) {
  if (stage_ == Stage::kAnswer) return;
  if (stage_ == Stage::kReasoning) ++spent_tokens_;
  if (token == awaited().special || (stage_ == Stage::kReasoning && ends_call_opener(token)))
    return pass_tag();
  for (const char byte : budget_->text_of(token)) {
    const ThinkingBudget::Tag& tag = awaited();
    if (!tag.special && byte == tag.text[matched_bytes_]) {
      if (++matched_bytes_ == std::ssize(tag.text)) pass_tag();
    } else if (stage_ == Stage::kReasoning) {
      matched_bytes_ = !tag.special && byte == tag.text[0] ? 1 : 0;
    } else if (matched_bytes_ > 0 || (byte != ' ' && byte != '\n')) {
      stage_ = Stage::kAnswer;
    }
    if (stage_ == Stage::kAnswer) return;
  }
}

std::optional<Token> ThinkingMeter::forced() const {
  if (stage_ != Stage::kReasoning || spent_tokens_ < budget_->tokens) return std::nullopt;
  return budget_->closing[matched_bytes_];
}

const ThinkingBudget::Tag& ThinkingMeter::awaited() const {
  return stage_ == Stage::kStart ? budget_->opener : budget_->closer;
}

bool ThinkingMeter::ends_call_opener(Token token) {
  if (!budget_->call_opener) return false;
  const ThinkingBudget::Tag& opener = *budget_->call_opener;
  if (opener.special) return token == opener.special;
  return std::ranges::any_of(budget_->text_of(token), [&](char byte) {
    if (byte != opener.text[call_opener_bytes_]) call_opener_bytes_ = 0;
    if (byte == opener.text[call_opener_bytes_]) ++call_opener_bytes_;
    return call_opener_bytes_ == std::ssize(opener.text);
  });
}

void ThinkingMeter::pass_tag() {
  stage_ = stage_ == Stage::kStart ? Stage::kReasoning : Stage::kAnswer;
  matched_bytes_ = 0;
}

}  // namespace quire
