#include "grammar/masks.h"

#include <algorithm>

namespace quire::grammar {
namespace {

// For each sequence: 2 MiB with a vocabulary of 128k.
constexpr std::size_t kMostKeptMasks = 128;

// Finding fewer again takes about as long as copying a mask.
constexpr std::size_t kLeastTokensToKeep = 500;

// Whether the mask stays the same for as long as the cursors do.
bool is_steady(const JsonState& state, int longest_token) {
  for (const Frame* frame = state.frame; frame; frame = frame->parent) {
    if (frame->minds_values) return false;
  }
  const auto minds_length = [&](const Cursor& cursor) {
    return cursor.rule->length_matters(state.length, longest_token);
  };
  return state.phase == JsonState::Phase::kString && std::ranges::none_of(state.cursors, minds_length);
}

bool is_only_in_strings(const Place& place) {
  for (const OpenValue* value = place.values; value; value = value->next) {
    const JsonState& state = value->state;
    if (!state.is_in_string() || !state.spelling.is_whole()) return false;
    if (place.values->next && !JsonRecognizer::cursors_decide(state)) return false;
  }
  return place.set == Chart::kDead;
}

bool has_readings(const Place& place) {
  const OpenValue* value = place.values;
  while (value && !value->schema->respelling) value = value->next;
  return value != nullptr;
}

}  // namespace

void Masks::fill(const Place& place, bool is_final, std::span<MaskWord> mask) {
  std::ranges::fill(mask, 0);
  if (!place.values) {
    const Key key{nullptr, place.set, 0};
    if (const auto known = kept_.find(key); known != kept_.end()) return allow_all(known->second, mask);
    allow_by_walk(place, vocabulary_->all(), mask);
    allow_special(place, mask);
    return keep(key, mask);
  }
  if (has_readings(place)) return allow_readings(place, is_final, mask);
  if (!is_only_in_strings(place)) {
    allow_by_walk(place, vocabulary_->all(), mask);
    return allow_special(place, mask);
  }
  fill_in_strings(place, is_final, vocabulary_->beyond_plain(), mask);
}

// `mask` comes empty. `beyond` has the tokens that the cursors do not decide about.
void Masks::fill_in_strings(const Place& place, bool is_final, const TokenTrie& beyond,
                            std::span<MaskWord> mask) {
  const JsonState& state = place.values->state;
  const bool may_keep = is_final && !place.values->next && is_steady(state, vocabulary_->all().depth());
  if (may_keep && steady_place_ == std::pair(state.frame, state.cursors.data()))
    return allow_all(steady_mask_, mask);
  for (const OpenValue* value = place.values; value; value = value->next) {
    for (const Cursor& cursor : value->state.cursors) allow_plain(cursor, value->state.length, mask);
  }
  if (!JsonRecognizer::cursors_decide(state)) forbid_repeats(place, mask);
  allow_by_walk(place, beyond, mask);
  if (!may_keep) return;
  steady_place_ = {state.frame, state.cursors.data()};
  steady_mask_.assign(mask.begin(), mask.end());
}

// One at a time, since the one in a string has shortcuts, and few tokens go on with any other.
void Masks::allow_readings(const Place& place, bool is_final, std::span<MaskWord> mask) {
  allow_by_walk({place.set, place.position}, vocabulary_->all(), mask);
  allow_special(place, mask);
  for (const OpenValue* value = place.values; value; value = value->next) {
    OpenValue only = *value;
    only.next = nullptr;
    const Place alone{.position = place.position, .values = &only};
    const bool is_in_move = only.reading && !only.reading->rest.empty();
    if (!is_in_move && is_only_in_strings(alone) && JsonRecognizer::cursors_decide(only.state)) {
      reading_mask_.assign(mask.size(), 0);
      fill_in_strings(alone, is_final, vocabulary_->beyond_bare(), reading_mask_);
      allow_all(reading_mask_, mask);
    } else {
      allow_by_walk(alone, vocabulary_->all(), mask);
    }
    if (!only.schema->respelling) continue;
    const JsonRecognizer::Mark mark = parser_->json().mark();
    for (const Token token : only.schema->respelling->special_tokens()) {
      if (!parser_->next_special(alone, token).is_dead()) allow(token, mask);
    }
    parser_->json().rewind(mark);
  }
}

template <typename Enter, typename Visit>
void Masks::walk(const Place& place, const TokenTrie& trie, const Enter& enter, const Visit& visit) {
  path_.resize(std::max<std::size_t>(path_.size(), trie.depth() + 1));
  path_[0] = {place, parser_->json().mark()};
  trie.walk(enter, visit);
  parser_->json().rewind(path_[0].second);
}

inline Place Masks::extend_path(int depth, char32_t byte) {
  JsonRecognizer& json = parser_->json();
  const auto& [from, mark] = path_[depth];
  json.rewind(mark);
  const Place to = parser_->next(from, static_cast<std::uint8_t>(byte));
  if (!to.is_dead()) path_[depth + 1] = {to, json.mark()};
  return to;
}

void Masks::allow_by_walk(const Place& place, const TokenTrie& trie, std::span<MaskWord> mask) {
  const auto enter = [&](int depth, char32_t byte) { return !extend_path(depth, byte).is_dead(); };
  walk(place, trie, enter, [&](Token token) { allow(token, mask); });
}

// For a place with one value. It follows tokens only for as long as they may lead to a repeat.
void Masks::forbid_repeats(const Place& place, std::span<MaskWord> mask) {
  const TokenTrie& trie = vocabulary_->all();
  int dead_from = trie.depth();  // The depth at which the path has died.
  const auto enter = [&](int depth, char32_t byte) {
    if (depth > dead_from) return true;
    const Place to = extend_path(depth, byte);
    dead_from = to.is_dead() ? depth : trie.depth();
    return to.is_dead() || (byte != '"' && byte != '\\' && !JsonRecognizer::cursors_decide(to.values->state));
  };
  walk(place, trie, enter, [&](Token token) {
    if (dead_from < trie.depth()) mask[token / kMaskWordTokens] &= ~mask_bit(token);
  });
  budget_->spend(vocabulary_->size());
}

void Masks::allow_special(const Place& place, std::span<MaskWord> mask) {
  Chart& chart = parser_->chart();
  if (!chart.takes_input(place.set)) return;
  for (const Token token : vocabulary_->special_tokens()) {
    if (chart.next_special(place.set, token) != Chart::kDead) allow(token, mask);
  }
}

void Masks::allow_plain(const Cursor& cursor, int length, std::span<MaskWord> mask) {
  const TextRule& rule = *cursor.rule;
  const bool minds_length = rule.length_matters(length, vocabulary_->plain().depth());
  if (rule.is_open(cursor.state) && (!minds_length || rule.dfa().states() == 1)) {
    budget_->spend(std::ssize(mask) / 32);
    return vocabulary_->allow_plain(rule.most() - length, mask);
  }
  const Key key{&rule, cursor.state, minds_length ? length : -1};
  if (const auto known = kept_.find(key); known != kept_.end()) {
    budget_->spend(std::ssize(mask) / 32);
    return allow_all(known->second, mask);
  }
  walk_plain(cursor, length);
  for (const Token token : tokens_) allow(token, mask);
  if (tokens_.size() < kLeastTokensToKeep) return;
  std::vector<MaskWord> own(mask.size());
  for (const Token token : tokens_) allow(token, own);
  keep(key, own);
}

// Into tokens_.
void Masks::walk_plain(const Cursor& cursor, int length) {
  const TextRule& rule = *cursor.rule;
  states_.resize(vocabulary_->plain().depth() + 1);
  states_[0] = cursor.state;
  tokens_.clear();
  std::int64_t nodes = 0;
  const auto enter = [&](int depth, char32_t character) {
    ++nodes;
    const int state = states_[depth + 1] = rule.dfa().next(states_[depth], character);
    return state != Dfa::kDead && rule.is_live(state, length + depth + 1);
  };
  vocabulary_->plain().walk(enter, [&](Token token) { tokens_.push_back(token); });
  budget_->spend(nodes);
}

void Masks::keep(const Key& key, std::span<const MaskWord> mask) {
  if (kept_.size() == kMostKeptMasks) kept_.clear();
  kept_[key].assign(mask.begin(), mask.end());
}

}  // namespace quire::grammar
