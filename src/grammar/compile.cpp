#include "grammar/compile.h"

#include <fmt/format.h>

#include <set>

#include "grammar/cfg/notations.h"
#include "grammar/json/writable.h"
#include "grammar/matcher.h"
#include "grammar/regex/read_regex.h"

namespace quire::grammar {
namespace {

constexpr std::int64_t kStepsInASecond = 50'000'000;

// A loose schema may take so many steps, for as long as half of all are left.
constexpr std::int64_t kLooseSchemaSteps = 5'000'000;

std::size_t memory_bytes(const Formula& formula) {
  std::size_t bytes = formula.terms.size() * 2 * sizeof(Term);
  for (const std::string& place : formula.places) bytes += sizeof(std::string) + place.size();
  std::set<const Dfa*> automata;
  for (const Term& term : formula.terms) {
    if (const auto* text = std::get_if<term::Text>(&term)) automata.insert(text->language.get());
    if (const auto* members = std::get_if<term::MembersMatching>(&term))
      automata.insert(members->names.get());
  }
  for (const Dfa* dfa : automata)
    bytes += dfa->edges.size() * sizeof(Dfa::Edge) + dfa->states() * sizeof(int);
  return bytes;
}

Formula only_objects(Formula formula) {
  const auto next = static_cast<TermId>(formula.terms.size());
  formula.terms.emplace_back(term::Kinds{term::Kinds::kObject});
  formula.terms.emplace_back(term::All{{next, formula.root}});
  formula.places.resize(formula.terms.size(), "#");
  formula.root = next + 1;
  return formula;
}

class Compiler {
 public:
  explicit Compiler(const CompileLimits& limits)
      : seconds_(std::min(limits.seconds, CompileLimits::kMostSeconds)),
        poll_(limits.poll),
        budget_(
            seconds_ * kStepsInASecond,
            fmt::format("compiling it takes more than the limit of {} s (--max-grammar-seconds)", seconds_),
            poll_) {}

  Grammar compile(const Constraint& constraint) && {
    rules_.resize(constraint.sources.size());
    for (int index = 0; index < std::ssize(constraint.sources); ++index) {
      blaming(index, [&] {
        Expression read = expression_of(constraint.sources[index]);
        rules_[index] = std::move(read);
      });
    }
    blaming({}, [&] { grammar_.network = build_network(constraint.start, rules_, budget_); });
    grammar_.lead = constraint.lead;
    grammar_.memory_bytes += memory_bytes(*grammar_.network) + grammar_.lead.size();
    return std::move(grammar_);
  }

  template <typename Work>
  static void blaming(std::optional<int> source, const Work& work) {
    try {
      work();
    } catch (const Refusal& refusal) {
      throw BadConstraint(source, refusal.what());
    }
  }

 private:
  Expression expression_of(const Source& source) {
    using enum Source::Notation;
    if (source.notation == kExpression) return source.expression;
    if (source.notation == kRegex) return read_regex(source.text, budget_);
    if (source.notation == kGbnf) return read_gbnf(source.text, rules_, budget_);
    if (source.notation == kLark) return read_lark(source.text, rules_, budget_);
    const Json schema = Json::parse(source.text);
    if (source.notation == kLooseSchema) return embed_loosely(schema, source.writing);
    Formula formula = read_schema(schema, Unenforceable::kRefuse, budget_);
    if (source.notation == kObjectSchema) formula = only_objects(std::move(formula));
    return embed(std::move(formula), source.notation == kOpenSchema ? Unlisted::kAllowed : Unlisted::kLeftOut,
                 source.writing, budget_);
  }

  Expression embed(Formula formula, Unlisted unlisted, const ObjectWriting& writing, Budget& budget) {
    Shapes shapes = shapes_of(formula, unlisted, budget);
    if (writing.syntax) keep_writable(shapes, formula, writing, budget);
    grammar_.memory_bytes += shapes.memory_bytes() + memory_bytes(formula);
    grammar_.schemas.push_back({std::move(formula), std::move(shapes)});
    if (writing.syntax) grammar_.schemas.back().respelling.emplace(writing);
    return expr::Embedded{static_cast<int>(grammar_.schemas.size()) - 1};
  }

  Expression embed_loosely(const Json& schema, const ObjectWriting& writing) {
    const std::int64_t steps =
        std::clamp<std::int64_t>(seconds_ * kStepsInASecond / 2 - budget_.spent(), 0, kLooseSchemaSteps);
    Budget own(steps, "", poll_);
    std::optional<Expression> embedded;
    try {
      embedded = embed(only_objects(read_schema(schema, Unenforceable::kIgnore, own)), Unlisted::kLeftOut,
                       writing, own);
    } catch (const Refusal&) {
      embedded = expression_of(any_object_source("", writing));
    }
    budget_.spend(std::min(own.spent(), steps));
    return *embedded;
  }

  int seconds_;
  std::function<void()> poll_;
  Budget budget_;
  Rules rules_;
  Grammar grammar_;
};

}  // namespace

std::shared_ptr<const Grammar> compile(const Constraint& constraint,
                                       std::shared_ptr<const Vocabulary> vocabulary,
                                       const CompileLimits& limits) {
  Grammar grammar = Compiler(limits).compile(constraint);
  grammar.vocabulary = std::move(vocabulary);
  if (!grammar.lead.empty()) {
    Compiler::blaming({}, [&] {
      if (GrammarMatcher(grammar, limits.poll).follow({}) != GrammarMatcher::Progress::kImpossible) return;
      throw Refusal("the message to be continued starts JSON that cannot come to match it");
    });
  }
  return std::make_shared<Grammar>(std::move(grammar));
}

}  // namespace quire::grammar
