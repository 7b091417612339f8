#include "grammar/json/spelling.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <string_view>

namespace quire::grammar {
namespace {

constexpr char32_t kFirstLow = 0xDC00;
constexpr CharRange kNoChars{1, 0};

constexpr char32_t first_with_high(char32_t high) { return 0x10000 + ((high - kFirstSurrogate) << 10); }

CharRange overlap(CharRange a, CharRange b) { return {std::max(a.first, b.first), std::min(a.last, b.last)}; }

}  // namespace

bool Spelling::take(std::uint8_t byte) {
  switch (stage_) {
    case Stage::kWhole:
      return begin(byte);
    case Stage::kUtf8:
      value_ = value_ << 6 | (byte & 0x3F);
      if (--bytes_left_ == 0) stage_ = Stage::kWhole;
      return byte >> 6 == 2 && (bytes_left_ > 0 || value_ >= anchor_);
    case Stage::kBackslash:
      return take_escape(byte);
    case Stage::kBeforeLowBackslash:
      stage_ = Stage::kBeforeLowU;
      return byte == '\\';
    case Stage::kBeforeLowU:
      stage_ = Stage::kLowHex;
      return byte == 'u';
    default:
      return take_hex(byte);
  }
}

bool Spelling::begin(std::uint8_t byte) {
  *this = {};
  value_ = byte;
  is_escape_ = byte == '\\';
  if (is_escape_) stage_ = Stage::kBackslash;
  if (byte < 0x80) return byte >= ' ';
  const int length = std::countl_one(byte);
  if (length < 2 || length > 4) return false;
  stage_ = Stage::kUtf8;
  bytes_left_ = length - 1;
  value_ = byte & (0x7F >> length);
  anchor_ = std::array<char32_t, 3>{0x80, 0x800, 0x10000}[length - 2];
  return true;
}

bool Spelling::take_escape(std::uint8_t byte) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const std::size_t letter = kLetters.find(static_cast<char>(byte));
  const bool is_short = letter != std::string_view::npos;
  stage_ = is_short ? Stage::kWhole : Stage::kHex;
  value_ = is_short ? kMeanings[letter] : 0;
  bytes_left_ = 4;
  return is_short || byte == 'u';
}

bool Spelling::take_hex(std::uint8_t byte) {
  const auto text = static_cast<char>(byte);
  unsigned digit = 0;
  if (std::from_chars(&text, &text + 1, digit, 16).ec != std::errc()) return false;
  value_ = value_ << 4 | digit;
  if (--bytes_left_ > 0) return true;
  const bool is_low = value_ >= kFirstLow && value_ <= kLastSurrogate;
  if (stage_ == Stage::kLowHex) {
    stage_ = Stage::kWhole;
    value_ += anchor_ - kFirstLow;
    return is_low;
  }
  stage_ = Stage::kWhole;
  if (value_ < kFirstSurrogate || value_ >= kFirstLow) return !is_low;
  stage_ = Stage::kBeforeLowBackslash;
  anchor_ = first_with_high(value_);
  value_ = 0;
  bytes_left_ = 4;
  return true;
}

CharRange Spelling::completions(int bits_per_byte) const {
  const int bits = bits_per_byte * bytes_left_;
  return {value_ << bits, ((value_ + 1) << bits) - 1};
}

std::array<CharRange, 2> Spelling::outlook() const {
  if (stage_ == Stage::kBackslash) return {{{0, kLastChar}, kNoChars}};
  if (stage_ == Stage::kUtf8) return {overlap(completions(6), {anchor_, kLastChar}), kNoChars};
  if (stage_ == Stage::kHex) {
    const CharRange high = overlap(completions(4), {kFirstSurrogate, kFirstLow - 1});
    return {completions(4), high.first > high.last
                                ? kNoChars
                                : CharRange{first_with_high(high.first), first_with_high(high.last + 1) - 1}};
  }
  const CharRange low = overlap(completions(4), {kFirstLow, kLastSurrogate});
  return {low.first > low.last ? kNoChars
                               : CharRange{anchor_ + low.first - kFirstLow, anchor_ + low.last - kFirstLow},
          kNoChars};
}

}  // namespace quire::grammar
