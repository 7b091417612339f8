#include "grammar/json/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace quire::grammar {
namespace {

// There is a node for each set of them, so further ones must be met by the same item as the last.
constexpr std::size_t kMostWitnesses = 3;

Witnesses bit_of(std::size_t witness) { return 1U << std::min(witness, kMostWitnesses - 1); }
Witnesses all_of(std::size_t witnesses) { return (1U << std::min(witnesses, kMostWitnesses)) - 1; }

// A schema with `properties` and no `type` holds for any number too, but its author means an object.
void drop_unmentioned(Shapes::Node& node, unsigned mentioned) {
  using term::Kinds;
  const unsigned possible =
      node.words | (node.numbers.empty() ? 0U : Kinds::kNumber) | (node.texts.empty() ? 0U : Kinds::kString) |
      (node.arrays.empty() ? 0U : Kinds::kArray) | (node.objects.empty() ? 0U : Kinds::kObject);
  if ((possible & mentioned) == 0) return;
  node.words &= mentioned;
  if (!(mentioned & Kinds::kNumber)) node.numbers.clear();
  if (!(mentioned & Kinds::kString)) node.texts.clear();
  if (!(mentioned & Kinds::kArray)) node.arrays.clear();
  if (!(mentioned & Kinds::kObject)) node.objects.clear();
}

class ShapeMaker {
 public:
  ShapeMaker(const Formula& formula, Unlisted unlisted, Budget& budget)
      : unlisted_(unlisted), algebra_(formula, budget), budget_(&budget) {
    reach(kAnything);
    reach(kNothing);
    shapes_.root = reach(algebra_.narrowed(kAnything, {formula.root}));
  }

  Shapes make() {
    while (shapes_.nodes.size() < reached_.size()) {
      const Drafts& drafts = algebra_.expand(reached_[shapes_.nodes.size()]);
      budget_->spend(30);
      Shapes::Node node{drafts.words, drafts.numbers};
      for (const TextDraft& text : drafts.texts) {
        if (const TextRule* rule = rule_of(text); !rule->is_empty()) node.texts.push_back(rule);
      }
      for (const ArrayDraft& array : drafts.arrays) {
        for (const ArrayDraft& one : algebra_.place_witnesses(array)) node.arrays.push_back(shape_of(one));
      }
      for (const ObjectDraft& object : drafts.objects) {
        for (ObjectDraft& one : algebra_.place_witnesses(object))
          node.objects.push_back(shape_of(std::move(one)));
      }
      drop_unmentioned(node, algebra_.kinds_mentioned(reached_[shapes_.nodes.size()]));
      shapes_.nodes.push_back(std::move(node));
    }
    return std::move(shapes_);
  }

  std::optional<TermId> first_inexact() const { return algebra_.first_inexact(); }

 private:
  // Names that the same rules apply to.
  struct Region {
    DfaPtr names;
    NodeId value = kAnything;
    bool is_mentioned = false;
    std::vector<bool> in_witness;
  };

  // The algebra's node by its number among those that the root leads to.
  NodeId reach(NodeId node) {
    const auto [entry, is_new] = numbers_.try_emplace(node, reached_.size());
    if (is_new) reached_.push_back(node);
    return entry->second;
  }

  const TextRule* rule_of(const TextDraft& text) {
    const TextRule*& rule = rules_[{text.language, text.least, text.most}];
    if (!rule)
      rule = shapes_.rules
                 .emplace_back(std::make_unique<TextRule>(text.language, text.least, text.most, *budget_))
                 .get();
    return rule;
  }

  const TextRule* rule_of_name(int name) {
    const TextRule*& rule = name_rules_[name];
    if (!rule) rule = rule_of({one_of_texts({&algebra_.name(name), 1}, *budget_)});
    return rule;
  }

  // `condition_of` gives a witness's, or none if this value cannot be that witness.
  template <typename ConditionOf>
  std::vector<NodeId> by_witnesses(NodeId value, std::size_t witnesses, const ConditionOf& condition_of) {
    std::vector<NodeId> nodes;
    for (Witnesses set = 0; set <= all_of(witnesses); ++set) {
      NodeId node = value;
      for (std::size_t witness = 0; witness < witnesses; ++witness) {
        if (set & bit_of(witness))
          node = algebra_.narrowed(node, condition_of(witness).value_or(Condition{kFalse}));
      }
      nodes.push_back(reach(node));
    }
    return nodes;
  }

  ArrayShape shape_of(const ArrayDraft& draft) {
    ArrayShape shape{.witnesses = all_of(draft.witnesses.size()),
                     .least = draft.least,
                     .most = draft.most,
                     .is_unique = draft.is_unique};
    for (const NodeId item : draft.prefix) shape.prefix.push_back(reach(item));
    shape.rest = by_witnesses(draft.rest, draft.witnesses.size(), [&](std::size_t witness) {
      return std::optional(draft.witnesses[witness].value);
    });
    return shape;
  }

