#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "grammar/schema/equality.h"
#include "grammar/schema/formula.h"

namespace quire::grammar {
namespace {

// That a value satisfies a term.
using Claim = std::pair<const Json*, TermId>;

// A claim holds if at least `least` and at most `most` of its parts do.
struct Proof {
  std::vector<Claim> parts;
  std::size_t least = 0;
  std::size_t most = 0;
  std::size_t tried = 0;
  std::size_t held = 0;

  // As soon as the untried parts cannot change it.
  std::optional<bool> verdict() const {
    const std::size_t possible = held + parts.size() - tried;
    if (held > most || possible < least) return false;
    if (held >= least && possible <= most) return true;
    return std::nullopt;
  }
};

Proof between(std::size_t least, std::size_t most, std::vector<Claim> parts) {
  return {std::move(parts), least, most};
}

Proof all_of(std::vector<Claim> parts) {
  const std::size_t count = parts.size();
  return between(count, count, std::move(parts));
}

Proof known(bool holds) { return between(holds ? 0 : 1, 1, {}); }

unsigned kind_of(const Json& value) {
  using term::Kinds;
  if (value.is_boolean()) return value.get<bool>() ? Kinds::kTrue : Kinds::kFalse;
  if (value.is_number()) return Kinds::kNumber;
  if (value.is_string()) return Kinds::kString;
  if (value.is_array()) return Kinds::kArray;
  return value.is_object() ? Kinds::kObject : Kinds::kNull;
}

// It keeps its own stack, since a value's depth multiplies the formula's. It also keeps its verdicts, since
// alternatives that share a recursive term would take exponential time.
class Validator {
 public:
  Validator(const Formula& formula, Budget& budget) : formula_(formula), budget_(budget) {}

  bool holds(Claim whole) {
    std::vector<std::pair<Claim, Proof>> open;
    open.emplace_back(whole, proof_of(whole));
    while (true) {
      auto& [claim, proof] = open.back();
      if (const std::optional<bool> verdict = proof.verdict()) {
        if (!proof.parts.empty()) verdicts_.emplace(claim, *verdict);
        open.pop_back();
        if (open.empty()) return *verdict;
        open.back().second.held += *verdict;
      } else {
        const Claim part = proof.parts[proof.tried++];
        open.emplace_back(part, proof_of(part));
      }
    }
  }

 private:
  Proof proof_of(Claim claim) {
    budget_.spend(12);
    if (const auto found = verdicts_.find(claim); found != verdicts_.end()) return known(found->second);
    Proof proof =
        std::visit([&](const auto& term) { return prove(*claim.first, term); }, formula_.terms[claim.second]);
    budget_.spend(2 * std::ssize(proof.parts));
    return proof;
  }

  static std::vector<Claim> claims(const Json& value, const std::vector<TermId>& terms) {
    std::vector<Claim> parts;
    parts.reserve(terms.size());
    for (const TermId term : terms) parts.emplace_back(&value, term);
    return parts;
  }

  // Of an array and an object. Other values have none.
  static std::span<const Json> items_of(const Json& value) {
    if (!value.is_array()) return {};
    return value.get_ref<const Json::array_t&>();
  }

  std::span<const Json::object_t::value_type> members_of(const Json& value) {
    if (!value.is_object()) return {};
    const auto& members = value.get_ref<const Json::object_t&>();
    for (const auto& [name, member] : members) budget_.spend(8 + std::ssize(name));
    return {members.data(), members.size()};
  }

  const std::string& text_of(const Json& value) {
    const auto& text = value.get_ref<const std::string&>();
    budget_.spend(std::ssize(text));
    return text;
  }

  static Proof prove(const Json& value, const term::All& all) { return all_of(claims(value, all.terms)); }

  static Proof prove(const Json& value, const term::Any& any) {
    return between(1, any.terms.size(), claims(value, any.terms));
  }

