#include "engine/loaded_model.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda_loader.h"
#include "backend/profiler.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/size_text.h"
#include "checkpoint/model_config.h"
#include "checkpoint/weights.h"
#include "engine/memory_fit.h"
#include "engine/model_folders.h"
#include "engine/numerics_version.h"
#include "engine/option_ranges.h"
#include "text/tokenizer.h"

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
constexpr int kDefaultPageTokens = 32;

// See StepCosts. A GPU has some hundred operations for each byte that it can read, and a CPU a few.
constexpr int kCpuFreeRows = 5;
constexpr int kCudaFreeRows = 100;

// A draft model's step is priced by the size of its weights, within these shares of the target's. Even a tiny
// one has its kernels to launch, and one too large to pay is still tried, since it was asked for.
constexpr double kCheapestDraftStep = 0.1;
constexpr double kDearestDraftStep = 0.5;
constexpr int kDefaultModelDrafts = 8;

struct Checkpoint {
  std::filesystem::path folder;
  ModelConfig config;
  std::unique_ptr<Weights> weights;

  Checkpoint(std::filesystem::path path, bool dummy)
      : folder(std::move(path)),
        config(read_model_config(folder)),
        weights(dummy ? dummy_weights(config.declared_type) : open_weights(folder)) {}

  std::int64_t bytes(WeightFormat format, int ranks) const {
    return weight_bytes(config, weights->main_type(), format, ranks);
  }

  // A tensor that is left over means that the config describes another model than the weights are for.
  std::unique_ptr<Llama> load(WeightFormat format, Backend& backend) const {
    auto executor = std::make_unique<Llama>(config, *weights, format, backend);
    std::vector<std::string> names = weights->unread();
    std::erase_if(names, [&](const std::string& name) {
      return std::ranges::any_of(config.harmless_tensors, [&](auto end) { return name.ends_with(end); });
    });
    if (names.empty()) return executor;
    fail(
        "{}: the {} that its config describes has no place for {} of the checkpoint's tensors, such as {:?}; "
        "correct the config, or remove tensors that are no part of the model",
        folder.string(), config.name, names.size(), names.front().substr(0, 200));
  }
};

void check_range(const char* flag, std::optional<int> value, int most) {
  if (value && (*value < 1 || *value > most)) fail("{} must be from 1 to {}, but is {}", flag, most, *value);
}

