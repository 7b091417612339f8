#include "text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <string>

#include "base/error.h"
#include "text/utf8.h"

namespace quire {
namespace {

// Address space that is touched only as far as a match needs it.
constexpr std::size_t kMaxJitStackBytes = std::size_t{256} << 20;

// Sound patterns take a few. One that backtracks without end is thus refused quickly.
constexpr std::size_t kMaxStepsPerByte = 256;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* pointer, void (*release)(T*)) {
  if (!pointer) throw std::bad_alloc();
  return {pointer, release};
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's also takes U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    if (item == "\\s") {
      result += "\\p{White_Space}";
    } else if (item == "\\S") {
      result += "\\P{White_Space}";
    } else {
      result += item;
    }
    pattern.remove_prefix(item.size());
  }
  return result;
}

// For the rare match that outgrows PCRE2's 32 KiB of stack or its count of steps, both of which grow
// with the length of a word.
int match_with_room(const pcre2_code* code, std::string_view text, std::size_t from, pcre2_match_data* data) {
  const auto stack = own(pcre2_jit_stack_create(1 << 20, kMaxJitStackBytes, nullptr), pcre2_jit_stack_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
  pcre2_set_match_limit(context.get(),
                        std::min<std::size_t>(kMaxStepsPerByte * (text.size() - from), 1 << 30));
  return pcre2_jit_match(code, units(text), text.size(), from, 0, data, context.get());
}

}  // namespace

Regex::Regex(std::string_view source, Syntax syntax) {
  const std::string pattern = syntax == kLiteral ? std::string(source) : with_unicode_spaces(source);
  const std::uint32_t options =
      PCRE2_UTF |
      (syntax == kLiteral ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(units(pattern), pattern.size(), options, &error, &place, nullptr),
              pcre2_code_free);
  if (code_) error = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  if (error != 0) fail("cannot compile the pattern {}: {}", excerpt(source), message_of(error));
}

void Regex::partition(std::string_view text, const Visit& visit) const {
  const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* match = pcre2_get_ovector_pointer(data.get());
  std::size_t covered = 0;
  for (std::size_t from = 0; from < text.size();) {
    // Unlike pcre2_match, this does not check the whole text's UTF-8 again on each call.
    int result = pcre2_jit_match(code_.get(), units(text), text.size(), from, 0, data.get(), nullptr);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_MATCHLIMIT) {
      result = match_with_room(code_.get(), text, from, data.get());
    }
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail("the tokenizer's pattern cannot split this text: {}", message_of(result));

    if (match[0] > covered) visit(text.substr(covered, match[0] - covered), false);
    from = covered = match[1];
    if (match[1] > match[0]) {
      visit(text.substr(match[0], match[1] - match[0]), true);
    } else if (from < text.size()) {
      from += first_character(text.substr(from)).size();
    }
  }
  if (covered < text.size()) visit(text.substr(covered), false);
}

}  // namespace quire
