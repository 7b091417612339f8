#include "engine/loaded_model.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda_loader.h"
#include "backend/folds.h"
#include "backend/profiler.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/size_text.h"
#include "engine/memory_fit.h"
#include "engine/model_folders.h"
#include "engine/model_options.h"
#include "engine/numerics_version.h"
#include "engine/state_budget.h"
#include "kernels/cpu/thread_pool.h"
#include "model/cache_groups.h"
#include "model/config.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

// See StepCosts. A GPU has some hundred operations for each byte that it can read, and a CPU a few.
constexpr int kCpuFreeRows = 5;
constexpr int kCudaFreeRows = 100;

// A draft model's step is priced by the weights that it reads, within these shares of the target's. Even a
// tiny one has its kernels to launch, and one too large to pay is still tried, since it was asked for.
constexpr double kCheapestDraftStep = 0.1;
constexpr double kDearestDraftStep = 0.5;
constexpr int kDefaultModelDrafts = 8;

// A model's files, and then its programs.
class Checkpoint {
 public:
  Checkpoint(std::filesystem::path folder, const EngineOptions& options)
      : folder_(std::move(folder)),
        spec_(read_model_spec(folder_)),
        weights_(open_model_weights(options, folder_, spec_)) {}

  const ModelSpec& spec() const { return spec_; }
  const Weights& weights() const { return *weights_; }
  const Program& program() const { return ranks_.front(); }

  // On the CPU if there is a pool.
  std::unique_ptr<Backend> load(const EngineOptions& options, BuildOptions layout,
                                const BackendOptions& device, const std::shared_ptr<ThreadPool>& pool,
                                Profiler* profiler) {
    const ElementType stored = weights_->main_type();
    layout.precision = precision_for(options, stored);
    if (options.dtype == DType::kAuto && layout.precision.dtype != stored) {
      spdlog::warn("The checkpoint is float32, which does not run on CUDA: rounding it to bfloat16");
    }
    BuiltModel built;
    const int ranks = ranks_for(spec_, options.tensor_parallel_size);
    for (int rank = 0; rank < ranks; ++rank) {
      layout.shard = {rank, ranks};
      built = build(spec_, *weights_, layout);
      ranks_.push_back(built.program);
    }
    const auto make = [&](const BackendOptions& chosen) {
      return pool ? make_cpu_backend(program(), chosen, pool) : make_cuda_backend(ranks_, chosen);
    };
    auto backend = profiler ? profiler->make_backend(program(), device, !pool, make) : make(device);
    built.load(*weights_, *backend);
    refuse_unread_tensors();
    backend->prepare();
    return backend;
  }

 private:
  // One that is left over means that the config describes another model than the weights are for.
  void refuse_unread_tensors() const {
    const auto [skipped, names] = sort_unread(spec_.tensors, weights_->unread());
    if (!skipped.empty()) {
      spdlog::info("Skipping the checkpoint's {}: only its text model runs", fmt::join(skipped, ", "));
    }
    if (names.empty()) return;
    fail(
        "{}: the {} that its config describes has no place for {} of the checkpoint's tensors, such as {:?}; "
        "correct the config, or remove tensors that are no part of the model",
        folder_.string(), spec_.name, names.size(), names.front().substr(0, 200));
  }

  std::filesystem::path folder_;
  ModelSpec spec_;
  std::unique_ptr<Weights> weights_;
  std::vector<Program> ranks_;
};

void read_tokenizer(const std::filesystem::path& folder, EngineOptions& options) {
  if (options.end_of_turn_tokens || !has_tokenizer(folder)) return;
  try {
    adopt_tokenizer(*load_tokenizer(folder), options);
  } catch (const std::runtime_error& error) {
    fail("{}; with a tokenizer of your own, set end_of_turn_tokens and tokenizer_vocab_size", error.what());
  }
}

// A tokenizer may have tokens that the model has no row for.
std::vector<Token> eos_tokens_of(const EngineOptions& options, const ModelSpec& spec) {
  std::set<Token> tokens(spec.eos_tokens.begin(), spec.eos_tokens.end());
  for (const Token token : options.end_of_turn_tokens.value_or(std::vector<Token>())) {
    if (token >= 0 && token < spec.vocab_size) tokens.insert(token);
  }
  return {tokens.begin(), tokens.end()};
}

