#include "cli/settings.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::cli {
namespace {

Options read_yaml(const std::string& text) { return read_options(TempFolder().write("vllm.YAML", text)); }

TEST(YamlConfig, TakesVllmsKeysAndValues) {
  const Options options = read_yaml(R"(# A comment
model: meta-llama/Llama-3.1-8B-Instruct
host: "0.0.0.0"
port: 6379
uvicorn-log-level: "info"
max_model_len: 32k
tensor-parallel-size: 2
enforce-eager: yes
no-enable-prefix-caching: true
async-scheduling: False
served-model-name: [no, 007]
api-key: 1e3
allowed-origins: []
revision:
default-chat-template-kwargs: '{"enable_thinking": false}'
lora-modules:
  - a=x
  - {name: b, path: y}
hf-overrides:
  rope_parameters: {factor: 4.0, rope_theta: 1000000, truncate: off, name: "1", other: ~, list: [1, a]}
)");
  const EngineOptions& engine = options.model.engine;
  EXPECT_EQ(std::tuple(engine.model, options.server.host, options.server.port, engine.max_model_len,
                       engine.tensor_parallel_size, engine.revision),
            std::tuple("meta-llama/Llama-3.1-8B-Instruct", "0.0.0.0", 6379, 32000, 2, "main"));
  EXPECT_EQ(std::tuple(engine.enforce_eager, engine.enable_prefix_caching, engine.async_scheduling),
            std::tuple(true, false, false));
  EXPECT_EQ(options.model.served_model_names, (Words{"no", "007"}));
  EXPECT_EQ(options.server.api_keys, Words{"1e3"});
  EXPECT_EQ(options.model.prompter.default_variables.dump(), R"({"enable_thinking":false})");
  EXPECT_EQ(engine.lora_modules, (std::map<std::string, std::string>{{"a", "x"}, {"b", "y"}}));
  EXPECT_EQ(engine.hf_overrides, R"({"rope_parameters":{"factor":4.0,"list":[1,"a"],"name":"1","other":null,)"
                                 R"("rope_theta":1000000,"truncate":false}})");
}

TEST(YamlConfig, HowItWasSavedChangesNothing) {
  for (const char* text :
       {"port: 81", "\uFEFF\r\nport: 81\r\n\r\n", "---\nport: 81\n---\n", R"({"port": 81})"})
    EXPECT_EQ(read_yaml(text).server.port, 81) << text;
  EXPECT_EQ(read_yaml("# Nothing yet\n").server.port, 8000);
}

TEST(YamlConfig, OnlyANumberMayGroupItsDigits) {
  const Options options =
      read_yaml("max-model-len: 32_768\napi-key: 1_2\nhf-overrides: {a: 1_000, b: '1_0'}");
  EXPECT_EQ(options.model.engine.max_model_len, 32768);
  EXPECT_EQ(options.server.api_keys, Words{"1_2"});
  EXPECT_EQ(options.model.engine.hf_overrides, R"({"a":1000,"b":"1_0"})");
}

TEST(YamlConfig, ListsModels) {
  const Options options = read_yaml("models:\n- a\n- model: b\n  max-model-len: 9\n");
  EXPECT_EQ(options.model.engine.model, "a");
  EXPECT_EQ(options.extra_models.at(0).engine.max_model_len, 9);
}

TEST(YamlConfig, ABadOneNamesTheFileAndTheCause) {
  std::string doubling = "hf-overrides:\n  a0: &a0 [1, 1]\n";
  for (int i = 1; i < 40; ++i) doubling += fmt::format("  a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  const std::map<std::string, std::string> causes = {
      {"max-model-length: 1", R"(the nearest is "max_model_len")"},
      {"port: 1\nhost: [a", "not valid YAML at line"},
      {"enforce-eager: maybe", "true or false"},
      {"max-model-len: 1\nmax_model_len: 2", "line 2 sets max_model_len a second time"},
      {"api-key:\nport: 1", "api-key has no value"},
      {"- port", "one YAML document"},
      {"port: 1\n---\nport: 2", "one YAML document"},
      {"hf-overrides: {<<: {a: 1}}", "merges with <<"},
      {"hf-overrides: &a {b: *a}", "nested deeper"},
      {"host: caf\xE9", "UTF-8"},
      {doubling, "limit of 16 MiB"}};
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { read_yaml(refusal.first); }, fails_with("vllm.YAML: ", refusal.second))
        << refusal.first;
  }
}

}  // namespace
}  // namespace quire::cli
