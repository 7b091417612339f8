#include "grammar/parser.h"

namespace quire::grammar {

Place Parser::next(Place from, std::string_view bytes) {
  budget_->spend(std::ssize(bytes));
  for (const std::uint8_t byte : bytes) {
    from = with_values(from, byte, {chart_.next(from.set, byte), from.position + 1}, /*validates=*/true);
  }
  return from;
}

Place Parser::with_values(const Place& from, Symbol symbol, Place to, bool validates) {
  for (const OpenValue* before = from.values; before; before = before->next) {
    budget_->spend(2);
    if (before->schema->respelling) {
      add_readings(*before, !from.values->next, symbol, to, validates);
      continue;
    }
    OpenValue value = *before;
    if (!is_byte(symbol) || !json_.take(value.state, symbol)) continue;
    if (!value.state.frame->parent && json_.may_end(value.state)) {
      if (validates) validate(value);
      to.set = chart_.either(to.set, value.after);
    }
    value.next = to.values;
    if (!value.state.has_ended()) to.values = arena_.make(value);
  }
  return chart_.has_openings(to.set) ? with_openings(to) : to;
}

void Parser::add_readings(const OpenValue& before, bool is_alone, Symbol symbol, Place& to, bool validates) {
  const Reading reading = before.reading ? *before.reading : Reading();
  budget_->spend(2 + std::ssize(reading.json) / 16);
  json_.restore(before.state, reading.json);
  const int own_start = before.state.end - (is_alone ? 0 : static_cast<int>(reading.json.size()));
  const auto read = [&](std::string_view json, std::span<const Symbol> rest) {
    OpenValue value = before;
    if (!std::ranges::all_of(json, [&](char byte) { return json_.take(value.state, byte); })) return;
    if (rest.empty() && value.state.has_ended()) {
      if (validates) validate(value);
      to.set = chart_.either(to.set, value.after);
      return;
    }
    value.reading = arena_.make(Reading{rest, arena_.copy<char>(json_.text(own_start, value.state.end))});
    value.next = to.values;
    to.values = arena_.make(value);
  };
  if (reading.rest.empty()) {
    before.schema->respelling->for_each_reading(before.state, symbol, read);
  } else if (reading.rest.front() == symbol) {
    read("", reading.rest.subspan(1));
  }
}

Place Parser::with_openings(Place place) {
  for (const auto [embedded, after] : chart_.openings(place.set)) {
    budget_->spend(10);
    const Grammar::Schema& schema = grammar_->schemas[embedded];
    place.values = arena_.make(
        OpenValue{json_.start(schema.shapes, place.position), &schema, place.position, after, place.values});
  }
  return place;
}

void Parser::validate(const OpenValue& value) const {
  const Formula& formula = value.schema->formula;
  const Json parsed =
      Json::parse(json_.text(value.start, value.state.end), nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded() || !satisfies(parsed, formula, formula.root, *budget_)) {
    throw std::runtime_error("the output is not valid under its schema, which is a fault in Quire");
  }
}

}  // namespace quire::grammar
