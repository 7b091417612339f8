// Files, errors and limits. What is right for good input is checked against transformers, in Python.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"
#include "text/chat_template.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/template.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace quire {
namespace {

using Tokens = std::vector<Token>;

constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 4, "content": "<s>", "special": true}],
  "normalizer": null, "pre_tokenizer": null, "post_processor": null, "decoder": {"type": "ByteLevel"},
  "model": {"merges": ["a b", ["a", "a"]], "vocab": {"a": 0, "b": 1, "ab": 2, "aa": 3}, "type": "BPE"}})";

std::unique_ptr<Tokenizer> load_with(std::string_view from, std::string_view to) {
  const TempFolder folder;
  folder.write("tokenizer.json", replace_all(kTokenizer, from, to));
  return load_tokenizer(folder.path());
}

TEST(TokenizerJson, ReadsBothSpellingsOfMergesWithAByteOrderMarkAndCarriageReturns) {
  const TempFolder folder;
  folder.write("tokenizer.json", "\uFEFF" + replace_all(kTokenizer, "\n", "\r\n"));
  const auto tokenizer = load_tokenizer(folder.path());
  EXPECT_EQ(tokenizer->encode("aaab<s>", true), (Tokens{3, 2, 4}));
  EXPECT_EQ(tokenizer->decode(Tokens{3, 4, 5, -1, 1}, true), "aab");
  EXPECT_EQ(tokenizer->name_of(5), "");
  EXPECT_THAT([&] { tokenizer->encode("ab\xC3", true); }, fails_with("not valid UTF-8 at byte 2"));
}

TEST(TokenizerJson, NamesTheFileAndWhatIsWrong) {
  const struct {
    const char *from, *to, *message;
  } cases[] = {
      {"BPE", "WordLevel", R"(the model "WordLevel" is not supported (supported: BPE, Unigram)"},
      {"BPE", "Unigram", "must be a list of [token, score]"},
      {R"("BPE")", R"("WordPiece", "unk_token": "?")", R"(unk_token needs the token "?")"},
      {R"({"a": 0, "b": 1, "ab": 2, "aa": 3}, "type": "BPE")", R"([["a", 0]], "unk_id": 1)",
       "unk_id must be"},
      {R"({"a": 0, "b": 1, "ab": 2, "aa": 3})", R"([["a"]])", "an entry of vocab must be"},
      {R"({"a": 0, "b": 1, "ab": 2, "aa": 3})", R"([[0, "a"]])", "an entry of vocab must be"},
      {R"("normalizer": null)",
       R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAA=="})", "charsmap is damaged"},
      {R"("post_processor": null)", R"("post_processor": {"type": "BertProcessing", "cls": [], "sep": []})",
       R"(must be ["token", id])"},
      {R"("type": "BPE")", R"("dropout": 0.1)", "BPE with dropout"},
      {R"("normalizer": null)", R"("normalizer": {"type": "A\nB"})",
       R"("A\nB" is not supported (supported: NFC)"},
      {R"("pre_tokenizer": null)", R"("pre_tokenizer": {"type": "X"})", R"(pre_tokenizer "X" is not)"},
      {R"("pre_tokenizer": null)", R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated"})",
       "pattern must be"},
      {R"("normalizer": null)", R"("normalizer": 1)", "normalizer is 1, but must be an object"},
      {R"("normalizer": null)", R"("normalizer": {"type": "Sequence"})", "normalizer.normalizers is missing"},
      {R"("type": "BPE")", R"("type": "BPE", "unk_token": 0)", "model.unk_token is 0, but must be a string"},
      {R"("pre_tokenizer": null)", R"("pre_tokenizer": {"type": "ByteLevel", "use_regex": 1})",
       "use_regex is 1, but must be true or false"},
      {R"("pre_tokenizer": null)", R"("pre_tokenizer": {"type": "Metaspace", "replacement": "  "})",
       "one character"},
      {R"("pre_tokenizer": null)",
       R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "ByteLevel"}]})",
       "more than one ByteLevel"},
      {R"("normalizer": null)",
       R"("normalizer": {"type": "Replace", "pattern": {"Regex": "\\C"}, "content": ""})", "compile"},
      {R"("normalizer": null)", R"("normalizer": {"type": "Replace", "pattern": {"Regex": "("}})", "compile"},
      {R"("post_processor": null)", R"("post_processor": {"type": "X"})", R"(post_processor "X" is not)"},
      {"ByteLevel", "CTC", R"(decoder "CTC" is not)"},
      {"a b", "b a", R"(a merge needs the token "ba")"},
      {"a b", "ab", "a merge must be"},
      {R"(["a", "a"])", R"(["a"])", "a merge must be"},
      {": 3", ": 2", "have the same id"},
      {": 3", ": 4000000000", "below 4194304"},
      {": 4", ": -4", "from 0 to 4194303"},
      {"}}", "", "cut short"},
      {"model", "other", R"(no "model")"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { load_with(bad.from, bad.to); }, fails_with("tokenizer.json: ", bad.message));
  }
}

