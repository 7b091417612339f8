#include "grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/deep_stack.h"
#include "base/error.h"

// XGrammar calls these in place of writing to stderr. Its warnings quote users' text, and are of the rules
// that api/schema.cpp refuses or docs/structured.md lists.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string&, int, const std::string& message) {  // NOLINT(*-linkage)
  throw std::runtime_error(message);
}
void LogMessageImpl(const std::string&, int, int, const std::string&) {}  // NOLINT(*-linkage)

}  // namespace xgrammar

namespace quire {

class Grammar {
 public:
  xgrammar::CompiledGrammar compiled;
};

namespace {

// A third of it keeps the masks of single rules, which most schemas share.
constexpr std::int64_t kCacheBytes = 384 << 20;
// XGrammar recurses over patterns and references, for "a****" once for each byte.
constexpr std::size_t kStackBytes = 256 << 20;

bool is_never_in_utf8(unsigned char byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }

// XGrammar takes any continuation after these four lead bytes. Outside these ranges they spell no character:
// the text would show several U+FFFD where the grammar has counted one.
void ban_bad_continuations(const xgrammar::TokenizerInfo& vocabulary, Token last, std::span<MaskWord> mask) {
  const auto ban_from = [&](const char* first, const char* end) {
    const auto& sorted = vocabulary.GetSortedDecodedVocab();
    auto token =
        std::ranges::lower_bound(sorted, std::string(first), {}, &std::pair<Token, std::string>::second);
    for (; token != sorted.end() && token->second < end; ++token) {
      mask[token->first / kMaskWordTokens] &= ~mask_bit(token->first);
    }
  };
  const char lead = vocabulary.GetDecodedVocab()[last].back();
  if (lead == '\xE0') ban_from("\x80", "\xA0");
  if (lead == '\xED') ban_from("\xA0", "\xC0");
  if (lead == '\xF0') ban_from("\x80", "\x90");
  if (lead == '\xF4') ban_from("\x90", "\xC0");
}

// XGrammar never allows an empty token, so those are spelled with a byte that UTF-8 lacks. Ending the text is
// left to the caller.
xgrammar::TokenizerInfo describe(std::vector<std::string> tokens) {
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].empty() || std::ranges::any_of(tokens[id], is_never_in_utf8))
      tokens[id] = fmt::format("\xFF{}\xFF", id);
  }
  return {tokens, xgrammar::VocabType::RAW, std::nullopt, std::vector<Token>()};
}

// "Check failed: (expression) is false: Cause" becomes its cause, on one line.
std::string cause_of(const std::exception& error) {
  constexpr std::string_view kCheckEnd = " is false: ";
  std::string cause = error.what();
  if (cause.starts_with("Check failed")) cause.erase(0, cause.find(kCheckEnd) + kCheckEnd.size());
  std::ranges::replace(cause, '\n', ' ');
  return cause;
}

}  // namespace

struct GrammarCompiler::Impl {
  std::size_t mask_words;
  xgrammar::GrammarCompiler compiler;
};

GrammarCompiler::GrammarCompiler(std::vector<std::string> tokens, int threads)
    : impl_(new Impl{static_cast<std::size_t>(mask_words(static_cast<int>(tokens.size()))),
                     {describe(std::move(tokens)), threads, /*cache_enabled=*/true, kCacheBytes}}) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const std::string& format) {
  const std::string tag = fmt::format(R"({{"type": "structural_tag", "format": {}}})", format);
  std::shared_ptr<const Grammar> grammar;
  try {
    run_on_deep_stack(kStackBytes, [&] {
      grammar = std::make_shared<const Grammar>(Grammar{impl_->compiler.CompileStructuralTag(tag)});
    });
  } catch (const std::system_error&) {
    throw;  // The machine's fault, and not the format's.
  } catch (const std::runtime_error& error) {
    fail("{}", cause_of(error));
  }
  std::vector<MaskWord> mask(impl_->mask_words);
  if (!GrammarMatcher(*grammar).fill_mask({}, {}, mask) && allows_none(mask)) fail("no text can satisfy it");
  return grammar;
}

std::size_t memory_bytes(const Grammar& grammar) { return grammar.compiled.MemorySizeBytes(); }

struct GrammarMatcher::Impl {
  // Brings the matcher to the end of `output` and `drafts`. Returns false at a token that cannot come there.
  bool follow(std::span<const Token> output, std::span<const Token> drafts) {
    const std::size_t end = output.size() + drafts.size();
    const auto token_at = [&](std::size_t i) {
      return i < output.size() ? output[i] : drafts[i - output.size()];
    };
    std::size_t kept = std::exchange(settled, output.size());
    while (kept < std::min(accepted.size(), end) && accepted[kept] == token_at(kept)) ++kept;
    if (kept < accepted.size()) {
      matcher.Rollback(static_cast<int>(accepted.size() - kept));
      accepted.resize(kept);
    }
    while (accepted.size() < end && matcher.AcceptToken(token_at(accepted.size()))) {
      accepted.push_back(token_at(accepted.size()));
    }
    return accepted.size() == end;
  }

  xgrammar::GrammarMatcher matcher;
  xgrammar::TokenizerInfo vocabulary;
  std::vector<Token> accepted;
  std::size_t settled = 0;  // Those from here on were drafts.
};

GrammarMatcher::GrammarMatcher(const Grammar& grammar)
    : impl_(new Impl{xgrammar::GrammarMatcher(grammar.compiled), grammar.compiled.GetTokenizerInfo()}) {}

GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::fill_mask(std::span<const Token> output, std::span<const Token> drafts,
                               std::span<MaskWord> mask) {
  if (!impl_->follow(output, drafts)) {
    std::ranges::fill(mask, 0);
    return false;
  }
  std::int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  impl_->matcher.FillNextTokenBitmask(&tensor);
  if (!impl_->accepted.empty()) ban_bad_continuations(impl_->vocabulary, impl_->accepted.back(), mask);
  return impl_->matcher.IsCompleted();
}

bool allows_none(std::span<const MaskWord> mask) {
  return std::ranges::all_of(mask, [](MaskWord word) { return word == 0; });
}

}  // namespace quire
