// Follows an output through a whole Grammar: the chart for its rules, and beside it the JSON values under
// way.
#pragma once

#include "grammar/cfg/chart.h"
#include "grammar/compile.h"
#include "grammar/json/recognizer.h"

namespace quire::grammar {

// Where one reading of a respelled value is.
struct Reading {
  std::span<const Symbol> rest;  // Of the move under way.
  // The end of its JSON, from where it was last the only reading. All of them write into the same text.
  std::span<const char> json;
};

// A JSON value under way. Only an ambiguous grammar or a respelled value has more than one at a time.
struct OpenValue {
  JsonState state;
  const Grammar::Schema* schema = nullptr;
  int start = 0;
  Chart::Set after = Chart::kDead;
  const OpenValue* next = nullptr;
  const Reading* reading = nullptr;  // Null until a respelled value has begun.
};

struct Place {
  Chart::Set set = Chart::kDead;
  int position = 0;  // In the bytes of the text.
  const OpenValue* values = nullptr;

  bool is_dead() const { return set == Chart::kDead && !values; }
};

// For one thread. Only the places on the way to the last one that moved are valid.
class Parser {
 public:
  // Both outlive it.
  Parser(const Grammar& grammar, Budget& budget)
      : grammar_(&grammar), budget_(&budget), chart_(*grammar.network, budget), json_(arena_, budget) {}

  Place start() { return with_openings({chart_.start()}); }

  Place next(const Place& from, std::uint8_t byte) {
    const Place to{chart_.next(from.set, byte), from.position + 1};
    if (from.values) return with_values(from, byte, to, false);
    return chart_.has_openings(to.set) ? with_openings(to) : to;
  }

  // For text that is really written. A JSON value that ends is checked against its schema by other means, and
  // a std::runtime_error is thrown if it is wrong.
  Place next(Place from, std::string_view bytes);
  Place next_special(const Place& from, Token token) {
    return with_values(from, symbol_of(token), {chart_.next_special(from.set, token), from.position}, true);
  }

  std::size_t memory_bytes() const { return chart_.memory_bytes() + arena_.memory_bytes(); }

  Chart& chart() { return chart_; }
  JsonRecognizer& json() { return json_; }

 private:
  Place with_values(const Place& from, Symbol symbol, Place to, bool validates);
  void add_readings(const OpenValue& before, bool is_alone, Symbol symbol, Place& to, bool validates);
  Place with_openings(Place place);
  void validate(const OpenValue& value) const;

  const Grammar* grammar_;
  Budget* budget_;
  Chart chart_;
  Arena arena_;
  JsonRecognizer json_;
};

}  // namespace quire::grammar
