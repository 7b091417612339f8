#include "grammar/compile.h"

#include <nlohmann/json.hpp>

#include "grammar/cfg/notations.h"
#include "grammar/regex/regex.h"

namespace quire::grammar {
namespace {

// About a second, and some hundred MiB at the very most. The largest real schemas take a tenth of it.
constexpr std::int64_t kCompileSteps = 100'000'000;
constexpr const char* kTooMuchWork = "compiling it takes more than the limit of work: simplify it";

// Each loose schema may take this many steps, for as long as half of all are left.
constexpr std::int64_t kLooseSchemaSteps = 5'000'000;

class Compiler {
 public:
  explicit Compiler(const std::function<void()>& poll)
      : poll_(poll), budget_(kCompileSteps, kTooMuchWork, poll) {}

  Grammar compile(const Constraint& constraint) && {
    rules_.resize(constraint.sources.size());
    for (std::size_t index = 0; const Source& source : constraint.sources) {
      blaming(source.field, [&] {
        Expression read = expression_of(source);
        rules_[index++] = std::move(read);
      });
    }
    blaming(constraint.field, [&] { grammar_.network = build_network(constraint.start, rules_, budget_); });
    grammar_.lead = constraint.lead;
    grammar_.memory_bytes += memory_bytes(*grammar_.network) + grammar_.lead.size();
    return std::move(grammar_);
  }

 private:
  template <typename Work>
  static void blaming(const std::string& field, const Work& work) {
    try {
      work();
    } catch (const Refusal& refusal) {
      throw BadConstraint(field, refusal.what());
    }
  }

  Expression expression_of(const Source& source) {
    using enum Source::Notation;
    switch (source.notation) {
      case kSchema:
        return embed(read_schema(Json::parse(source.text), Unenforceable::kRefuse, budget_), budget_);
      case kLooseSchema:
        return embed_loosely(Json::parse(source.text));
      case kRegex:
        return expr::Language{compile_regex(source.text, Match::kWhole, budget_)};
      case kGbnf:
        return read_gbnf(source.text, rules_, budget_);
      default:
        return read_lark(source.text, rules_, budget_);
    }
  }

  Expression embed(Formula formula, Budget& budget) {
    Shapes shapes = shapes_of(formula, budget);
    grammar_.memory_bytes += shapes.memory_bytes() + memory_bytes(formula);
    grammar_.schemas.push_back({std::move(formula), std::move(shapes)});
    return expr::Embedded{static_cast<int>(grammar_.schemas.size()) - 1};
  }

  Expression embed_loosely(const Json& schema) {
    Budget own(std::min(kLooseSchemaSteps, kCompileSteps / 2 - budget_.spent()), kTooMuchWork, poll_);
    std::optional<Expression> embedded;
    try {
      embedded = embed(read_schema(schema, Unenforceable::kIgnore, own), own);
    } catch (const Refusal&) {
      embedded = embed(read_schema({{"type", "object"}}, Unenforceable::kRefuse, budget_), budget_);
    }
    budget_.spend(std::min(own.spent(), kLooseSchemaSteps));
    return *embedded;
  }

  static std::size_t memory_bytes(const Formula& formula) {
    std::size_t bytes = formula.terms.size() * 2 * sizeof(Term);
    for (const std::string& place : formula.places) bytes += sizeof(place) + place.size();
    return bytes;
  }
  static std::size_t memory_bytes(const Network& network) { return grammar::memory_bytes(network); }

  std::function<void()> poll_;
  Budget budget_;
  Rules rules_;
  Grammar grammar_;
};

}  // namespace

std::shared_ptr<const Grammar> compile(const Constraint& constraint,
                                       std::shared_ptr<const Vocabulary> vocabulary,
                                       const std::function<void()>& poll) {
  Grammar grammar = Compiler(poll).compile(constraint);
  grammar.vocabulary = std::move(vocabulary);
  return std::make_shared<const Grammar>(std::move(grammar));
}

}  // namespace quire::grammar
