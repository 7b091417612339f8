#include "text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <span>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace quire {

Vocabulary::Vocabulary(std::vector<std::string> names)
    : names_(std::move(names)), slots_(std::bit_ceil(2 * names_.size() + 1), -1) {
  for (Token id = 0; id < std::ssize(names_); ++id) {
    if (!names_[id].empty()) slots_[slot_of(names_[id])] = id;
  }
}

std::size_t Vocabulary::slot_of(std::string_view name) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(name) & mask;
  while (slots_[slot] >= 0 && names_[slots_[slot]] != name) slot = (slot + 1) & mask;
  return slot;
}

std::optional<Token> Vocabulary::find(std::string_view name) const {
  const Token id = slots_[slot_of(name)];
  return id < 0 ? std::nullopt : std::optional(id);
}

Token Vocabulary::require(std::string_view name, std::string_view user) const {
  const std::optional<Token> id = find(name);
  if (!id) fail("{} needs the token {}, which is not in the vocabulary", user, excerpt(name));
  return *id;
}

NameTrie::NameTrie(const Vocabulary& vocabulary, std::string_view prefix) : labels_(1, '\0') {
  struct Name {
    int next;  // The byte after those that lead to the node at hand, or -1.
    Token id;
  };
  const std::vector<std::string>& names = vocabulary.names();
  std::vector<Name> all;
  for (Token id = 0; id < std::ssize(names); ++id) {
    if (names[id].size() > kMaxNameBytes) {
      fail("the token {} is longer than the limit of {} bytes", excerpt(names[id]), kMaxNameBytes);
    }
    if (names[id].starts_with(prefix)) all.push_back({.id = id});
  }

  // The names below each node that is still to be made, and how many bytes they share.
  std::queue<std::pair<std::span<Name>, std::size_t>> waiting;
  for (waiting.emplace(all, prefix.size()); !waiting.empty(); waiting.pop()) {
    const auto [below, depth] = waiting.front();
    for (Name& name : below) {
      name.next = depth < names[name.id].size() ? static_cast<unsigned char>(names[name.id][depth]) : -1;
    }
    if (!std::ranges::is_sorted(below, {}, &Name::next)) std::ranges::sort(below, {}, &Name::next);
    Node& node = nodes_.emplace_back(Node{static_cast<std::uint32_t>(labels_.size())});
    for (auto first = below.begin(); first != below.end();) {
      const auto last = std::find_if(first, below.end(), [&](Name name) { return name.next != first->next; });
      if (first->next < 0) {
        node.token = std::ranges::max_element(first, last, {}, &Name::id)->id;
      } else {
        labels_ += static_cast<char>(first->next);
        waiting.emplace(std::span(first, last), depth + 1);
      }
      first = last;
    }
  }
  nodes_.push_back({static_cast<std::uint32_t>(labels_.size())});
}

}  // namespace quire
