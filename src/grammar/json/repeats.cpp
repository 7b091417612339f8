// Keeps a text from a place where every way on ends as a repeated name or item.
#include <algorithm>
#include <bitset>
#include <limits>

#include "grammar/json/recognizer.h"
#include "text/utf8.h"

namespace quire::grammar {
namespace {

// A search that runs out finds no way. It goes in a fixed order, so from each place on a way that was found,
// it finds that way again.
constexpr int kMostSearchSteps = 20'000;

// Only a long text that has one way on gets this far. If it does lead to a repeat, the request fails.
constexpr int kDeepestSearch = 400;

// Enough to reach every double, and each in few spellings, as those of a container's numbers multiply.
const char* bytes_to_try_after(std::string_view number, bool is_written) {
  if (const std::size_t exponent = number.find_first_of("eE"); exponent != std::string_view::npos) {
    return number.find_first_of("123456789", exponent) == std::string_view::npos && !is_written
               ? "123456789-"
               : " 1234567890-";
  }
  if (number.find('.') == std::string_view::npos) return " 1234567890.e";
  const std::string_view digits = number.substr(std::min(number.find_first_of("123456789"), number.size()));
  const auto significant = std::ssize(digits) - std::ranges::count(digits, '.');
  if (significant >= std::numeric_limits<double>::max_digits10) return " e";
  return number.back() == '0' && !is_written ? "1234567890" : " 1234567890e";
}

// Enough to reach every value, though not in every spelling.
std::string bytes_to_try(const JsonState& state) {
  using Phase = JsonState::Phase;
  if (state.phase == Phase::kWord) return "aelrsu";
  if (!state.is_in_string()) return "]}:\"ntf1234567890-[{,";
  if (!state.spelling.is_whole() && state.spelling.is_escape()) return "\"\\u0123456789abcdef";

  std::bitset<256> wanted;
  const auto want = [&](char32_t first, char32_t last) {
    for (char32_t byte = first; byte <= last; ++byte) wanted.set(byte);
  };
  if (!state.spelling.is_whole()) want(0x80, 0xBF);
  for (const Cursor& cursor : state.spelling.is_whole() ? state.cursors : std::span<const Cursor>()) {
    wanted.set('"');
    for (const Dfa::Edge& edge : cursor.rule->dfa().edges_of(cursor.state)) {
      want(std::max<char32_t>(edge.first, ' '), std::min<char32_t>(edge.last, 0x7F));
      if (edge.first < ' ' || (edge.first <= '"' && edge.last >= '"')) wanted.set('\\');
      if (edge.last <= 0x7F) continue;
      want(0xC2, 0xF4);
      break;
    }
  }
  std::string bytes;
  for (std::size_t byte = ' '; byte < wanted.size(); ++byte) {
    if (wanted[byte]) bytes += static_cast<char>(byte);
  }
  return bytes;
}

// Whether it leads to a string that is no repeat, whatever it takes. A listed name comes only once.
bool is_safe(const JsonState& state, const Cursor& cursor) {
  return cursor.rule->is_endless(cursor.state) ||
         (state.phase != JsonState::Phase::kString && cursor.slot >= 0 && state.frame->rivals.empty());
}

// Whether the string, or the object whose name it is, is so far like an earlier one.
bool is_like_a_rival(const JsonState& state) {
  return !state.alike.empty() ||
         (state.phase == JsonState::Phase::kNameString && !state.frame->rivals.empty());
}

}  // namespace

bool JsonRecognizer::cursors_decide(const JsonState& state) {
  return !is_like_a_rival(state) ||
         std::ranges::all_of(state.cursors, std::bind_front(is_safe, std::cref(state)));
}

bool JsonRecognizer::has_rival(const JsonState& state) const {
  const Frame& frame = *state.frame;
  const auto has_safe_cursor = [&] {
    return std::ranges::any_of(state.cursors, std::bind_front(is_safe, std::cref(state)));
  };
  if (state.is_in_string()) {
    // Within a character, the cursor that is safe may not be one that can take it.
    return state.spelling.is_whole() ? is_like_a_rival(state) && !has_safe_cursor() : !cursors_decide(state);
  }
  if (state.phase == Phase::kName) return (frame.earlier || !frame.rivals.empty()) && !has_safe_cursor();
  if (state.phase == Phase::kAfterValue) return !frame.rivals.empty();
  const bool may_stay_empty =
      state.phase == Phase::kValue && !frame.is_object && frame.count == 0 && !frame.rivals.empty();
  return may_stay_empty || any_rival(frame, *budget_, [&](const Rival& rival) {
           return state.phase != Phase::kNumber || rival.value->is_number();
         });
}

void JsonRecognizer::find_alike(JsonState& state) {
  const Frame& frame = *state.frame;
  state.alike = {};
  state.alike_bytes = 0;
  if (!frame.minds_values && !frame.earlier) return;
  if (std::ranges::all_of(state.cursors, std::bind_front(is_safe, std::cref(state)))) return;
  alike_.clear();
  const auto add = [&](const Json& value) {
    if (value.is_string()) alike_.push_back(&value.get_ref<const std::string&>());
  };
  if (state.phase == Phase::kString) {
    for_each_rival(frame, *budget_, [&](const Rival& rival) { add(*rival.value); });
  } else {
    budget_->spend(frame.count);
    for (const Earlier* name = frame.earlier; name; name = name->before) add(*name->value);
  }
  state.alike = arena_->copy<const std::string*>(alike_);
}

void JsonRecognizer::narrow_alike(JsonState& state, char32_t character) {
  budget_->spend(1 + std::ssize(state.alike));
  std::string bytes;
  append_utf8(bytes, character);
  alike_.clear();
  for (const std::string* other : state.alike) {
    if (other->compare(state.alike_bytes, bytes.size(), bytes) == 0) alike_.push_back(other);
  }
  state.alike_bytes += static_cast<int>(bytes.size());
  if (alike_.size() < state.alike.size()) state.alike = arena_->copy<const std::string*>(alike_);
}

bool JsonRecognizer::has_way_out(const JsonState& state) {
  const Mark before = mark();
  int steps_left = kMostSearchSteps;
  const bool found = search(state, 0, steps_left);
  rewind(before);
  return found;
}

bool JsonRecognizer::search(const JsonState& state, int depth, int& steps_left) {
  if (depth == kDeepestSearch) return true;
  const std::string bytes = state.phase == Phase::kNumber
                                ? bytes_to_try_after(text(state.start, state.end), /*is_written=*/depth == 0)
                                : bytes_to_try(state);
  for (const char byte : bytes) {
    if (--steps_left < 0) return false;
    budget_->spend(3);
    JsonState next = state;
    if (advance(next, byte) && (!may_repeat(next) || search(next, depth + 1, steps_left))) return true;
  }
  return false;
}

// Its whole characters, without escapes.
std::string JsonRecognizer::string_so_far(const JsonState& state) const {
  const std::string_view inside = text(state.start + 1, state.whole_end);
  budget_->spend(std::ssize(inside) / 8);
  if (inside.find('\\') == std::string_view::npos) return std::string(inside);
  budget_->spend(30 + std::ssize(inside));
  return Json::parse('"' + std::string(inside) + '"').get<std::string>();
}

}  // namespace quire::grammar
