#include <fmt/ranges.h>

#include <set>

#include "base/files.h"
#include "cli/vllm_flags.h"
#include "tests/cli/parse.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire::cli {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

EngineOptions engine_of(const std::string& flags) { return parse("serve m " + flags).model.engine; }

// The model, and then the served names.
Words names_of(const std::string& flags) {
  const serving::ModelOptions model = parse("serve " + flags).model;
  Words names = model.served_model_names;
  names.insert(names.begin(), model.engine.model);
  return names;
}

TEST(VllmLines, QwenWithToolsAndReasoning) {
  const Options options = parse(
      "serve Qwen/Qwen3-8B --host 0.0.0.0 --port 8001 --trust-remote-code -tp 1 --disable-log-requests "
      "--cpu-offload-gb 4 --distributed-executor-backend mp --max-num-batched-tokens 32768 --max-model-len "
      "32k "
      "--no-enable-prefix-caching --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser "
      "qwen3");
  EXPECT_EQ(options.model.engine.model, "Qwen/Qwen3-8B");
  EXPECT_EQ(options.server.port, 8001);
  EXPECT_EQ(options.model.engine.max_model_len, 32000);
  EXPECT_FALSE(options.model.engine.enable_prefix_caching);
  EXPECT_EQ(options.model.prompter.tool_call_format, chat::ToolCallFormat::kHermes);
  EXPECT_EQ(options.model.prompter.reasoning, chat::ReasoningFormat::kThink);
  EXPECT_THAT(options.notes,
              ElementsAre(StartsWith("--trust-remote-code has no effect"),
                          StartsWith("--disable-log-requests"), StartsWith("--enable-auto-tool-choice"),
                          StartsWith("--cpu-offload-gb"), StartsWith("--distributed-executor-backend")));
}

TEST(VllmLines, MistralWithUnderscores) {
  const Options options = parse(
      "serve mistralai/Mistral-7B-Instruct-v0.3 --tokenizer_mode mistral --config_format mistral "
      "--load_format mistral --enable_auto_tool_choice --tool_call_parser=mistral");
  EXPECT_EQ(options.model.engine.load_format, LoadFormat::kAuto);
  EXPECT_EQ(options.model.prompter.tool_call_format, chat::ToolCallFormat::kMistral);
  EXPECT_THAT(options.notes, SizeIs(4));
}

TEST(VllmLines, LlamaFromAHelmChart) {
  const Options options = parse(
      "serve meta-llama/Llama-3.1-8B-Instruct --host 0.0.0.0 --port 8000 --enable-auto-tool-choice "
      "--tool-call-parser llama3_json --no-enable-chunked-prefill --enable-prefix-caching --max-model-len "
      "16384 "
      "--dtype half --tensor-parallel-size 1 --max-num-seqs 32 --gpu_memory_utilization 0.8 --max_loras 4 "
      "--runner generate --convert none --served-model-name llama gpt-4o");
  EXPECT_EQ(options.model.prompter.tool_call_format, chat::ToolCallFormat::kLlama3);
  EXPECT_EQ(options.model.engine.dtype, DType::kFloat16);
  EXPECT_EQ(options.model.engine.gpu_memory_utilization, 0.8);
  EXPECT_THAT(options.model.served_model_names, ElementsAre("llama", "gpt-4o"));
}

TEST(VllmLines, AContainersTuning) {
  const Options options = parse(
      R"(serve --model m --seed 0 -O3 -cc.mode=3 --compilation-config {"cudagraph_mode":"FULL"} -pp 1 -q None )"
      "--cudagraph-capture-sizes 1 2 4 --async-scheduling --attention-backend FLASH_ATTN --no-enable-lora "
      "--limit-mm-per-prompt.image 0 --uvicorn-log-level warning --download-dir /data --dtype float "
      "--disable-prefix-caching --reasoning-parser deepseek_r1");
  EXPECT_EQ(options.model.engine.model, "m");
  EXPECT_EQ(options.model.engine.dtype, DType::kFloat32);
  EXPECT_FALSE(options.model.engine.enable_prefix_caching);
  EXPECT_EQ(options.model.prompter.reasoning, chat::ReasoningFormat::kThink);
  EXPECT_EQ(options.download_dir, "/data");
  EXPECT_EQ(options.seed, 0);
}

