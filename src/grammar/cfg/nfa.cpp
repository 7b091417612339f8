#include "grammar/cfg/nfa.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "text/utf8.h"

namespace quire::grammar {

int Nfa::add_state() {
  budget.spend(2);
  return states++;
}

void Nfa::add_edge(int from, Network::Edge edge) {
  budget.spend(5);
  if (arcs.size() == kMostEdges)
    throw OverBudget(fmt::format("the grammar needs an automaton of more than {} edges", kMostEdges));
  arcs.push_back({from, edge});
}

void Nfa::add_bytes(int from, int first, int last, int to) {
  if (!arcs.empty() && arcs.back().from == from) {
    Network::Edge& before = arcs.back().edge;
    if (before.kind == Network::Kind::kBytes && before.to == to && before.last + 1 == first) {
      before.last = last;
      return;
    }
  }
  add_edge(from, {.kind = Network::Kind::kBytes,
                  .first = static_cast<std::uint8_t>(first),
                  .last = static_cast<std::uint8_t>(last),
                  .to = to});
}

int Nfa::state_with(Network::Edge edge) {
  const int state = add_state();
  add_edge(state, edge);
  return state;
}

namespace {

class Translator {
 public:
  Translator(const Rules& rules, Nfa& nfa) : rules_(rules), nfa_(nfa) {}

  void run(const Expression& start) {
    nfa_.start = add(start, nfa_.state_with({.kind = Kind::kAccept}));
    while (!waiting_.empty()) {
      const auto [rule, body] = waiting_.back();
      waiting_.pop_back();
      const int entry = add(*body, return_from(rule));
      nfa_.add_epsilon(nfa_.rule_starts[rule], entry);
    }
  }

 private:
  using Kind = Network::Kind;

  // What lies deeper becomes a rule of its own, which bounds the recursion.
  static constexpr int kMostDepth = 32;
  static constexpr char32_t kLastAscii = 0x7F;

  int add(const Expression& expression, int to) {
    nfa_.budget.spend();
    if (depth_ == kMostDepth) return add_call(rule_of(expression), to);
    ++depth_;
    const int entry = std::visit([&](const auto& node) { return add_node(node, to); },
                                 static_cast<const Expression::variant&>(expression));
    --depth_;
    return entry;
  }

  int add_node(const expr::Literal& literal, int to) { return add_text(literal.text, to); }

  int add_node(const expr::Chars& chars, int to) {
    const int state = nfa_.add_state();
    add_chars(state, chars.set, to);
    return state;
  }

  int add_node(const expr::Language& language, int to) {
    const Dfa& dfa = *language.dfa;
    const int base = nfa_.add_state();
    for (int state = 1; state < dfa.states(); ++state) nfa_.add_state();
    for (int state = 0; state < dfa.states(); ++state) {
      nfa_.budget.spend(2 * std::ssize(dfa.edges_of(state)));
      std::map<int, CharSet> by_target;
      for (const auto [first, last, target] : dfa.edges_of(state)) by_target[target].push_back({first, last});
      for (const auto& [target, set] : by_target) add_chars(base + state, set, base + target);
      if (dfa.accepts[state]) nfa_.add_epsilon(base + state, to);
    }
    return base;
  }

  int add_node(const expr::SpecialToken& token, int to) {
    return nfa_.state_with({.kind = Kind::kSpecial, .label = token.id, .to = to});
  }

  int add_node(const expr::Embedded& embedded, int to) {
    return nfa_.state_with({.kind = Kind::kEmbedded, .label = embedded.id, .to = to});
  }

  int add_node(const expr::Call& call, int to) { return add_call(rule_of(rules_.at(call.rule)), to); }
  int add_node(const expr::Sequence& sequence, int to) { return add_parts(sequence.parts, to); }

  int add_node(const expr::Choice& choice, int to) {
    const int state = nfa_.add_state();
    std::vector<Branch> branches;
    for (const Expression& option : choice.options) {
      const auto* sequence = std::get_if<expr::Sequence>(&option);
      const auto parts = sequence ? std::span(sequence->parts) : std::span(&option, 1);
      if (const auto* literal = parts.empty() ? nullptr : std::get_if<expr::Literal>(&parts.front()))
        branches.push_back({literal->text, add_parts(parts.subspan(1), to)});
      else
        nfa_.add_epsilon(state, add(option, to));
    }
    add_trie(state, branches);
    return state;
  }

  int add_node(const expr::Repeat& repeat, int to) {
    const Expression& body = repeat.body.front();
    const bool endless = repeat.most == expr::Repeat::kEndless;
    if (repeat.least > repeat.most) return nfa_.add_state();
    if (repeat.least > 1 || (repeat.most != 1 && !endless)) return add_counted(repeat, to);

    const int fork = nfa_.add_state();
    const int entry = add(body, endless ? fork : to);
    nfa_.add_epsilon(fork, entry);
    nfa_.add_epsilon(fork, to);
    return repeat.least == 0 ? fork : entry;
  }

