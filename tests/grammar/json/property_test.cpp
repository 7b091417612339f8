// Random schemas are refused or obeyed. The oracle is satisfies(), which shares only the reading of a schema.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "tests/grammar/json/random_schema.h"
#include "tests/grammar/support.h"

namespace quire::grammar {
namespace {

using Progress = GrammarMatcher::Progress;

// Calls check(schemas, grammar or null, is_valid) for each.
template <typename Check>
void for_random_schemas(int count, const std::shared_ptr<const Vocabulary>& vocabulary, const Check& check) {
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    RandomSchemas random(seed);
    const Json schema = random.schema();
    SCOPED_TRACE(std::to_string(seed) + ": " + schema.dump());
    Budget budget(INT64_MAX, "");
    const Formula formula = read_schema(schema, Unenforceable::kRefuse, budget);
    std::shared_ptr<const Grammar> grammar;
    try {
      grammar = grammar_of(Source::Notation::kOpenSchema, schema.dump(), vocabulary);
    } catch (const Refusal&) {
      grammar = nullptr;
    }
    check(random, grammar.get(),
          [&](const Json& value) { return satisfies(value, formula, formula.root, budget); });
  }
}

std::vector<Token> allowed_in(std::span<const MaskWord> mask, int tokens) {
  std::vector<Token> allowed;
  for (Token token = 0; token < tokens; ++token) {
    if (allows(mask.data(), token)) allowed.push_back(token);
  }
  return allowed;
}

// It favours what ends a value and what is likely to repeat one.
Token steer(RandomSchemas& random, const std::vector<Token>& allowed) {
  constexpr std::string_view kFavourites = R"("",,]}:ab1t[{)";
  for (int tries = 0; tries < 8; ++tries) {
    const Token token = static_cast<unsigned char>(kFavourites[random.below(kFavourites.size())]);
    if (std::ranges::binary_search(allowed, token)) return token;
  }
  return allowed[random.below(allowed.size())];
}

TEST(RandomSchemas, LeadToNoDeadEndAndToNoInvalidValue) {
  int finished = 0;
  for_random_schemas(
      1000, bytes_alone(), [&](RandomSchemas& random, const Grammar* grammar, const auto& is_valid) {
        for (int walk = 0; grammar && walk < 3; ++walk) {
          GrammarMatcher matcher(*grammar);
          std::vector<MaskWord> mask(mask_words(256));
          for (std::vector<Token> output; output.size() < 60;) {
            const bool is_complete = matcher.fill_mask(output, {}, mask);
            const std::string text(output.begin(), output.end());
            if (is_complete) {
              ++finished;
              ASSERT_TRUE(is_valid(Json::parse(text))) << text;
              if (allows_none(mask) || random.below(2) == 0) break;
            }
            // White space alone would put a dead end off.
            std::vector<Token> allowed = allowed_in(mask, 256);
            const auto is_space = [](Token token) { return token == '\n' || token == '\t' || token == '\r'; };
            if (std::erase_if(allowed, is_space) > 0) std::erase(allowed, ' ');
            ASSERT_FALSE(allowed.empty()) << text;
            output.push_back(steer(random, allowed));
          }
        }
      });
  EXPECT_GT(finished, 2000);
}

// Whether some order of each object's members is taken.
bool takes_in_some_order(const Grammar& grammar, const std::string& start, std::vector<Json> rest) {
  if (progress_after(grammar, start) == Progress::kImpossible) return false;
  if (rest.empty()) return takes(grammar, start);
  const Json next = std::move(rest.back());  // A binary value stands for punctuation.
  rest.pop_back();
  const auto raw = [](const std::string& text) { return Json::binary({text.begin(), text.end()}); };
  if (next.is_binary())
    return takes_in_some_order(grammar,
                               start + std::string(next.get_binary().begin(), next.get_binary().end()), rest);
  if (!next.is_structured()) return takes_in_some_order(grammar, start + next.dump(), rest);
  std::vector<int> order(next.size());
  std::iota(order.rbegin(), order.rend(), 0);
  do {
    std::vector<Json> parts = rest;
    parts.push_back(raw(next.is_array() ? "]" : "}"));
    for (const int index : order) {
      const auto part = std::next(next.begin(), index);
      parts.push_back(*part);
      parts.push_back(
          raw((index == order.back() ? "" : ",") + (next.is_array() ? "" : Json(part.key()).dump() + ":")));
    }
    if (takes_in_some_order(grammar, start + (next.is_array() ? "[" : "{"), parts)) return true;
  } while (next.is_object() && std::ranges::prev_permutation(order).found);
  return false;
}

TEST(RandomSchemas, TakeNearlyAllValidValuesAndNoOthers) {
  int valid = 0;
  int shut_out = 0;
  for_random_schemas(1000, bytes_alone(),
                     [&](RandomSchemas& random, const Grammar* grammar, const auto& is_valid) {
                       for (int round = 0; round < 20; ++round) {
                         const Json value = random.value();
                         const bool is_taken = grammar && takes_in_some_order(*grammar, "", {value});
                         ASSERT_TRUE(is_valid(value) || !is_taken) << value;
                         valid += is_valid(value);
                         shut_out += is_valid(value) && !is_taken;
                       }
                     });
  EXPECT_GT(valid, 4000);
  EXPECT_LT(shut_out, valid / 100);
}

TEST(RandomSchemas, HaveMasksOfExactlyTheTokensThatCanFollow) {
  const auto vocabulary = bytes_and(
      {"ab", "abc", "ba",    "aa",    "a\"", "b\",", "\",\"", "\":", "\": \"a",           "\"a", "\"]", "\"}",
       "é",  "é\"", "a\xC3", "\251a", "\\n", "a\\",  "\\u00", "a\n", "\xE2\x80\xA8",      "12",  "1,",  "1]",
       ".5", ", ",  "[[",    "]]",    "{\"", "true", "null,", "",    std::string(40, 'a')});
  int compared = 0;
  for_random_schemas(
      150, vocabulary, [&](RandomSchemas& random, const Grammar* grammar, const auto& /*is_valid*/) {
        if (!grammar) return;
        GrammarMatcher matcher(*grammar);
        std::vector<MaskWord> mask(mask_words(vocabulary->size()));
        for (std::vector<Token> output; output.size() < 16;) {
          // Every other mask comes after a draft.
          const std::size_t settled = output.size() / 2 * 2;
          matcher.fill_mask(std::span(output).first(settled), std::span(output).subspan(settled), mask);
          for (Token token = 0; token < vocabulary->size(); token += token < 256 && token > 0x7F ? 4 : 1) {
            output.push_back(token);
            ASSERT_EQ(allows(mask.data(), token),
                      GrammarMatcher(*grammar).follow(output) != Progress::kImpossible)
                << testing::PrintToString(output);
            output.pop_back();
          }
          ++compared;
          if (allows_none(mask)) break;
          output.push_back(steer(random, allowed_in(mask, vocabulary->size())));
        }
      });
  EXPECT_GT(compared, 700);
}

}  // namespace
}  // namespace quire::grammar
