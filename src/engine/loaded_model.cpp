#include "engine/loaded_model.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "backend/cuda_loader.h"
#include "backend/folds.h"
#include "backend/profiler.h"
#include "base/error.h"
#include "base/machine.h"
#include "engine/cache_sizing.h"
#include "engine/fingerprint.h"
#include "engine/memory_fit.h"
#include "engine/memory_plan.h"
#include "engine/model_errors.h"
#include "engine/model_folders.h"
#include "engine/model_options.h"
#include "engine/opened_model.h"
#include "engine/speculation_plan.h"
#include "engine/state_budget.h"
#include "kernels/cpu/thread_pool.h"
#include "model/cache_groups.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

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

void log_model(const EngineOptions& options, const LoadedModel& model, const OpenedModel& target,
               std::chrono::duration<double> loading) {
  const Program& program = target.program();
  std::string precision = name_of(program.dtype) + quantized_weights_text(program);
  if (is_coded(program.cache.format) && !program.is_encoder()) {
    precision += fmt::format(", {} cache", name_of(program.cache.format));
  }
  spdlog::info("Loaded in {:.2f} s on {}{}: {}, in {}", loading.count(), model.backend->description(),
               runs_on_cuda(options) ? "" : fmt::format(" with {} thread(s)", model.options.threads),
               model.spec.name, precision);
  const EngineInfo& info = model.info;
  if (info.task == Task::kEmbed) spdlog::info("It gives embeddings of {} dimensions", info.output_size);
  if (info.task == Task::kClassify) spdlog::info("It gives scores for {} label(s)", info.output_size);
}

// What the models on the CPU share.
struct SharedCpu {
  std::shared_ptr<ThreadPool> pool;
  std::shared_ptr<Turns> turns;  // Null if there is one model.
};

// A model on its way: its files are opened, then its weights are loaded, and then its cache is allocated.
class Loading {
 public:
  // `name` is as about_model() takes it.
  Loading(EngineOptions options, std::string name) : options_(std::move(options)), name_(std::move(name)) {
    check_options(options_);
    on_cuda_ = runs_on_cuda(options_);
    const auto folder = model_.recipe.folder = locate_model(options_);
    read_tokenizer(tokenizer_folder(options_, folder), options_);
    target_.emplace(folder, options_);
    const ModelSpec& spec = target_->spec();
    check_speculation(options_, spec);
    slots_ = adapter_slots_for(options_, spec);
    if (!options_.draft_model.empty()) {
      EngineOptions generating = options_;
      generating.task = Task::kGenerate;
      generating.hf_overrides.clear();
      draft_.emplace(locate_draft_model(options_), generating);
      check_draft_vocabulary(options_, draft_->spec(), spec);
    }
    options_.quantization = quantization_to_apply(options_, folder, target_->weights());
    check_ranks(options_, spec);
    // A draft model's own context does not limit this: beyond it the drafts get worse, and drafting backs
    // off.
    context_ = context_for(options_, spec);
    check_memory_fit(options_, to_fit());
  }

  const std::string& name() const { return name_; }
  const EngineOptions& options() const { return options_; }
  bool on_cuda() const { return on_cuda_; }
  bool generates() const { return !target_->spec().pooler; }
  bool has_cache() const { return !target_->spec().encoder; }
  std::optional<std::int64_t> named_cache() const {
    return has_cache() ? options_.kv_cache_memory_bytes : std::nullopt;
  }
  PlannedModel planned() const { return {name_, weight_demand(options_, to_fit()), named_cache()}; }