  static Proof prove(const Json& value, const term::ExactlyOne& one) {
    return between(1, 1, claims(value, one.terms));
  }

  static Proof prove(const Json& value, const term::Not& negation) {
    return between(0, 0, claims(value, {negation.term}));
  }

  static Proof prove(const Json& value, const term::Kinds& kinds) {
    return known((kinds.kinds & kind_of(value)) != 0);
  }

  Proof prove(const Json& value, const term::Number& keyword) {
    if (!value.is_number()) return known(true);
    budget_.spend(32 * std::ssize(keyword.values));
    return known(keyword.holds_for(value));
  }

  Proof prove(const Json& value, const term::Text& text) {
    return known(!value.is_string() || text.language->matches(text_of(value)));
  }

  Proof prove(const Json& value, const term::Size& size) {
    if (kind_of(value) != size.kind) return known(true);
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    const auto count =
        value.is_string() ? std::ranges::count_if(text_of(value), starts_character) : std::ssize(value);
    return known(size.least <= count && count <= size.most);
  }

  static Proof prove(const Json& value, const term::Item& item) {
    const std::span<const Json> items = items_of(value);
    return item.index < std::ssize(items) ? all_of(claims(items[item.index], {item.value})) : known(true);
  }

  static Proof prove(const Json& value, const term::Items& rest) {
    const std::span<const Json> items = items_of(value);
    std::vector<Claim> parts;
    for (std::size_t i = rest.first; i < items.size(); ++i) parts.emplace_back(&items[i], rest.value);
    return all_of(std::move(parts));
  }

  Proof prove(const Json& value, const term::UniqueItems&) {
    std::unordered_map<std::string, std::vector<const Json*>> earlier;
    for (const Json& item : items_of(value)) {
      const std::string key = equality_key(item, budget_);
      std::vector<const Json*>& alike = earlier[key];
      budget_.spend(std::ssize(alike) * std::ssize(key));
      if (std::ranges::any_of(alike, [&](const Json* other) { return are_equal(item, *other); })) {
        return known(false);
      }
      alike.push_back(&item);
    }
    return known(true);
  }

  Proof prove(const Json& value, const term::Members& listed) {
    if (!value.is_object()) return known(true);
    std::unordered_map<std::string_view, const Json*> present;
    for (const auto& [name, member] : members_of(value)) present.emplace(name, &member);
    std::vector<Claim> parts;
    for (const auto& [name, term] : listed.members) {
      budget_.spend(2 + std::ssize(name) / 8);
      if (const auto found = present.find(name); found != present.end())
        parts.emplace_back(found->second, term);
    }
    return all_of(std::move(parts));
  }

  Proof prove(const Json& value, const term::Required& required) {
    if (!value.is_object()) return known(true);
    std::unordered_set<std::string_view> present;
    for (const auto& [name, member] : members_of(value)) present.insert(name);
    return known(std::ranges::all_of(required.names, [&](const std::string& name) {
      budget_.spend(2 + std::ssize(name) / 8);
      return present.contains(name);
    }));
  }

  Proof prove(const Json& value, const term::MembersMatching& matching) {
    std::vector<Claim> parts;
    for (const auto& [name, member] : members_of(value)) {
      if (matching.names->matches(name)) parts.emplace_back(&member, matching.value);
    }
    return all_of(std::move(parts));
  }

  Proof prove(const Json& value, const term::Names& names) {
    std::vector<Claim> parts;
    for (const auto& [name, member] : members_of(value))
      parts.emplace_back(&names_.emplace_back(name), names.name);
    return all_of(std::move(parts));
  }

  const Formula& formula_;
  Budget& budget_;
  std::map<Claim, bool> verdicts_;
  std::deque<Json> names_;  // As values that claims can point to.
};

}  // namespace

bool satisfies(const Json& value, const Formula& formula, TermId term, Budget& budget) {
  return Validator(formula, budget).holds({&value, term});
}

}  // namespace quire::grammar
