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

TextCodec make_bert_codec() {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "bert", "architectures": ["BertModel"], "vocab_size": 8,
    "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1,
    "max_position_embeddings": 16, "type_vocab_size": 2})");
  folder.write("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\nb\nq\n");
  folder.write("config_sentence_transformers.json", R"({"prompts": {"query": "q "}})");
  return TextCodec({.model = folder.path()});
}

TEST(TextCodec, MakesInputsOfTextsAndPairs) {
  const TextCodec codec = make_bert_codec();
  EXPECT_EQ(codec.encode_input("A b").tokens, (Tokens{1, 3, 4, 2}));
  EXPECT_EQ(codec.encode_input("a", {.prompt_name = "query"}).tokens, (Tokens{1, 5, 3, 2}));
  EXPECT_EQ(codec.encode_input("a", {.prompt = "b "}).tokens, (Tokens{1, 4, 3, 2}));
  EXPECT_EQ(codec.encode_input("a b", {.truncate_to = 3, .truncate_start = true}).tokens, (Tokens{1, 4, 2}));

  const PoolingInput pair = codec.encode_pair("q", "a a b", {.truncate_to = 6});
  EXPECT_EQ(pair.tokens, (Tokens{1, 5, 2, 3, 3, 2}));
  EXPECT_EQ(pair.token_types, (std::vector{0, 0, 0, 1, 1, 1}));
}

TEST(TextCodec, RefusesWhatCannotBeAnInput) {
  const TextCodec codec = make_bert_codec();
  EXPECT_THAT([&] { codec.encode_pair("a", "a\xC3"); }, refuses("text", "not valid UTF-8"));
  EXPECT_THAT([&] { codec.encode_input("a", {.prompt_name = "other"}); }, refuses("prompt_name", "other"));
  EXPECT_THAT([&] { codec.encode_input("a", {.prompt_name = "query", .prompt = ""}); },
              refuses("prompt_name", "not both"));
  for (const int most : {-1, 0, 2}) {
    EXPECT_THAT([&] { codec.encode_input("a", {.truncate_to = most}); }, refuses("truncate_to", "no room"));
  }
  EXPECT_THAT([] { make_codec().encode_input("a"); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("config.json")));
}

}  // namespace
}  // namespace quire
