#include "engine/model_options.h"

#include <algorithm>
#include <bit>

#include "backend/cuda_loader.h"
#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/quantize.h"
#include "engine/option_ranges.h"
#include "model/adapter.h"
#include "model_files/model_files.h"

namespace quire {
namespace {

struct StepDefaults {
  int tokens;
  int sequences;
  int chunk_beside_decodes;
};

// A CPU is bound by arithmetic from a few dozen rows on, so larger steps would only delay running streams.
constexpr StepDefaults kCpuSteps{.tokens = 512, .sequences = 128, .chunk_beside_decodes = 128};
constexpr StepDefaults kCudaSteps{.tokens = 4096, .sequences = 256, .chunk_beside_decodes = 2048};

// An encoder is small, so it takes more rows to fill a GPU.
constexpr StepDefaults kCudaEncoderSteps{.tokens = 16384, .sequences = 1024};

void check_range(const char* flag, std::optional<int> value, int most) {
  if (value && (*value < 1 || *value > most)) fail("{} must be from 1 to {}, but is {}", flag, most, *value);
}

GemmPreference preference_of(MatmulBackend backend) {
  if (backend == MatmulBackend::kQuire) return GemmPreference::kQuire;
  return backend == MatmulBackend::kCublasLt ? GemmPreference::kCublasLt : GemmPreference::kAuto;
}

AttentionPreference preference_of(AttentionBackend backend) {
  if (backend == AttentionBackend::kAuto) return AttentionPreference::kAuto;
  return backend == AttentionBackend::kMma ? AttentionPreference::kMma : AttentionPreference::kWgmma;
}

// An encoder's norms keep it within float16's range, and that has three more bits than bfloat16.
ElementType choose_dtype(DType dtype, ElementType checkpoint_type, bool on_cuda, bool is_encoder) {
  if (dtype == DType::kBFloat16) return ElementType::kBFloat16;
  if (dtype == DType::kFloat16) return ElementType::kFloat16;
  if (dtype == DType::kFloat32) return ElementType::kFloat32;
  if (!on_cuda || checkpoint_type != ElementType::kFloat32) return checkpoint_type;
  return is_encoder ? ElementType::kFloat16 : ElementType::kBFloat16;
}

}  // namespace

void check_options(const EngineOptions& options) {
  check_range("--threads", options.threads, kMaxThreads);
  check_range("--tensor-parallel-size", options.tensor_parallel_size, kMaxRanks);
  check_range("--max-num-seqs", options.max_num_seqs, kMaxRunningSequences);
  check_range("--max-num-batched-tokens", options.max_num_batched_tokens, kMaxStepTokens);
  check_range("--max-loras", options.max_loras, kMaxLoraSlots);
  check_range("--max-lora-rank", options.max_lora_rank, kMaxLoraRank);
  if (const int drafts = options.num_speculative_tokens.value_or(0);
      drafts < 0 || drafts > kMaxSpeculativeTokens) {
    fail("--num-speculative-tokens must be from 0 to {}, but is {}", kMaxSpeculativeTokens, drafts);
  }
  if (options.dtype == DType::kFloat32 && runs_on_cuda(options)) {
    fail("--dtype float32 does not run on CUDA: use bfloat16 or float16, or --device cpu");
  }
  if (options.tokenizer_vocab_size.value_or(1) < 1) fail("the tokenizer has no tokens");
  const int page_tokens = options.block_size.value_or(kDefaultPageTokens);
  if (page_tokens < 16 || page_tokens > 128 || !std::has_single_bit<unsigned>(page_tokens)) {
    fail("--block-size must be 16, 32, 64 or 128, but is {}", page_tokens);
  }
  if (const double share = options.gpu_memory_utilization; !(share > 0) || share > 1) {
    fail("--gpu-memory-utilization must be above 0 and at most 1, but is {}", share);
  }
  if (const double seconds = options.kernel_tuning_seconds; !(seconds >= 0) || seconds > kMaxTuningSeconds) {
    fail("--kernel-tuning-seconds must be from 0 to {}, but is {}", kMaxTuningSeconds, seconds);
  }
}

bool runs_on_cuda(const EngineOptions& options) {
  return options.device == Device::kCuda || (options.device == Device::kAuto && has_nvidia_device());
}

std::optional<Scheme> scheme_of(Quantization quantization) {
  if (quantization == Quantization::kInt8) return kInt8Scheme;
  if (quantization == Quantization::kInt4) return kInt4Scheme;
  if (quantization == Quantization::kFp8) return kFp8Scheme;
  return std::nullopt;
}

Quantization quantization_to_apply(const EngineOptions& options, const std::filesystem::path& model,
                                   const Weights& weights) {
  const Quantization asked = options.quantization;
  const std::string_view name = kQuantizationNames[static_cast<int>(asked)];
  const std::string_view stored = weights.quant_method();
  if (asked == Quantization::kNone || name == stored) return Quantization::kNone;
  if (!stored.empty()) {
    fail(
        "--quantization is {}, but {} is quantized already, with {}; leave the option out to run it as it is",
        name, options.model, stored);
  }
  if (scheme_of(asked)) return asked;
  if (asked == Quantization::kGguf && is_gguf(model)) return Quantization::kNone;
  fail("--quantization is {}, but {} is not quantized; int8, int4 and fp8 quantize it as it loads", name,
       options.model);
}

CacheFormat format_of(KvCacheDType dtype) {
  if (dtype == KvCacheDType::kAuto) return CacheFormat::kPlain;
  return dtype == KvCacheDType::kInt8 ? CacheFormat::kInt8 : CacheFormat::kFp8;
}

Precision precision_for(const EngineOptions& options, ElementType checkpoint_type, bool is_encoder) {
  const bool on_cuda = runs_on_cuda(options);
  return {.dtype = choose_dtype(options.dtype, checkpoint_type, on_cuda, is_encoder),
          .weights = scheme_of(options.quantization),
          .rounds_weights = on_cuda,
          .cache = format_of(options.kv_cache_dtype),
          .rounds_activations = on_cuda ? options.matmul_backend != MatmulBackend::kWeightOnly
                                        : options.dtype != DType::kFloat32};
}

int context_for(const EngineOptions& options, const ModelSpec& model) {
  check_range("--max-model-len", options.max_model_len, model.max_positions);
  return options.max_model_len.value_or(model.sure_positions.value_or(model.max_positions));
}

// Adapters that are loaded later need room that those at the start do not show.
AdapterSlots adapter_slots_for(const EngineOptions& options, const ModelSpec& model) {
  constexpr AdapterSlots kLeastForLater{.count = 4, .max_rank = 16};
  constexpr int kMostByDefault = 8;
  if (!options.enable_lora && options.lora_modules.empty()) return {};
  if (model.encoder) fail("a {} model takes no adapters: merge one with merge_and_unload()", model.name);
  AdapterSlots slots = options.enable_lora ? kLeastForLater : AdapterSlots();
  slots.count = std::clamp(static_cast<int>(options.lora_modules.size()), slots.count, kMostByDefault);
  for (const auto& [name, folder] : options.lora_modules) {
    slots.max_rank = std::clamp(read_adapter_config(folder).max_rank, slots.max_rank, kMaxLoraRank);
  }
  return {options.max_loras.value_or(slots.count), options.max_lora_rank.value_or(slots.max_rank)};
}

BackendOptions backend_options_for(const EngineOptions& options, int max_context, bool is_encoder) {
  const StepDefaults on_cuda = is_encoder ? kCudaEncoderSteps : kCudaSteps;
  const StepDefaults defaults = runs_on_cuda(options) ? on_cuda : kCpuSteps;
  const int sequences = options.max_num_seqs.value_or(defaults.sequences);
  const int step_tokens = options.max_num_batched_tokens.value_or(std::max(defaults.tokens, 2 * sequences));
  return {.max_context = max_context,
          .max_step_rows = step_tokens,
          .max_step_slices = std::min(sequences, step_tokens),
          .threads = options.threads ? *options.threads : usable_cores(),
          .gpu_memory_utilization = options.gpu_memory_utilization,
          .gemms = preference_of(options.matmul_backend),
          .attention = preference_of(options.attention_backend),
          .deterministic = options.deterministic,
          .enforce_eager = options.enforce_eager,
          .kernel_tuning_seconds = options.kernel_tuning_seconds};
}

int chunk_beside_decodes_for(const EngineOptions& options) {
  const StepDefaults defaults = runs_on_cuda(options) ? kCudaSteps : kCpuSteps;
  return options.max_num_batched_tokens.value_or(defaults.chunk_beside_decodes);
}

}  // namespace quire