void check_options(const EngineOptions& options) {
  check_range("--threads", options.threads, kMaxThreads);
  check_range("--tensor-parallel-size", options.tensor_parallel_size, kMaxRanks);
  check_range("--max-num-seqs", options.max_num_seqs, kMaxRunningSequences);
  check_range("--max-num-batched-tokens", options.max_num_batched_tokens, kMaxStepTokens);
  if (const int drafts = options.num_speculative_tokens; drafts < 0 || drafts > kMaxSpeculativeTokens) {
    fail("--num-speculative-tokens must be from 0 to {}, but is {}", kMaxSpeculativeTokens, drafts);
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

ElementType choose_precision(DType dtype, ElementType checkpoint_type, bool on_cuda) {
  if (dtype == DType::kBFloat16) return ElementType::kBFloat16;
  if (dtype == DType::kFloat16) return ElementType::kFloat16;
  if (dtype == DType::kFloat32) {
    if (on_cuda) fail("--dtype float32 does not run on CUDA: use bfloat16 or float16, or --device cpu");
    return ElementType::kFloat32;
  }
  if (on_cuda && checkpoint_type == ElementType::kFloat32) {
    spdlog::warn("The checkpoint is float32, which does not run on CUDA: rounding it to bfloat16");
    return ElementType::kBFloat16;
  }
  return checkpoint_type;
}

std::string precision_text(const BackendSpec& spec, WeightFormat format) {
  std::string text = name_of(spec.precision);
  if (format != WeightFormat::kPlain) text += fmt::format(", int{} weights", bits_of(format));
  return spec.int8_cache ? text + ", int8 cache" : text;
}

BackendSpec choose_spec(const EngineOptions& options, const ModelConfig& config, const Weights& weights,
                        bool on_cuda) {
  check_range("--max-model-len", options.max_model_len, config.max_positions);
  const StepDefaults defaults = on_cuda ? kCudaSteps : kCpuSteps;
  const int sequences = options.max_num_seqs.value_or(defaults.sequences);
  const int step_tokens = options.max_num_batched_tokens.value_or(std::max(defaults.tokens, 2 * sequences));
  return {.precision = choose_precision(options.dtype, weights.main_type(), on_cuda),
          .int8_cache = options.kv_cache_dtype == KvCacheDType::kInt8,
          .quantized_weights = options.quantization != Quantization::kNone,
          .attention = {.query_heads = config.query_heads,
                        .kv_heads = config.kv_heads,
                        .head_dim = config.head_dim,
                        .page_tokens = options.block_size.value_or(kDefaultPageTokens)},
          .layers = config.layers,
          .hidden_size = config.hidden_size,
          .mlp_size = config.mlp_size,
          .vocab_size = config.vocab_size,
          .max_context = options.max_model_len.value_or(config.sure_positions.value_or(config.max_positions)),
          .max_step_rows = step_tokens,
          .max_step_slices = std::min(sequences, step_tokens),
          .threads = options.threads ? *options.threads : usable_cores(),
          .gpu_memory_utilization = options.gpu_memory_utilization,
          .matmul_backend = options.matmul_backend,
          .attention_backend = options.attention_backend,
          .deterministic = options.deterministic,
          .enforce_eager = options.enforce_eager,
          .kernel_tuning_seconds = options.kernel_tuning_seconds,
          .windows = config.windows,
          .alibi_slopes = config.alibi_slopes,
          .ranks = ranks_for(config, options.tensor_parallel_size)};
}

std::unique_ptr<Backend> make_backend(const BackendSpec& spec, bool on_cuda, Profiler* profiler) {
  if (profiler) return profiler->make_backend(spec, on_cuda);
  return on_cuda ? make_cuda_backend(spec) : make_cpu_backend(spec);
}

// A draft model's cache comes on top of the CPU's modest default, and out of what is left on a GPU.
std::int64_t default_cache_bytes(const LoadedModel& model, bool on_cuda) {
  const std::int64_t bytes = model.backend->default_cache_bytes();
  if (on_cuda || !model.draft.backend) return bytes;
  return std::min(bytes / model.backend->page_bytes() * model.page_bytes(), available_memory_bytes() / 2);
}

int choose_pages(const EngineOptions& options, const LoadedModel& model, bool on_cuda) {
  const std::int64_t bytes =
      options.kv_cache_memory_bytes ? *options.kv_cache_memory_bytes : default_cache_bytes(model, on_cuda);
  if (bytes < model.page_bytes()) {
    fail(
        "the KV cache has {} bytes, but one page needs {}: raise --kv-cache-memory-bytes or free some memory",
        bytes, model.page_bytes());
  }
  // Only a toy model's pages are small enough to reach this limit, which keeps token counts within an int.
  return static_cast<int>(std::min<std::int64_t>(bytes / model.page_bytes(), 1 << 20));
}

// One sequence must fit the cache alone, so that every accepted request can finish.
int choose_context(const EngineOptions& options, const LoadedModel& model) {
  const int cache_tokens = model.pages * model.spec.attention.page_tokens;
  if (model.spec.max_context <= cache_tokens) return model.spec.max_context;
  if (options.max_model_len) {
    fail(
        "--max-model-len is {}, but the KV cache of {} holds {} tokens: lower it, or raise "
        "--kv-cache-memory-bytes",
        model.spec.max_context, size_text(model.pages * model.page_bytes()), cache_tokens);
  }
  spdlog::warn(
      "Lowering the context from {} tokens to the {} that the KV cache holds (--kv-cache-memory-bytes)",
      model.spec.max_context, cache_tokens);
  return cache_tokens;
}

// Covers all that can change a bit of a result, and nothing else.
std::string fingerprint_of(const LoadedModel& model, const ModelConfig& config, const Weights& weights,
                           WeightFormat format) {
  Sha256 hasher;
  const std::array shape{config.vocab_size, model.drawable_tokens, config.hidden_size, config.mlp_size,
                         config.layers,     config.query_heads,    config.kv_heads};
  const std::array traits{config.interleaved_rope, config.tied_embeddings, config.qkv_bias,
                          config.output_bias,      config.head_norm,       config.normalized_head};
  hasher.add(fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", kNumericsVersion, __VERSION__,
                         model.backend->description(), precision_text(model.spec, format), shape, traits,
                         config.rms_norm_epsilon, config.rope_frequencies, config.rope_magnitude,
                         config.alibi_slopes, config.windows, weights.identity()));
  const Digest digest = hasher.finish();
  return "fp_" + to_hex(std::span(digest).first(8));
}

// All layers share a page, so it is needed as long as any of them sees it.
int window_of(const ModelConfig& config) {
  return config.windows.empty() ? 0 : std::ranges::min(config.windows);
}

void read_tokenizer(const std::filesystem::path& folder, EngineOptions& options) {
  if (options.end_of_turn_tokens || !has_tokenizer(folder)) return;
  try {
    adopt_tokenizer(*load_tokenizer(folder), options);
  } catch (const std::runtime_error& error) {
    fail("{}; with a tokenizer of your own, set end_of_turn_tokens and tokenizer_vocab_size", error.what());
  }
}

// A tokenizer may have tokens that the model has no row for.
std::vector<Token> end_tokens_of(const EngineOptions& options, const ModelConfig& config) {
  std::set<Token> tokens(config.end_tokens.begin(), config.end_tokens.end());
  for (const Token token : options.end_of_turn_tokens.value_or(std::vector<Token>())) {
    if (token >= 0 && token < config.vocab_size) tokens.insert(token);
  }
  return {tokens.begin(), tokens.end()};
}

// An end token is no padding, even if the tokenizer has come without its added tokens.
int drawable_tokens(const EngineOptions& options, const ModelConfig& config) {
  int tokens = options.tokenizer_vocab_size.value_or(config.vocab_size);
  for (const Token end : end_tokens_of(options, config)) tokens = std::max(tokens, end + 1);
  return std::min(tokens, config.vocab_size);
}

void check_draft_vocabulary(const EngineOptions& options, const ModelConfig& draft,
                            const ModelConfig& target) {
  const bool differs_in_padding =
      options.tokenizer_vocab_size && draft.vocab_size >= *options.tokenizer_vocab_size;
  if (draft.vocab_size == target.vocab_size || differs_in_padding) return;
  fail("--draft-model must have the model's vocabulary of {} tokens, but has one of {}", target.vocab_size,
       draft.vocab_size);
}

// Its own context does not limit the target's: beyond it the drafts get worse, and drafting backs off.
void load_draft_model(EngineOptions options, const Checkpoint& draft, const Checkpoint& target, bool on_cuda,
                      LoadedModel& model) {
  options.max_model_len.reset();
  BackendSpec spec = choose_spec(options, draft.config, *draft.weights, on_cuda);
  spec.max_context = model.spec.max_context;
  spec.vocab_size = model.spec.vocab_size;
  const WeightFormat format = format_of(options.quantization);
  model.draft.backend = on_cuda ? make_cuda_backend(spec) : make_cpu_backend(spec, model.backend.get());
  model.draft.executor = draft.load(format, *model.draft.backend);

  const double size = static_cast<double>(draft.bytes(format, spec.ranks)) /
                      static_cast<double>(target.bytes(format, model.spec.ranks));
  if (size > kDearestDraftStep) {
    spdlog::warn("The draft model is {:.0f}% of the model's size, so it may well slow it down", 100 * size);
  }
  model.step_costs.draft_step = static_cast<float>(std::clamp(size, kCheapestDraftStep, kDearestDraftStep));
  if (model.most_drafts == 0) model.most_drafts = kDefaultModelDrafts;
  const int window = window_of(draft.config);
  model.window = window > 0 && model.window > 0 ? std::max(window, model.window) : 0;
}

}  // namespace

