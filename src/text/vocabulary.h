#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace quire {

// The names of tokens, by id and the other way round. An unused id has an empty name. Of equal names, the
// last counts.
class Vocabulary {
 public:
  explicit Vocabulary(std::vector<std::string> names);

  std::optional<Token> find(std::string_view name) const;
  Token require(std::string_view name, std::string_view user) const;  // Fails with who needs it.
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::size_t slot_of(std::string_view name) const;

  std::vector<std::string> names_;
  std::vector<Token> slots_;  // Open addressing; a power of two long, and at most half full.
};

// Finds the names that a text starts with.
class NameTrie {
 public:
  // So that the work at each place of a text is bounded. The longest published names have about 100.
  static constexpr std::size_t kMaxNameBytes = 1024;

  // Holds the names that start with `prefix`, without it.
  explicit NameTrie(const Vocabulary& vocabulary, std::string_view prefix = {});

  // Calls visit(token, bytes) for each, from the shortest to the longest.
  template <typename Visit>
  void for_each_prefix_of(std::string_view text, Visit visit) const {
    std::size_t node = 0;
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const std::uint32_t first = nodes_[node].first_child;
      const void* child = std::memchr(&labels_[first], text[size - 1], nodes_[node + 1].first_child - first);
      if (!child) return;
      node = static_cast<const char*>(child) - labels_.data();
      if (nodes_[node].token >= 0) visit(nodes_[node].token, size);
    }
  }

 private:
  struct Node {
    std::uint32_t first_child;  // Its children end where the next node's begin.
    Token token = -1;
  };

  std::vector<Node> nodes_;  // Breadth first from the root, and then one that closes the last.
  std::string labels_;       // The byte that leads to each node.
};

}  // namespace quire