TEST(CommandLine, TokenCountsTakeSuffixesAndAuto) {
  EXPECT_EQ(engine_of("--max-model-len 32K").max_model_len, 32768);
  EXPECT_EQ(engine_of("--max-model-len 32.3k").max_model_len, 32300);
  EXPECT_EQ(engine_of("--max-num-batched-tokens 2K").max_num_batched_tokens, 2048);
  const TempFolder folder;
  const std::string config = "--config " + folder.write("c.json", R"({"max_model_len": 5})").string();
  EXPECT_EQ(engine_of(config).max_model_len, 5);
  EXPECT_EQ(engine_of(config + " --max-model-len -1").max_model_len, std::nullopt);
  EXPECT_EQ(engine_of(config + " --max-model-len auto").max_model_len, std::nullopt);
}

TEST(CommandLine, ASpeculativeConfigSetsQuiresTwoOptions) {
  const auto speculation = [](const std::string& flags) {
    const EngineOptions engine = engine_of(flags);
    return fmt::format("{} {}", engine.num_speculative_tokens.value_or(0), engine.draft_model);
  };
  EXPECT_EQ(speculation(R"(-sc {"method":"ngram","num_speculative_tokens":5,"prompt_lookup_max":4})"), "5 ");
  EXPECT_EQ(speculation(R"(--speculative_config {"model":"[ngram]","num_speculative_tokens":2})"), "2 ");
  EXPECT_EQ(speculation(R"(--speculative-config={"model":"a_b","num_speculative_tokens":3})"), "3 a_b");
  EXPECT_EQ(speculation("--speculative-config.method draft_model --speculative_config.model=./a.b "
                        "--speculative-config.num_speculative_tokens 4"),
            "4 ./a.b");
  EXPECT_EQ(speculation("--spec-method draft_model --spec-model d --spec-tokens 6"), "6 d");
  const TempFolder folder;
  const auto file =
      folder.write("c.json", R"({"speculative_config": {"model": "d", "num_speculative_tokens": 2}})");
  EXPECT_EQ(speculation("--config " + file.string()), "2 d");
  EXPECT_EQ(speculation("--num-speculative-tokens 7 --config " + file.string()), "7 d");
}

TEST(CommandLine, OverridesMayBeNestedWithDots) {
  EXPECT_EQ(engine_of("--hf-overrides.a.b 1 --hf-overrides.a.c=x --hf_overrides.d_e [2]").hf_overrides,
            R"({"a":{"b":1,"c":"x"},"d_e":[2]})");
  EXPECT_EQ(engine_of(R"(--hf-overrides.a.b 1 --hf-overrides {"a":{"b":0,"c":2}})").hf_overrides,
            R"({"a":{"b":1,"c":2}})");
}

TEST(CommandLine, VllmsOverridesForQwen3RerankerSetTheTask) {
  const EngineOptions engine =
      engine_of(R"(--hf_overrides {"architectures":["Qwen3ForSequenceClassification"],)"
                R"("classifier_from_token":["no","yes"],"is_original_qwen3_reranker":true})");
  EXPECT_EQ(engine.task, Task::kClassify);
  EXPECT_EQ(engine.hf_overrides, "");
}

TEST(CommandLine, TheModelIsNeverTakenFromAList) {
  EXPECT_THAT(names_of("m --served-model-name a b c --port 1"), ElementsAre("m", "a", "b", "c"));
  EXPECT_THAT(names_of("--served-model-name a b --model m"), ElementsAre("m", "a", "b"));
  EXPECT_THAT(names_of("--served-model-name a b --port 1 m"), ElementsAre("m", "a", "b"));
  EXPECT_THAT(names_of("--served-model-name a b -- m"), ElementsAre("m", "a", "b"));
  EXPECT_THAT(names_of("--served-model-name=a ./m"), ElementsAre("./m", "a"));
  EXPECT_THAT(parse("serve m --api-key k s/t -tp 1").server.api_keys, ElementsAre("k", "s/t"));
  EXPECT_THAT(parse("serve m --api-key=k s/t").server.api_keys, ElementsAre("k", "s/t"));

  const TempFolder folder;
  const auto file = folder.write("c.json", R"({"model": "c", "served_model_name": ["x", "y"]})");
  const std::string config = "--config " + file.string();
  EXPECT_THAT(names_of(config), ElementsAre("c", "x", "y"));
  EXPECT_THAT(names_of(config + " --served-model-name a b"), ElementsAre("c", "a", "b"));
  EXPECT_THAT(names_of("--api-key=k " + folder.path().string()), ElementsAre(folder.path().string()));
  for (const std::string& line :
       std::vector<std::string>{"--api-key k se/cret", "--api-key=k se/cret", "--api_key k se/cret --port 1",
                                "--api-key k ./secret", "m --api-key k -se/cret",
                                config + " --api-key k se/cret", "--served-model-name a se/cret"}) {
    EXPECT_THAT([&] { parse("serve " + line); },
                testing::ThrowsMessage<std::runtime_error>(testing::Not(testing::HasSubstr("cret"))))
        << line;
  }
  EXPECT_THAT(names_of(config + " --served-model-name a b d"), ElementsAre("c", "a", "b", "d"));
  const Options origins = parse("serve --allowed-origins https://a.test https://b.test " + config);
  EXPECT_EQ(origins.model.engine.model, "c");
  EXPECT_THAT(origins.server.cors.origins, ElementsAre("https://a.test", "https://b.test"));
}

