// Each count here is a lower bound, and stops at `enough`.
#include <algorithm>
#include <bit>

#include "grammar/json/shapes.h"

namespace quire::grammar {
namespace {

// Values are compared and counted through so many containers. Deeper ones count as one.
constexpr int kDeepest = 4;

class Counter {
 public:
  Counter(const Shapes& shapes, int enough, Budget& budget)
      : shapes_(&shapes), enough_(enough), budget_(&budget) {}

  int count(NodeId id, int depth) const {
    budget_->spend(10);
    const Shapes::Node& node = shapes_->nodes[id];
    std::int64_t values =
        std::popcount(node.words) + count_union(node.numbers, depth) + count_union(node.texts, depth);
    values += depth < kDeepest ? count_union(node.arrays, depth + 1) + count_union(node.objects, depth + 1)
                               : !node.arrays.empty() + !node.objects.empty();
    return capped(values);
  }

 private:
  int capped(std::int64_t values) const { return static_cast<int>(std::min<std::int64_t>(values, enough_)); }

  // Alternatives may overlap, so only those add up that surely do not.
  template <typename Alternative>
  std::int64_t count_union(const std::vector<Alternative>& alternatives, int depth) const {
    std::vector<const Alternative*> apart;
    std::int64_t sum = 0;
    std::int64_t largest = 0;
    for (const Alternative& one : alternatives) {
      if (std::max(sum, largest) >= enough_) break;
      const int own = count(one, depth);
      largest = std::max<std::int64_t>(largest, own);
      if (!std::ranges::all_of(apart,
                               [&](const Alternative* other) { return are_apart(one, *other, depth); }))
        continue;
      apart.push_back(&one);
      sum += own;
    }
    return std::max(sum, largest);
  }

  int count(const NumberSet& set, int /*depth*/) const { return set.count(enough_, *budget_); }
  int count(const TextRule* rule, int /*depth*/) const { return rule->count(enough_, *budget_); }

  static NodeId item(const ArrayShape& shape, std::size_t index) {
    return index < shape.prefix.size() ? shape.prefix[index] : shape.rest[0];
  }

  int count(const ArrayShape& shape, int depth) const {
    if (shape.most == 0 || shape.witnesses != 0) return 1;
    if (shape.most == kNoLimit && !shape.is_unique) return enough_;
    const int free_items = shape.is_unique ? 1 : std::max(shape.least, 1);
    std::int64_t values = 1;
    for (int index = 0; index < free_items && values < enough_; ++index)
      values *= count(item(shape, index), depth);
    return capped(values);
  }

  int count(const ObjectShape& shape, int depth) const {
    const bool has_room = shape.required + std::popcount(shape.witnesses) < shape.most;
    const auto is_endless = [](const ObjectShape::Others& others) { return others.names->is_endless(0); };
    if (has_room && std::ranges::any_of(shape.others, is_endless)) return enough_;
    budget_->spend(std::ssize(shape.members));
    std::int64_t values = 1;
    for (const ObjectShape::Member& member : shape.members) {
      const bool is_free = shape.most == kNoLimit && shape.least <= shape.required;
      if (values >= enough_ || !(member.is_required || is_free)) continue;
      values *= count(member.value, depth) + std::int64_t{!member.is_required};
    }
    return capped(values);
  }

  // These are true only if the two have no value in common.

  bool are_apart(NodeId a, NodeId b, int depth) const {
    budget_->spend(5);
    const Shapes::Node& one = shapes_->nodes[a];
    const Shapes::Node& other = shapes_->nodes[b];
    const auto all_apart = [&](const auto& firsts, const auto& seconds) {
      return std::ranges::all_of(firsts, [&](const auto& first) {
        return std::ranges::all_of(seconds,
                                   [&](const auto& second) { return are_apart(first, second, depth + 1); });
      });
    };
    return depth <= kDeepest && (one.words & other.words) == 0 && all_apart(one.numbers, other.numbers) &&
           all_apart(one.texts, other.texts) && all_apart(one.arrays, other.arrays) &&
           all_apart(one.objects, other.objects);
  }

  bool are_apart(const NumberSet& a, const NumberSet& b, int /*depth*/) const {
    return a.is_apart_from(b, *budget_);
  }
  bool are_apart(const TextRule* a, const TextRule* b, int /*depth*/) const {
    return a->is_apart_from(*b, *budget_);
  }

  bool are_apart(const ArrayShape& a, const ArrayShape& b, int depth) const {
    budget_->spend();
    for (int index = 0; index < std::min(a.least, b.least); ++index) {
      if (are_apart(item(a, index), item(b, index), depth)) return true;
    }
    return a.most < b.least || b.most < a.least;
  }

  bool are_apart(const ObjectShape& a, const ObjectShape& b, int depth) const {
    budget_->spend(1 + std::ssize(a.members) + std::ssize(b.members));
    const auto is_ruled_out_by = [&](const ObjectShape& shape) {
      return [&](const ObjectShape::Member& member) {
        const auto differs = [&](const TextRule* names, NodeId value) {
          return are_apart(member.name, names, depth) || are_apart(member.value, value, depth);
        };
        const bool is_full = shape.required == shape.most;
        const auto rules_out_listed = [&](const ObjectShape::Member& one) {
          return (is_full && !one.is_required) || differs(one.name, one.value);
        };
        const auto rules_out_others = [&](const ObjectShape::Others& one) {
          return is_full || differs(one.names, one.values[0]);
        };
        return member.is_required && std::ranges::all_of(shape.members, rules_out_listed) &&
               std::ranges::all_of(shape.others, rules_out_others);
      };
    };
    return std::ranges::any_of(a.members, is_ruled_out_by(b)) ||
           std::ranges::any_of(b.members, is_ruled_out_by(a));
  }

  const Shapes* shapes_;
  int enough_;
  Budget* budget_;
};

}  // namespace

int count_values(const Shapes& shapes, NodeId node, int enough, Budget& budget) {
  return Counter(shapes, enough, budget).count(node, 0);
}

}  // namespace quire::grammar
