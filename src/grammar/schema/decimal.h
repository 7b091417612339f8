// Exact decimal numbers, with as much arithmetic as a schema's bounds and steps need.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace quire::grammar {

// 0.DIGITS * 10^exponent. The digits neither start nor end with a zero, and zero has none, no sign and no
// exponent.
struct Decimal {
  bool is_negative = false;
  std::string digits;
  int exponent = 0;

  // From digits that may have zeros at either end.
  static Decimal of(std::string_view digits, int exponent, bool is_negative = false);
  static Decimal of(double number);  // The shortest that reads back as it.
  static Decimal of(const Json& number);

  bool is_zero() const { return digits.empty(); }
  double to_double() const;
  Decimal operator-() const { return {!is_negative && !is_zero(), digits, exponent}; }

  bool operator==(const Decimal&) const = default;
  std::strong_ordering operator<=>(const Decimal& other) const;
};

// The nearest number on that side which also differs as a double.
Decimal next_above(const Decimal& number);
inline Decimal next_below(const Decimal& number) { return -next_above(-number); }

// factor * 10^exponent, which is positive.
struct Step {
  std::uint64_t factor = 1;
  int exponent = 0;

  // These give none if the factor would have more than 18 digits.
  static std::optional<Step> of(const Decimal& positive);
  static std::optional<Step> least_common_multiple(Step a, Step b);

  // The least multiple that is no less than a number, which must not be negative.
  Decimal round_up(const Decimal& number) const;
  bool divides(const Decimal& number) const;
};

}  // namespace quire::grammar