// An EOS is no padding, even if the tokenizer has come without its added tokens.
int drawable_tokens(const EngineOptions& options, const ModelSpec& spec) {
  int tokens = options.tokenizer_vocab_size.value_or(spec.vocab_size);
  for (const Token eos : eos_tokens_of(options, spec)) tokens = std::max(tokens, eos + 1);
  return std::min(tokens, spec.vocab_size);
}

void check_draft_vocabulary(const EngineOptions& options, const ModelSpec& draft, const ModelSpec& target) {
  const bool differs_in_padding =
      options.tokenizer_vocab_size && draft.vocab_size >= *options.tokenizer_vocab_size;
  if (draft.vocab_size == target.vocab_size || differs_in_padding) return;
  fail("--draft-model must have the model's vocabulary of {} tokens, but has one of {}", target.vocab_size,
       draft.vocab_size);
}

float draft_step_cost(const Program& draft, const Program& target) {
  const double size = static_cast<double>(active_bytes(draft)) / static_cast<double>(active_bytes(target));
  if (size > kDearestDraftStep) {
    spdlog::warn("The draft model is {:.0f}% of the model's size, so it may well slow it down", 100 * size);
  }
  return static_cast<float>(std::clamp(size, kCheapestDraftStep, kDearestDraftStep));
}

// Of both models. A draft model's cache and recurrent state come on top of the CPU's modest default, and out
// of what is left on a GPU.
MemoryUse memory_of(const LoadedModel& model, bool on_cuda) {
  MemoryUse memory = model.backend->memory();
  if (!model.draft && !model.has_state) return memory;
  const std::int64_t default_pages = memory.default_cache_bytes / memory.page_bytes;
  if (model.draft) {
    const MemoryUse draft = model.draft->memory();
    memory.page_bytes += draft.page_bytes;
    memory.state_bytes += draft.state_bytes;
  }
  if (!on_cuda) {
    const std::int64_t wanted = default_pages * memory.page_bytes + kEnoughStateSlots * memory.state_bytes;
    memory.default_cache_bytes = std::min(wanted, available_memory_bytes() / 2);
  }
  return memory;
}

void choose_state_slots(const EngineOptions& options, LoadedModel& model, const MemoryUse& memory,
                        std::int64_t bytes) {
  const CacheLayout layout = model.cache_layout();
  const CacheNeeds needs{.slot = memory.state_bytes,
                         .least_pages = layout.groups() * memory.page_bytes,
                         .whole_context = layout.most_pages(model.options.max_context) * memory.page_bytes,
                         .account = memory.account};
  const StateBudget budget = choose_state_budget(options, bytes, needs, model.info.max_num_seqs);
  model.state_slots = budget.slots;
  model.info.max_num_seqs = budget.sequences;
}

int choose_pages(const EngineOptions& options, const LoadedModel& model, const MemoryUse& memory,
                 std::int64_t bytes) {
  if (const std::int64_t least = std::ssize(model.cache_windows) * memory.page_bytes; bytes < least) {
    if (!options.kv_cache_memory_bytes) fail("no memory is left for the KV cache: {}", memory.account);
    fail("the KV cache has {} bytes, but needs at least {}: raise --kv-cache-memory-bytes", bytes, least);
  }
  // Only a toy model's pages are small enough to reach this limit, which keeps token counts within an int.
  return static_cast<int>(std::min<std::int64_t>(bytes / memory.page_bytes, 1 << 20));
}

std::string cache_room(const LoadedModel& model) {
  const CacheLayout layout = model.cache_layout();
  const int pages = model.info.kv_cache_pages;
  const int tokens = pages / layout.groups() * layout.page_tokens();
  const int context_pages = layout.most_pages(model.info.max_model_len);
  if (context_pages == layout.groups() * layout.pages_for(model.info.max_model_len)) {
    return fmt::format("{} tokens", tokens);
  }
  return fmt::format(
      "{} tokens of short sequences, or {:.1f} whole contexts, as sliding windows free their pages", tokens,
      static_cast<double>(pages) / context_pages);
}

