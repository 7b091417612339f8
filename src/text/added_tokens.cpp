#include "text/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>
#include <utility>

#include "text/utf8.h"

namespace quire {
namespace {

// A regular expression's \w: a letter, a mark, a digit, a connector or a joiner.
bool is_word_character(std::string_view character) {
  const char32_t code = code_point(character);
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool touches_a_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before))) ||
         (!after.empty() && is_word_character(first_character(after)));
}

}  // namespace

// A normalizer may have made the space before a token a part of it, and that may be a message's last.
bool Quoting::forbids(Token id, std::string_view spelling) const {
  if (!is_control(id)) return false;
  const std::string_view name =
      trim_start(spelling, [](char32_t code) { return code == U'▁' || code == ' '; });
  return text->quotes(name.empty() ? spelling : name);
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_[static_cast<unsigned char>(token.content[0])] = true;
}

const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text, const Quoting& quoting) const {
  if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // Those that start with the text's first `i` bytes.
  for (std::size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    const auto byte_at = [i](std::string_view bytes) {
      return i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : -1;
    };
    candidates = std::ranges::equal_range(candidates, byte_at(text), {},
                                          [&](const AddedToken& token) { return byte_at(token.content); });
    if (candidates.empty() || candidates[0].content.size() != i + 1) continue;
    if (!quoting.forbids(*candidates[0].id, text.substr(0, i + 1))) longest = candidates.data();
  }
  return longest;
}

bool AddedTokenFinder::finds_control(std::string_view text, const Quoting& quoting) const {
  for (; !text.empty(); text.remove_prefix(1)) {
    const AddedToken* token = longest_prefix_of(text, {});
    if (token && quoting.is_control(*token->id)) return true;
  }
  return false;
}

void AddedTokenFinder::encode(std::string_view text, const Quoting& quoting, std::vector<Token>& ids,
                              const std::function<void(std::string_view gap)>& encode_gap) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix_of(text.substr(at), quoting);
    if (!token) {
      ++at;
      continue;
    }
    const std::size_t start = std::exchange(at, at + token->content.size());
    if (token->single_word && touches_a_word(text.substr(0, start), text.substr(at))) continue;

    std::string_view gap = text.substr(done, start - done);
    if (token->lstrip) gap = trim_end(gap, is_white_space);
    if (!gap.empty()) encode_gap(gap);
    ids.push_back(*token->id);
    if (token->rstrip) at = text.size() - trim_start(text.substr(at), is_white_space).size();
    done = at;
  }
  if (done < text.size()) encode_gap(text.substr(done));
}

}  // namespace quire
