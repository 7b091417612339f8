#include "tools/maskbench/member_order.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

namespace quire::maskbench {
namespace {

namespace term = grammar::term;
using grammar::TermId;
using Terms = std::vector<TermId>;

class Orderer {
 public:
  explicit Orderer(const grammar::Formula& formula) : formula_(formula) {}

  Json ordered(const Json& value, const Terms& terms) {
    if (!value.is_structured()) return value;
    Terms keywords;
    for (const TermId id : terms) collect_keywords(value, id, keywords);

    Json result(value.type());
    if (value.is_array()) {
      for (int i = 0; i < std::ssize(value); ++i)
        result.push_back(ordered(value[i], terms_of_item(i, keywords)));
      return result;
    }
    for (const std::string& name : listed_names(value, keywords)) result[name] = nullptr;
    for (const auto& [name, member] : value.items())
      result[name] = ordered(member, terms_of_member(name, keywords));
    return result;
  }

 private:
  template <typename Kind>
  const Kind* as(TermId id) const {
    return std::get_if<Kind>(&formula_.terms[id]);
  }

  void collect_keywords(const Json& value, TermId id, Terms& keywords) {
    if (const auto* all = as<term::All>(id)) {
      for (const TermId part : all->terms) collect_keywords(value, part, keywords);
    } else if (const auto* any = as<term::Any>(id)) {
      collect_best(value, any->terms, keywords);
    } else if (const auto* one = as<term::ExactlyOne>(id)) {
      collect_best(value, one->terms, keywords);
    } else if (std::ranges::find(keywords, id) == keywords.end()) {
      keywords.push_back(id);
    }
  }

  void collect_best(const Json& value, const Terms& alternatives, Terms& keywords) {
    Terms best;
    std::pair<bool, std::ptrdiff_t> best_fit(false, -1);
    for (const TermId alternative : alternatives) {
      Terms own;
      collect_keywords(value, alternative, own);
      const std::pair fit(satisfies(value, formula_, alternative, budget_),
                          std::ssize(listed_names(value, own)));
      if (fit <= best_fit) continue;
      best_fit = fit;
      best = std::move(own);
    }
    for (const TermId keyword : best) collect_keywords(value, keyword, keywords);
  }

  // Those that the value has, each once.
  std::vector<std::string> listed_names(const Json& value, const Terms& keywords) const {
    std::vector<std::string> names;
    std::set<std::string_view> seen;
    const auto add = [&](const std::string& name) {
      if (value.contains(name) && seen.insert(name).second) names.push_back(name);
    };
    for (const TermId id : keywords) {
      const auto* listed = as<term::Members>(id);
      if (listed == nullptr || !listed->is_ordered) continue;
      for (const auto& member : listed->members) add(member.first);
    }
    for (const TermId id : keywords) {
      if (const auto* required = as<term::Required>(id)) std::ranges::for_each(required->names, add);
    }
    return names;
  }

  Terms terms_of_item(int index, const Terms& keywords) const {
    Terms terms;
    for (const TermId id : keywords) {
      if (const auto* item = as<term::Item>(id); item && item->index == index) terms.push_back(item->value);
      if (const auto* rest = as<term::Items>(id); rest && rest->first <= index) terms.push_back(rest->value);
    }
    return terms;
  }

  Terms terms_of_member(const std::string& name, const Terms& keywords) const {
    Terms terms;
    for (const TermId id : keywords) {
      if (const auto* listed = as<term::Members>(id)) {
        for (const auto& member : listed->members) {
          if (member.first == name) terms.push_back(member.second);
        }
      } else if (const auto* matching = as<term::MembersMatching>(id);
                 matching && matching->names->matches(name)) {
        terms.push_back(matching->value);
      }
    }
    return terms;
  }

  const grammar::Formula& formula_;
  grammar::Budget budget_{std::numeric_limits<std::int64_t>::max(), ""};
};

}  // namespace

Json in_schema_order(const Json& value, const grammar::Formula& formula) {
  return Orderer(formula).ordered(value, {formula.root});
}

}  // namespace quire::maskbench
