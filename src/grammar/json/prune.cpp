// A node has a value if one of its alternatives needs only nodes that have. Taking the least such set of
// nodes leaves out those whose every value would be endlessly deep.
#include <algorithm>
#include <bit>

#include "grammar/json/shapes.h"

namespace quire::grammar {
namespace {

class Pruner {
 public:
  Pruner(Shapes& shapes, Budget& budget) : shapes_(&shapes), budget_(&budget) {}

  // Counting needs pruned shapes, and may in turn leave others without a value.
  bool run() {
    bool had_values = false;
    do {
      find_inhabited();
      if (had_values && !inhabited_[shapes_->root]) {
        throw Refusal(
            "no value can satisfy it, or `uniqueItems` cannot be enforced for as many items as it needs");
      }
      had_values = inhabited_[shapes_->root];
      for (Shapes::Node& node : shapes_->nodes) {
        std::erase_if(node.arrays, [&](const ArrayShape& shape) { return !has_value(shape); });
        std::erase_if(node.objects, [&](const ObjectShape& shape) { return !has_value(shape); });
        for (ArrayShape& shape : node.arrays) trim(shape);
        for (ObjectShape& shape : node.objects) trim(shape);
      }
    } while (drop_arrays_short_of_values());
    return inhabited_[shapes_->root];
  }

 private:
  // Last first, as a node mostly comes before those that it leads to.
  void find_inhabited() {
    inhabited_.assign(shapes_->nodes.size(), false);
    const auto has = [&](const auto& shape) { return has_value(shape); };
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      budget_->spend(std::ssize(inhabited_));
      for (NodeId id = static_cast<NodeId>(inhabited_.size()) - 1; id >= 0; --id) {
        if (inhabited_[id]) continue;
        const Shapes::Node& node = shapes_->nodes[id];
        inhabited_[id] = node.words != 0 || !node.numbers.empty() || !node.texts.empty() ||
                         std::ranges::any_of(node.arrays, has) || std::ranges::any_of(node.objects, has);
        has_changed |= inhabited_[id];
      }
    }
  }

  // Those that one value can be, each by itself.
  Witnesses witnesses_in(const std::vector<NodeId>& values) const {
    Witnesses found = 0;
    for (Witnesses one = 1; one < values.size(); one *= 2) found |= inhabited_[values[one]] ? one : 0;
    return found;
  }

  int most_items(const ArrayShape& shape) const {
    budget_->spend(1 + std::ssize(shape.prefix));
    const auto gap = std::ranges::find_if(shape.prefix, [&](NodeId item) { return !inhabited_[item]; });
    const bool goes_on = gap == shape.prefix.end() && inhabited_[shape.rest[0]];
    return goes_on ? shape.most : std::min(shape.most, static_cast<int>(gap - shape.prefix.begin()));
  }

  bool has_value(const ArrayShape& shape) const {
    const int most = most_items(shape);
    return shape.least <= most &&
           (shape.witnesses == 0 || (witnesses_in(shape.rest) == shape.witnesses &&
                                     std::ssize(shape.prefix) + std::popcount(shape.witnesses) <= most));
  }

  int other_names(const ObjectShape& shape) const {
    std::int64_t names = 0;
    for (const ObjectShape::Others& others : shape.others) {
      if (shape.least > 0 && inhabited_[others.values[0]])
        names += others.names->count(shape.least, *budget_);
    }
    return static_cast<int>(std::min<std::int64_t>(names, shape.least));
  }

  bool has_value(const ObjectShape& shape) const {
    budget_->spend(1 + std::ssize(shape.members) + std::ssize(shape.others));
    std::int64_t names = other_names(shape);
    for (const ObjectShape::Member& member : shape.members) {
      if (member.is_required && !inhabited_[member.value]) return false;
      names += inhabited_[member.value];
    }
    Witnesses found = 0;
    for (const ObjectShape::Others& others : shape.others) found |= witnesses_in(others.values);
    return names >= shape.least && found == shape.witnesses &&
           shape.required + std::popcount(found) <= shape.most;
  }

  void trim(std::vector<NodeId>& values) const {
    for (NodeId& value : values) value = inhabited_[value] ? value : kNothing;
  }

  void trim(ArrayShape& shape) const {
    shape.most = most_items(shape);
    trim(shape.rest);
  }

  void trim(ObjectShape& shape) const {
    shape.other_names = other_names(shape);
    for (ObjectShape::Others& others : shape.others) trim(others.values);
    std::erase_if(shape.others,
                  [](const ObjectShape::Others& others) { return others.values[0] == kNothing; });
    std::vector<ObjectShape::Member> members;
    for (int index = 0; int& end : shape.run_ends) {
      for (; index < end; ++index) {
        if (inhabited_[shape.members[index].value]) members.push_back(shape.members[index]);
      }
      end = static_cast<int>(members.size());
    }
    shape.members = std::move(members);
  }

  // Each item that must be there needs more values than there are items before it.
  bool drop_arrays_short_of_values() {
    const auto is_short = [&](const ArrayShape& shape) {
      if (!shape.is_unique) return false;
      const int prefix = static_cast<int>(shape.prefix.size());
      const int needed =
          shape.witnesses == 0 ? shape.least : std::max(shape.least, prefix + std::popcount(shape.witnesses));
      for (int index = 1; index < std::min(needed, prefix); ++index) {
        if (count_values(*shapes_, shape.prefix[index], index + 1, *budget_) <= index) return true;
      }
      return needed > std::max(prefix, 1) && count_values(*shapes_, shape.rest[0], needed, *budget_) < needed;
    };
    bool has_dropped = false;
    for (Shapes::Node& node : shapes_->nodes) {
      std::vector<ArrayShape> kept;
      std::ranges::remove_copy_if(node.arrays, std::back_inserter(kept), is_short);
      has_dropped |= kept.size() < node.arrays.size();
      node.arrays = std::move(kept);
    }
    return has_dropped;
  }

  Shapes* shapes_;
  Budget* budget_;
  std::vector<bool> inhabited_;
};

}  // namespace

bool prune(Shapes& shapes, Budget& budget) { return Pruner(shapes, budget).run(); }

}  // namespace quire::grammar
