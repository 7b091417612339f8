#include "grammar/cfg/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

namespace quire::grammar {

Chart::Chart(const Network& network, Budget& budget)
    : network_(network),
      budget_(budget),
      closure_(network, budget),
      rows_(network.byte_class.back() + 1, kUnknown) {
  sets_.intern({});  // kDead.
  facts_.emplace_back();
}

template <class Visit>
void Chart::for_each_edge(Set set, Visit visit) {
  for (const Item item : sets_[set]) {
    const auto edges = network_.edges_of(item.state);
    budget_.spend(1 + std::ssize(edges) / 4);
    for (const Network::Edge& edge : edges) visit(edge, Item{edge.to, item.origin});
  }
}

Chart::Set Chart::start() {
  items_ = {{network_.start, Item::kOutside}};
  return close_items();
}

// Fills the row for all the bytes around this one that take the same edges.
Chart::Set Chart::scan(Set set, std::uint8_t byte) {
  int first = 0;
  int last = UINT8_MAX;
  items_.clear();
  for_each_edge(set, [&](const Network::Edge& edge, Item then) {
    if (edge.kind != Network::Kind::kBytes) return;
    if (edge.last < byte) {
      first = std::max(first, edge.last + 1);
    } else if (edge.first > byte) {
      last = std::min(last, edge.first - 1);
    } else {
      first = std::max<int>(first, edge.first);
      last = std::min<int>(last, edge.last);
      items_.push_back(then);
    }
  });
  const Set next = close_items();
  const int row = row_of(set);
  std::fill(rows_.begin() + row + network_.byte_class[first],
            rows_.begin() + row + network_.byte_class[last] + 1, next);
  return next;
}

int Chart::row_of(Set set) {
  if (facts_[set].row != 0) return facts_[set].row;
  const std::size_t classes = network_.byte_class.back() + 1;
  budget_.spend(static_cast<std::int64_t>(classes) / 8);
  if (rows_.size() + classes > kMostRowEntries) {
    rows_.resize(classes);
    for (Facts& facts : facts_) facts.row = 0;
  }
  const std::size_t row = rows_.size();
  rows_.reserve(std::bit_ceil(row + classes));
  rows_.resize(row + classes, kUnknown);
  return facts_[set].row = static_cast<int>(row);
}

Chart::Set Chart::next_special(Set set, Token token) {
  items_.clear();
  for_each_edge(set, [&](const Network::Edge& edge, Item then) {
    if (edge.kind == Network::Kind::kSpecial && edge.label == token) items_.push_back(then);
    if (edge.kind == Network::Kind::kOtherSpecial &&
        !std::ranges::binary_search(network_.excluded[edge.label], token))
      items_.push_back(then);
  });
  return close_items();
}

Chart::Set Chart::either(Set a, Set b) {
  if (a == b || b == kDead) return a;
  if (a == kDead) return b;
  items_.clear();
  std::ranges::set_union(sets_[a], sets_[b], std::back_inserter(items_));
  return intern_items();
}

std::span<const Chart::Opening> Chart::openings(Set set) {
  if (!has_openings(set)) return {};
  if (const auto known = openings_.find(set); known != openings_.end()) return known->second;
  std::map<int, std::vector<Item>> by_text;
  for_each_edge(set, [&](const Network::Edge& edge, Item then) {
    if (edge.kind == Network::Kind::kEmbedded) by_text[edge.label].push_back(then);
  });
  constexpr std::size_t kBytesPerEntry = 80;  // Of the map.
  opening_bytes_ += kBytesPerEntry + by_text.size() * sizeof(Opening);
  std::vector<Opening> found;
  found.reserve(by_text.size());
  for (const auto& [embedded, items] : by_text) {
    items_ = items;
    found.push_back({embedded, close_items()});
  }
  return openings_[set] = std::move(found);
}

std::size_t Chart::memory_bytes() const {
  return closure_.memory_bytes() + sets_.memory_bytes() + facts_.capacity() * sizeof(Facts) +
         rows_.capacity() * sizeof(Set) + items_.capacity() * sizeof(Item) + opening_bytes_;
}

Chart::Set Chart::close_items() {
  if (items_.empty()) return kDead;
  closure_.close(items_);
  return intern_items();
}

Chart::Set Chart::intern_items() {
  budget_.spend(5 + std::ssize(items_));
  const Set set = sets_.intern(items_);
  if (set == std::ssize(facts_)) {
    Facts& facts = facts_.emplace_back();
    for_each_edge(set, [&](const Network::Edge& edge, Item) {
      using enum Network::Kind;
      facts.accepts |= edge.kind == kAccept;
      facts.takes_input |= edge.kind == kBytes || edge.kind == kSpecial || edge.kind == kOtherSpecial;
      facts.has_openings |= edge.kind == kEmbedded;
    });
  }
  if (memory_bytes() > kMostBytes)
    throw OverBudget(
        fmt::format("matching the grammar takes more than {} MiB; it may be ambiguous", kMostBytes >> 20));
  return set;
}

}  // namespace quire::grammar
