#include "cli/options.h"

#include <fmt/ranges.h>

#include <map>

#include "base/files.h"
#include "cli/settings.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::cli {
namespace {

const std::filesystem::path kRoot = QUIRE_SOURCE_DIR;

Options read_config(const std::string& text) { return read_options(TempFolder().write("quire.json", text)); }

std::string table_row(const Option& option) {
  std::string usage = option.letter ? fmt::format("-{}, {}", option.letter, option.flag()) : option.flag();
  if (!option.is_switch()) usage += ' ';
  for (const char c : option.binding.value_name) usage += c == '|' ? "\\|" : std::string(1, c);
  std::vector<std::string> commands;
  for (const CommandInfo& info : kCommands) {
    if (std::ranges::count(option.commands, info.command)) commands.emplace_back(info.name);
  }
  if (commands.size() == kCommands.size()) commands = {"all"};
  constexpr std::array kScopes = {"process", "shared", "model"};
  return fmt::format("| `{}` | {} | {} | {} |\n", usage, fmt::join(commands, ", "),
                     kScopes[static_cast<int>(option.scope)], option.description());
}

TEST(Options, TheTableInTheDocsIsCurrent) {
  Options defaults;
  std::string table = "| Option | Commands | Scope | Meaning |\n| --- | --- | --- | --- |\n";
  for (const Option& option : bind_options(defaults)) {
    if (!option.help.empty()) table += table_row(option);
  }
  EXPECT_TRUE(read_file(kRoot / "docs/cli.md").ends_with(table)) << "docs/cli.md must end with:\n" << table;
}

TEST(Options, AConfigSetsEachKindOfValue) {
  const Options options = read_config(R"({"model": "m", "port": 81, "gpu_memory_utilization": 0.5, "seed": -3,
      "enable_prefix_caching": false, "chat_template": "t.jinja", "threads": null})");
  EXPECT_EQ(options.model.engine.model, "m");
  EXPECT_EQ(options.server.port, 81);
  EXPECT_EQ(options.model.engine.gpu_memory_utilization, 0.5);
  EXPECT_EQ(options.seed, -3);
  EXPECT_FALSE(options.model.engine.enable_prefix_caching);
  EXPECT_EQ(options.model.chat_template, "t.jinja");
  EXPECT_EQ(options.model.engine.threads, std::nullopt);
}

TEST(Options, ChoicesNameTheRightEnumerators) {
  EXPECT_EQ(read_config(R"({"device": "cpu"})").model.engine.device, Device::kCpu);
  EXPECT_EQ(read_config(R"({"device": "cuda"})").model.engine.device, Device::kCuda);
  EXPECT_EQ(read_config(R"({"dtype": "float32"})").model.engine.dtype, DType::kFloat32);
  EXPECT_EQ(read_config(R"({"dtype": "bfloat16"})").model.engine.dtype, DType::kBFloat16);
  EXPECT_EQ(read_config(R"({"dtype": "float16"})").model.engine.dtype, DType::kFloat16);
  EXPECT_EQ(read_config(R"({"load_format": "dummy"})").model.engine.load_format, LoadFormat::kDummy);
  EXPECT_EQ(read_config(R"({"matmul_backend": "quire"})").model.engine.matmul_backend, MatmulBackend::kQuire);
  EXPECT_EQ(read_config(R"({"matmul_backend": "cublaslt"})").model.engine.matmul_backend,
            MatmulBackend::kCublasLt);
  EXPECT_EQ(read_config(R"({"attention_backend": "mma"})").model.engine.attention_backend,
            AttentionBackend::kMma);
  EXPECT_EQ(read_config(R"({"attention_backend": "wgmma"})").model.engine.attention_backend,
            AttentionBackend::kWgmma);
  EXPECT_EQ(read_config(R"({"input_format": "jsonl"})").batch.input_format, batch::InputFormat::kJsonl);
  EXPECT_EQ(read_config(R"({"input_format": "text"})").batch.input_format, batch::InputFormat::kText);
}