// One sequence must fit the cache alone, so that every accepted request can finish.
int choose_context(const EngineOptions& options, const LoadedModel& model, std::int64_t cache_bytes) {
  const int wanted = model.options.max_context;
  const int longest = model.cache_layout().longest_sequence(model.info.kv_cache_pages, wanted);
  if (longest == wanted) return wanted;
  if (options.max_model_len) {
    fail(
        "--max-model-len is {}, but the KV cache of {} holds {} tokens: lower it, or raise "
        "--kv-cache-memory-bytes",
        wanted, size_text(cache_bytes), longest);
  }
  spdlog::warn(
      "Lowering the context from {} tokens to the {} that the KV cache holds (--kv-cache-memory-bytes)",
      wanted, longest);
  return longest;
}

void allocate_cache(const EngineOptions& options, LoadedModel& model, const MemoryUse& memory) {
  const std::int64_t bytes = options.kv_cache_memory_bytes.value_or(memory.default_cache_bytes);
  if (memory.state_bytes > 0) choose_state_slots(options, model, memory, bytes);
  model.info.kv_cache_pages =
      choose_pages(options, model, memory, bytes - model.state_slots * memory.state_bytes);
  model.info.max_model_len = choose_context(options, model, model.info.kv_cache_pages * memory.page_bytes);
  const int pages = model.info.kv_cache_pages + (std::ranges::max(model.cache_windows) > 0 ? 1 : 0);
  const auto size = [&](bool has_state) {
    return CacheSize{pages, model.info.max_model_len, has_state ? model.state_slots : 0};
  };
  model.backend->allocate_cache(size(model.has_state));
  if (model.draft) model.draft->allocate_cache(size(model.draft_has_state));
}

// The C library's functions behind RoPE and logprobs are not correctly rounded, and differ between its
// makers.
std::string libm_results() {
  std::vector<float> results;
  for (int step = 1; step < 4000; ++step) {
    const float x = static_cast<float>(step) / 1401;
    results.insert(results.end(),
                   {std::pow(1e4F, x), std::log(x), std::exp(x), std::sin(x * x), std::cos(x * x)});
  }
  return {reinterpret_cast<const char*>(results.data()), results.size() * sizeof(float)};
}

// Covers all that can change a bit of a result, and nothing else.
std::string fingerprint_of(const LoadedModel& model, const Checkpoint& target) {
  const Digest digest = Sha256()
                            .add(fmt::format("{} {} {} {} {} {}", kNumericsVersion, __VERSION__,
                                             model.backend->description(), model.drawable_tokens,
                                             target.weights().identity(), arithmetic_of(target.program())))
                            .add(libm_results())
                            .finish();
  return "fp_" + short_hex(digest);
}

// ", int4, int6 weights": the codes of the layers' matrices, those that take the most bytes first.
std::string quantized_weights_text(const Program& program) {
  std::map<std::string_view, std::int64_t> bytes;
  for (const Op& op : program.ops) {
    for (const ActiveMatrix& matrix : active_matrices(program, op)) {
      if (const auto& scheme = matrix.weight->scheme)
        bytes[name_of(scheme->encoding.code)] += weight_bytes(*matrix.weight);
    }
  }
  std::multimap<std::int64_t, std::string_view, std::greater<>> names;
  for (const auto& [name, total] : bytes) names.emplace(total, name);
  return names.empty() ? "" : fmt::format(", {} weights", fmt::join(std::views::values(names), ", "));
}

