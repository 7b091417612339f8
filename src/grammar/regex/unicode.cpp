#include "grammar/regex/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>

namespace quire::grammar::regex {
namespace {

constexpr int kStepsPerScan = 500'000;
constexpr int kStepsPerName = 200;

// PCRE2 knows general categories only by their short names.
std::string short_category(const std::string& name) {
  static const std::map<std::string_view, const char*> kShortNames = {{"letter", "l"},
                                                                      {"casedletter", "lc"},
                                                                      {"uppercaseletter", "lu"},
                                                                      {"lowercaseletter", "ll"},
                                                                      {"titlecaseletter", "lt"},
                                                                      {"modifierletter", "lm"},
                                                                      {"otherletter", "lo"},
                                                                      {"mark", "m"},
                                                                      {"combiningmark", "m"},
                                                                      {"nonspacingmark", "mn"},
                                                                      {"spacingmark", "mc"},
                                                                      {"enclosingmark", "me"},
                                                                      {"number", "n"},
                                                                      {"decimalnumber", "nd"},
                                                                      {"digit", "nd"},
                                                                      {"letternumber", "nl"},
                                                                      {"othernumber", "no"},
                                                                      {"punctuation", "p"},
                                                                      {"punct", "p"},
                                                                      {"connectorpunctuation", "pc"},
                                                                      {"dashpunctuation", "pd"},
                                                                      {"openpunctuation", "ps"},
                                                                      {"closepunctuation", "pe"},
                                                                      {"initialpunctuation", "pi"},
                                                                      {"finalpunctuation", "pf"},
                                                                      {"otherpunctuation", "po"},
                                                                      {"symbol", "s"},
                                                                      {"mathsymbol", "sm"},
                                                                      {"currencysymbol", "sc"},
                                                                      {"modifiersymbol", "sk"},
                                                                      {"othersymbol", "so"},
                                                                      {"separator", "z"},
                                                                      {"spaceseparator", "zs"},
                                                                      {"lineseparator", "zl"},
                                                                      {"paragraphseparator", "zp"},
                                                                      {"other", "c"},
                                                                      {"control", "cc"},
                                                                      {"cntrl", "cc"},
                                                                      {"format", "cf"},
                                                                      {"surrogate", "cs"},
                                                                      {"privateuse", "co"},
                                                                      {"unassigned", "cn"}};
  const auto entry = kShortNames.find(name);
  return entry == kShortNames.end() ? name : entry->second;
}

// One spelling for each property, which bounds the cache. Empty if it cannot be a name.
std::string canonical(std::string_view name) {
  std::string text;
  for (const char c : name) {
    if (c == '_' || c == '-' || c == ' ') continue;
    const char lower = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if ((lower < 'a' || lower > 'z') && lower != '=') return {};
    text += lower;
  }
  if (text.starts_with("gc=") || text.starts_with("generalcategory=")) text.erase(0, text.find('=') + 1);
  return short_category(text);
}

using Code = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;

Code compile_run_of(const std::string& property) {
  const std::string pattern = "\\p{" + property + "}++";
  int error = 0;
  PCRE2_SIZE offset = 0;
  return {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error,
                        &offset, nullptr),
          pcre2_code_free};
}

// PCRE2 does not list the members of a property, so it searches a text of all characters for runs of them.
CharSet scan(const Code& run) {
  std::string text(4 * std::size_t{kLastChar}, '\0');
  auto* bytes = reinterpret_cast<utf8proc_uint8_t*>(text.data());
  std::size_t size = 0;
  for (const auto [first, last] : complement({}))
    for (char32_t c = first; c <= last; ++c) size += utf8proc_encode_char(static_cast<int>(c), bytes + size);
  const auto char_at = [&](std::size_t offset) {
    std::string_view rest(text.data() + offset, size - offset);
    return take_char(rest).value_or(kLastChar + 1);
  };

  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  pcre2_jit_compile(run.get(), PCRE2_JIT_COMPLETE);
  std::vector<CharRange> ranges;
  for (std::size_t offset = 0;;) {
    const int result = pcre2_match(run.get(), bytes, size, offset, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return char_set(std::move(ranges));
    if (result < 0) throw std::runtime_error("PCRE2 failed with error " + std::to_string(result));
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
    ranges.push_back({char_at(span[0]), char_at(span[1]) - 1});
    offset = span[1];
  }
}

using CasePair = std::pair<char32_t, char32_t>;

// All ordered pairs of characters that fold alike, ascending.
std::vector<CasePair> case_pairs() {
  constexpr int kLastCased = 0x1FFFF;
  constexpr int kDottedI = 0x130;  // These two fold to i only in Turkic languages.
  constexpr int kDotlessI = 0x131;
  std::map<char32_t, std::vector<char32_t>> by_folded;
  for (int c = 0; c <= kLastCased; ++c) {
    const int folded = utf8proc_tolower(utf8proc_toupper(c));
    if (folded != c && c != kDottedI && c != kDotlessI) by_folded[folded].push_back(c);
  }
  std::vector<CasePair> pairs;
  for (auto& [folded, group] : by_folded) {
    group.push_back(folded);
    for (const char32_t a : group)
      for (const char32_t b : group)
        if (a != b) pairs.emplace_back(a, b);
  }
  std::ranges::sort(pairs);
  return pairs;
}

}  // namespace

const CharSet* find_property(std::string_view name, Budget& budget) {
  static std::mutex mutex;
  static std::map<std::string, CharSet> cache;
  const std::string key = canonical(name);
  budget.spend(kStepsPerName);
  {
    const std::scoped_lock lock(mutex);
    if (const auto entry = cache.find(key); entry != cache.end()) return &entry->second;
  }
  Code run = compile_run_of("sc=" + key);  // PCRE2 would read a bare script as its Script_Extensions.
  if (!run) run = compile_run_of(key);
  if (!run) return nullptr;
  budget.spend(kStepsPerScan);
  CharSet set = scan(run);
  const std::scoped_lock lock(mutex);
  return &cache.try_emplace(key, std::move(set)).first->second;
}

CharSet with_other_cases(const CharSet& set, Budget& budget) {
  static const std::vector<CasePair> pairs = case_pairs();
  std::vector<CharRange> ranges = set;
  for (const auto [first, last] : set) {
    auto pair = std::ranges::lower_bound(pairs, first, {}, &CasePair::first);
    for (; pair != pairs.end() && pair->first <= last; ++pair) {
      budget.spend();
      if (pair->second < first || pair->second > last) ranges.push_back({pair->second, pair->second});
    }
  }
  budget.spend(8 * std::ssize(ranges));
  return char_set(std::move(ranges));
}

}  // namespace quire::grammar::regex
