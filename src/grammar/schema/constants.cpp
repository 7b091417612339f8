#include "grammar/schema/constants.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

namespace quire::grammar {
namespace {

// Containers wait their turn, since recursion through a deep value would not fit a small stack.
class ConstantReader {
 public:
  ConstantReader(const std::string& place, FormulaBuilder& builder, Budget& budget)
      : place_(place), builder_(builder), budget_(budget) {}

  TermId read(std::span<const Json> values) {
    const TermId whole = choice_of(values);
    while (!unread_.empty()) {
      const auto [container, id] = unread_.back();
      unread_.pop_back();
      builder_.define(id, structure_of(*container));
    }
    return whole;
  }

 private:
  using Kinds = term::Kinds;

  TermId add(Term term) { return builder_.add(std::move(term), place_); }

  TermId choice_of(std::span<const Json> values) {
    budget_.spend(8 * std::ssize(values));
    unsigned kinds = 0;
    std::vector<std::string> texts;
    std::vector<Json> numbers;
    std::vector<TermId> choices{kFalse};  // The first is for all the scalars.
    for (const Json& value : values) {
      if (value.is_structured()) {
        choices.push_back(add(term::All{}));
        unread_.emplace_back(&value, choices.back());
      } else if (value.is_string()) {
        kinds |= Kinds::kString;
        budget_.spend(std::ssize(value.get_ref<const std::string&>()) / 8);
        texts.push_back(value.get<std::string>());
      } else if (value.is_number()) {
        kinds |= Kinds::kNumber;
        numbers.push_back(value);
      } else if (value.is_boolean()) {
        kinds |= value.get<bool>() ? Kinds::kTrue : Kinds::kFalse;
      } else {
        kinds |= Kinds::kNull;
      }
    }
    if (kinds != 0) {
      std::vector<TermId> scalars{add(Kinds{kinds})};
      if (!texts.empty()) scalars.push_back(add(term::Text{one_of_texts(texts, budget_)}));
      if (!numbers.empty()) scalars.push_back(add(term::Number{NumberKeyword::kOneOf, std::move(numbers)}));
      choices.front() = add(term::All{std::move(scalars)});
    }
    return add(term::Any{std::move(choices)});
  }

  term::All structure_of(const Json& container) {
    const unsigned kind = container.is_array() ? Kinds::kArray : Kinds::kObject;
    const auto size = static_cast<int>(container.size());
    std::vector<TermId> parts{add(Kinds{kind})};
    if (container.is_array()) {
      for (int i = 0; i < size; ++i) {
        parts.push_back(add(term::Item{i, choice_of({&container[i], 1})}));
      }
    } else {
      term::Members listed{.members = {}, .is_ordered = false};
      term::Required required;
      for (const auto& [name, value] : container.get_ref<const Json::object_t&>()) {
        budget_.spend(std::ssize(name));
        listed.members.emplace_back(name, choice_of({&value, 1}));
        required.names.push_back(name);
      }
      parts.push_back(add(std::move(listed)));
      parts.push_back(add(std::move(required)));
    }
    parts.push_back(add(term::Size{kind, size, size}));
    return {std::move(parts)};
  }

  const std::string& place_;
  FormulaBuilder& builder_;
  Budget& budget_;
  std::vector<std::pair<const Json*, TermId>> unread_;
};

}  // namespace

TermId one_of_values(std::span<const Json> values, const std::string& place, FormulaBuilder& builder,
                     Budget& budget) {
  return ConstantReader(place, builder, budget).read(values);
}

}  // namespace quire::grammar
