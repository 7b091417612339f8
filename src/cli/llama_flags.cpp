#include "cli/llama_flags.h"

#include <array>

namespace quire::cli {
namespace {

using Kind = LlamaFlag::Kind;
using Value = LlamaFlag::Value;

constexpr std::string_view kGpuLayers = "-ngl --gpu-layers --n-gpu-layers";

// clang-format off
constexpr auto kLlamaFlags = std::to_array<LlamaFlag>({
    {"-m -hf -hfr --hf-repo", Kind::kRenamed, "model"},
    {"-hft", Kind::kRenamed, "hf_token"},
    {"-md --model-draft -hfd", Kind::kRenamed, "draft_model"},
    {"-a --alias", Kind::kRenamed, "served_model_name"},
    {"-c --ctx-size", Kind::kRenamed, "max_model_len", Value::kOne, "0"},
    {"-t", Kind::kRenamed, "threads", Value::kOne, "-1 0"},
    {"-np --parallel", Kind::kRenamed, "max_num_seqs", Value::kOne, "-1"},
    {"-p", Kind::kRenamed, "prompt"},
    {"-sys", Kind::kRenamed, "system_prompt"},
    {"-n --predict --n-predict", Kind::kRenamed, "max_tokens", Value::kOne, "-1 -2"},
    {"-s", Kind::kRenamed, "seed"},
    {"--temp", Kind::kRenamed, "temperature"},
    {"--repeat-penalty", Kind::kRenamed, "repetition_penalty"},
    {"--chat-template-file", Kind::kRenamed, "chat_template"},
    {"--chat-template-kwargs", Kind::kRenamed, "default_chat_template_kwargs"},
    {"--ssl-cert-file", Kind::kRenamed, "ssl_certfile"},
    {"--ssl-key-file", Kind::kRenamed, "ssl_keyfile"},

    {kGpuLayers, Kind::kIdle, "all layers run on one device, and 0 means --device cpu"},
    {"-b --batch-size -ub --ubatch-size", Kind::kIdle, "--max-num-batched-tokens sets the size of a step"},
    {"-tb --threads-batch", Kind::kIdle, "prefill and decode share --threads"},
    {"-fa --flash-attn", Kind::kIdle, "attention is always fused", Value::kOnOrOff},
    {"--jinja -cb --cont-batching --metrics", Kind::kIdle, "Quire always does that", Value::kNone},
    {"--mlock --no-mmap --no-warmup --no-mmproj", Kind::kIdle, "Quire has one way to load a model", Value::kNone},

    {"-hff --hf-file", Kind::kRefused, "name the model as OWNER/MODEL/FILE.gguf"},
    {"-ctk --cache-type-k -ctv --cache-type-v", Kind::kRefused, "use --kv-cache-dtype int8 or fp8"},
    {"-ts --tensor-split -sm --split-mode", Kind::kRefused, "use --tensor-parallel-size"},
    {"--embedding --embeddings --rerank --reranking", Kind::kRefused,
     "the checkpoint says what the model does, and --task overrides it"},
    {"--lora", Kind::kRefused, "use --lora-modules NAME=PATH with a PEFT adapter"},
    {"-cnv --conversation", Kind::kRefused, "quire chat holds a conversation"},
    {"-f --file", Kind::kRefused, "quire generate reads its prompt from standard input"},
});
// clang-format on

bool is_among(std::string_view word, std::string_view spaced) {
  return !word.empty() && fmt::format(" {} ", spaced).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace

std::span<const LlamaFlag> llama_flags() { return kLlamaFlags; }

const LlamaFlag* find_llama_flag(std::string_view name) {
  const auto found =
      std::ranges::find_if(llama_flags(), [&](const LlamaFlag& flag) { return is_among(name, flag.names); });
  return found == llama_flags().end() ? nullptr : &*found;
}

std::optional<Translation> translate(const LlamaFlag& flag, const std::string& name, const std::string& value,
                                     Words& notes) {
  if (flag.kind == Kind::kRefused) fail("llama.cpp's {} is not supported: {}", name, flag.meaning);
  if (flag.value == Value::kOne && value.empty()) fail("{} needs a value", name);
  if (flag.names == kGpuLayers && value == "0") return Translation("device", "cpu");
  if (flag.kind == Kind::kIdle) {
    notes.push_back(fmt::format("{} has no effect: {}", name, flag.meaning));
    return std::nullopt;
  }
  if (is_among(value, flag.automatic)) return std::nullopt;
  return Translation(flag.meaning, value);
}

}  // namespace quire::cli
