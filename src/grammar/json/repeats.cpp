// Keeps a text from a place where every way on ends as a repeated name or item.
#include <algorithm>
#include <bitset>

#include "grammar/json/recognizer.h"

namespace quire::grammar {
namespace {

// A search that runs out finds no way. It goes in a fixed order, so from each place on a way that was found,
// it finds that way again.
constexpr int kMostSearchSteps = 20'000;

// Only a long text that has one way on gets this far. If it does lead to a repeat, the request fails.
constexpr int kDeepestSearch = 400;

// Enough to reach every value, though not in every spelling.
std::string bytes_to_try(const JsonState& state) {
  using Phase = JsonState::Phase;
  if (state.phase == Phase::kNumber) return " 1234567890.e-";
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

}  // namespace

bool JsonRecognizer::has_rival(const JsonState& state) const {
  const Frame& frame = *state.frame;
  const auto any_rival = [&](const auto& is_one) {
    bool found = false;
    for_each_rival(frame, *budget_, [&](const Rival& rival) { found = found || is_one(*rival.value); });
    return found;
  };
  if (state.phase == Phase::kAfterValue) return !frame.rivals.empty();
  if (state.phase == Phase::kNumber) return any_rival([](const Json& rival) { return rival.is_number(); });
  if (!state.is_in_string() && state.phase != Phase::kName) {
    const bool may_stay_empty = !frame.is_object && frame.count == 0 && !frame.rivals.empty();
    return may_stay_empty || any_rival([](const Json& /*rival*/) { return true; });
  }

  // Within a character, the cursor that is endless may not be one that can take it.
  const auto is_endless = [&](const Cursor& cursor) { return cursor.rule->is_endless(cursor.state); };
  const auto is_listed = [](const Cursor& cursor) { return cursor.slot >= 0; };
  const auto some = [&](const auto& holds) {
    return state.spelling.is_whole() ? std::ranges::any_of(state.cursors, holds)
                                     : std::ranges::all_of(state.cursors, holds);
  };
  if (some(is_endless)) return false;
  const std::string own = state.is_in_string() ? string_so_far(state) : std::string();
  const auto goes_on_from_own = [&](const Json& rival) {
    return rival.is_string() && rival.get_ref<const std::string&>().starts_with(own);
  };
  if (state.phase == Phase::kString) return any_rival(goes_on_from_own);
  if (!frame.rivals.empty()) return true;
  if (some(is_listed)) return false;
  budget_->spend(frame.count);
  for (const Earlier* name = frame.earlier; name; name = name->before) {
    if (goes_on_from_own(*name->value)) return true;
  }
  return false;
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
  for (const char byte : bytes_to_try(state)) {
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
