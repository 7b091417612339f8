#include "grammar/json/recognizer.h"

#include <algorithm>

#include "grammar/json/choices.h"

namespace quire::grammar {
namespace {

using term::Kinds;

struct Word {
  std::string_view text;
  unsigned kind;
};

Word word_from(char first) {
  if (first == 'n') return {"null", Kinds::kNull};
  return first == 't' ? Word{"true", Kinds::kTrue} : Word{"false", Kinds::kFalse};
}

bool is_space(std::uint8_t byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

bool can_become(const Cursor& cursor, int length, const Spelling& spelling) {
  const bool takes_any_spelling = !spelling.is_escape() || cursor.rule->is_open(cursor.state);
  for (const CharRange range : spelling.outlook()) {
    const auto can_take_within = [&](CharRange limits) {
      return cursor.rule->can_take(cursor.state, length,
                                   {std::max(range.first, limits.first), std::min(range.last, limits.last)});
    };
    if (takes_any_spelling ? can_take_within(range)
                           : std::ranges::any_of(Spelling::kOftenEscaped, can_take_within))
      return true;
  }
  return false;
}

}  // namespace

JsonState JsonRecognizer::start(const Shapes& shapes, int position) {
  const Candidate whole{.value = shapes.root};
  return {.frame = arena_->make(Frame{.shapes = &shapes, .options = arena_->copy<Candidate>({&whole, 1})}),
          .end = position};
}

bool JsonRecognizer::may_end(const JsonState& state) {
  if (state.frame->parent || state.phase != Phase::kNumber) return state.has_ended();
  return check_number(*state.frame, text(state.start, state.end)).is_accepted;
}

bool JsonRecognizer::advance(JsonState& state, std::uint8_t byte) {
  if (std::ssize(text_) <= state.end) text_.resize(2 * state.end + 64);
  text_[state.end++] = static_cast<char>(byte);
  if (state.is_in_string()) return take_in_string(state, byte);
  if (state.phase == Phase::kNumber) return take_in_number(state, byte);
  return state.phase == Phase::kWord ? take_in_word(state) : take_between_tokens(state, byte);
}

bool JsonRecognizer::take_between_tokens(JsonState& state, std::uint8_t byte) {
  const Frame& frame = *state.frame;
  if (is_space(byte)) return frame.parent && ++state.spaces <= kMostSpaces;
  state.spaces = 0;
  state.start = state.end - 1;
  const bool is_just_open =
      frame.count == 0 && state.phase == (frame.is_object ? Phase::kName : Phase::kValue);
  if (frame.parent && (frame.is_object ? byte == '}' : byte == ']')) {
    return (is_just_open || state.phase == Phase::kAfterValue) && close_container(state);
  }
  switch (state.phase) {
    case Phase::kValue:
      return begin_value(state, byte);
    case Phase::kName:
      state.phase = Phase::kNameString;
      state.length = 0;
      state.whole_end = state.end;
      if (byte != '"') return false;
      find_alike(state);
      return !state.cursors.empty();
    case Phase::kColon:
      state.phase = Phase::kValue;
      return byte == ':';
    default:
      return byte == ',' && frame.parent && expect_value_or_name(state, frame);
  }
}

// Calls visit(id, node) once for each node that the value may be.
template <typename Visit>
void JsonRecognizer::for_each_wanted(const Frame& frame, const Visit& visit) {
  budget_->spend(2 * std::ssize(frame.options));
  wanted_.clear();
  for (const Candidate& option : frame.options) wanted_.push_back(option.value);
  if (wanted_.size() > 1) {
    std::ranges::sort(wanted_);
    wanted_.erase(std::ranges::unique(wanted_).begin(), wanted_.end());
  }
  for (const NodeId id : wanted_) visit(id, frame.shapes->nodes[id]);
}

bool JsonRecognizer::begin_value(JsonState& state, std::uint8_t byte) {
  if (byte == '{' || byte == '[') return open_container(state, byte == '{');
  if (byte == '-' || (byte >= '0' && byte <= '9')) {
    state.phase = Phase::kNumber;
    return check_number(*state.frame, text(state.start, state.end)).is_prefix;
  }
  if (byte == 't' || byte == 'f' || byte == 'n') {
    state.phase = Phase::kWord;
    unsigned words = 0;
    for_each_wanted(*state.frame, [&](NodeId, const Shapes::Node& node) { words |= node.words; });
    return words & word_from(static_cast<char>(byte)).kind;
  }
  if (byte != '"') return false;
  cursors_.clear();
  for_each_wanted(*state.frame, [&](NodeId id, const Shapes::Node& node) {
    for (const TextRule* rule : node.texts) cursors_.push_back({rule, 0, id});
  });
  budget_->spend(std::ssize(cursors_));
  state.phase = Phase::kString;
  state.cursors = arena_->copy<Cursor>(cursors_);
  state.length = 0;
  state.whole_end = state.end;
  find_alike(state);
  return !cursors_.empty();
}

bool JsonRecognizer::open_container(JsonState& state, bool is_object) {
  const Frame& parent = *state.frame;
  candidates_.clear();
  for_each_wanted(parent, [&](NodeId id, const Shapes::Node& node) {
    for (const ArrayShape& shape : is_object ? std::span<const ArrayShape>() : node.arrays) {
      candidates_.push_back({.array = &shape, .owner = id, .missing = shape.witnesses});
    }
    for (const ObjectShape& shape : is_object ? node.objects : std::span<const ObjectShape>()) {
      candidates_.push_back(
          {.object = &shape, .owner = id, .missing = shape.witnesses, .required_left = shape.required});
    }
  });
  if (candidates_.empty() || parent.depth == kMostDepth) return false;
  rivals_.clear();
  for_each_rival(parent, *budget_, [&](const Rival& rival) {
    if (is_object ? rival.value->is_object() : rival.value->is_array()) rivals_.push_back(rival);
  });
  const bool keeps_items = std::ranges::any_of(
      candidates_, [](const Candidate& one) { return one.array && one.array->is_unique; });
  expect_value_or_name(state, {.parent = &parent,
                               .shapes = parent.shapes,
                               .is_object = is_object,
                               .keeps_items = keeps_items,
                               .minds_values = keeps_items || !rivals_.empty(),
                               .depth = parent.depth + 1,
                               .start = state.start,
                               .candidates = arena_->copy<Candidate>(candidates_),
                               .rivals = arena_->copy<Rival>(rivals_)});
  return true;  // If nothing can come, it can be closed.
}

// After an opening bracket or a comma.
bool JsonRecognizer::expect_value_or_name(JsonState& state, Frame frame) {
  if (frame.is_object) {
    cursors_.clear();
    for (int index = 0; const Candidate& candidate : frame.candidates) {
      budget_->spend(2 + std::ssize(candidate.object->run_ends) + std::ssize(candidate.object->others));
      add_name_cursors(candidate, index++, frame.count, cursors_);
    }
    budget_->spend(std::ssize(cursors_));
    state.phase = Phase::kName;
    state.cursors = arena_->copy<Cursor>(cursors_);
    state.frame = arena_->make(frame);
    return !cursors_.empty();
  }
  candidates_.clear();
  for (const Candidate& candidate : frame.candidates) add_item_options(candidate, frame.count, candidates_);
  budget_->spend(2 * std::ssize(candidates_));
  frame.options = arena_->copy<Candidate>(candidates_);
  rivals_.clear();
  for (const Rival& rival : frame.rivals) {
    if (frame.count < std::ssize(*rival.value)) rivals_.push_back({&(*rival.value)[frame.count], &rival});
  }
  frame.value_rivals = arena_->copy<Rival>(rivals_);
  if (frame.keeps_items && frame.count > 0 && !frame.options.empty()) {
    budget_->spend(30 + 3 * (frame.value_end - frame.value_start));
    const Json& item = values_.emplace_back(Json::parse(text(frame.value_start, frame.value_end)));
    frame.earlier = arena_->make(Earlier{&item, frame.earlier});
  }
  state.phase = Phase::kValue;
  state.frame = arena_->make(frame);
  return !frame.options.empty();
}

bool JsonRecognizer::close_container(JsonState& state) {
  const Frame& frame = *state.frame;
  satisfied_.clear();
  for (const Candidate& candidate : frame.candidates) {
    if (may_close(candidate, frame.count)) satisfied_.push_back(candidate.owner);
  }
  equal_.clear();
  for (const Rival& rival : frame.rivals) {
    if (std::ssize(*rival.value) == frame.count) equal_.push_back(rival.whole);
  }
  return close_value(state, *frame.parent, frame.start, state.end);
}

bool JsonRecognizer::take_in_string(JsonState& state, std::uint8_t byte) {
  budget_->spend(std::ssize(state.cursors));
  Spelling& spelling = state.spelling;
  if (byte == '"' && spelling.is_whole())
    return state.phase == Phase::kString ? close_string(state) : close_name(state);
  if (!spelling.take(byte)) return false;
  if (!spelling.is_whole()) {
    return std::ranges::any_of(
        state.cursors, [&](const Cursor& cursor) { return can_become(cursor, state.length, spelling); });
  }
  const char32_t character = spelling.character();
  const bool needs_open_text = spelling.is_escape() && !Spelling::is_often_escaped(character);
  ++state.length;
  state.whole_end = state.end;
  cursors_.clear();
  bool has_changed = false;
  for (Cursor cursor : state.cursors) {
    const int before = std::exchange(cursor.state, cursor.rule->dfa().next(cursor.state, character));
    const bool goes_on = cursor.state != Dfa::kDead && cursor.rule->is_live(cursor.state, state.length) &&
                         (!needs_open_text || cursor.rule->is_open(before));
    if (goes_on) cursors_.push_back(cursor);
    has_changed |= !goes_on || cursor.state != before;
  }
  if (cursors_.empty()) return false;
  if (has_changed) state.cursors = arena_->copy<Cursor>(cursors_);
  if (!state.alike.empty()) narrow_alike(state, character);
  return true;
}

bool JsonRecognizer::close_name(JsonState& state) {
  Frame frame = *state.frame;
  candidates_.clear();
  bool is_unlisted = false;
  for (const Cursor& cursor : state.cursors) {
    if (!cursor.rule->accepts(cursor.state, state.length)) continue;
    const Candidate& candidate = frame.candidates[cursor.owner];
    budget_->spend(3 + std::ssize(candidate.object->run_ends));
    add_member_options(candidate, cursor.slot, frame.count, *arena_, candidates_);
    is_unlisted |= cursor.slot < 0;
  }
  if (candidates_.empty()) return false;
  frame.options = arena_->copy<Candidate>(candidates_);
  rivals_.clear();
  if (is_unlisted || !frame.rivals.empty()) {
    budget_->spend(10 + frame.count + state.length);
    const Json& name = values_.emplace_back(string_so_far(state));
    for (const Earlier* other = frame.earlier; other; other = other->before) {
      if (*other->value == name) return false;
    }
    if (is_unlisted) frame.earlier = arena_->make(Earlier{&name, frame.earlier});
    for (const Rival& rival : frame.rivals) {
      budget_->spend(std::ssize(*rival.value));
      const auto part = rival.value->find(name.get_ref<const std::string&>());
      if (part != rival.value->end()) rivals_.push_back({&*part, &rival});
    }
  }
  frame.value_rivals = arena_->copy<Rival>(rivals_);
  state.phase = Phase::kColon;
  state.frame = arena_->make(frame);
  return true;
}

template <typename IsEqual>
void JsonRecognizer::find_equal_rivals(const Frame& frame, const IsEqual& is_equal) {
  equal_.clear();
  for_each_rival(frame, *budget_, [&](const Rival& rival) {
    if (is_equal(*rival.value)) equal_.push_back(rival.whole);
  });
}

bool JsonRecognizer::close_string(JsonState& state) {
  satisfied_.clear();
  for (const Cursor& cursor : state.cursors) {
    if (cursor.rule->accepts(cursor.state, state.length)) satisfied_.push_back(cursor.owner);
  }
  const std::string own = state.frame->minds_values ? string_so_far(state) : std::string();
  find_equal_rivals(*state.frame, [&](const Json& rival) {
    return rival.is_string() && rival.get_ref<const std::string&>() == own;
  });
  return close_value(state, *state.frame, state.start, state.end);
}

// Leaves in satisfied_ the nodes that accept it.
NumberSet::Verdict JsonRecognizer::check_number(const Frame& frame, std::string_view number) {
  NumberSet::Verdict any;
  satisfied_.clear();
  for_each_wanted(frame, [&](NodeId id, const Shapes::Node& node) {
    for (const NumberSet& set : node.numbers) {
      const NumberSet::Verdict own = set.check(number);
      budget_->spend(own.steps);
      any.is_prefix |= own.is_prefix;
      if (own.is_accepted) satisfied_.push_back(id);
    }
  });
  any.is_accepted = !satisfied_.empty();
  return any;
}

// Numbers that are one double count as equal, since most readers would take them so, unless both are
// integers.
bool JsonRecognizer::take_in_number(JsonState& state, std::uint8_t byte) {
  const Frame& frame = *state.frame;
  if (!is_space(byte) && byte != ',' && byte != ']' && byte != '}') {
    const bool can_be_in_number =
        std::string_view("0123456789.eE+-").find(static_cast<char>(byte)) != std::string_view::npos;
    return can_be_in_number && check_number(frame, text(state.start, state.end)).is_prefix;
  }
  const std::string_view number = text(state.start, state.end - 1);
  if (!check_number(frame, number).is_accepted) return false;
  budget_->spend(frame.minds_values ? 20 : 0);
  const Json own = frame.minds_values ? Json::parse(number) : Json();
  find_equal_rivals(frame, [&](const Json& rival) { return are_equal(rival, own); });
  return close_value(state, frame, state.start, state.end - 1) && take_between_tokens(state, byte);
}

bool JsonRecognizer::take_in_word(JsonState& state) {
  const std::string_view so_far = text(state.start, state.end);
  const Word word = word_from(so_far.front());
  if (so_far != word.text) return word.text.starts_with(so_far);
  satisfied_.clear();
  for_each_wanted(*state.frame, [&](NodeId id, const Shapes::Node& node) {
    if (node.words & word.kind) satisfied_.push_back(id);
  });
  const Json own = word.kind == Kinds::kNull ? Json() : Json(word.kind == Kinds::kTrue);
  find_equal_rivals(*state.frame, [&](const Json& rival) { return rival == own; });
  return close_value(state, *state.frame, state.start, state.end);
}

// Goes on in `around` after a value that is satisfied_ and equal_.
bool JsonRecognizer::close_value(JsonState& state, const Frame& around, int start, int end) {
  if (satisfied_.empty()) return false;
  budget_->spend(3 * std::ssize(around.options));
  const bool is_repeat = std::ranges::count(equal_, nullptr) > 0;
  std::ranges::sort(satisfied_);
  candidates_.clear();
  for (const Candidate& option : around.options) {
    if (!std::ranges::binary_search(satisfied_, option.value)) continue;
    if (is_repeat && option.array->is_unique) continue;
    // One shape's options are neighbours, and have come the same way but for their witnesses.
    bool is_new = true;
    for (auto other = candidates_.rbegin();
         other != candidates_.rend() && other->array == option.array && other->object == option.object;
         ++other) {
      is_new &= other->missing != option.missing;
    }
    if (is_new) candidates_.push_back(option);
  }
  if (candidates_.empty()) return false;
  rivals_.clear();
  for (const Rival* whole : equal_) {
    if (whole) rivals_.push_back(*whole);
  }
  Frame* const frame = arena_->make(around);
  ++frame->count;
  frame->value_start = start;
  frame->value_end = end;
  frame->candidates = arena_->copy<Candidate>(candidates_);
  frame->rivals = arena_->copy<Rival>(rivals_);
  frame->minds_values = frame->keeps_items || !rivals_.empty();
  state.phase = Phase::kAfterValue;
  state.frame = frame;
  return true;
}

}  // namespace quire::grammar