void log_choices(const EngineOptions& options, const LoadedModel& model, const Checkpoint& target,
                 std::chrono::duration<double> loading, const MemoryUse& memory) {
  const Program& program = target.program();
  std::string precision = name_of(program.dtype) + quantized_weights_text(program);
  if (is_coded(program.cache.format)) precision += fmt::format(", {} cache", name_of(program.cache.format));
  spdlog::info("Loaded in {:.2f} s on {}{}: {}, in {}", loading.count(), model.backend->description(),
               runs_on_cuda(options) ? "" : fmt::format(" with {} thread(s)", model.options.threads),
               target.spec().name, precision);
  const char* const where = program.shard.ranks > 1 ? " on each GPU" : "";
  spdlog::info("Context {} tokens; KV cache {}{} for {}; up to {} sequences and {} tokens a step",
               model.info.max_model_len, size_text(model.info.kv_cache_pages * memory.page_bytes), where,
               cache_room(model), model.info.max_num_seqs, model.options.max_step_rows);
  if (model.state_slots > 0) {
    spdlog::info("Recurrent state {}{} in {} slots of {}: one for each running sequence{}",
                 size_text(model.state_slots * memory.state_bytes), where, model.state_slots,
                 size_text(memory.state_bytes),
                 options.enable_prefix_caching ? ", and the rest for the prefix cache" : "");
  }
  if (target.spec().sure_positions && !options.max_model_len) spdlog::info("{}", target.spec().beyond_sure);
  if (model.most_drafts > 0) {
    spdlog::info("Speculating up to {} tokens ahead, {}", model.most_drafts,
                 model.draft ? "with the draft model" : "by lookup");
  }
}

}  // namespace

LoadedModel load_model(EngineOptions options) {
  check_options(options);
  const bool on_cuda = runs_on_cuda(options);
  Profiler* const profiler = Profiler::claim();
  const auto folder = locate_model(options);
  read_tokenizer(folder, options);
  std::optional<Checkpoint> draft;
  if (!options.draft_model.empty()) draft.emplace(locate_draft_model(options), options);
  const auto start = std::chrono::steady_clock::now();
  Checkpoint target(folder, options);
  options.quantization = quantization_to_apply(options, folder, target.weights());
  const ModelSpec& spec = target.spec();
  check_ranks(options, spec);
  if (draft) check_draft_vocabulary(options, draft->spec(), spec);

  // A draft model's own context does not limit this: beyond it the drafts get worse, and drafting backs off.
  const int context = context_for(options, spec);
  std::vector<ModelToFit> models{{&spec, &target.weights()}};
  if (draft) models.push_back({&draft->spec(), &draft->weights()});
  check_memory_fit(options, models);

  const BackendOptions device = backend_options_for(options, context);
  LoadedModel model{.options = device,
                    .may_run_ahead = on_cuda && options.async_scheduling && !profiler,
                    .cache_windows = choose_cache_windows(spec, context, device.max_step_rows,
                                                          draft ? &draft->spec() : nullptr),
                    .has_state = spec.has_recurrent_state(),
                    .draft_has_state = draft && draft->spec().has_recurrent_state(),
                    .drawable_tokens = drawable_tokens(options, spec),
                    .chunk_beside_decodes = chunk_beside_decodes_for(options),
                    .most_drafts = options.num_speculative_tokens,
                    .step_costs = {.free_rows = on_cuda ? kCudaFreeRows : kCpuFreeRows}};
  if (draft && model.most_drafts == 0) model.most_drafts = kDefaultModelDrafts;
  // A step's drafts can be taken back, and so can the token before them if its mask is late.
  const BuildOptions layout{.page_tokens = options.block_size.value_or(kDefaultPageTokens),
                            .cache_windows = model.cache_windows,
                            .vocab_size = spec.vocab_size,
                            .context = context,
                            .held_tokens = model.most_drafts + 1};
  const auto pool = on_cuda ? nullptr : std::make_shared<ThreadPool>(model.options.threads);
  model.backend = target.load(options, layout, model.options, pool, profiler);
  if (draft) {
    model.draft = draft->load(options, layout, model.options, pool, nullptr);
    model.step_costs.draft_step = draft_step_cost(draft->program(), target.program());
  }
  model.info = {.vocab_size = spec.vocab_size,
                .max_num_seqs = model.options.max_step_slices,
                .end_tokens = eos_tokens_of(options, spec),
                .fingerprint = fingerprint_of(model, target),
                .block_size = layout.page_tokens};
  const MemoryUse memory = memory_of(model, on_cuda);
  allocate_cache(options, model, memory);
  log_choices(options, model, target, std::chrono::steady_clock::now() - start, memory);
  return model;
}

}  // namespace quire