LoadedModel load_model(EngineOptions options) {
  check_options(options);
  const bool on_cuda = runs_on_cuda(options);
  Profiler* const profiler = Profiler::claim();
  const bool dummy = options.load_format == LoadFormat::kDummy;
  const auto folder = locate_model(options);
  read_tokenizer(folder, options);
  std::optional<Checkpoint> draft;
  if (!options.draft_model.empty()) draft.emplace(locate_draft_model(options), dummy);
  const auto start = std::chrono::steady_clock::now();
  const Checkpoint target(folder, dummy);
  const ModelConfig& config = target.config;
  const Weights& weights = *target.weights;
  check_ranks(options, config);
  if (draft) check_draft_vocabulary(options, draft->config, config);

  LoadedModel model{.spec = choose_spec(options, config, weights, on_cuda),
                    .window = window_of(config),
                    .drawable_tokens = drawable_tokens(options, config),
                    .chunk_beside_decodes = options.max_num_batched_tokens.value_or(
                        (on_cuda ? kCudaSteps : kCpuSteps).chunk_beside_decodes),
                    .most_drafts = options.num_speculative_tokens,
                    .step_costs = {.free_rows = on_cuda ? kCudaFreeRows : kCpuFreeRows}};
  const BackendSpec& spec = model.spec;
  const WeightFormat format = format_of(options.quantization);
  std::vector<ModelToFit> models{{&config, weights.main_type()}};
  if (draft) models.push_back({&draft->config, draft->weights->main_type()});
  check_memory_fit(options, models);
  model.backend = make_backend(spec, on_cuda, profiler);
  model.executor = target.load(format, *model.backend);
  if (draft) load_draft_model(options, *draft, target, on_cuda, model);
  model.pages = choose_pages(options, model, on_cuda);
  model.info = {.vocab_size = config.vocab_size,
                .max_model_len = choose_context(options, model),
                .max_num_seqs = spec.max_step_slices,
                .end_tokens = end_tokens_of(options, config),
                .fingerprint = fingerprint_of(model, config, weights, format)};
  model.info.block_size = spec.attention.page_tokens;
  model.info.kv_cache_pages = model.pages;
  const int cache_pages = model.pages + (model.window > 0 ? 1 : 0);
  model.backend->allocate_cache(cache_pages, rope_table(config, model.info.max_model_len));
  if (draft)
    model.draft.backend->allocate_cache(cache_pages, rope_table(draft->config, model.info.max_model_len));

  spdlog::info("Loaded in {:.2f} s on {}{}: {}, in {}",
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
               model.backend->description(), on_cuda ? "" : fmt::format(" with {} thread(s)", spec.threads),
               config.name, precision_text(spec, format));
  spdlog::info("Context {} tokens; KV cache {}{} for {} tokens; up to {} sequences and {} tokens a step",
               model.info.max_model_len, size_text(model.pages * model.page_bytes()),
               spec.ranks > 1 ? " on each GPU" : "", model.pages * spec.attention.page_tokens,
               spec.max_step_slices, spec.max_step_rows);
  if (config.sure_positions && !options.max_model_len) {
    spdlog::info("These files may be Llama 1's; if they are Llama 2's, give --max-model-len {}",
                 config.max_positions);
  }
  if (model.most_drafts > 0) {
    spdlog::info("Speculating up to {} tokens ahead, {}", model.most_drafts,
                 draft ? "with the draft model" : "by lookup");
  }
  return model;
}

}  // namespace quire
