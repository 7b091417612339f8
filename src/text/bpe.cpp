#include "text/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/encode_watch.h"
#include "text/utf8.h"

namespace quire {
namespace {

constexpr Token kNone = -1;
constexpr std::size_t kScratchPerByte = 32;  // A symbol, its links and two candidates, at most.

std::size_t seam(std::string_view left, std::string_view right) {
  return static_cast<unsigned char>(left.back()) * 256 + static_cast<unsigned char>(right.front());
}

}  // namespace

Bpe::Bpe(std::vector<std::string> names, const std::vector<MergeRule>& rules, const BpeOptions& options)
    : vocabulary_(std::move(names)),
      merges_(std::bit_ceil(2 * rules.size() + 1)),
      fuse_unknown_(options.fuse_unknown),
      is_whole_word_(vocabulary_.names().size()) {
  for (auto& flag : is_whole_word_) flag.store(options.ignore_merges, std::memory_order_relaxed);
  const auto id_of = [&](std::string_view name) { return vocabulary_.require(name, "a merge"); };
  for (std::uint32_t rank = 0; rank < rules.size(); ++rank) {
    const std::string_view name = rules[rank].name;
    const std::string_view left = name.substr(0, rules[rank].left_bytes);
    const std::string_view right = name.substr(left.size());
    const Merge merge{id_of(left), id_of(right), id_of(name), rank};
    merges_[slot_of(merge.left, merge.right)] = merge;
    joinable_[seam(left, right)] = true;
  }
  for (Token id = 0; id < std::ssize(vocabulary_.names()); ++id) {
    const std::string_view name = vocabulary_.names()[id];
    if (name.empty() || first_character(name).size() < name.size()) continue;
    const char32_t code = code_point(name);
    if (code >= by_code_point_.size()) by_code_point_.resize(code + 1, kNone);
    by_code_point_[code] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    by_byte_[byte] =
        options.byte_fallback ? vocabulary_.find(fmt::format("<0x{:02X}>", byte)).value_or(kNone) : kNone;
  }
  if (options.unknown) unknown_ = vocabulary_.require(*options.unknown, "unk_token");
}

std::size_t Bpe::slot_of(Token left, Token right) const {
  const std::uint64_t pair = static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  const std::size_t mask = merges_.size() - 1;
  std::size_t slot = (pair * 0x9E3779B97F4A7C15) >> 36 & mask;  // Fibonacci hashing.
  while (merges_[slot].left != kNone && (merges_[slot].left != left || merges_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  EncodeWatch::announce(word.size(), kScratchPerByte * word.size());
  const std::optional<Token> whole = vocabulary_.find(word);
  if (whole && is_whole_word_[*whole].load(std::memory_order_relaxed)) {
    tokens.push_back(*whole);
    return;
  }
  std::vector<Token>& symbols = scratch.symbols_;
  spell(word, symbols);
  const std::vector<std::string>& names = vocabulary_.names();
  const int count = std::ssize(symbols);
  const std::size_t before = tokens.size();
  for (int start = 0, end = 1; end <= count; ++end) {
    if (end < count && joinable_[seam(names[symbols[end - 1]], names[symbols[end]])]) continue;
    merge_run(&symbols[start], end - start, scratch, tokens);
    start = end;
  }
  if (tokens.size() == before + 1 && tokens.back() == whole)
    is_whole_word_[*whole].store(true, std::memory_order_relaxed);
}

void Bpe::spell(std::string_view word, std::vector<Token>& symbols) const {
  symbols.clear();
  const auto byte_token = [&](char byte) { return by_byte_[static_cast<unsigned char>(byte)]; };
  bool after_unknown = false;
  for_each_character(word, [&](std::string_view character) {
    const char32_t code = code_point(character);
    const bool fuse = std::exchange(after_unknown, false) && fuse_unknown_;
    if (code < by_code_point_.size() && by_code_point_[code] != kNone) {
      symbols.push_back(by_code_point_[code]);
    } else if (std::ranges::none_of(character, [&](char byte) { return byte_token(byte) == kNone; })) {
      for (const char byte : character) symbols.push_back(byte_token(byte));
    } else if (unknown_) {
      if (!fuse) symbols.push_back(*unknown_);
      after_unknown = true;
    }
  });
}

void Bpe::merge_run(Token* symbols, int count, Scratch& scratch, std::vector<Token>& tokens) const {
  std::vector<Scratch::Link>& links = scratch.links_;
  std::vector<std::uint64_t>& candidates = scratch.candidates_;
  const auto merge_at = [&](int place) -> const Merge* {
    if (place < 0 || symbols[place] == kNone || links[place].next == count) return nullptr;
    const Merge& merge = merges_[slot_of(symbols[place], symbols[links[place].next])];
    return merge.left == kNone ? nullptr : &merge;
  };
  const auto propose = [&](int place) {
    if (const Merge* merge = merge_at(place)) {
      candidates.push_back(std::uint64_t{merge->rank} << 32 | place);
      std::ranges::push_heap(candidates, std::greater());
    }
  };

  links.resize(count);
  for (int place = 0; place < count; ++place) {
    links[place] = {place - 1, place + 1};
    propose(place);
  }
  while (!candidates.empty()) {
    EncodeWatch::announce(1);
    std::ranges::pop_heap(candidates, std::greater());
    const std::uint64_t candidate = candidates.back();
    candidates.pop_back();
    const int place = static_cast<int>(candidate & 0xFFFFFFFF);
    const Merge* merge = merge_at(place);
    if (!merge || merge->rank != candidate >> 32) continue;  // An earlier merge took one of the pair.

    const int right = links[place].next;
    const int after = links[right].next;
    symbols[place] = merge->merged;
    symbols[right] = kNone;
    links[place].next = after;
    if (after < count) links[after].previous = place;
    propose(links[place].previous);
    propose(place);
  }
  for (int place = 0; place < count; place = links[place].next) tokens.push_back(symbols[place]);
}

}  // namespace quire
