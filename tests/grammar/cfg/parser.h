// A chart with all that it needs.
#pragma once

#include <memory>
#include <string_view>

#include "grammar/cfg/chart.h"
#include "grammar/cfg/notations.h"

namespace quire::grammar {

using Notation = Expression (*)(std::string_view, Rules&, Budget&);

struct Parser {
  explicit Parser(const Expression& start, const Rules& rules = {})
      : network(build_network(start, rules, budget)) {}

  Parser(Notation notation, std::string_view text) : network(read(notation, text, budget)) {}

  Chart::Set after(std::string_view text, Chart::Set set) {
    for (const char byte : text) set = chart.next(set, byte);
    return set;
  }

  Chart::Set after(std::string_view text) { return after(text, chart.start()); }
  bool accepts(std::string_view text) { return chart.accepts(after(text)); }

  static std::shared_ptr<const Network> read(Notation notation, std::string_view text, Budget& budget) {
    Rules rules;
    const Expression start = notation(text, rules, budget);
    return build_network(start, rules, budget);
  }

  Budget budget{30'000'000, "too much work"};
  std::shared_ptr<const Network> network;
  Chart chart{*network, budget};
};

}  // namespace quire::grammar
