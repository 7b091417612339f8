// What a newcomer types: llama.cpp's flags, and slips.
#include <ranges>

#include "base/files.h"
#include "cli/help.h"
#include "cli/llama_flags.h"
#include "tests/cli/parse.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::cli {
namespace {

TEST(LlamaLines, AServersFlagsAreTranslated) {
  const Options options =
      parse("serve -hf a/b:Q8_0 -c 8192 -t 4 -ngl 99 -fa on --jinja -np 2 --alias x --port 8080 -b 512");
  const EngineOptions& engine = options.model.engine;
  EXPECT_EQ(
      std::tuple(engine.model, engine.max_model_len, engine.threads, engine.max_num_seqs, engine.device),
      std::tuple("a/b:Q8_0", 8192, 4, 2, Device::kAuto));
  EXPECT_EQ(options.model.served_model_names, Words{"x"});
  EXPECT_EQ(options.notes.size(), 4);
}

TEST(LlamaLines, AServersSamplingFlagsSetTheModelsDefaults) {
  const Options options =
      parse("serve -fa 1 m --temp .6 --top-p=0.9 --top_k -1 --min-p 0 --repeat-penalty 1.5");
  EXPECT_EQ(options.model.engine.model, "m");
  EXPECT_EQ(options.model.generation_overrides,
            R"({"min_p":0,"repetition_penalty":1.5,"temperature":0.6,"top_k":-1,"top_p":0.9})");
}

TEST(LlamaLines, APromptsFlagsAreTranslated) {
  const Options options = parse(
      "generate -fa -m m.gguf -p -t -sys s -n 9 -s -3 --temp=0.5 --repeat_penalty 1.5 --top-k 4 -ngl 0");
  EXPECT_EQ(std::tuple(options.model.engine.model, options.prompt, options.system_prompt, options.max_tokens,
                       options.seed, options.model.engine.device),
            std::tuple("m.gguf", "-t", "s", 9, -3, Device::kCpu));
  EXPECT_EQ(options.sampling.dump(), R"({"temperature":0.5,"top_k":4,"repetition_penalty":1.5})");
}

TEST(LlamaLines, ItsValuesForAutomaticLeaveTheDefaults) {
  const Options options = parse("chat -c 0 -t -1 -n -1 -fa m");
  EXPECT_FALSE(options.model.engine.max_model_len || options.model.engine.threads || options.max_tokens);
  EXPECT_EQ(options.model.engine.model, "m");
}

TEST(LlamaFlags, NoneIsHiddenByAnOptionAndTheTableInTheDocsIsCurrent) {
  Options defaults;
  const std::vector<Option> options = bind_options(defaults);
  std::string table = "| llama.cpp's flags | In Quire |\n| --- | --- |\n";
  for (const LlamaFlag& flag : llama_flags()) {
    Words names;
    for (const auto name : std::views::split(flag.names, ' ')) names.emplace_back(name.begin(), name.end());
    std::string meaning =
        fmt::format("{}: {}", flag.kind == LlamaFlag::Kind::kIdle ? "No effect" : "Refused", flag.meaning);
    for (const Option& option : options) {
      if (option.key == flag.meaning) meaning = fmt::format("`{}`", option.flag());
      EXPECT_EQ(find_llama_flag(option.flag()), nullptr) << option.flag();
      for (const std::string& alias : option.aliases) EXPECT_EQ(find_llama_flag(alias), nullptr) << alias;
    }
    EXPECT_EQ(meaning.starts_with('`'), flag.kind == LlamaFlag::Kind::kRenamed) << flag.names;
    table += fmt::format("| `{}` | {} |\n", fmt::join(names, "` `"), meaning);
  }
  EXPECT_NE(read_file(QUIRE_SOURCE_DIR "/docs/cli.md").find(table), std::string::npos)
      << "docs/cli.md must have:\n"
      << table;
}

TEST(Suggestions, ASlipGetsTheNearestOrTheReason) {
  const std::map<std::string, std::string> answers = {
      {"sevre", "did you mean quire serve?"},
      {"run m", "did you mean quire chat?"},
      {"download", "the commands are serve, generate"},
      {"-hf a/b", "name a command first"},
      {"serve --prot 1", "did you mean --port?"},
      {"serve -port 1", "did you mean --port?"},
      {"serve --max_model_length=1", "no option --max_model_length; did you mean --max-model-len?"},
      {"serve --gpu-memory 1", "did you mean --gpu-memory-utilization?"},
      {"serve --no-prefix-caching", "did you mean --no-enable-prefix-caching?"},
      {"chat --system s", "did you mean --system-prompt?"},
      {"serve --zzzzzzzz", "see quire serve --help"},
      {"serve -hff x", "OWNER/MODEL/FILE.gguf"},
      {"serve -hx", "no option -hx"},
      {"serve -hf", "-hf needs a value"},
      {"serve m -m n", "not both"},
      {"bench --port 1", "--port is an option of serve, and not of bench"},
      {"serve -sys s", "-sys is an option of generate, chat, batch"},
      {"serve --temp", "--temp needs a value"},
      {"serve --hf-overrides.a 1 --hf-overrides {", "a JSON object"},
      {"chat --url u --dtype half", "--dtype is up to the server"},
      {"chat --api-key k", "the server that --url names"},
      {"batch --top-p 2", "from 0 to 1"},
      {"batch --system-prompt caf\xE9", "valid UTF-8"}};
  for (const auto& answer : answers) {
    EXPECT_THAT([&] { parse(answer.first); }, fails_with(answer.second)) << answer.first;
  }
}

TEST(Help, HasEachOptionOfItsCommandOnceWithinItsWidth) {
  Options defaults;
  const std::vector<Option> options = bind_options(defaults);
  for (const CommandInfo& command : kCommands) {
    const std::string text = command_help(command, options);
    std::map<std::string, int> entries;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      EXPECT_LE(line.size(), 110) << line;
      if (!line.starts_with("  -")) continue;
      const std::size_t start = line.find("--");
      ++entries[line.substr(start, line.find_first_of(" ,", start) - start)];
    }
    for (const Option& option : options) {
      EXPECT_EQ(entries[option.flag()], !option.help.empty() && option.belongs_to(command.command))
          << command.name << option.flag();
    }
  }
}

TEST(SamplingFlags, StopsAddUpAndOnlyTheFlagOfASystemPromptImpliesChat) {
  const TempFolder folder;
  const std::string config =
      " --config " + folder.write("c.json", R"({"stop": ["a", "b"], "system_prompt": "s"})").string();
  EXPECT_EQ(parse("batch --stop c --stop d" + config).sampling.dump(), R"({"stop":["a","b","c","d"]})");
  EXPECT_FALSE(parse("batch" + config).chat);
  EXPECT_TRUE(parse("batch --system-prompt s").chat);
  EXPECT_FALSE(parse("batch --system-prompt s --no-chat").chat);
}

}  // namespace
}  // namespace quire::cli
