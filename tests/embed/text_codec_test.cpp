// These link the shared library, so they also show that its exceptions can be caught by type.

#include <gmock/gmock.h>

#include "quire/engine.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;
using Tokens = std::vector<Token>;

// "Ã" and "©" are how a byte-level vocabulary spells the two bytes of "é".
constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 4, "content": "<s>", "special": true}, {"id": 5, "content": "</s>", "special": true}],
  "post_processor": {"type": "TemplateProcessing",
                     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                     "special_tokens": {"<s>": {"ids": [4]}}},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1, "Ã": 2, "©": 3}}})";

constexpr std::string_view kTemplate =
    "{% for m in messages %}{% if m.role != 'user' %}{{ raise_exception('users only') }}{% endif %}"
    "{{ m.content + eos_token }}{% endfor %}{% if add_generation_prompt %}b{% endif %}";

// The folder has no weights, and is gone once the codec is made.
TextCodec make_codec(std::optional<std::string_view> chat_template = kTemplate) {
  const TempFolder folder;
  folder.write("config.json", "{}");
  folder.write("tokenizer.json", kTokenizer);
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  if (chat_template) folder.write("chat_template.jinja", *chat_template);
  return TextCodec({.model = folder.path()});
}

auto refuses(const std::string& field, const std::string& cause) {
  return Throws<InvalidRequest>(
      AllOf(Property(&InvalidRequest::field, field), Property(&InvalidRequest::what, HasSubstr(cause))));
}

TEST(TextCodec, ReadsTheTokenizerInAGgufFile) {
  const TextCodec codec({.model = QUIRE_SOURCE_DIR "/tests/fuzz/seeds/gguf/llama"});
  EXPECT_EQ(codec.encode("ab b"), (Tokens{1, 7, 3, 5}));  // <s>, "▁ab", "▁" and "b".
  EXPECT_EQ(codec.end_token(), 2);
}

TEST(TextCodec, AddsTheBeginTokenToATextButNotToAChat) {
  const TextCodec codec = make_codec();
  EXPECT_EQ(codec.encode("ab"), (Tokens{4, 0, 1}));
  EXPECT_EQ(codec.encode_chat({{"user", "aa"}, {"user", "a"}}), (Tokens{0, 0, 5, 0, 5, 1}));
  EXPECT_EQ(codec.end_token(), 5);
}

TEST(TextCodec, DecodersKeepTheirOwnHalfCharactersAndOutliveTheCodec) {
  const auto first = make_codec().decoder();
  EXPECT_EQ(first(2), "");
  EXPECT_EQ(first(3), "é");

  const TextCodec codec = make_codec();
  const auto second = codec.decoder();
  EXPECT_EQ(second(2), "");
  EXPECT_EQ(codec.decoder()(0), "a");
  EXPECT_EQ(second(3), "é");
}

TEST(TextCodec, SpecialTokensAndPaddingHaveNoText) {
  const auto decode = make_codec().decoder();
  for (const Token token : {4, 5, 6, -1}) EXPECT_EQ(decode(token), "") << token;
}

TEST(TextCodec, RefusesWhatCannotBeAPrompt) {
  const TextCodec codec = make_codec();
  EXPECT_THAT([&] { codec.encode("a\xC3"); }, refuses("text", "not valid UTF-8"));
  EXPECT_THAT([&] { codec.encode_chat({{"user", "a\xC3"}}); }, refuses("messages", "not valid UTF-8"));
  EXPECT_THAT([&] { codec.encode_chat({}); }, refuses("messages", "at least one"));
  EXPECT_THAT([&] { codec.encode_chat({{"system", "a"}}); }, refuses("messages", "users only"));
  EXPECT_THAT([] { make_codec(std::nullopt).encode_chat({{"user", "a"}}); },
              refuses("messages", "no chat template"));
}

}  // namespace
}  // namespace quire
