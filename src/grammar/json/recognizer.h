// Follows JSON texts byte by byte, and takes a byte only if the text can still become a value of its schema.
//
// Whether a name or an item is repeated shows only when it closes. So while a text may still turn out as such
// a repeat, a byte is taken only after a search has found a way on that does not.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "grammar/arena.h"
#include "grammar/json/state.h"

namespace quire::grammar {

// For one thread. Its states share one text, so only those on the way to the last one that moved are valid.
class JsonRecognizer {
 public:
  // Room for any indentation that a model likes, while one that loves spaces must still get to the end.
  static constexpr int kMostSpaces = 32;
  static constexpr int kMostDepth = 100;

  struct Mark {
    Arena::Mark arena;
    std::size_t values = 0;
  };

  // Both outlive it.
  JsonRecognizer(Arena& arena, Budget& budget) : arena_(&arena), budget_(&budget) {}

  // Of a value that begins at `position` in the text.
  JsonState start(const Shapes& shapes, int position);

  // Returns false, and leaves the state unusable, if the byte cannot come next.
  bool take(JsonState& state, std::uint8_t byte) {
    return advance(state, byte) && (!may_repeat(state) || has_way_out(state));
  }

  // Whether the text is a whole value. A number may also go on.
  bool may_end(const JsonState& state);

  // Whether every byte that the state's cursors allow in its string is allowed.
  static bool cursors_decide(const JsonState& state);

  std::string_view text(int start, int end) const { return {text_.data() + start, text_.data() + end}; }

  // Puts back the end of a state's text, which another state has written over.
  void restore(const JsonState& state, std::span<const char> end) {
    if (!end.empty()) std::ranges::copy(end, text_.begin() + state.end - std::ssize(end));
  }

  Mark mark() const { return {arena_->mark(), values_.size()}; }
  void rewind(const Mark& mark) {
    arena_->rewind(mark.arena);
    while (values_.size() > mark.values) values_.pop_back();
  }

 private:
  using Phase = JsonState::Phase;

  // In recognizer.cpp: the syntax. Each finds its byte already at the end of the text.
  bool advance(JsonState& state, std::uint8_t byte);
  bool take_between_tokens(JsonState& state, std::uint8_t byte);
  bool begin_value(JsonState& state, std::uint8_t byte);
  bool open_container(JsonState& state, bool is_object);
  bool expect_value_or_name(JsonState& state, Frame frame);
  bool close_container(JsonState& state);
  bool take_in_string(JsonState& state, std::uint8_t byte);
  bool close_name(JsonState& state);
  bool close_string(JsonState& state);
  bool take_in_number(JsonState& state, std::uint8_t byte);
  bool take_in_word(JsonState& state);
  bool close_value(JsonState& state, const Frame& around, int start, int end);

  NumberSet::Verdict check_number(const Frame& frame, std::string_view number);
  template <typename Visit>
  void for_each_wanted(const Frame& frame, const Visit& visit);
  template <typename IsEqual>
  void find_equal_rivals(const Frame& frame, const IsEqual& is_equal);

  // In repeats.cpp.
  bool may_repeat(const JsonState& state) const {
    return (state.frame->minds_values || state.frame->earlier) && has_rival(state);
  }
  bool has_rival(const JsonState& state) const;
  void find_alike(JsonState& state);
  void narrow_alike(JsonState& state, char32_t character);
  bool has_way_out(const JsonState& state);
  bool search(const JsonState& state, int depth, int& steps_left);
  std::string string_so_far(const JsonState& state) const;

  Arena* arena_;
  Budget* budget_;
  std::string text_;
  std::deque<Json> values_;  // What Earlier points to.

  // Scratch.
  std::vector<Candidate> candidates_;
  std::vector<Cursor> cursors_;
  std::vector<Rival> rivals_;
  std::vector<const std::string*> alike_;
  std::vector<NodeId> wanted_;
  std::vector<NodeId> satisfied_;    // By the value that has just ended.
  std::vector<const Rival*> equal_;  // For each rival that it equals, Rival::whole.
};

// Calls is_one(rival) for those that the value which is due in the frame may come to equal, until it is true.
template <typename IsOne>
bool any_rival(const Frame& frame, Budget& budget, const IsOne& is_one) {
  if (!frame.minds_values) return false;
  for (const Rival& rival : frame.value_rivals) {
    budget.spend();
    if (is_one(rival)) return true;
  }
  for (const Earlier* item = frame.keeps_items ? frame.earlier : nullptr; item; item = item->before) {
    budget.spend();
    if (is_one(Rival{item->value})) return true;
  }
  return false;
}

template <typename Visit>
void for_each_rival(const Frame& frame, Budget& budget, const Visit& visit) {
  any_rival(frame, budget, [&](const Rival& rival) {
    visit(rival);
    return false;
  });
}

}  // namespace quire::grammar
