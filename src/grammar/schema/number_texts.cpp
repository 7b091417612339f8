// Whether a text can still become a number of a set. Its digits so far, once their scale is fixed, stand for
// an interval, so the question is whether the set's first number from there on starts with those digits.
#include <algorithm>
#include <charconv>

#include "grammar/schema/number_rules.h"

namespace quire::grammar {
namespace {

constexpr int kExponentDigits = 3;
constexpr int kLargestExponent = 999;

// A fraction ends in no more, unless another digit can follow them. printf writes six.
constexpr std::size_t kMostIdleZeros = 6;

// With fewer digits before the point and no exponent, a number cannot overflow.
constexpr std::size_t kSafeDigits = 300;

// -WHOLE.FRACTIONe+EXPONENT, or a start of that.
struct NumberText {
  bool is_negative = false;
  std::string_view whole;
  std::optional<std::string_view> fraction;
  char exponent_sign = 0;
  std::optional<std::string_view> exponent;

  bool is_whole() const { return !whole.empty() && fraction != "" && exponent != ""; }
};

std::optional<NumberText> read_number(std::string_view rest) {
  const auto skip = [&](char one, char other) {
    const char first = rest.empty() ? '\0' : rest.front();
    if (first != one && first != other) return '\0';
    rest.remove_prefix(1);
    return first;
  };
  const auto digits = [&] {
    const auto count =
        std::ranges::find_if(rest, [](char one) { return one < '0' || one > '9'; }) - rest.begin();
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  NumberText text;
  text.is_negative = skip('-', '-') != 0;
  text.whole = digits();
  if (text.is_whole() && skip('.', '.')) text.fraction = digits();
  if (text.is_whole() && skip('e', 'E')) {
    text.exponent_sign = skip('+', '-');
    text.exponent = digits();
  }
  const bool has_leading_zero = text.whole.size() > 1 && text.whole[0] == '0';
  if (!rest.empty() || has_leading_zero || text.exponent.value_or("").size() > kExponentDigits)
    return std::nullopt;
  return text;
}

// The digits of a text, which stand for 0.DIGITS * 10^scale.
class Mantissa {
 public:
  Mantissa(const NumberText& text, const Magnitudes& set)
      : set_(&set), digits_(std::string(text.whole).append(text.fraction.value_or(""))) {
    const std::string_view fraction = text.fraction.value_or("");
    needs_more_ = fraction.size() - (fraction.find_last_not_of('0') + 1) > kMostIdleZeros && !text.exponent;
  }

  // Of a Budget, that its calls have taken.
  int steps() const {
    return lookups_ * (15 + static_cast<int>(digits_.size()) / 4) *
           (1 + static_cast<int>(set_->banned_steps.size()));
  }

  bool is_member(int scale) {
    ++lookups_;
    const Decimal own = Decimal::of(digits_, scale);
    return set_->first_from(own) == own;
  }

  // Whether, at one of these scales, a member has these digits, or with `may_grow` starts with them.
  bool fits(int first_scale, int last_scale, bool may_grow) {
    for (int scale = first_scale; scale <= last_scale; ++lookups_) {
      const Decimal own = Decimal::of(digits_, scale);
      const std::optional<Decimal> next = needs_more_ ? set_->first_above(own) : set_->first_from(own);
      if (!next) break;
      if (may_grow ? starts_with_digits(*next, scale) : *next == own) return true;
      scale = std::max(scale + 1, next->exponent);
    }
    return false;
  }

 private:
  bool starts_with_digits(const Decimal& number, int scale) const {
    if (!number.is_zero() && number.exponent > scale) return false;
    for (int index = 0; index < std::ssize(digits_); ++index) {
      const int place = index - (scale - number.exponent);
      if (digits_[index] != (place >= 0 && place < std::ssize(number.digits) ? number.digits[place] : '0'))
        return false;
    }
    return true;
  }

  const Magnitudes* set_;
  std::string digits_;
  bool needs_more_;
  int lookups_ = 1;
};

NumberSet::Verdict check_exponent(const NumberText& text, std::string_view digits, Mantissa& mantissa) {
  const int scale = static_cast<int>(text.whole.size());
  const bool may_rise = text.exponent_sign != '-';
  const bool may_fall = text.exponent_sign == '-' || (text.exponent_sign == 0 && digits.empty());
  int first = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), first);
  NumberSet::Verdict verdict{.is_accepted = !digits.empty() &&
                                            mantissa.is_member(may_rise ? scale + first : scale - first)};
  int last = first;
  for (std::size_t length = digits.size(); length <= kExponentDigits && !verdict.is_prefix; ++length) {
    verdict.is_prefix = (may_rise && mantissa.fits(scale + first, scale + last, false)) ||
                        (may_fall && mantissa.fits(scale - last, scale - first, false));
    first *= 10;
    last = 10 * last + 9;
  }
  verdict.steps = mantissa.steps();
  return verdict;
}

}  // namespace

// A bounded number takes an exponent only as scientists write it. Otherwise any digits would do, as 150 does
// for 150e-1 under a maximum of 100.
NumberSet::Verdict NumberSet::check(std::string_view bytes) const {
  const std::optional<NumberText> text = read_number(bytes);
  if (!text) return {};
  const Rules& own = rules();
  if (own.is_digits_only && (text->fraction || text->exponent)) return {};
  if (!rules_ && !text->exponent && text->whole.size() < kSafeDigits) return {true, text->is_whole()};
  const Magnitudes& set = text->is_negative ? own.negative : own.positive;
  if (text->whole.empty())
    return {.is_prefix = text->is_negative ? set.first_from({}).has_value() : !is_empty()};

  Mantissa mantissa(*text, set);
  const int scale = static_cast<int>(text->whole.size());
  const bool is_scientific = scale == 1 && text->whole != "0" && !set.step && !own.is_digits_only;
  if (text->exponent)
    return is_scientific || !rules_ ? check_exponent(*text, *text->exponent, mantissa) : Verdict();
  const bool is_placed = text->fraction || text->whole == "0";
  const bool is_prefix =
      mantissa.fits(scale, is_placed && !is_scientific ? scale : scale + kLargestExponent, true) ||
      (is_scientific && mantissa.fits(scale - kLargestExponent, scale - 1, true));
  return {is_prefix, is_prefix && text->is_whole() && mantissa.is_member(scale), mantissa.steps()};
}

}  // namespace quire::grammar