  void load(SharedCpu& cpu, bool gpu_generates, Profiler* profiler) {
    const auto start = std::chrono::steady_clock::now();
    choose_steps(profiler != nullptr);
    if (const int threads = model_.options.threads; !on_cuda_ && !cpu.pool)
      cpu.pool = std::make_shared<ThreadPool>(threads, numa_homes(threads));
    if (!on_cuda_ && cpu.turns) model_.seat = std::make_unique<Seat>(cpu.turns);
    model_.options.seat = model_.seat.get();
    model_.options.beside_generation = gpu_generates && !generates();
    const auto pool = on_cuda_ ? nullptr : cpu.pool;
    // A step's drafts can be taken back, and so can the token before them if its mask is late.
    BuildOptions layout{.page_tokens = options_.block_size.value_or(kDefaultPageTokens),
                        .cache_windows = model_.cache_windows,
                        .vocab_size = model_.spec.vocab_size,
                        .context = context_,
                        .held_tokens = model_.most_drafts + 1,
                        .adapters = slots_};
    model_.backend =
        about_model(name_, [&] { return target_->load(options_, layout, model_.options, pool, profiler); });
    model_.recipe = {model_.recipe.folder, options_, layout, target_->program()};
    about_model(name_, [&] { load_adapters(); });
    if (draft_) {
      layout.adapters = {};
      model_.draft = draft_->load(options_, layout, model_.options, pool, nullptr);
    }
    model_.step_costs = step_costs_of(target_->program(), draft_ ? &draft_->program() : nullptr, on_cuda_);
    describe(layout.page_tokens);
    log_model(options_, model_, *target_, std::chrono::steady_clock::now() - start);
  }

  // Once all models are loaded. Its default, as if no other needed a cache.
  MemoryUse memory() const { return memory_of(model_, on_cuda_); }

  // Beside others, a decoder that pools needs no more than this, since its sequences leave with their
  // prompts.
  std::int64_t modest_cache(const MemoryUse& memory) const {
    if (!model_.spec.pooler) return memory.default_cache_bytes;
    const int pages =
        model_.cache_layout().most_pages(context_) + model_.cache_layout().most_pages(4 * model_.step_tokens);
    return std::min(memory.default_cache_bytes,
                    pages * memory.page_bytes + kEnoughStateSlots * memory.state_bytes);
  }

  LoadedModel finish(std::int64_t cache_share) {
    if (has_cache()) {
      const MemoryUse use = memory();
      allocate_cache(options_, model_, use, named_cache().value_or(cache_share));
      log_cache(options_, model_, use);
    } else {
      model_.backend->allocate_cache({.context = context_});
      spdlog::info("Context {} tokens; up to {} inputs and {} tokens a step", context_,
                   model_.info.max_num_seqs, model_.step_tokens);
    }
    if (model_.spec.sure_positions && !options_.max_model_len) spdlog::info("{}", model_.spec.beyond_sure);
    if (slots_.count > 0) {
      spdlog::info("{} adapter(s); a step has room for {} of rank up to {}", options_.lora_modules.size(),
                   slots_.count, slots_.max_rank);
    }
    if (model_.most_drafts > 0) {
      spdlog::info("Speculating up to {} tokens ahead, {}", model_.most_drafts,
                   model_.draft ? "with the draft model" : "by lookup");
    }
    return std::move(model_);
  }

 private:
  std::vector<ModelToFit> to_fit() const {
    std::vector<ModelToFit> models{{&target_->spec(), &target_->weights(), slots_}};
    if (draft_) models.push_back({&draft_->spec(), &draft_->weights()});
    return models;
  }

  void choose_steps(bool is_profiled) {
    const ModelSpec& spec = model_.spec = target_->spec();
    model_.options = backend_options_for(options_, context_, spec.encoder.has_value());
    model_.step_tokens = model_.options.max_step_rows;
    if (spec.encoder) model_.options.max_step_rows = std::max(model_.step_tokens, context_);
    model_.may_run_ahead = on_cuda_ && options_.async_scheduling && !is_profiled;
    model_.caches_prefixes = options_.enable_prefix_caching && has_cache();
    model_.cache_windows =
        choose_cache_windows(spec, context_, model_.step_tokens, draft_ ? &draft_->spec() : nullptr);
    model_.has_state = spec.has_recurrent_state();
    model_.draft_has_state = draft_ && draft_->spec().has_recurrent_state();
    model_.drawable_tokens = drawable_tokens(options_, spec);
    model_.chunk_beside_decodes = chunk_beside_decodes_for(options_);
    model_.most_drafts = most_drafts_for(options_, spec);
  }

  void load_adapters() {
    model_.adapters = std::make_unique<AdapterRegistry>(slots_.count, target_->adapter_targets());
    for (const auto& [name, folder] : options_.lora_modules) model_.adapters->load(name, folder);
  }

