// A set of characters as a trie of their UTF-8, in which whole blocks share their states.
#include <algorithm>

#include "grammar/cfg/nfa.h"

namespace quire::grammar {
namespace {

constexpr int kBitsPerContinuation = 6;
constexpr int kFirstContinuation = 0x80;
constexpr int kLastContinuation = 0xBF;

struct Length {
  int continuations;
  int first_lead;
  int last_lead;
  CharRange encodes;  // Below it are the overlong forms.
};

constexpr std::array<Length, 3> kLengths{{{1, 0xC0, 0xDF, {0x80, 0x7FF}},
                                          {2, 0xE0, 0xEF, {0x800, 0xFFFF}},
                                          {3, 0xF0, 0xF7, {0x10000, kLastChar}}}};

class Utf8Trie {
 public:
  Utf8Trie(Nfa& nfa, const CharSet& set, int to) : nfa_(nfa), set_(set), any_{to} {}

  int add() {
    const int root = nfa_.add_state();
    for (const Length& length : kLengths) {
      encodes_ = length.encodes;
      add_edges(root, length.first_lead, length.last_lead, 0, length.continuations);
    }
    return root;
  }

 private:
  // Each byte stands for a block of characters, which `continuations` more bytes tell apart. The first byte's
  // block begins at `base`.
  void add_edges(int from, int first_byte, int last_byte, char32_t base, int continuations) {
    nfa_.budget.spend(last_byte - first_byte);
    const char32_t block = 1U << (kBitsPerContinuation * continuations);
    for (int byte = first_byte; byte <= last_byte; ++byte, base += block) {
      const char32_t first = std::max(base, encodes_.first);
      const char32_t last = std::min<char32_t>(base + block - 1, encodes_.last);
      const auto range = std::ranges::lower_bound(set_, first, {}, &CharRange::last);
      if (first > last || range == set_.end() || range->first > last) continue;
      const bool whole = last - first + 1 == block && range->first <= first && last <= range->last;
      const int next = whole ? any(continuations) : nfa_.add_state();
      nfa_.add_bytes(from, byte, byte, next);
      if (!whole) add_edges(next, kFirstContinuation, kLastContinuation, base, continuations - 1);
    }
  }

  int any(int continuations) {
    while (std::ssize(any_) <= continuations) {
      const int state = nfa_.add_state();
      nfa_.add_bytes(state, kFirstContinuation, kLastContinuation, any_.back());
      any_.push_back(state);
    }
    return any_[continuations];
  }

  Nfa& nfa_;
  const CharSet& set_;
  std::vector<int> any_;  // The states that read any 0, 1, 2 or 3 continuation bytes.
  CharRange encodes_;
};

}  // namespace

int add_utf8(Nfa& nfa, const CharSet& set, int to) { return Utf8Trie(nfa, set, to).add(); }

}  // namespace quire::grammar
