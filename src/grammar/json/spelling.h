// How a JSON string spells one character: as UTF-8, or as an escape, which beyond the BMP is a surrogate
// pair.
#pragma once

#include <array>
#include <cstdint>

#include "grammar/regex/char_set.h"

namespace quire::grammar {

// The bytes of one character so far.
class Spelling {
 public:
  // Whether no character is under way. After take(), character() is then the one that has ended.
  bool is_whole() const { return stage_ == Stage::kWhole; }
  char32_t character() const { return value_; }
  bool is_escape() const { return is_escape_; }

  // Returns false if no character is spelled so. An unescaped quote is not for this class.
  bool take(std::uint8_t byte);

  // While one is under way, the characters that it can become. Either range may be empty, or have surrogates.
  std::array<CharRange, 2> outlook() const;

  // Whether JSON writers ever escape it. Others are escaped only in text that may be anything, or a model
  // whose best token is masked would often turn to a backslash.
  static constexpr bool is_often_escaped(char32_t character) {
    return character < ' ' || character == '"' || character == '\\' || character > '~';
  }
  static constexpr std::array<CharRange, 4> kOftenEscaped{
      {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, kLastChar}}};

 private:
  enum class Stage : std::uint8_t {
    kWhole,
    kUtf8,
    kBackslash,
    kHex,
    kBeforeLowBackslash,
    kBeforeLowU,
    kLowHex
  };

  bool begin(std::uint8_t byte);
  bool take_escape(std::uint8_t byte);
  bool take_hex(std::uint8_t byte);
  CharRange completions(int bits_per_byte) const;

  char32_t value_ = 0;   // The bits so far.
  char32_t anchor_ = 0;  // The least character of this length in UTF-8, or the first of this high surrogate.
  Stage stage_ = Stage::kWhole;
  std::uint8_t bytes_left_ = 0;
  bool is_escape_ = false;
};

}  // namespace quire::grammar