TEST(CommandLine, TheLastOfARepeatedFlagWins) {
  EXPECT_THAT(names_of("m --served-model-name a b --served-model-name c"), ElementsAre("m", "c"));
  EXPECT_THAT(names_of("--served-model-name a b --served-model-name=c m"), ElementsAre("m", "c"));
  EXPECT_THAT(parse("serve m --api-key old --api-key new").server.api_keys, ElementsAre("new"));
  EXPECT_EQ(engine_of("--threads 0 --threads 2").threads, 2);
}

TEST(CommandLine, ValuesAreNeverRespelled) {
  for (const std::string text : {"--max_model_len", "-tp", "--speculative-config.model", "a_b=c.d"}) {
    EXPECT_EQ(parse("generate --prompt " + text).prompt, text);
    EXPECT_EQ(parse("generate --prompt=" + text).prompt, text);
  }
  EXPECT_THAT(names_of("m_1 --served-model-name [a,b] chat"), ElementsAre("m_1", "[a,b]", "chat"));
  const Options batch = parse("batch -i - -oa_b.jsonl --seed -3");
  EXPECT_EQ(batch.batch.input, "-");
  EXPECT_EQ(batch.batch.output, "a_b.jsonl");
  EXPECT_EQ(batch.seed, -3);
  EXPECT_THAT(batch.notes, IsEmpty());
}

TEST(CommandLine, CorsListsAreJsonOrWords) {
  const server::CorsOptions cors =
      parse(R"(serve m --allowed-origins ["https://a.test","http://[::1]:3000"] --allowed-methods GET POST)")
          .server.cors;
  EXPECT_THAT(cors.origins, ElementsAre("https://a.test", "http://[::1]:3000"));
  EXPECT_THAT(cors.methods, ElementsAre("GET", "POST"));
  EXPECT_THAT(cors.headers, ElementsAre("*"));
  EXPECT_THAT(parse("serve m --allowed-origins []").server.cors.origins, IsEmpty());
}

TEST(CommandLine, TheTaskHasVllmsNamesToo) {
  EXPECT_EQ(engine_of("").task, std::nullopt);
  EXPECT_EQ(engine_of("--task generate").task, Task::kGenerate);
  for (const char* flags :
       {"--task embed", "--task embedding", "--convert embed", "--task embed --convert none"})
    EXPECT_EQ(engine_of(flags).task, Task::kEmbed) << flags;
  for (const char* flags : {"--task classify", "--task score", "--runner pooling --convert classify"})
    EXPECT_EQ(engine_of(flags).task, Task::kClassify) << flags;
  EXPECT_EQ(parse("serve m --runner pooling").model.runner, serving::Runner::kPooling);
}

Words models_of(const Options& options) {
  Words names = {options.model.engine.model};
  for (const serving::ModelOptions& model : options.extra_models) names.push_back(model.engine.model);
  return names;
}

Options parse_with(const std::string& config, const std::string& flags = "") {
  return parse("serve --config " + TempFolder().write("c.json", config).string() + flags);
}

TEST(SeveralModels, FlagsAndTheConfigsListAddUpInOrder) {
  EXPECT_THAT(models_of(parse(R"(batch --extra-model a m --extra_model={"model":"b"} --extra-model c)")),
              ElementsAre("m", "a", "b", "c"));
  EXPECT_THAT(models_of(parse("serve --extra-model a")), ElementsAre(EngineOptions().model, "a"));
  const std::string list = R"({"models": ["a", {"model": "b"}]})";
  EXPECT_THAT(models_of(parse_with(list)), ElementsAre("a", "b"));
  EXPECT_THAT(models_of(parse_with(list, " m --extra-model c")), ElementsAre("m", "a", "b", "c"));
  EXPECT_THAT(models_of(parse_with(R"({"model": "m", "models": ["a"]})")), ElementsAre("m", "a"));
  EXPECT_THAT(models_of(parse_with(R"({"model": "m", "models": []})")), ElementsAre("m"));
}

TEST(SeveralModels, InheritTheMachinesOptionsAndNoneOfAnotherModels) {
  const Options options = parse_with(
      R"({"device": "cpu", "revision": "r", "trust_remote_code": true,
          "models": ["a", {"model": "b", "device": "cuda", "dtype": "half", "served_model_name": ["x", "y"],
                           "swap_space": 4}]})",
      " m --threads 3 --gpu-memory-utilization 0.5 --kernel-tuning-seconds 1 --no-enable-prefix-caching "
      "--tokenizer t --chat-template c --max-model-len 9 -q int8 --draft-model d --served-model-name n "
      "--load-format dummy --task embed --kv-cache-memory-bytes 1G");
  const serving::ModelOptions& plain = options.extra_models.at(0);
  EXPECT_EQ(std::tuple(plain.engine.device, plain.engine.threads, plain.engine.gpu_memory_utilization,
                       plain.engine.kernel_tuning_seconds, plain.engine.enable_prefix_caching),
            std::tuple(Device::kCpu, 3, 0.5, 1, false));
  EXPECT_FALSE(plain.tokenizer || plain.chat_template || plain.engine.max_model_len || plain.engine.task ||
               plain.engine.kv_cache_memory_bytes);
  EXPECT_EQ(std::tuple(plain.engine.revision, plain.engine.quantization, plain.engine.draft_model,
                       plain.engine.load_format),
            std::tuple("main", Quantization::kNone, "", LoadFormat::kAuto));
  EXPECT_THAT(plain.names(), ElementsAre("a"));

  const serving::ModelOptions& own = options.extra_models.at(1);
  EXPECT_EQ(std::tuple(own.engine.device, own.engine.dtype), std::tuple(Device::kCuda, DType::kFloat16));
  EXPECT_THAT(own.names(), ElementsAre("x", "y"));
  EXPECT_EQ(options.model.engine.dtype, DType::kAuto);
  EXPECT_THAT(options.notes,
              ElementsAre(StartsWith("--trust-remote-code"), testing::HasSubstr("models[1]: --swap-space")));
}

