#include "grammar/cfg/closure.h"

#include <bit>

namespace quire::grammar {
namespace {

template <class T>
void sort_unique(std::vector<T>& values, Budget& budget) {
  budget.spend(std::ssize(values) * static_cast<int>(std::bit_width(values.size())) / 2);
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
}

void check_items(std::size_t items) {
  if (items > Closure::kMostItems) throw OverBudget("the grammar is over the limit on parses of one text");
}

}  // namespace

Closure::Closure(const Network& network, Budget& budget) : network_(network), budget_(budget) {
  origins_.intern({});  // Item::kOutside.
}

void Closure::close(std::vector<Item>& items) {
  seen_.clear();
  calls_.clear();
  for (const Item item : items) add(item);
  items.clear();
  for (int at = 0; at < seen_.size(); ++at)
    if (const Item item = seen_[at].front(); expand(item)) items.push_back(item);
  settle_origins();
  for (Item& item : items) item.origin = settled(item.origin);
  sort_unique(items, budget_);
}

std::size_t Closure::memory_bytes() const {
  return origins_.memory_bytes() + seen_.memory_bytes() + returning_.memory_bytes() +
         settled_.capacity() * sizeof settled_[0] +
         (calls_.capacity() + callers_.capacity() + folded_.capacity()) * sizeof(Caller);
}

void Closure::add(Item item) {
  budget_.spend(3);
  check_items(seen_.size() + calls_.size());
  seen_.intern({&item, 1});
}

template <class Visit>
void Closure::for_each_return(int rule, int origin, Visit visit) {
  for (const Caller& caller : std::ranges::equal_range(origins_[origin], rule, {}, &Caller::rule))
    visit(Item{caller.then.state, caller.then.origin == Caller::kSelf ? origin : caller.then.origin});
}

bool Closure::expand(Item item) {
  for (const Network::Edge& edge : network_.edges_of(item.state)) {
    switch (edge.kind) {
      case Network::Kind::kEpsilon:
        add({edge.to, item.origin});
        break;
      case Network::Kind::kCall:
        calls_.push_back({edge.label, {edge.to, item.origin}});
        add({network_.rules[edge.label].start, pending_origin(edge.label)});
        break;
      case Network::Kind::kReturn:
        // A rule that began here has matched the empty text, for which its callers have an epsilon.
        if (!is_pending(item.origin)) for_each_return(edge.label, item.origin, [&](Item then) { add(then); });
        break;
      default:
        return true;
    }
  }
  return false;
}

// From the highest component down, as the callers of one are in it or in higher ones.
void Closure::settle_origins() {
  budget_.spend(std::ssize(calls_) * static_cast<int>(std::bit_width(calls_.size())));
  std::ranges::sort(calls_, {}, [&](const Caller& call) { return pending_origin(call.rule); });
  settled_.clear();
  for (auto call = calls_.begin(); call != calls_.end();) {
    const int pending = pending_origin(call->rule);
    callers_.clear();
    for (; call != calls_.end() && pending_origin(call->rule) == pending; ++call) {
      const auto [state, origin] = call->then;
      add_caller({call->rule, {state, origin == pending ? Caller::kSelf : settled(origin)}});
    }
    settled_.emplace_back(pending, intern_callers());
  }
}

// A tail call returns straight to its caller's callers, so right recursion does not nest. Only tail calls
// within a component are kept, and a later one returns through them.
void Closure::add_caller(Caller caller) {
  const auto returns = [&](Item then) {
    const Network::Edge& edge = network_.edges_of(then.state).front();
    if (edge.kind == Network::Kind::kReturn) returning_.intern({&edge.label, 1});
    return edge.kind == Network::Kind::kReturn;
  };
  returning_.clear();
  if (caller.then.origin == Caller::kSelf || !returns(caller.then)) return callers_.push_back(caller);
  for (int at = 0; at < returning_.size(); ++at) {
    for_each_return(returning_[at].front(), caller.then.origin, [&](Item then) {
      budget_.spend();
      if (!returns(then)) callers_.push_back({caller.rule, then});
    });
  }
  check_items(callers_.size());
}

// Of callers that differ only in how many more rounds of a repeat they allow, the one with most is enough. So
// a repeat such as `(word " "?){1,500}`, whose rounds can be counted in many ways, has one count.
void Closure::drop_subsumed_callers() {
  const auto subsumes = [&](const Caller& higher, const Caller& lower) {
    if (higher.rule != lower.rule || higher.then.origin != lower.then.origin) return false;
    const auto countdown =
        std::ranges::lower_bound(network_.countdowns, higher.then.state, {}, &Network::Countdown::last);
    return countdown != network_.countdowns.end() && countdown->first <= lower.then.state;
  };
  std::size_t kept = 0;
  for (const Caller caller : callers_) {
    if (kept > 0 && subsumes(caller, callers_[kept - 1])) --kept;
    callers_[kept++] = caller;
  }
  callers_.resize(kept);
}

// Callers that become those of an origin once their references to it are turned into loops are that origin:
// both solve the same equation. This keeps a rule such as `e ::= e "+" e` from nesting with each operand.
int Closure::intern_callers() {
  budget_.spend(5);
  sort_unique(callers_, budget_);
  drop_subsumed_callers();
  int latest = Item::kOutside;
  for (const Caller& caller : callers_) latest = std::max(latest, caller.then.origin);
  folded_ = callers_;
  for (Caller& caller : folded_)
    if (caller.then.origin == latest) caller.then.origin = Caller::kSelf;
  sort_unique(folded_, budget_);
  return std::ranges::equal(folded_, origins_[latest]) ? latest : origins_.intern(callers_);
}

int Closure::settled(int origin) const {
  if (!is_pending(origin)) return origin;
  return std::ranges::lower_bound(settled_, origin, {}, &std::pair<int, int>::first)->second;
}

}  // namespace quire::grammar
