#include "grammar/matcher.h"

#include <algorithm>

#include "grammar/masks.h"

namespace quire {
namespace {

// About 0.2 s. A usual mask takes a thousandth of it.
constexpr std::int64_t kMaskSteps = 20'000'000;

}  // namespace

struct GrammarMatcher::Impl {
  Impl(const Grammar& compiled, std::function<void()> poll)
      : grammar(&compiled),
        budget(kMaskSteps, "the grammar takes more than the limit of work for one token: simplify it",
               std::move(poll)),
        parser(compiled, budget),
        masks(*compiled.vocabulary, parser, budget) {}

  grammar::Place after(const grammar::Place& from, Token token) {
    const std::string& bytes = grammar->vocabulary->bytes_of(token);
    return bytes.empty() ? parser.next_special(from, token) : parser.next(from, bytes);
  }

  const Grammar* grammar;
  grammar::Budget budget;
  grammar::Parser parser;
  grammar::Masks masks;
  std::optional<grammar::Place> place;  // After so many tokens of the output.
  std::size_t tokens = 0;
};

GrammarMatcher::GrammarMatcher(const Grammar& grammar, std::function<void()> poll)
    : impl_(std::make_unique<Impl>(grammar, std::move(poll))) {}

GrammarMatcher::~GrammarMatcher() = default;

GrammarMatcher::Progress GrammarMatcher::follow(std::span<const Token> output) {
  Impl& own = *impl_;
  own.budget.refill();
  if (!own.place) own.place = own.parser.next(own.parser.start(), own.grammar->lead);
  for (; own.tokens < output.size(); ++own.tokens) {
    own.budget.refill();
    own.place = own.after(*own.place, output[own.tokens]);
  }
  if (own.place->is_dead()) return Progress::kImpossible;
  return own.parser.chart().accepts(own.place->set) ? Progress::kComplete : Progress::kUnfinished;
}

bool GrammarMatcher::fill_mask(std::span<const Token> output, std::span<const Token> drafts,
                               std::span<MaskWord> mask) {
  follow(output);
  Impl& own = *impl_;
  const grammar::JsonRecognizer::Mark before_drafts = own.parser.json().mark();
  grammar::Place place = *own.place;
  for (const Token draft : drafts) place = own.after(place, draft);
  own.budget.refill();
  own.masks.fill(place, drafts.empty(), mask);
  own.parser.json().rewind(before_drafts);
  return own.parser.chart().accepts(place.set);
}

std::size_t GrammarMatcher::memory_bytes() const { return impl_->parser.memory_bytes(); }

bool allows_none(std::span<const MaskWord> mask) {
  return std::ranges::all_of(mask, [](MaskWord word) { return word == 0; });
}

}  // namespace quire