TEST(SeveralModels, ABadEntryIsNamed) {
  const std::map<std::string, std::string> flags = {
      {R"({"model":"a","threads":2})", "--extra-model: threads applies to the whole process"},
      {R"({"model":"a","gpu_memory_utilization":0.1})", "the whole process"},
      {R"({"model":"a","api_key":"k"})", "the whole process"},
      {R"({"model":"a","extra_model":"b"})", "the whole process"},
      {R"({"model":"a","max-model-len":1})", R"(the nearest is "max_model_len")"},
      {R"(a --extra-model {"model":"b","dtype":"int"})", R"(--extra-model number 2: dtype is "int")"},
      {R"({"dtype":"half"})", R"(needs the key "model")"},
      {"{model:a}", "JSON in quotes"}};
  for (const auto& refusal : flags) {
    EXPECT_THAT([&] { parse("serve m --extra-model " + refusal.first); }, fails_with(refusal.second));
  }
  const std::map<std::string, std::string> files = {
      {R"({"models": "a"})", "models must be an array"},
      {R"({"models": ["a", 1]})", "models[1] must be a model's name"},
      {R"({"models": [""]})", "at least one character"},
      {R"({"models": [{"model": "a", "port": 1}]})", "models[0]: port applies to the whole process"},
      {R"({"models": ["a", "b"], "dtype": "half"})", "dtype is an option of one model"},
      {R"({"extra_model": "a"})", R"(under the key "models")"}};
  for (const auto& refusal : files) {
    EXPECT_THAT([&] { parse_with(refusal.first); }, fails_with("c.json: ", refusal.second));
  }
  std::string many = "serve m";
  for (int i = 0; i < 32; ++i) many += " --extra-model a";
  EXPECT_THAT([&] { parse(many); }, fails_with("33 models", "limit is 32"));
}

