#include "cli/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "engine/limits.h"

namespace quire::cli {
namespace {

constexpr int kMaxTokens = 1 << 26;
constexpr int kMaxSequences = 1 << 16;
constexpr std::int64_t kMaxSeed = std::numeric_limits<std::int64_t>::max();

template <typename Value>
std::string show(const Value& value) {
  return fmt::to_string(value);
}
template <typename Value>
std::string show(const std::optional<Value>&) {
  return {};
}

template <typename Number>
bool parse(std::string_view digits, Number& value) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size();
}

template <typename Field>
Binding text(Field& field, const char* value_name) {
  return {value_name, show(field), [&field](const std::string& value) {
            if (value.empty()) fail("at least one character");
            field = value;
          }};
}

template <typename Field, typename Number>
Binding number(Field& field, Number least, Number most) {
  constexpr bool kWhole = std::is_integral_v<Number>;
  return {kWhole ? "N" : "F", show(field), [&field, least, most](const std::string& digits) {
            Number value{};
            const bool in_range = parse(digits, value) && value >= least && value <= most;  // NaN is not.
            if (!in_range) fail("a {}number from {} to {}", kWhole ? "whole " : "", least, most);
            field = value;
          }};
}

// As in vLLM, k, m, g and t are powers of 1000 and their capitals are powers of 1024.
Binding size(std::optional<std::int64_t>& field) {
  return {"SIZE", "", [&field](std::string_view digits) {
            constexpr std::string_view kSuffixes = "kKmMgGtT";
            double unit = 1;
            if (!digits.empty() && kSuffixes.find(digits.back()) != std::string_view::npos) {
              const std::size_t suffix = kSuffixes.find(digits.back());
              for (std::size_t i = 0; i <= suffix / 2; ++i) unit *= suffix % 2 ? 1024 : 1000;
              digits.remove_suffix(1);
            }
            double count = 0;
            const bool in_range = parse(digits, count) && count * unit >= 1 && count * unit <= 0x1p50;
            if (!in_range) fail("a size in bytes up to 1024T, such as 512M or 1.5G");
            field = static_cast<std::int64_t>(count * unit);
          }};
}

// `names` are in the order of the enumerators.
template <typename Enum>
Binding choice(Enum& field, const std::vector<std::string>& names) {
  return {fmt::to_string(fmt::join(names, "|")), names[static_cast<int>(field)],
          [&field, names](const std::string& name) {
            const auto found = std::ranges::find(names, name);
            if (found == names.end()) fail("one of {}", fmt::join(names, ", "));
            field = static_cast<Enum>(found - names.begin());
          }};
}

Binding toggle(bool& field) {
  return {"", field ? "on" : "", [&field](const std::string& word) {
            if (word != "true" && word != "false") fail("true or false");
            field = word == "true";
          }};
}

}  // namespace