  ObjectShape shape_of(ObjectDraft draft) {
    ObjectShape shape{.witnesses = all_of(draft.witnesses.size()), .least = draft.least, .most = draft.most};
    for (const Region& region : regions_of(draft)) {
      const TextRule* names = rule_of({region.names});
      // A name that is used up could leave a witness with no place.
      const auto condition_of = [&](std::size_t witness) {
        const bool has_room = region.in_witness[witness] && names->is_endless(0);
        return has_room ? std::optional(draft.witnesses[witness].value) : std::nullopt;
      };
      shape.others.push_back({names, by_witnesses(region.value, draft.witnesses.size(), condition_of)});
    }

    budget_->spend(10 * std::ssize(draft.members));
    std::erase_if(draft.members, [](const ObjectDraft::Member& member) { return member.value == kNothing; });
    std::ranges::stable_sort(draft.members, {}, &ObjectDraft::Member::place);
    for (std::size_t index = 0; index < draft.members.size(); ++index) {
      const ObjectDraft::Member& member = draft.members[index];
      shape.members.push_back({rule_of_name(member.name), reach(member.value), member.is_required});
      shape.required += member.is_required;
      const bool goes_on = member.place && index + 1 < draft.members.size() &&
                           draft.members[index + 1].place->first == member.place->first;
      if (!goes_on) shape.run_ends.push_back(static_cast<int>(index) + 1);
    }
    return shape;
  }

  // Members that are left out are still generated if the schema needs them.
  std::vector<Region> regions_of(const ObjectDraft& draft) {
    const auto is_listed = [](const ObjectDraft::Member& member) { return member.place.has_value(); };
    const auto is_usable = [](const ObjectDraft::Member& member) { return member.value != kNothing; };
    const auto forbids = [](const ObjectDraft::Rule& rule) { return rule.value.term == kFalse; };
    const bool takes_any = unlisted_ == Unlisted::kAllowed ||
                           std::ranges::none_of(draft.members, is_listed) || !draft.witnesses.empty() ||
                           draft.least > std::ranges::count_if(draft.members, is_usable);
    if (!takes_any && std::ranges::all_of(draft.rules, forbids)) return {};

    std::vector<std::string> named;
    named.reserve(draft.members.size());
    for (const ObjectDraft::Member& member : draft.members) named.push_back(algebra_.name(member.name));
    std::vector<Region> regions{{difference(any_text(), one_of_texts(named, *budget_), *budget_)}};
    for (const ObjectDraft::Rule& rule : draft.rules) {
      split(regions, rule.names, [&](Region& region, bool is_inside) {
        if (is_inside) region.value = algebra_.narrowed(region.value, rule.value);
        region.is_mentioned |= is_inside;
      });
    }
    std::erase_if(regions, [&](const Region& region) { return !takes_any && !region.is_mentioned; });
    for (const ObjectDraft::Rule& witness : draft.witnesses) {
      split(regions, witness.names,
            [](Region& region, bool is_inside) { region.in_witness.push_back(is_inside); });
    }
    return regions;
  }

  template <typename Mark>
  void split(std::vector<Region>& regions, const DfaPtr& names, const Mark& mark) {
    std::vector<Region> parts;
    for (const Region& region : regions) {
      for (const bool is_inside : {true, false}) {
        budget_->spend(30);
        Region part = region;
        mark(part, is_inside);
        if (part.value == kNothing) continue;
        part.names = (is_inside ? intersection : difference)(region.names, names, *budget_);
        if (!part.names->is_empty()) parts.push_back(std::move(part));
      }
    }
    regions = std::move(parts);
  }

  Unlisted unlisted_;
  Algebra algebra_;
  Budget* budget_;
  Shapes shapes_;
  std::vector<NodeId> reached_;
  std::unordered_map<NodeId, NodeId> numbers_;
  std::map<std::tuple<DfaPtr, int, int>, const TextRule*> rules_;
  std::unordered_map<int, const TextRule*> name_rules_;
};

}  // namespace

std::size_t Shapes::memory_bytes() const {
  std::size_t bytes = 0;
  for (const auto& rule : rules) bytes += rule->memory_bytes();
  for (const Node& node : nodes) {
    bytes += sizeof(node) + node.numbers.size() * sizeof(NumberSet) + node.texts.size() * sizeof(void*);
    for (const ArrayShape& array : node.arrays) bytes += sizeof(array) + array.prefix.size() * sizeof(NodeId);
    for (const ObjectShape& object : node.objects) {
      bytes += sizeof(object) + object.members.size() * sizeof(ObjectShape::Member) +
               object.others.size() * 2 * sizeof(ObjectShape::Others);
    }
  }
  return bytes;
}

Shapes shapes_of(const Formula& formula, Unlisted unlisted, Budget& budget) {
  ShapeMaker maker(formula, unlisted, budget);
  Shapes shapes = maker.make();
  if (prune(shapes, budget)) return shapes;
  if (const std::optional<TermId> term = maker.first_inexact()) {
    throw Refusal(fmt::format("{:.200}: this leaves no value, or cannot be enforced together with the rest",
                              formula.places[*term]));
  }
  throw Refusal("no value can satisfy it");
}

}  // namespace quire::grammar