std::string times(std::string_view text, int count) {
  return replace_all(std::string(count, '.'), ".", text);
}

TEST(TokenizerJson, RefusesStepsThatWouldFillTheMemoryOrNeverEnd) {
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  const auto sequence = [&](const std::string& key, int steps) {
    return R"({"type": "Sequence", ")" + key + R"(": [)" + times(doubling + ',', steps - 1) + doubling + "]}";
  };
  const auto load_step = [](const std::string& key, const std::string& step) {
    return load_with(key + R"(": null)", key + R"(": )" + step);
  };
  EXPECT_EQ(load_step("normalizer", sequence("normalizers", 5))->encode(times("a", 99), false),
            Tokens(99 * 16, 3));
  EXPECT_THAT([&] { load_step("normalizer", sequence("normalizers", 60))->encode("a", false); },
              fails_with("limit of 32 times"));
  EXPECT_THAT([&] { load_with(R"({"type": "ByteLevel"})", sequence("decoders", 60)); },
              fails_with("tokenizer.json: ", "limit of 32 times"));

  const std::string split = R"({"type": "Split", "pattern": {"Regex": "(a|aa)+$"}, "behavior": "Isolated"})";
  EXPECT_THAT([&] { load_step("pre_tokenizer", split)->encode(times("a", 36) + 'b', false); },
              fails_with("cannot split this text"));

  const auto load_frame = [&](const std::string& ids) {
    load_step("post_processor", R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}},
      {"Sequence": {}}], "special_tokens": {"s": {"ids": [)" +
                                    ids + "]}}}");
  };
  EXPECT_THAT([&] { load_frame(times("4,", 256) + '4'); }, fails_with("limit of 256 tokens"));
  for (const char* id : {"1e300", "4294967300"})
    EXPECT_THAT([&] { load_frame(id); }, fails_with("from 0 to 4194303"));
}

TEST(TokenizerJson, SplitsAWordThatOutgrowsThePatternsUsualStack) {
  const auto tokenizer = load_with(
      R"("pre_tokenizer": null)",
      R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(?:ab|b)+"}, "behavior": "Isolated"})");
  const int pairs = 500'000;
  EXPECT_EQ(tokenizer->encode(replace_all(std::string(pairs, '.'), ".", "ab"), false), Tokens(pairs, 2));
}

TEST(TokenizerJson, DoesNotAddAgainWhatTheTextStartsWith) {
  const auto tokenizer = load_with(R"("post_processor": null)", R"("post_processor": {
    "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "two"}}, {"Sequence": {}}],
    "special_tokens": {"two": {"ids": [4, 1]}}})");
  EXPECT_EQ(tokenizer->encode("a", true), (Tokens{4, 1, 0}));
  EXPECT_EQ(tokenizer->encode("<s>ba", true), (Tokens{4, 1, 0}));
  EXPECT_EQ(tokenizer->encode("<s>", true), (Tokens{4, 1, 4}));
}

