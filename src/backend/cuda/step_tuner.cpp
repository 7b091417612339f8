#include "backend/cuda/step_tuner.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>

#include "backend/cuda/graphs.h"
#include "backend/cuda/trial.h"
#include "backend/cuda/tuning_record.h"
#include "backend/folds.h"
#include "base/error.h"
#include "base/sha256.h"
#include "kernels/rounding.h"

namespace quire::cuda {
namespace {

struct Feature {
  bool StepStyle::* flag;
  const char* name;
  double most_time;  // It is kept up to this ratio. One that gains as a rule may not show that in a few runs.
};

// In the order in which they are tried, each on top of those that were kept.
constexpr Feature kFeatures[] = {{&StepStyle::one_pass_norm, "one-pass RMSNorm", 1.015},
                                 {&StepStyle::overlaps, "dependent launch", 1.015},
                                 {&StepStyle::prefetches, "weight prefetch", 0.995}};

// Each stands for the graphs from its size up to the next one's.
constexpr int kTrialRows[] = {1, 32, 256};
constexpr int kTrialTokens = 256;  // Of a decode's past, so that its attention is split, and of a prompt.
constexpr int kRuns = 4;

std::string text_of(const StepStyle& style) {
  std::vector<const char*> names;
  for (const Feature& feature : kFeatures) {
    if (style.*feature.flag) names.push_back(feature.name);
  }
  return names.empty() ? "plain" : fmt::format("{}", fmt::join(names, ", "));
}

StepStyle style_of(const std::string& text) {
  StepStyle style;
  for (const Feature& feature : kFeatures) style.*feature.flag = text.find(feature.name) != std::string::npos;
  return style;
}

class StepTrials {
 public:
  StepTrials(Backend& backend, const StepTuning& tuning)
      : backend_(&backend),
        tuning_(&tuning),
        deadline_(tuning.options.kernel_tuning_seconds * kStepTuningShare),
        record_(tuning_record_path(open_device())) {}

  // A size that time did not suffice for takes the style of the one before it.
  std::map<int, StepStyle> run(const std::vector<int>& graphs) {
    std::vector<int> sizes;
    for (const int wanted : kTrialRows) {
      const int rows = graphs.empty() ? 0 : std::min(wanted, graphs.back());
      if (rows > 0 && rows <= group_pages() && std::ranges::count(sizes, rows) == 0) sizes.push_back(rows);
    }
    if (prompt_tokens() > 1) sizes.push_back(kNoGraph);

    for (const Feature& feature : kFeatures) {
      if (const auto fault = record_.find(fault_key(feature))) {
        ban(feature, fmt::format("{} (delete {} to try again)", *fault, record_.path().string()));
      }
    }
    std::map<int, StepStyle> styles;
    StepStyle latest;
    for (const int rows : sizes) styles[rows] = latest = choose(rows).value_or(latest);
    record_.save();
    for (auto& [rows, style] : styles) {
      for (const Feature& feature : kFeatures) style.*feature.flag &= !(banned_.*feature.flag);
      style.prefetches &= style.overlaps;
    }
    return styles;
  }

 private:
  struct Outcome {
    // Two batches take turns, so that a kernel which reads too early cannot find the right values.
    std::array<std::vector<SampleResult>, 2> results;
    bool repeats = true;
    double seconds = INFINITY;
    std::string failure;  // If the steps did not run.
  };

  static bool have_same_bits(std::span<const SampleResult> a, std::span<const SampleResult> b) {
    const auto bits = [](const SampleResult& one) {
      return std::pair(one.token, std::bit_cast<int>(one.logprob));
    };
    return std::ranges::equal(a, b, {}, bits, bits);
  }

  std::string key_of(int rows) const {
    const Digest digest =
        Sha256()
            .add(fmt::format("{} {} {} {} {}", backend_->description(), arithmetic_of(tuning_->program),
                             page_tokens(), tuning_->can_overlap, tuning_->kernels))
            .finish();
    return fmt::format("{} of {}", name_of_steps(rows), short_hex(digest));
  }

  static std::string name_of_steps(int rows) {
    return rows == kNoGraph ? "steps with a prompt" : fmt::format("decodes from {} rows", rows);
  }

  static std::string fault_key(const Feature& feature) { return fmt::format("fault of {}", feature.name); }

  // For steps of every size: a race that shows at one may only happen not to show at another.
  void ban(const Feature& feature, std::string_view reason) {
    spdlog::warn("Not using {}: {}", feature.name, reason);
    banned_.*feature.flag = true;
  }

  bool is_possible(const Feature& feature, const StepStyle& style) const {
    if (banned_.*feature.flag) return false;
    if (feature.flag == &StepStyle::overlaps) return tuning_->can_overlap;
    return feature.flag != &StepStyle::prefetches || style.overlaps;
  }