TEST(CommandLine, WhatQuireDoesNotDoIsRefusedWithTheReason) {
  const std::map<std::string, std::string> causes = {
      {"m -tp 17", R"(--tensor-parallel-size is "17", but must be)"},
      {"m --data-parallel-size 2", "must be 1"},
      {"m --lora-modules a", "NAME=PATH"},
      {"m --lora-modules a=x a=y", "a name of its own"},
      {"m -q bitsandbytes", "a quantized checkpoint needs no option"},
      {"m --kv-cache-dtype fp8_e5m2", "one of auto, int8, fp8"},
      {"--api-key first second", "--api-key has several values, so name the model before it"},
      {"m --ssl_ca_certs c.pem", "--ssl-ca-certs is not supported"},
      {"m --rope-theta 1", "--hf-overrides"},
      {R"(m --hf-overrides {"classifier_from_token":["a","b"]})", R"(["no", "yes"])"},
      {"m --runner draft", "one of auto, generate, pooling"},
      {"m --convert reward", "one of auto, none, embed, classify"},
      {"m --task transcription", "one of auto, generate, embed, classify"},
      {"m --pooler-config.pooling_type MEAN", "sentence-transformers files"},
      {"m --tool-call-parser jamba", "one of auto, hermes, llama3_json, mistral"},
      {"m --reasoning-parser granite", "deepseek_r1"},
      {"m --max-model-len 1.5", "whole number"},
      {"m --max-model-len nan", "whole number"},
      {"m --max-model-len 1G", "whole number"},
      {R"(m -sc {"method":"eagle3","model":"e","num_speculative_tokens":3})", R"(Quire has no "eagle3")"},
      {R"(m -sc {"method":"ngram"})", "num_speculative_tokens is from 1"},
      {R"(m -sc {"method":"draft_model","num_speculative_tokens":3})", "has a model"},
      {R"(m -sc {"method":"ngram","num_speculative_tokens":3,"modle":"d"})", "modle"},
      {"m -sc [1]", "a JSON object"},
      {R"(m --default-chat-template-kwargs {"tools":[]})", R"(without "tools")"},
      {"m --default-chat-template-kwargs false", "a JSON object"},
      {"m --speculative-config.method", "--speculative-config.method"},
      {"m --port.x 1", "--port.x"},
      {"m --allowed-origins https://a.test/", "last slash"},
      {"m --allowed-origins [*]", "JSON array"},
      {"m --allowed-hosts a.test:80", "no scheme, port"},
      {"m --allowed-headers a,b", "commas"},
      {"m --mamba_backend x", "--mamba_backend"},
      {"--served-model-name a b ./m", "name the model before it"},
  };
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { parse("serve " + refusal.first); }, fails_with(refusal.second)) << refusal.first;
  }
}

TEST(VllmFlags, ThoseThatVllmHasDroppedAreRefusedButAConfigFileStillOpens) {
  for (const std::string flag : {"--swap-space", "--enable-reasoning", "--no-multi-step-stream-outputs"}) {
    EXPECT_THAT([&] { parse("serve m " + flag); }, fails_with(flag, "vLLM has dropped it", "remove it"));
  }
  const TempFolder folder;
  const auto with_config = [&](const char* text) {
    return parse("serve m --config " + folder.write("c.json", text).string());
  };
  const Options options =
      with_config(R"({"cuda_graph_sizes": [1, 2], "port": 1, "swap_space": 4, "task": "generate"})");
  EXPECT_EQ(options.server.port, 1);
  EXPECT_THAT(options.notes, SizeIs(2));
  EXPECT_EQ(with_config(R"({"task": "none"})").model.engine.task, std::nullopt);
}

TEST(VllmFlags, NoneHidesAnotherOfServe) {
  Options options;
  std::set<std::string> names;
  for (const Option& option : bind_options(options)) {
    if (std::ranges::count(option.commands, Command::kServe) == 0) continue;
    EXPECT_TRUE(names.insert(option.flag()).second) << option.flag();
    for (const std::string& alias : option.aliases) EXPECT_TRUE(names.insert(alias).second) << alias;
  }
}

TEST(VllmFlags, TheTableInTheDocsIsCurrent) {
  std::string table = "| Flags | Are | Because |\n| --- | --- | --- |\n";
  for (const VllmFlags& group : vllm_flags()) {
    Words notes;
    Words flags;
    for (const Option& option : bind_vllm_flags(group, notes)) flags.push_back(option.flag());
    std::string verdict = group.harmless == "*" ? "accepted" : "refused";
    if (group.harmless != "*" && !group.harmless.empty())
      verdict += fmt::format(", except `{}`", group.harmless);
    table += fmt::format("| `{}` | {} | {} |\n", fmt::join(flags, "` `"), verdict, group.reason);
  }
  EXPECT_TRUE(read_file(QUIRE_SOURCE_DIR "/docs/vllm.md").ends_with(table)) << "docs/vllm.md must end with:\n"
                                                                            << table;
}

}  // namespace
}  // namespace quire::cli