  void describe(int page_tokens) {
    const ModelSpec& spec = model_.spec;
    model_.info = {.vocab_size = spec.vocab_size,
                   .max_model_len = context_,
                   .max_num_seqs = model_.options.max_step_slices,
                   .end_tokens = eos_tokens_of(options_, spec),
                   .block_size = page_tokens,
                   .task = task_of(spec),
                   .token_types = spec.encoder ? spec.encoder->token_types : 0,
                   .max_logprobs = options_.max_logprobs,
                   .logprobs_mode = options_.logprobs_mode};
    model_.weights_fingerprint = fingerprint_of(model_, target_->weights(), target_->program());
    model_.info.fingerprint = fingerprint_with(model_.weights_fingerprint, model_.adapters->find("").get());
    if (!spec.pooler) return;
    model_.info.output_size = spec.pooler->dimensions.value_or(spec.pooler->outputs(spec.hidden_size));
    model_.info.labels = spec.pooler->labels;
  }

  EngineOptions options_;
  std::string name_;
  bool on_cuda_ = false;
  std::optional<OpenedModel> target_;
  std::optional<OpenedModel> draft_;
  int context_ = 0;
  AdapterSlots slots_;
  LoadedModel model_;
};

// A cache of a given size is not bound by --gpu-memory-utilization.
void check_joint_fit(std::span<Loading* const> models) {
  if (models.size() < 2) return;
  std::vector<PlannedModel> plan;
  for (const Loading* model : models) plan.push_back(model->planned());
  if (!models.front()->on_cuda()) return check_plan(plan, available_memory_bytes(), "of memory is available");
  const GpuMemory gpu = gpu_memory(1);
  check_plan(plan, gpu.free_bytes, "of the GPU's memory is free");
  for (PlannedModel& model : plan) model.cache.reset();
  check_plan(plan,
             static_cast<std::int64_t>(models.front()->options().gpu_memory_utilization * gpu.total_bytes),
             "is allowed by --gpu-memory-utilization");
}

// For the models of one device. On a GPU, what the first has measured of its memory includes all the others.
std::vector<std::int64_t> plan_caches(std::span<Loading* const> models) {
  std::int64_t named = 0;
  std::vector<std::int64_t> wanted;
  for (const Loading* model : models) {
    named += model->named_cache().value_or(0);
    const MemoryUse memory = model->memory();
    if (!model->has_cache() || model->named_cache()) {
      wanted.push_back(0);
    } else {
      wanted.push_back(models.size() > 1 ? model->modest_cache(memory) : memory.default_cache_bytes);
    }
  }
  const Loading& first = *models.front();
  return share_cache_memory(wanted, first.on_cuda() ? first.memory().default_cache_bytes - named
                                                    : (available_memory_bytes() - named) / 2);
}

}  // namespace

std::vector<LoadedModel> load_models(std::vector<EngineOptions> options,
                                     const std::vector<std::string>& names) {
  Profiler* profiler = Profiler::claim();
  std::deque<Loading> models;
  std::array<std::vector<Loading*>, 2> by_device;
  for (EngineOptions& own : options) {
    own.threads = options.front().threads;
    own.gpu_memory_utilization = options.front().gpu_memory_utilization;
    std::string name;
    if (options.size() > 1) name = names.empty() ? own.model : names[models.size()];
    Loading* model = about_model(name, [&] { return &models.emplace_back(own, name); });
    by_device[model->on_cuda()].push_back(model);
  }
  std::ranges::for_each(by_device, check_joint_fit);

  SharedCpu cpu{.turns = by_device[0].size() > 1 ? std::make_shared<Turns>() : nullptr};
  const bool gpu_generates = std::ranges::any_of(by_device[1], &Loading::generates);
  for (Loading& model : models) model.load(cpu, gpu_generates, std::exchange(profiler, nullptr));

  std::map<const Loading*, std::int64_t> shares;
  for (const std::vector<Loading*>& sharing : by_device) {
    if (sharing.empty()) continue;
    for (std::size_t index = 0; const std::int64_t bytes : plan_caches(sharing))
      shares[sharing[index++]] = bytes;
  }
  std::vector<LoadedModel> loaded;
  for (Loading& model : models) {
    if (models.size() > 1) spdlog::info("For {}:", model.name());
    loaded.push_back(about_model(model.name(), [&] { return model.finish(shares[&model]); }));
  }
  return loaded;
}

LoadedModel load_model(EngineOptions options) { return std::move(load_models({std::move(options)}).front()); }

}  // namespace quire