// With one file in place of the usual one.
void write_vocab_files(const TempFolder& folder, const char* name, const std::string& bytes) {
  folder.write("config.json", R"({"model_type": "gpt2"})");
  folder.write("vocab.json", R"({"a": 0, "b": 1, "ab": 2, "#": 3, "##": 4})");
  folder.write("merges.txt", "#version: 0.2\na b\n# #\n");
  folder.write(name, bytes);
}

TEST(VocabFiles, ReadsMergesHoweverTheyWereSaved) {
  for (const char* merges :
       {"a b\n# #", "\uFEFFa b\r\n# #\r\n", "\uFEFF#version: 0.2\r\n\r\na b \r\n# #\r\n\r\n"}) {
    const TempFolder folder;
    write_vocab_files(folder, "merges.txt", merges);
    EXPECT_EQ(load_tokenizer(folder.path())->encode("ab##", true), (Tokens{2, 4})) << merges;
  }
}

TEST(VocabFiles, NamesWhatIsWrong) {
  const struct {
    const char *name, *bytes, *message;
  } cases[] = {
      {"merges.txt", "a b\n\nab", R"(merges.txt: line 3 is "ab", but must be two tokens)"},
      {"merges.txt", "a b a", "merges.txt: line 1"},
      {"merges.txt", " a", "merges.txt: line 1"},
      {"merges.txt", "a \xFF", "merges.txt: it is not valid UTF-8"},
      {"merges.txt", "b a", R"(a merge needs the token "ba")"},
      {"vocab.json", R"([{"a": 0}])", "vocab.json: it must be an object"},
      {"vocab.json", R"({"en": {"a": 0}})", R"(vocab.json: the id of the token "en" must be)"},
      {"vocab.json", R"({"a": 0)", "vocab.json: not valid JSON"},
      {"tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})", "not known (supported: GPT2"},
      {"config.json", R"({"model_type": "phi3", "tokenizer_class": "GPT2Tokenizer"})", "not known"},
  };
  for (const auto& bad : cases) {
    const TempFolder folder;
    write_vocab_files(folder, bad.name, bad.bytes);
    EXPECT_THAT([&] { load_tokenizer(folder.path()); }, fails_with(bad.message));
  }
}

TEST(VocabFiles, TheMergesAreNeededAndPartOfTheIdentity) {
  const TempFolder folder;
  write_vocab_files(folder, "merges.txt", "a b");
  const std::string before = tokenizer_identity(folder.path());
  folder.write("merges.txt", "# #");
  EXPECT_NE(tokenizer_identity(folder.path()), before);
  std::filesystem::remove(folder.path() / "merges.txt");
  EXPECT_THAT([&] { load_tokenizer(folder.path()); }, fails_with("merges.txt: No such file"));
}

TEST(LoadTokenizer, NamesTheOtherFilesToo) {
  const TempFolder folder;
  const auto load = [&] { load_tokenizer(folder.path()); };
  EXPECT_FALSE(has_tokenizer(folder.path()));
  EXPECT_THAT(load, fails_with("no tokenizer.json, tokenizer.model, vocab.json or vocab.txt"));
  folder.write("tekken.json", "{}");
  EXPECT_THAT(load, fails_with("tekken.json is not supported", "--tokenizer"));
  for (const char* bytes : {"", "not a model"}) {
    folder.write("tokenizer.model", bytes);
    EXPECT_THAT(load, fails_with("tokenizer.model: not a SentencePiece model"));
  }
  folder.write("tokenizer.model", "IQ== 0\nIg== 1\n");
  EXPECT_THAT(load, fails_with("tokenizer.model: tiktoken's format is not supported (supported: "));
  folder.write("tokenizer_config.json", R"({"add_bos_token": 1})");
  EXPECT_THAT(load, fails_with("tokenizer_config.json: add_bos_token is 1, but must be true or false"));
}

TEST(ByteTokenizer, RefusesAByteBeyondASmallVocabulary) {
  EXPECT_EQ(byte_tokenizer(128)->encode("a", true), Tokens{'a'});
  EXPECT_THAT([] { byte_tokenizer(128)->encode("é", true); }, fails_with("195", "128"));
}

std::string render(const std::string& source, ChatOptions options = {}, const Json& content = "Hi") {
  const TempFolder folder;
  const Json messages = Json::array({{{"role", "user"}, {"content", content}}});
  return ChatTemplate::load(folder.path(), folder.write("my.jinja", source))
      ->render(messages, {}, options)
      .str();
}

TEST(ChatTemplate, PrefersTheGivenFileThenTheCheckpointsFileThenItsConfigThenItsProcessors) {
  const TempFolder folder;
  const auto text = [&](const std::optional<std::filesystem::path>& file) {
    return ChatTemplate::load(folder.path(), file)->render(Json::array(), Json::object(), {}).str();
  };
  EXPECT_FALSE(ChatTemplate::load(folder.path(), {}));
  folder.write("chat_template.json", R"({"chat_template": "{% if %}"})");
  EXPECT_THAT([&] { text({}); }, fails_with("chat_template.json: chat_template: line 1"));
  folder.write("chat_template.json", R"({"chat_template": "legacy"})");
  folder.write("processor_config.json", R"({"image_seq_length": 256})");
  folder.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(text({}), "legacy");
  folder.write("processor_config.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(text({}), "processor");
  folder.write("tokenizer_config.json", R"({"chat_template": "config", "eos_token": "</s>"})");
  EXPECT_EQ(text({}), "config");
  folder.write("chat_template.jinja", "own");
  EXPECT_EQ(text({}), "own");
  EXPECT_EQ(text(folder.write("given", "\uFEFF{% if 1 %}\r\na\r\n{{ eos_token }}{% endif %}\r\n")),
            "a\n</s>");
  EXPECT_THAT([&] { text(folder.path() / "absent"); }, fails_with("absent: No such file"));
}

TEST(ChatTemplate, PassesOnTheMessageOfRaiseException) {
  EXPECT_THAT([] { render("{{ raise_exception('No ' + messages[0].role) }}"); },
              testing::ThrowsMessage<std::runtime_error>(testing::StrEq("No user")));
}

TEST(ChatTemplate, RefusesWhatIsNotSupportedAndWhatPassesALimit) {
  const std::string grow = "{% set ns = namespace(x='a') %}{% for i in range(999) %}{% set ns.x = ";
  const std::pair<std::string, const char*> cases[] = {
      {"{% include 'x' %}", R"(my.jinja: line 2: the tag "include")"},
      {"{% if 1 %}", R"(expected "endif")"},
      {"{% break %}", "only directly in a loop"},
      {"{% macro f() %}{{ varargs }}{% endmacro %}", "not supported"},
      {"{{ 'a' | wordwrap }}", R"(the filter "wordwrap" is not supported)"},
      {"{{ '{:>5}'.format(1) }}", "not supported"},
      {"{{ range(3) }}", "not supported"},
      {"{{ " + times("(", 9999) + " }}", "256 levels"},
      {"{{ 1" + times("+1", 9999) + " }}", "256 levels"},
      {"{{ " + times("not ", 9999) + "1 }}", "256 levels"},
      {times("{% if 1 %}", 9999), "256 levels"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1024 levels"},
      {grow + "[ns.x] %}{% endfor %}", "256 levels"},
      {grow + "{1: ns.x}.get %}{% endfor %}", "256 levels"},
      {grow + "ns.x + ns.x %}{% endfor %}", "64 MiB"},
      {"{% set x = 'a' * 99999 %}{% for i in range(999) %}{{ x }}{% endfor %}", "64 MiB"},
      {"{% set x = 'a' * 99999 %}{% for i in range(99999) if 'b' in x %}{% endfor %}", "50000000 steps"},
      {"{{ 9 ** 999 }}", "2^100"},
      {"{{ 'a' | map(" + times("'map', ", 99999) + ") }}", "arguments than the limit of 256"},
      {"{% macro f(" + times("a, ", 257) + ") %}", "parameters than the limit of 256"},
      {"{{ " + times("a", 257) + " }}", "256 bytes"},
      {grow + "ns.x | list * 9 %}{% endfor %}", "1048576 items"},
      {R"({{ strftime_now('é\0') }})", "null character"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { render("\n" + bad.first); }, fails_with("line 2: ", bad.second));
  }
  EXPECT_THAT([] { render("\xFF"); }, fails_with("my.jinja", "UTF-8"));
  EXPECT_THAT([] { render("", {}, "\xFF"); }, fails_with("UTF-8"));
  EXPECT_THAT([&] { render(times("ab", 1 << 20)); }, fails_with("my.jinja", "1 MiB"));
}

// Leaves the rendering only so much, with a text of 100,000 spaces as x.
std::string render_within(std::uint64_t steps, std::int64_t bytes, const std::string& source) {
  return jinja::render(jinja::parse(source),
                       [&] {
                         jinja::Entries variables = {
                             {jinja::Value::literal("x"), jinja::Value::literal(std::string(100'000, ' '))}};
                         jinja::steps_taken = jinja::kMaxSteps - steps;
                         jinja::bytes_held = jinja::kMaxHeldBytes - bytes;
                         return variables;
                       })
      .str();
}

TEST(ChatTemplate, CountsStepsForEachKindOfSlowWork) {
  const auto thrice = [](const std::string& value) {
    return render_within(20'000, 1 << 20, "{% for i in 'abc' %}{% set y = " + value + " %}{% endfor %}ok");
  };
  EXPECT_EQ(thrice("x + ''"), "ok");
  for (const char* value :
       {"x.split()", "x | trim", "x | int", "strftime_now(x)", "([''] * 3) | map('indent', x)",
        "([1] * 3) | map('tojson', separators=(x, x))"}) {
    EXPECT_THAT([&] { thrice(value); }, fails_with("50000000 steps")) << value;
  }
}

TEST(ChatTemplate, CountsTheMemoryOfValuesWhileTheyAreAlive) {
  const auto keeping = [](const std::string& statement) {
    return render_within(10'000'000, 1 << 20,
                         "{% set ns = namespace(x=1) %}{% macro f() %}{{ x }}{{ f() }}{% endmacro %}"
                         "{% for i in range(200) %}" +
                             statement + "{% endfor %}ok");
  };
  EXPECT_EQ(keeping("{% set ns.x = x + 'a' %}"), "ok");
  for (const char* statement :
       {"{% set ns.x = [ns.x, x + 'a'] %}", "{% set ns.x = [ns.x] * 999 %}", "{{ f() }}",
        "{% for j in range(999) if not namespace() %}{% endfor %}", "{{ x.split(' ') }}"}) {
    EXPECT_THAT([&] { keeping(statement); }, fails_with("256 MiB")) << statement;
  }
}

TEST(ChatTemplate, ContinuesOnlyAMessageThatIsWritten) {
  const std::string source = "{{ messages[0].content }}<end>";
  const ChatOptions unfinished{.add_generation_prompt = false, .continue_final_message = true};
  EXPECT_EQ(render(source, unfinished), "Hi");
  EXPECT_THAT([&] { render("Hi", unfinished); }, fails_with("drops or changes"));
  EXPECT_THAT([&] { render(source, unfinished, nullptr); }, fails_with("with content"));
  EXPECT_THAT([&] { render(source, {.continue_final_message = true}); }, fails_with("cannot both"));
}

}  // namespace
}  // namespace quire