TEST(Options, SizesTakeSuffixes) {
  const std::map<std::string, std::int64_t> sizes = {{"4096", 4096},
                                                     {R"("2G")", std::int64_t{2} << 30},
                                                     {R"("2g")", 2'000'000'000},
                                                     {R"("1.5K")", 1536},
                                                     {R"("512M")", 512 << 20}};
  for (const auto& [text, bytes] : sizes) {
    EXPECT_EQ(read_config(R"({"kv_cache_memory_bytes": )" + text + "}").model.engine.kv_cache_memory_bytes,
              bytes);
  }
}

TEST(Options, AListIsOneStringOrAnArray) {
  EXPECT_EQ(read_config(R"({"served_model_name": "a b"})").model.served_model_names, Words{"a b"});
  EXPECT_EQ(read_config(R"({"served_model_name": ["a", "b"]})").model.served_model_names, (Words{"a", "b"}));
  EXPECT_EQ(read_config(R"({"api_key": 1234})").server.api_keys, Words{"1234"});
  EXPECT_EQ(read_config(R"({"allowed_methods": ["POST"]})").server.cors.methods, Words{"POST"});
}

TEST(Options, AnAdapterIsANameAndAPlaceInEitherOfVllmsForms) {
  const Options options = read_config(R"({"lora_modules": ["a=x=1", "{\"name\": \"b\", \"path\": \"y\"}"]})");
  EXPECT_EQ(options.model.engine.lora_modules,
            (std::map<std::string, std::string>{{"a", "x=1"}, {"b", "y"}}));
}

TEST(Options, ABadConfigNamesTheFileTheKeyAndTheCause) {
  const std::map<std::string, std::string> causes = {
      {R"({"max_model_length": 1})", R"(unknown key "max_model_length"; the nearest is "max_model_len")"},
      {R"({"max-num-seqs": 1})", R"(the nearest is "max_num_seqs")"},
      {R"({"port": 65536})", R"(port is "65536", but must be a whole number from 0 to 65535)"},
      {R"({"threads": 1.5})", "threads"},
      {R"({"threads": 4294967297})", "threads"},
      {R"({"temperature": "nan"})", "temperature"},
      {R"({"device": "gpu"})", "one of auto, cpu, cuda"},
      {R"({"enable_prefix_caching": "no"})", "true or false"},
      {R"({"kv_cache_memory_bytes": "2X"})", "such as 512M"},
      {R"({"kv_cache_memory_bytes": "G"})", "such as 512M"},
      {R"({"kv_cache_memory_bytes": "1e30"})", "such as 512M"},
      {R"({"api_key": ""})", "at least one character"},
      {R"({"model": ["a"]})", "single value"},
      {R"({"api_key": []})", "one or more"},
      {R"({"served_model_name": ["a", ["b"]]})", "one or more"},
      {R"({"headless": true})", "headless is not supported"},
      {R"({"shard": "4/4"})", "K from 0 to N-1"},
      {R"({"shard": "-1/4"})", "K from 0 to N-1"},
      {R"({"shard": "0/0"})", "K from 0 to N-1"},
      {R"({"shard": 1})", "K/N"},
      {R"({"port": 1,})", "not valid JSON"},
  };
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { read_config(refusal.first); }, fails_with("quire.json: ", refusal.second));
  }
}

TEST(Options, AConfigSavedOnWindowsReadsTheSame) {
  EXPECT_EQ(read_config("\xEF\xBB\xBF\r\n{\r\n\r\n\"port\": 81\r\n}").server.port, 81);
}

TEST(Options, TheReadyConfigsNameTheirModels) {
  for (const char* size : {"7b", "13b", "70b"}) {
    EXPECT_EQ(read_options(kRoot / fmt::format("configs/llama-2-{}.json", size)).model.engine.model,
              fmt::format("meta-llama/Llama-2-{}-chat-hf", size));
  }
}

}  // namespace
}  // namespace quire::cli
