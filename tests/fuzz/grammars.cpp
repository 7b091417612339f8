// The targets schema, regex, gbnf and lark: each is compiled, and then followed wherever its masks lead.
#include <random>

#include "tests/fuzz/harness.h"
#include "tests/grammar/support.h"

namespace quire::fuzz {
namespace {

using grammar::Source;

void walk(const Grammar& grammar, std::size_t seed) {
  std::minstd_rand random(seed);
  GrammarMatcher matcher(grammar);
  std::vector<MaskWord> mask(mask_words(256));
  for (std::vector<Token> output; output.size() < 40;) {
    const bool is_complete = matcher.fill_mask(output, {}, mask);
    if (is_complete) check(is_utf8(std::string(output.begin(), output.end())), "a whole text is UTF-8");
    if (allows_none(mask)) return check(is_complete, "no text leads to a dead end");
    auto token = static_cast<Token>(random() % 128);
    while (!allows(mask.data(), token)) token = (token + 1) % 256;
    output.push_back(token);
  }
}

template <Source::Notation kNotation>
bool follow(std::string_view input) {
  if (!is_utf8(input)) return false;
  if (kNotation == Source::Notation::kSchema && !reads([&] { parse_json_object<Json>(input); })) return false;
  grammar::Constraint constraint;
  constraint.start = constraint.add({kNotation, std::string(input)});
  // Sanitizers make the whole limit take minutes.
  int polls = 0;
  const auto give_up = [&] {
    if (++polls > 30) throw grammar::OverBudget("enough");
  };
  try {
    walk(*grammar::compile(constraint, grammar::bytes_alone(), {.poll = give_up}), input.size());
  } catch (const grammar::Refusal& refusal) {
    check(std::string_view(refusal.what()).find('\n') == std::string_view::npos, "a refusal is one line");
    return false;
  }
  return true;
}

const Target kSchema("schema", follow<Source::Notation::kSchema>, Syntax::kJson);
const Target kRegex("regex", follow<Source::Notation::kRegex>);
const Target kGbnf("gbnf", follow<Source::Notation::kGbnf>);
const Target kLark("lark", follow<Source::Notation::kLark>);

}  // namespace
}  // namespace quire::fuzz
