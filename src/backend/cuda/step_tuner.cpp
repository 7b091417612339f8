#include "backend/cuda/step_tuner.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>

#include "backend/cuda/graphs.h"
#include "backend/cuda/trial.h"
#include "backend/cuda/tuning_record.h"
#include "base/sha256.h"
#include "kernels/rounding.h"

namespace quire::cuda {
namespace {

struct Feature {
  bool StepStyle::* flag;
  const char* name;
};

// In the order in which they are tried, each on top of those that were kept.
constexpr Feature kFeatures[] = {{&StepStyle::one_pass_norm, "one-pass RMSNorm"},
                                 {&StepStyle::overlaps, "dependent launch"},
                                 {&StepStyle::prefetches, "weight prefetch"},
                                 {&StepStyle::samples_in_graph, "sampling in the graph"}};

// Each stands for the graphs from its size up to the next one's.
constexpr int kTrialRows[] = {1, 32, 256};
constexpr int kTrialTokens = 256;  // Of a decode's past, so that its attention is split, and of a prompt.
constexpr int kRuns = 6;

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
        spec_(backend.spec()),
        tuning_(&tuning),
        deadline_(spec_.kernel_tuning_seconds * kStepTuningShare),
        record_(tuning_record_path(open_device())) {}

  std::map<int, StepStyle> run(const std::vector<int>& graphs) {
    std::map<int, StepStyle> styles;
    for (const int wanted : kTrialRows) {
      const int rows = graphs.empty() ? 0 : std::min(wanted, graphs.back());
      if (rows > 0 && rows < tuning_->pages && !styles.contains(rows)) styles[rows] = choose(rows);
    }
    if (prompt_tokens() > 1) styles[kNoGraph] = choose(kNoGraph);
    record_.save();
    return styles;
  }

 private:
  struct Outcome {
    // Two batches take turns, so that a kernel which reads too early cannot find the right values.
    std::array<std::vector<SampleResult>, 2> results;
    bool repeats = true;
    double seconds = INFINITY;
  };

  static bool have_same_bits(std::span<const SampleResult> a, std::span<const SampleResult> b) {
    return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
  }

  std::string key_of(int rows) const {
    const AttentionShape& heads = spec_.attention;
    const std::array shape{spec_.layers,     spec_.hidden_size, spec_.mlp_size,
                           spec_.vocab_size, heads.query_heads, heads.kv_heads,
                           heads.head_dim,   heads.page_tokens, spec_.ranks};
    const Digest digest =
        Sha256()
            .add(fmt::format("{} {} {} {} {} {}", backend_->description(), name_of(spec_.precision), shape,
                             spec_.int8_cache, tuning_->can_overlap, tuning_->kernels))
            .finish();
    return fmt::format("{} of {}", name_of_steps(rows), to_hex(std::span(digest).first(8)));
  }

  static std::string name_of_steps(int rows) {
    return rows == kNoGraph ? "steps with a prompt" : fmt::format("decodes from {} rows", rows);
  }

  bool is_possible(const Feature& feature, const StepStyle& style, int rows) const {
    if (feature.flag == &StepStyle::overlaps) return tuning_->can_overlap;
    if (feature.flag == &StepStyle::prefetches) return style.overlaps;
    return feature.flag != &StepStyle::samples_in_graph || (rows != kNoGraph && spec_.ranks == 1);
  }

  StepStyle choose(int rows) {
    if (const auto text = record_.find(key_of(rows))) return style_of(*text);
    StepStyle kept;
    std::optional<Outcome> best = time(rows, kept);
    if (!best) return kept;
    for (const Feature& feature : kFeatures) {
      if (!is_possible(feature, kept, rows)) continue;
      StepStyle style = kept;
      style.*feature.flag = true;
      const std::optional<Outcome> outcome = time(rows, style);
      if (!outcome) return kept;
      if (!outcome->repeats || !std::ranges::equal(outcome->results, best->results, have_same_bits)) {
        spdlog::warn("Not using {} for {}: it changed their results", feature.name, name_of_steps(rows));
      } else if (outcome->seconds < best->seconds) {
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
    if (deadline_.has_passed()) return std::nullopt;
    tuning_->set_style(rows, style);
    Outcome outcome;
    for (int run = 0; run < kRuns; ++run) {
      if (deadline_.has_passed()) return std::nullopt;
      const Batch batch = rows == kNoGraph ? prompt(run % 2) : decodes(rows, run % 2);
      const double start = deadline_.seconds_spent();
      backend_->start_step(batch);
      backend_->sample();
      const std::span<const SampleResult> results = backend_->finish_step();
      outcome.seconds = std::min(outcome.seconds, deadline_.seconds_spent() - start);
      std::vector<SampleResult>& first = outcome.results[run % 2];
      if (first.empty()) first.assign(results.begin(), results.end());
      outcome.repeats &= have_same_bits(results, first);
    }
    return outcome;
  }

  // Only its last row is sampled. Its logprob depends on every logit.
  void add_sequence(Batch& batch, int first_position, int tokens, int variant) const {
    const int first_row = static_cast<int>(batch.tokens.size());
    batch.slices.push_back({first_row, tokens, first_position, static_cast<int>(batch.page_ids.size())});
    for (int row = first_row; row < first_row + tokens; ++row) {
      batch.tokens.push_back(static_cast<std::int32_t>(mix_bits(2 * row + variant + 1) % spec_.vocab_size));
    }
    batch.output_rows.push_back(first_row + tokens - 1);
    batch.samples.push_back({.top_logprobs = 0});
  }

  // Each row begins a page of its own, after a past in the page of zeros.
  Batch decodes(int rows, int variant) const {
    const int past_pages = std::min(kTrialTokens, tuning_->positions - 1) / spec_.attention.page_tokens;
    Batch batch;
    for (int row = 0; row < rows; ++row) {
      add_sequence(batch, past_pages * spec_.attention.page_tokens, 1, variant);
      batch.page_ids.insert(batch.page_ids.end(), past_pages, tuning_->pages - 1);
      batch.page_ids.push_back(row);
    }
    return batch;
  }

  int prompt_tokens() const {
    return std::min({kTrialTokens, spec_.max_step_rows, tuning_->positions,
                     (tuning_->pages - 1) * spec_.attention.page_tokens});
  }

  Batch prompt(int variant) const {
    Batch batch;
    add_sequence(batch, 0, prompt_tokens(), variant);
    for (int page = 0; page < ceil_div(prompt_tokens(), spec_.attention.page_tokens); ++page) {
      batch.page_ids.push_back(page);
    }
    return batch;
  }

  Backend* backend_;
  BackendSpec spec_;
  const StepTuning* tuning_;
  Deadline deadline_;
  TuningRecord record_;
};

}  // namespace

void tune_steps(Backend& backend, const StepTuning& tuning) {
  const std::vector<int> graphs = graph_buckets(backend.spec());
  std::map<int, StepStyle> styles;
  if (backend.spec().kernel_tuning_seconds > 0) styles = StepTrials(backend, tuning).run(graphs);
  tuning.set_style(kNoGraph, styles[kNoGraph]);
  styles.try_emplace(1);
  for (const int rows : graphs) tuning.set_style(rows, std::prev(styles.upper_bound(rows))->second);
}

}  // namespace quire::cuda
