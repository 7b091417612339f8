// The targets tokenizer and jinja.
#include <numeric>

#include "tests/fuzz/harness.h"
#include "text/jinja/builtins.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/template.h"
#include "text/tokenizer.h"

namespace quire::fuzz {
namespace {

bool use_tokenizer(std::string_view input) {
  auto files = sections_of(
      input, {"tokenizer.json", "vocab.json", "merges.txt", "vocab.txt", "tokenizer_config.json", "text"});
  const std::string_view text = files["text"];
  files.erase("text");
  put_files(files);
  return reads([&] {
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder());
    std::vector<Token> tokens(std::min(tokenizer->vocab_size(), 64));
    std::iota(tokens.begin(), tokens.end(), 0);
    for (const Token token : tokenizer->encode(text, /*add_special_tokens=*/true)) {
      check(token >= 0 && token < tokenizer->vocab_size(), "each token is in the vocabulary");
      tokens.push_back(token);
    }
    for (const bool skips : {false, true}) check(is_utf8(tokenizer->decode(tokens, skips)), "text is UTF-8");
  });
}

// A template sets its own data, so that the data is mutated too. It is left few steps, to keep a run short.
bool render_template(std::string_view source) {
  constexpr std::uint64_t kSteps = 20'000;
  try {
    return reads([&] {
      const std::string text = jinja::render(jinja::parse(source), [] {
                                 jinja::spend_steps(jinja::kMaxSteps - kSteps);
                                 return jinja::Entries();
                               }).str();
      check(is_utf8(text), "a rendering is UTF-8");
      check(text.size() <= kSteps * jinja::kBytesPerStep, "text costs steps");
    });
  } catch (const jinja::Raised&) {
    return true;
  }
}

const Target kTokenizer("tokenizer", use_tokenizer, Syntax::kJson);
const Target kJinja("jinja", render_template, Syntax::kJinja);

}  // namespace
}  // namespace quire::fuzz