std::string Option::flag() const {
  std::string name = "--" + key;
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string Option::description() const {
  return binding.default_text.empty() ? help : fmt::format("{} Default: {}.", help, binding.default_text);
}

void Option::set(const std::string& where, const std::string& text) const {
  try {
    binding.read(text);
  } catch (const std::runtime_error& expected) {
    fail("{} is {:?}, but must be {}", where, text.substr(0, 80), expected.what());
  }
}

std::vector<Option> bind_options(Options& target) {
  using enum Command;
  const std::vector all = {kServe, kGenerate, kChat, kBatch, kBench};
  const std::vector sampling = {kGenerate, kChat, kBatch};
  EngineOptions& engine = target.service.engine;

  // clang-format off
  return {
      {"model", all, text(engine.model, "MODEL"),
       "A checkpoint's folder or a Hugging Face name. It may also come as the one plain argument."},
      {"revision", all, text(engine.revision, "REV"), "The branch, tag or commit of a Hugging Face model."},
      {"load_format", all, choice(engine.load_format, {"auto", "dummy"}),
       "With dummy, the weights are random and no weight file is read."},
      {"device", all, choice(engine.device, {"auto", "cpu", "cuda"}), "Where the model runs."},
      {"dtype", all, choice(engine.dtype, {"auto", "float32", "bfloat16", "float16"}),
       "The KV cache's type and the least precision of activations; auto follows the checkpoint."},
      {"quantization", all, choice(engine.quantization, {"none", "int8", "int4"}),
       "Turn the weights into integers as they are loaded."},
      {"kv_cache_dtype", all, choice(engine.kv_cache_dtype, {"auto", "int8"}),
       "The KV cache's type; auto follows --dtype."},
      {"num_speculative_tokens", all, number(engine.num_speculative_tokens, 0, kMaxSpeculativeTokens),
       "Guess up to this many tokens ahead, and check them in one step. The output stays the same."},
      {"draft_model", all, text(engine.draft_model, "MODEL"),
       "A small model with the same tokenizer that makes the guesses, up to 8 unless a number is given. "
       "Default: look them up in the text."},
      {"threads", all, number(engine.threads, 1, kMaxThreads),
       "CPU threads. Default: chosen for the machine."},
      {"max_model_len", all, number(engine.max_model_len, 1, kMaxTokens),
       "Tokens of a prompt and its output together. Default: the model's, or what the KV cache holds."},
      {"max_num_seqs", all, number(engine.max_num_seqs, 1, kMaxRunningSequences),
       "Sequences that run at once. Default: chosen for the device."},
      {"max_num_batched_tokens", all, number(engine.max_num_batched_tokens, 1, kMaxStepTokens),
       "Tokens in one step. Default: chosen for the device."},
      {"block_size", all, number(engine.block_size, 16, 128),
       "Tokens in a KV page: 16, 32, 64 or 128. Default: chosen for the device."},
      {"kv_cache_memory_bytes", all, size(engine.kv_cache_memory_bytes),
       "The KV cache's size, such as 2G (powers of 1024) or 2g (of 1000). Default: chosen for the machine."},
      {"gpu_memory_utilization", all, number(engine.gpu_memory_utilization, 0.01, 1.0),
       "The share of a GPU's memory to use."},
      {"enable_prefix_caching", all, toggle(engine.enable_prefix_caching),
       "Reuse the KV pages of prompts that start alike."},
      {"matmul_backend", all, choice(engine.matmul_backend, {"auto", "quire", "cublaslt"}),
       "Whose kernels multiply matrices on CUDA; auto takes Quire's own."},
      {"attention_backend", all, choice(engine.attention_backend, {"auto", "mma", "wgmma"}),
       "The attention recipe on CUDA; auto takes mma, and wgmma needs a Hopper GPU."},
      {"deterministic", all, toggle(engine.deterministic),
       "Give the same answer under any load. Without it, CUDA takes cuBLASLt's best product for each batch."},
      {"enforce_eager", all, toggle(engine.enforce_eager),
       "Launch CUDA kernels one by one, without graphs."},
      {"chat_template", {kServe, kGenerate, kChat, kBatch}, text(target.service.chat_template, "FILE"),
       "A Jinja template to use instead of the model's own."},
      {"generation_config", {kServe, kGenerate, kChat, kBatch},
       choice(target.service.generation_config, {"auto", "vllm"}),
       "With auto, the model's generation_config.json sets the sampling defaults; with vllm, it does not."},
      {"served_model_name", {kServe, kBatch}, text(target.service.served_model_name, "NAME"),
       "The model's name in requests and responses. Default: MODEL as given."},

      {"host", {kServe}, text(target.server.host, "HOST"), "The address to listen on."},
      {"port", {kServe}, number(target.server.port, 0, 65535), "The port to listen on; 0 picks a free one."},
      {"api_key", {kServe}, text(target.server.api_key, "KEY"),
       "Require this bearer token on every route but /health and /metrics."},

      {"prompt", {kGenerate}, text(target.prompt, "TEXT"), "The text to continue. Required."},
      {"chat", {kGenerate, kBatch}, toggle(target.chat),
       "Send a plain prompt as a user's message, through the chat template."},
      {"system_prompt", {kChat}, text(target.system_prompt, "TEXT"), "The conversation's system message."},
      {"max_tokens", sampling, number(target.max_tokens, 1, kMaxTokens),
       fmt::format("The most tokens in an answer. Default: {} for a plain prompt, otherwise as in the API.",
                   kPlainPromptMaxTokens)},
      {"temperature", sampling, number(target.temperature, 0.0, 2.0),
       "0 takes the likeliest token. Default: as in the API."},
      {"seed", sampling, number(target.seed, -kMaxSeed, kMaxSeed),
       "Makes sampling repeatable. Default: random, but 0 in batch, where each row adds its number."},

      {"input", {kBatch}, text(target.input, "FILE"),
       "Requests or prompts, one a line; - is standard input. Required.", 'i'},
      {"output", {kBatch}, text(target.output, "FILE"),
       "Where the answers go, as JSONL; - is standard output. Required.", 'o'},
      {"input_format", {kBatch}, choice(target.input_format, {"auto", "jsonl", "text"}),
       "Whether the input's lines are JSON requests or plain prompts."},
      {"overwrite", {kBatch}, toggle(target.overwrite), "Replace an existing output file."},

      {"input_len", {kBench}, number(target.input_len, 1, kMaxTokens), "Tokens in each prompt."},
      {"output_len", {kBench}, number(target.output_len, 2, kMaxTokens), "Tokens made for each prompt."},
      {"concurrency", {kBench}, number(target.concurrency, 1, kMaxSequences), "Prompts that run at once."},
      {"rounds", {kBench}, number(target.rounds, 1, 1000), "How often to measure."},
      {"waiting", {kBench}, number(target.waiting, 0, kMaxSequences),
       "Further prompts that wait during the decode. Needs --concurrency at --max-num-seqs."},
      {"profile", {kBench}, toggle(target.profile),
       "Split a step's time by kernel, beside the machine's limits. CPU only."},
      {"limits", {kBench}, toggle(target.limits),
       "Only print the CPU's measured limits and the model's sizes, as JSON."},
  };
  // clang-format on
}

}  // namespace quire::cli
