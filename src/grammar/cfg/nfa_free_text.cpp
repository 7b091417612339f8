// Free text as the Aho-Corasick automaton of its triggers.
#include <algorithm>
#include <map>

#include "grammar/cfg/nfa.h"

namespace quire::grammar {
namespace {

// A prefix of a trigger. Node 0 is the empty one.
struct Node {
  int state = 0;
  int failure = 0;                   // Its longest proper suffix that is a node.
  std::map<std::uint8_t, int> next;  // Its children, and once it is visited all moves but those to node 0.
  std::vector<int> after;            // The states that follow the triggers that end here.
};

void insert(Nfa& nfa, std::vector<Node>& nodes, std::string_view trigger, int after) {
  int node = 0;
  for (const std::uint8_t byte : trigger) {
    nfa.budget.spend(20);
    const auto [child, is_new] = nodes[node].next.try_emplace(byte, nodes.size());
    node = child->second;
    if (is_new) nodes.emplace_back().state = nfa.add_state();
  }
  nodes[node].after.push_back(after);
}

void add_moves(Nfa& nfa, const std::vector<Node>& nodes, const Node& node) {
  int uncovered = 0;
  for (const auto& [byte, target] : node.next) {
    if (uncovered < byte) nfa.add_bytes(node.state, uncovered, byte - 1, nodes[0].state);
    nfa.add_bytes(node.state, byte, byte, nodes[target].state);
    uncovered = byte + 1;
  }
  if (uncovered <= UINT8_MAX) nfa.add_bytes(node.state, uncovered, UINT8_MAX, nodes[0].state);
}

}  // namespace

void add_free_text(Nfa& nfa, const expr::FreeText& text, int root, std::span<const int> after, int to) {
  std::vector<Node> nodes(1);
  nodes[0].state = root;
  std::vector<Token> tokens;
  // What may come after any byte that ends no trigger.
  const int anywhere = nfa.state_with(
      {.kind = Network::Kind::kOtherSpecial, .label = static_cast<int>(nfa.excluded.size()), .to = root});
  if (text.loops) nfa.add_epsilon(anywhere, to);
  for (std::size_t i = 0; i < text.triggers.size(); ++i) {
    if (const Token* token = std::get_if<Token>(&text.triggers[i])) {
      nfa.add_edge(anywhere, {.kind = Network::Kind::kSpecial, .label = *token, .to = after[i]});
      tokens.push_back(*token);
    } else {
      insert(nfa, nodes, std::get<std::string>(text.triggers[i]), after[i]);
    }
  }
  std::ranges::sort(tokens);
  nfa.excluded.push_back(std::move(tokens));

  // Breadth first, so that a node's failure is complete before it. Nothing beyond a trigger's end is visited.
  std::vector<int> queue{0};
  for (std::size_t visited = 0; visited < queue.size(); ++visited) {
    Node& node = nodes[queue[visited]];
    const Node& failure = nodes[node.failure];
    for (const int state : node.after) nfa.add_epsilon(node.state, state);
    if (!node.after.empty()) continue;
    if (!failure.after.empty()) {
      node.after = {failure.state};
      nfa.add_epsilon(node.state, failure.state);
      continue;
    }
    for (const auto& [byte, child] : node.next) {
      if (visited > 0 && failure.next.contains(byte)) nodes[child].failure = failure.next.at(byte);
      queue.push_back(child);
    }
    nfa.budget.spend(6 * std::ssize(failure.next));
    if (visited > 0) node.next.insert(failure.next.begin(), failure.next.end());
    add_moves(nfa, nodes, node);
    nfa.add_epsilon(node.state, anywhere);
  }
}

}  // namespace quire::grammar
