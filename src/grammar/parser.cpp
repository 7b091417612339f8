#include "grammar/parser.h"

namespace quire::grammar {

Place Parser::next(Place from, std::string_view bytes) {
  budget_->spend(std::ssize(bytes));
  for (const char byte : bytes) {
    from = with_values(from, byte, {chart_.next(from.set, byte), from.position + 1}, /*validates=*/true);
  }
  return from;
}

Place Parser::with_values(const Place& from, std::uint8_t byte, Place to, bool validates) {
  for (const OpenValue* before = from.values; before; before = before->next) {
    budget_->spend(2);
    OpenValue value = *before;
    if (!json_.take(value.state, byte)) continue;
    if (!value.state.frame->parent && json_.may_end(value.state)) {
      if (validates) validate(value);
      to.set = chart_.either(to.set, value.after);
    }
    value.next = to.values;
    if (!value.state.has_ended()) to.values = arena_.make(value);
  }
  return chart_.has_openings(to.set) ? with_openings(to) : to;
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