  int add_node(const expr::FreeText& text, int to) {
    const int root = nfa_.add_state();
    std::vector<int> after;
    after.reserve(text.after.size());
    for (const Expression& expression : text.after) after.push_back(add(expression, text.loops ? root : to));
    add_free_text(nfa_, text, root, after, to);
    return root;
  }

  // One state for each count, with a call of the body, so nested counts add and do not multiply. Only texts
  // that are not empty are counted, or a nullable body would put all the counts in one closure.
  int add_counted(const expr::Repeat& repeat, int to) {
    const int rule = rule_of(repeat.body.front());
    int next = to;
    int count = repeat.most;
    if (repeat.most == expr::Repeat::kEndless) {
      next = nfa_.state_with({.to = to});
      nfa_.add_edge(next, {.kind = Kind::kCall, .label = rule, .to = next});
      count = repeat.least;
    } else if (repeat.least < repeat.most) {
      const int rounds = std::min<int>(repeat.most - repeat.least, Nfa::kMostEdges);
      nfa_.countdowns.push_back({nfa_.states, nfa_.states + rounds - 1});
    }
    while (count-- > 0) {
      next = nfa_.state_with({.kind = Kind::kCall, .label = rule, .to = next});
      nfa_.add_edge(
          next, {.kind = count < repeat.least ? Kind::kIfNullable : Kind::kEpsilon, .label = rule, .to = to});
    }
    return next;
  }

  int add_parts(std::span<const Expression> parts, int to) {
    for (const Expression& part : parts | std::views::reverse) to = add(part, to);
    return to;
  }

  int add_text(std::string_view text, int to) {
    for (const std::uint8_t byte : text | std::views::reverse)
      to = nfa_.state_with({.kind = Kind::kBytes, .first = byte, .last = byte, .to = to});
    return to;
  }

  struct Branch {
    std::string_view text;
    int to;
  };

  void add_trie(int root, std::vector<Branch>& branches) {
    nfa_.budget.spend(std::ssize(branches) * static_cast<int>(std::bit_width(branches.size())));
    std::ranges::sort(branches, {}, &Branch::text);
    std::vector<int> path{root};  // The states along `before`.
    std::string_view before;
    for (const auto [text, to] : branches) {
      nfa_.budget.spend(std::ssize(text));
      const std::size_t shared = std::ranges::mismatch(text, before).in1 - text.begin();
      path.resize(shared + 1);
      for (const std::uint8_t byte : text.substr(shared)) {
        const int state = nfa_.add_state();
        nfa_.add_bytes(path.back(), byte, byte, state);
        path.push_back(state);
      }
      nfa_.add_epsilon(path.back(), to);
      before = text;
    }
  }

  // What a class has beyond ASCII is a rule, which all its uses share.
  void add_chars(int from, const CharSet& set, int to) {
    nfa_.budget.spend(std::ssize(set));
    CharSet wide;
    for (const auto [first, last] : set) {
      if (first <= kLastAscii) nfa_.add_bytes(from, first, std::min(last, kLastAscii), to);
      if (last > kLastAscii) wide.push_back({std::max<char32_t>(first, kLastAscii + 1), last});
    }
    if (wide.empty()) return;
    if (wide.front().first == wide.back().last) {
      std::string text;
      append_utf8(text, wide.front().first);
      const std::uint8_t lead = text.front();
      return nfa_.add_bytes(from, lead, lead, add_text(text.substr(1), to));
    }
    const auto [known, is_new] = class_rules_.try_emplace(std::move(wide));
    if (is_new) {
      const int rule = known->second = add_rule();
      nfa_.add_epsilon(nfa_.rule_starts[rule], add_utf8(nfa_, known->first, return_from(rule)));
    }
    nfa_.add_edge(from, {.kind = Kind::kCall, .label = known->second, .to = to});
  }

  int add_call(int rule, int to) {
    const int state = nfa_.state_with({.kind = Kind::kCall, .label = rule, .to = to});
    nfa_.add_edge(state, {.kind = Kind::kIfNullable, .label = rule, .to = to});
    return state;
  }

  int rule_of(const Expression& body) {
    nfa_.budget.spend(10);
    const auto [known, is_new] = rule_of_body_.try_emplace(&body);
    if (is_new) waiting_.emplace_back(known->second = add_rule(), &body);
    return known->second;
  }

  int add_rule() {
    nfa_.rule_starts.push_back(nfa_.add_state());
    return static_cast<int>(nfa_.rule_starts.size()) - 1;
  }

  int return_from(int rule) { return nfa_.state_with({.kind = Kind::kReturn, .label = rule}); }

  const Rules& rules_;
  Nfa& nfa_;
  std::map<const Expression*, int> rule_of_body_;
  std::map<CharSet, int> class_rules_;
  std::vector<std::pair<int, const Expression*>> waiting_;  // Rules that are called and not yet built.
  int depth_ = 0;
};

}  // namespace

Nfa build_nfa(const Expression& start, const Rules& rules, Budget& budget) {
  Nfa nfa{.budget = budget};
  Translator(rules, nfa).run(start);
  return nfa;
}

}  // namespace quire::grammar