  // None if time runs out.
  std::optional<StepStyle> choose(int rows) {
    if (const auto text = record_.find(key_of(rows))) return style_of(*text);
    StepStyle kept;
    std::optional<Outcome> best = time(rows, kept);
    if (!best) return std::nullopt;
    if (!best->failure.empty()) fail("{}", best->failure);
    if (!best->repeats) {
      if (!tuning_->options.deterministic) return kept;
      fail("this GPU cannot give batch-invariant results: {} differ from run to run", name_of_steps(rows));
    }
    for (const Feature& feature : kFeatures) {
      if (!is_possible(feature, kept)) continue;
      StepStyle style = kept;
      style.*feature.flag = true;
      const std::optional<Outcome> outcome = time(rows, style);
      if (!outcome) return std::nullopt;
      if (!outcome->failure.empty()) {
        ban(feature, outcome->failure);
      } else if (!outcome->repeats || !std::ranges::equal(outcome->results, best->results, have_same_bits)) {
        const std::string reason = "it changed the results of " + name_of_steps(rows);
        ban(feature, reason);
        record_.set(fault_key(feature), reason);
      } else if (outcome->seconds < feature.most_time * best->seconds) {
        kept = style;
        best = outcome;
      }
    }
    spdlog::info("Tuned {}: {}", name_of_steps(rows), text_of(kept));
    record_.set(key_of(rows), text_of(kept));
    return kept;
  }

  // None if time runs out.
  std::optional<Outcome> time(int rows, const StepStyle& style) {
    Outcome outcome;
    for (int run = 0; run < kRuns && outcome.failure.empty(); ++run) {
      if (deadline_.has_passed()) return std::nullopt;
      const auto trial = [&] {
        if (run == 0) tuning_->set_style(rows, style);
        step(rows == kNoGraph ? prompt(run % 2) : decodes(rows, run % 2), outcome.results[run % 2], outcome);
      };
      outcome.failure =
          failure_of(trial, nullptr, "run a trial step (--kernel-tuning-seconds 0 turns tuning off)");
    }
    return outcome;
  }

  void step(const Batch& batch, std::vector<SampleResult>& first_results, Outcome& outcome) {
    const double start = deadline_.seconds_spent();
    backend_->forward(batch);
    backend_->finish({.rows = std::vector(batch.output_rows.size(), SampleRow{.top_logprobs = 0})});
    const std::span<const SampleResult> results = backend_->wait();
    outcome.seconds = std::min(outcome.seconds, deadline_.seconds_spent() - start);
    if (first_results.empty()) first_results.assign(results.begin(), results.end());
    outcome.repeats &= have_same_bits(results, first_results);
  }

  // Only its last row is sampled. Its logprob depends on every logit. `table` counts within a cache group's
  // share of the pages: in one page, groups would overwrite the KV that later layers reuse.
  void add_sequence(Batch& batch, int first_position, int tokens, std::span<const std::int32_t> table,
                    int variant) const {
    const int first_row = static_cast<int>(batch.tokens.size());
    batch.page_ids.resize(tuning_->program.cache.groups);
    batch.slices.push_back({first_row, tokens, first_position, static_cast<int>(batch.page_ids[0].size())});
    for (int group = 0; group < std::ssize(batch.page_ids); ++group) {
      for (const std::int32_t page : table)
        batch.page_ids[group].push_back(page == zero_page() ? page : group * group_pages() + page);
    }
    for (int row = first_row; row < first_row + tokens; ++row) {
      batch.tokens.push_back(
          static_cast<std::int32_t>(mix_bits(2 * row + variant + 1) % tuning_->program.vocab_size));
    }
    batch.output_rows.push_back(first_row + tokens - 1);
    batch.states.push_back(states_of(batch.slices.back()));
  }

  // A past is the last slot's zeros, which no trial changes. Sequences save as long as other slots are left.
  StateSlice states_of(const SequenceSlice& slice) const {
    const int last = tuning_->cache.states - 1;
    StateSlice states;
    if (slice.first_position > 0) states.from = {last, slice.first_position};
    if (slice.first_row < last) states.saves[0] = {slice.first_row, slice.context()};
    return states;
  }

  // Each row begins a page of its own, after a past in the page of zeros.
  Batch decodes(int rows, int variant) const {
    const int past_pages = std::min(kTrialTokens, tuning_->cache.context - 1) / page_tokens();
    std::vector<std::int32_t> table(past_pages + 1, zero_page());
    Batch batch;
    for (int row = 0; row < rows; ++row) {
      table.back() = row;
      add_sequence(batch, past_pages * page_tokens(), 1, table, variant);
    }
    return batch;
  }

  int page_tokens() const { return tuning_->program.cache.page_tokens; }
  int zero_page() const { return tuning_->cache.pages - 1; }
  int group_pages() const { return zero_page() / tuning_->program.cache.groups; }

  int prompt_tokens() const {
    return std::min({kTrialTokens, tuning_->options.max_step_rows, tuning_->cache.context,
                     group_pages() * page_tokens()});
  }

  Batch prompt(int variant) const {
    std::vector<std::int32_t> table(ceil_div(prompt_tokens(), page_tokens()));
    std::iota(table.begin(), table.end(), 0);
    Batch batch;
    add_sequence(batch, 0, prompt_tokens(), table, variant);
    return batch;
  }

  Backend* backend_;
  const StepTuning* tuning_;
  Deadline deadline_;
  TuningRecord record_;
  StepStyle banned_;
};

}  // namespace

void tune_steps(Backend& backend, const StepTuning& tuning) {
  const std::vector<int> graphs = graph_buckets(tuning.options);
  std::map<int, StepStyle> styles;
  if (tuning.options.kernel_tuning_seconds > 0) styles = StepTrials(backend, tuning).run(graphs);
  tuning.set_style(kNoGraph, styles[kNoGraph]);
  styles.try_emplace(1);
  for (const int rows : graphs) tuning.set_style(rows, std::prev(styles.upper_bound(rows))->second);
}

}  // namespace quire::cuda
