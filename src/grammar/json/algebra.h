// Takes the combinators out of a schema: the values that satisfy some terms, and not some others, become a
// list of alternatives for each JSON type. An item or a member stands for such terms again, and is expanded
// only when it is asked for, so recursive schemas have an end.
//
// Negation can multiply the alternatives. Beyond a limit some are left out, which shuts valid values out but
// never lets an invalid one in. So nothing is ever concluded from a list that is empty only for that reason.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/json/text_rule.h"
#include "grammar/schema/formula.h"

namespace quire::grammar {

// The values that meet a set of Conditions.
using NodeId = int;
inline constexpr NodeId kAnything = 0;
inline constexpr NodeId kNothing = 1;

struct Condition {
  TermId term = kTrue;
  bool holds = true;

  Condition operator!() const { return {term, !holds}; }
  auto operator<=>(const Condition&) const = default;
};

struct TextDraft {
  DfaPtr language = any_text();
  int least = 0;
  int most = kNoLimit;
};

struct ArrayDraft {
  // Some item from `first` on must meet `value`.
  struct Witness {
    int first;
    Condition value;
    TermId cause;
  };

  std::vector<NodeId> prefix;
  NodeId rest = kAnything;
  std::vector<Witness> witnesses;
  int least = 0;
  int most = kNoLimit;
  bool is_unique = false;
};

struct ObjectDraft {
  struct Member {
    int name = 0;  // See Algebra::name.
    NodeId value = kAnything;
    bool is_required = false;
    // The first `properties` that lists it, and its place there. None if it is only named elsewhere.
    std::optional<std::pair<TermId, int>> place;
  };

  struct Rule {
    DfaPtr names;
    Condition value;
    TermId cause = kTrue;
  };

  std::vector<Member> members;  // By name. The rules are in their values.
  std::vector<Rule> rules;      // Every member with such a name must meet the value.
  std::vector<Rule> witnesses;  // Some member must have such a name and meet the value.
  int least = 0;
  int most = kNoLimit;
};

struct Drafts {
  unsigned words = 0;  // Of term::Kinds: null, false and true.
  std::vector<NumberSet> numbers;
  std::vector<TextDraft> texts;
  std::vector<ArrayDraft> arrays;
  std::vector<ObjectDraft> objects;
  bool is_exact = true;
};

class Algebra {
 public:
  // Both outlive it.
  Algebra(const Formula& formula, Budget& budget);

  NodeId narrowed(NodeId node, Condition condition);

  // Valid as long as the algebra. An alternative may still prove to have no value.
  const Drafts& expand(NodeId id);

  // Alternatives in which each witness is a named member or an item of the prefix, or else is none of those.
  // Shapes follow the witnesses that remain only roughly, so these count as inexact.
  std::vector<ArrayDraft> place_witnesses(const ArrayDraft& draft);
  std::vector<ObjectDraft> place_witnesses(const ObjectDraft& draft);

  // The term::Kinds that the node's conditions speak of, if they do of any.
  unsigned kinds_mentioned(NodeId node);

  const std::string& name(int id) const { return *names_[id]; }

  // The first term for which alternatives were left out, if any were.
  std::optional<TermId> first_inexact() const { return first_inexact_; }

 private:
  struct Node {
    std::vector<Condition> conditions;
    std::optional<Drafts> drafts;
    bool is_expanding = false;
  };

  enum class Verdict : std::uint8_t { kUnknown, kAlways, kNever, kDepends };

  template <typename Draft>
  using List = std::vector<Draft>;

  // For the values of one of term::Kinds.
  Verdict verdict(Condition condition, unsigned kind);
  Verdict judge(const Term& term, unsigned kind);

  unsigned kinds_in(TermId id);

  bool is_surely_empty(NodeId id);
  void note_inexact(TermId term);

  // The combinators. Each gives the part of `draft` that meets one, all, any or exactly one of the
  // conditions.
  template <typename Draft>
  List<Draft> keep(Draft draft, Condition condition);
  template <typename Draft>
  List<Draft> keep_all(List<Draft> drafts, std::span<const Condition> conditions);
  template <typename Draft>
  List<Draft> keep_any(const Draft& draft, std::span<const Condition> conditions);
  template <typename Draft>
  List<Draft> keep_exactly_one(const Draft& draft, std::span<const TermId> terms, bool holds);
  template <typename Draft>
  bool surely_fails(const Draft& draft, TermId term);
  template <typename Draft, typename Split>
  List<Draft> split_each(List<Draft> drafts, TermId cause, const Split& split);

  template <typename Draft>
  Draft copy(const Draft& draft) {
    budget_->spend(30);
    if constexpr (requires { draft.prefix; }) budget_->spend(draft.prefix.size() + draft.witnesses.size());
    if constexpr (requires { draft.members; }) {
      budget_->spend(3 * (draft.members.size() + draft.rules.size() + draft.witnesses.size()));
    }
    return draft;
  }

  // The keywords.
  List<NumberSet> keep_keyword(NumberSet set, Condition condition);
  List<TextDraft> keep_keyword(TextDraft draft, Condition condition);
  List<ArrayDraft> keep_keyword(ArrayDraft draft, Condition condition);
  List<ObjectDraft> keep_keyword(ObjectDraft draft, Condition condition);
  List<ObjectDraft> keep_members(ObjectDraft draft, const term::Members& members, Condition condition);
  List<ObjectDraft> keep_required(ObjectDraft draft, const term::Required& required, bool holds);
  List<ObjectDraft> keep_rule(ObjectDraft draft, const ObjectDraft::Rule& rule);
  ObjectDraft::Member member_or_new(const ObjectDraft& draft, const std::string& key);
  ObjectDraft::Member& put(ObjectDraft& draft, const ObjectDraft::Member& member);
  void add_changed(List<ObjectDraft>& to, const ObjectDraft& draft, const ObjectDraft::Member& changed);
  bool is_possible(const ObjectDraft::Member& member);
  bool is_possible(const ArrayDraft& draft);
  DfaPtr language_of(Condition condition);

  const Formula* formula_;
  Budget* budget_;
  std::deque<Node> nodes_;
  std::map<std::vector<Condition>, NodeId> node_ids_;  // By their sorted conditions.
  std::unordered_map<std::string, int> name_ids_;
  std::vector<const std::string*> names_;
  std::vector<Verdict> verdicts_;                  // [term][kind].
  std::vector<std::optional<unsigned>> kinds_in_;  // By term.
  int depth_ = 0;
  int omissions_ = 0;  // In the expansion under way.
  std::optional<TermId> first_inexact_;
};

}  // namespace quire::grammar
