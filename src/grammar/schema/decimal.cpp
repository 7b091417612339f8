#include "grammar/schema/decimal.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace quire::grammar {
namespace {

// Ten times as much still fits.
constexpr std::uint64_t kLargestFactor = 1'000'000'000'000'000'000;

void add_to(std::string& digits, std::uint64_t addend) {
  for (auto digit = digits.rbegin(); digit != digits.rend() && addend > 0; ++digit, addend /= 10) {
    addend += *digit - '0';
    *digit = static_cast<char>('0' + addend % 10);
  }
  if (addend > 0) digits.insert(0, std::to_string(addend));
}

// Divides all of a prime out of the step's factor, and gives its power in the whole step.
int take_power(Step& step, unsigned prime) {
  int power = step.exponent;
  for (; step.factor % prime == 0; step.factor /= prime) ++power;
  return power;
}

}  // namespace

Decimal Decimal::of(std::string_view digits, int exponent, bool is_negative) {
  const std::size_t first = digits.find_first_not_of('0');
  if (first == std::string_view::npos) return {};
  return {is_negative, std::string(digits.substr(first, digits.find_last_not_of('0') + 1 - first)),
          exponent - static_cast<int>(first)};
}

Decimal Decimal::of(double number) {
  std::array<char, 32> buffer{};
  std::string text(
      buffer.data(),
      std::to_chars(buffer.begin(), buffer.end(), std::abs(number), std::chars_format::scientific).ptr);
  std::erase(text, '.');
  const std::size_t mark = text.find('e');
  return of(std::string_view(text).substr(0, mark), std::stoi(text.substr(mark + 1)) + 1, number < 0);
}

Decimal Decimal::of(const Json& number) {
  if (number.is_number_float()) return of(number.get<double>());
  const std::string text = number.dump();
  const std::string_view digits = std::string_view(text).substr(text[0] == '-' ? 1 : 0);
  return of(digits, static_cast<int>(digits.size()), text[0] == '-');
}

double Decimal::to_double() const {
  const std::string text = fmt::format("{}0.{}0e{}", is_negative ? "-" : "", digits, exponent);
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (is_negative != other.is_negative) return other.is_negative <=> is_negative;
  const auto size_of = [](const Decimal& one) {
    return std::tuple(!one.is_zero(), one.exponent, std::string_view(one.digits));
  };
  return is_negative ? size_of(other) <=> size_of(*this) : size_of(*this) <=> size_of(other);
}

Decimal next_above(const Decimal& number) {
  for (double next = number.to_double();;) {
    next = std::nextafter(next, INFINITY);
    if (std::isinf(next)) return Decimal::of("1", std::numeric_limits<double>::max_exponent10 + 2);
    if (Decimal above = Decimal::of(next); above > number) return above;
  }
}

std::optional<Step> Step::of(const Decimal& positive) {
  if (positive.digits.size() > 18) return std::nullopt;
  return Step{std::stoull(positive.digits), positive.exponent - static_cast<int>(positive.digits.size())};
}

std::optional<Step> Step::least_common_multiple(Step a, Step b) {
  const int twos = std::max(take_power(a, 2), take_power(b, 2));
  const int fives = std::max(take_power(a, 5), take_power(b, 5));
  Step both{a.factor, std::min(twos, fives)};
  const auto multiply = [&](std::uint64_t by) {
    const bool fits = both.factor <= kLargestFactor / by;
    both.factor *= fits ? by : 1;
    return fits;
  };
  bool fits = multiply(b.factor / std::gcd(a.factor, b.factor));
  for (int power = both.exponent; power < std::max(twos, fives); ++power)
    fits = fits && multiply(twos > fives ? 2 : 5);
  return fits ? std::optional(both) : std::nullopt;
}

Decimal Step::round_up(const Decimal& number) const {
  const int whole_digits = std::max(number.exponent - exponent, 0);
  const bool has_fraction = std::ssize(number.digits) > whole_digits;
  if (number.is_zero() || (factor == 1 && !has_fraction)) return number;
  std::string units = number.digits;  // Of 10^exponent.
  units.resize(whole_digits, '0');
  if (has_fraction) add_to(units, 1);
  std::uint64_t remainder = 0;
  for (const char digit : units) remainder = (10 * remainder + digit - '0') % factor;
  if (remainder > 0) add_to(units, factor - remainder);
  return Decimal::of(units, static_cast<int>(units.size()) + exponent);
}

bool Step::divides(const Decimal& number) const {
  const Decimal size = number.is_negative ? -number : number;
  return round_up(size) == size;
}

}  // namespace quire::grammar
