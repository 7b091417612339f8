#include "text/bert_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/utf8.h"

namespace quire {
namespace {

using CodeRange = std::pair<char32_t, char32_t>;  // Both ends belong to it.

// BERT's list, but that the tokenizers library starts Extension E 256 characters late.
constexpr auto kIdeographs = std::to_array<CodeRange>({{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}});

// The tokenizers library classes characters for BERT by Unicode 8. The punctuation, nonspacing marks and
// format characters in these ranges have come, or become such, between that and Unicode 17.
constexpr auto kSinceUnicode8 = std::to_array<CodeRange>(
    {{0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},     {0xA76, 0xA76},
     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},     {0xC77, 0xC77},     {0xC84, 0xC84},
     {0xD00, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},
     {0x180F, 0x1886},   {0x1ABF, 0x1AEB},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1DF6, 0x1DFB},
     {0x2E43, 0x2E5D},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
     {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF}, {0x1123E, 0x11241},
     {0x1133B, 0x1133B}, {0x113BB, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF},
     {0x12FF1, 0x1612F}, {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E6F5},
     {0x1E944, 0x1E95F}});

bool is_among(const auto& ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::second);
  return range != ranges.end() && range->first <= code;
}

// Right only as to those three kinds, controls and private use.
utf8proc_category_t old_category(char32_t code) {
  if (code == 0x166D || code == 0x111C9) return UTF8PROC_CATEGORY_PO;
  if (code == 0x1734 || code == 0x1171E) return UTF8PROC_CATEGORY_MN;
  if (code >= kSinceUnicode8[0].first && is_among(kSinceUnicode8, code)) return UTF8PROC_CATEGORY_CN;
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_unclean(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = old_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO || code == 0xFFFD;
}

// Calls rewrite(code, character, result) for all but printable ASCII, which is most text and stays as it is.
std::string rewrite_unusual(std::string text, const auto& rewrite) {
  const auto is_usual = [](char byte) { return byte >= ' ' && byte <= '~'; };
  if (std::ranges::all_of(text, is_usual)) return text;
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](std::string_view character) {
    if (is_usual(character[0])) {
      result += character[0];
    } else {
      rewrite(code_point(character), character, result);
    }
  });
  return result;
}

std::string without(std::string text, bool (*drops)(char32_t)) {
  return rewrite_unusual(std::move(text),
                         [&](char32_t code, std::string_view character, std::string& result) {
                           if (!drops(code)) result += character;
                         });
}

}  // namespace

std::string BertNormalizer::operator()(std::string text) const {
  text =
      rewrite_unusual(std::move(text), [&](char32_t code, std::string_view character, std::string& result) {
        if (cleans && is_unclean(code)) return;
        if (spaces_cjk && is_among(kIdeographs, code)) {
          result.append(" ").append(character).append(" ");
        } else {
          result += cleans && is_white_space(code) ? " " : character;
        }
      });
  if (strips_accents) {
    text = without(normalize_unicode(text, {.composed = false, .compatible = false}),
                   [](char32_t code) { return old_category(code) == UTF8PROC_CATEGORY_MN; });
  }
  if (lowercases) text = lowercase(std::move(text));
  return text;
}

std::string lowercase(std::string text) {
  for (char& byte : text) byte = static_cast<char>(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
  return rewrite_unusual(std::move(text), [](char32_t code, std::string_view, std::string& result) {
    append_utf8(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    if (code == U'İ') result += "\u0307";  // It alone becomes two characters.
  });
}

std::string strip_marks(std::string text) {
  return without(std::move(text), [](char32_t code) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
  });
}

bool is_punctuation(char32_t code) {
  if (code < 0x80) {
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return !is_letter && code > ' ' && code <= '~' && (code < '0' || code > '9');
  }
  const utf8proc_category_t category = old_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

}  // namespace quire
