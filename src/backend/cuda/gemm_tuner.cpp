#include "backend/cuda/gemm_tuner.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "backend/cuda/gemm_trials.h"
#include "backend/cuda/trial.h"
#include "base/error.h"
#include "base/size_text.h"

namespace quire::cuda {
namespace {

using Family = GemmKernel::Family;

// Closest where a busy server's decodes lie, and where one more tile of rows changes the best width.
constexpr int kRowCounts[] = {1, 8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 8192};

constexpr std::int64_t kSpareBytes = 256 << 20;  // For the code of cuBLASLt and of the kernels.
// The kernel after cuBLASLt's cannot start early, which a trial of one GEMM does not show.
constexpr double kLostOverlapSeconds = 2e-6;
constexpr const char* kWgmmaFaultKey = "fault of wgmma";
constexpr const char* kQuantizedWgmmaFaultKey = "fault of quantized wgmma";

std::string text_of(const GemmOperands& gemm) {
  constexpr const char* kOutputs[] = {"float32", "rounded", "gated"};
  return fmt::format("{} rows of {} by {}x{} {} weights, {}{}{}{}", gemm.rows,
                     gemm.fp8 == Fp8Arithmetic::kNone ? name_of(gemm.type) : "fp8", gemm.outputs, gemm.inputs,
                     gemm.scheme ? quire::text_of(*gemm.scheme) : "16-bit",
                     kOutputs[static_cast<int>(gemm.output)], gemm.bias ? ", biased" : "",
                     gemm.nonlinearity ? ", nonlinear" : "", gemm.yields ? ", yielding" : "");
}

// Its family runs even untuned, so there is none to fall back on.
bool is_needed(const GemmKernel& kernel) {
  return kernel.family == Family::kPortable || kernel.family == Family::kFp8;
}

std::optional<GemmKernel> named(std::string_view name, const std::vector<GemmKernel>& kernels) {
  const auto found = std::ranges::find(kernels, name, &GemmKernel::name);
  return found == kernels.end() ? std::nullopt : std::optional(*found);
}

class Tuner {
 public:
  Tuner(std::span<const GemmOperands> gemms, const GemmTuning& tuning, GemmCandidates& candidates,
        TuningRecord& record)
      : tuning_(tuning), deadline_(tuning.seconds), candidates_(&candidates), record_(&record) {
    for (GemmOperands gemm : gemms) {
      weights_[GemmShape(gemm)].push_back(gemm.weight);
      for (const int rows : tuned_row_counts(gemm.rows)) {
        gemm.rows = rows;
        if (choices_[GemmShape(gemm)].try_emplace(rows).second) buckets_.push_back(gemm);
      }
    }
    std::ranges::stable_sort(buckets_, {}, &GemmOperands::rows);
  }

  GemmChoices run() {
    auto recorded = record_->find(kWgmmaFaultKey);
    if (!recorded && tuning_.has_quantized_weights) recorded = record_->find(kQuantizedWgmmaFaultKey);
    if (recorded) {
      drop_wgmma(fmt::format("{} (delete {} to try again)", *recorded, record_->path().string()));
    }
    try {
      choose_all();
    } catch (const WgmmaFault& fault) {
      drop_wgmma(fault.what());
      choose_all();
    }
    if (trials_) report();
    return std::move(choices_);
  }

 private:
  // A wgmma tile also runs at row counts that were not tried, so one that fails rules them all out.
  struct WgmmaFault : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  struct Timed {
    std::optional<GemmKernel> kernel;
    double seconds = INFINITY;
  };

  void drop_wgmma(std::string_view reason) {
    spdlog::warn("Not using the wgmma GEMM on this GPU: {}", reason);
    candidates_->drop_wgmma();
  }

  GemmChoice& choice_for(const GemmOperands& gemm) { return choices_.at(GemmShape(gemm)).at(gemm.rows); }

  std::string key_of(const GemmOperands& gemm) const {
    constexpr const char* kBackends[] = {"auto", "quire", "cublaslt"};
    return fmt::format("{}, {}{}", text_of(gemm), kBackends[static_cast<int>(tuning_.preference)],
                       candidates_->has_wgmma() ? " with wgmma" : "");
  }

  void choose_all() {
    std::vector<GemmOperands> unknown;
    for (const GemmOperands& gemm : buckets_) {
      choice_for(gemm) = recall(gemm);
      if (!choice_for(gemm).own) unknown.push_back(gemm);
    }
    unfinished_ = std::ssize(unknown);
    if (unknown.empty() || !start_trials()) return;
    for (const GemmOperands& gemm : unknown) take_likeliest(gemm);
    for (const GemmOperands& gemm : unknown) {
      const GemmChoice choice = time_candidates(gemm);
      if (!choice.own || deadline_.has_passed()) return;
      choice_for(gemm) = choice;
      record_->set(key_of(gemm), choice.text());
      --unfinished_;
    }
  }

  // A name counts only if it is still among the candidates.
  GemmChoice recall(const GemmOperands& gemm) {
    std::istringstream text(record_->find(key_of(gemm)).value_or(""));
    std::string name;
    if (!std::getline(text, name, ';')) return {};
    GemmChoice choice{named(name, candidates_->own(gemm))};
    if (!std::getline(text >> std::ws, name, ';')) return choice;
    choice.cublaslt = named(name, candidates_->of_cublaslt(gemm));
    return choice.cublaslt && text >> choice.cublaslt_rows ? choice : GemmChoice();
  }

  bool start_trials() {
    if (trials_) return true;
    const std::int64_t bytes = GemmTrials::bytes_for(buckets_) + kSpareBytes;
    if (const std::int64_t free = memory_info().free_bytes; bytes > free) {
      spdlog::warn("Not tuning the GEMMs: that takes {} of GPU memory, and {} is free", size_text(bytes),
                   size_text(free));
      return false;
    }
    trials_.emplace(buckets_, tuning_.queue);
    return true;
  }

  // A check of its bits takes a small share of the time of a contest, and serves if there is none left for
  // that.
  void take_likeliest(const GemmOperands& gemm) {
    const std::vector<GemmKernel> kernels = candidates_->own(gemm);
    if (kernels[1].family != Family::kWgmma || !begin(gemm, kernels[0])) return;
    if (admits(gemm, kernels[1])) choice_for(gemm).own = kernels[1];
  }

  GemmChoice time_candidates(const GemmOperands& gemm) {
    const std::vector<GemmKernel> kernels = candidates_->own(gemm);
    if (!begin(gemm, kernels[0])) return {};
    const Timed own = fastest(gemm, kernels);
    Timed cublaslt = fastest(gemm, candidates_->of_cublaslt(gemm));
    if (tuning_.queue.overlaps) cublaslt.seconds += kLostOverlapSeconds;
    if (tuning_.preference == GemmPreference::kCublasLt) return {own.kernel, cublaslt.kernel, 1};
    if (cublaslt.seconds >= own.seconds) return {own.kernel};
    // With fewer rows, our kernel takes at least their share of its time.
    return {own.kernel, cublaslt.kernel,
            static_cast<int>(std::ceil(gemm.rows * cublaslt.seconds / own.seconds))};
  }

  Timed fastest(const GemmOperands& gemm, const std::vector<GemmKernel>& kernels) {
    Timed best;
    for (const GemmKernel& kernel : kernels) {
      double seconds = INFINITY;
      if (!admits(gemm, kernel)) continue;
      runs(gemm, kernel, [&] { seconds = trials_->seconds_of(kernel, weights_.at(GemmShape(gemm))); });
      spdlog::debug("{}: {} takes {:.1f} us", text_of(gemm), kernel.name, seconds * 1e6);
      if (seconds < best.seconds) best = {kernel, seconds};
    }
    return best;
  }

  bool begin(const GemmOperands& gemm, const GemmKernel& portable) {
    return runs(gemm, portable, [&] { trials_->begin(gemm, portable); });
  }

  bool admits(const GemmOperands& gemm, const GemmKernel& kernel) {
    bool is_exact = false;
    if (!runs(gemm, kernel, [&] { is_exact = trials_->gives_wanted_bits(kernel); })) return false;
    if (is_exact) return true;
    if (kernel.family == Family::kFp8) {
      fail(
          "FP8 arithmetic is not batch-invariant on this GPU: {} gave other bits than the untuned tile for "
          "{}; "
          "try --matmul-backend weight-only",
          kernel.name, text_of(gemm));
    }
    const std::string reason =
        fmt::format("{} gave other bits than the portable kernel for {}", kernel.name, text_of(gemm));
    if (kernel.family == Family::kPortable) fail("this GPU cannot give batch-invariant results: {}", reason);
    if (kernel.family == Family::kWgmma) {
      record_->set(gemm.scheme ? kQuantizedWgmmaFaultKey : kWgmmaFaultKey, reason);
      throw WgmmaFault(reason);
    }
    ++refused_algorithms_;
    return false;
  }

  // Whether there was time for `trial`, and it ran. An error may pass, so it is not recorded.
  bool runs(const GemmOperands& gemm, const GemmKernel& kernel, const std::function<void()>& trial) {
    if (deadline_.has_passed()) return false;
    const char* const way_out = kernel.family == Family::kFp8
                                    ? "--matmul-backend weight-only turns FP8 arithmetic off"
                                    : "--kernel-tuning-seconds 0 turns tuning off";
    const std::string failure = failure_of(trial, tuning_.queue.stream,
                                           fmt::format("try the GEMM kernel {} ({})", kernel.name, way_out));
    if (failure.empty()) return true;
    const std::string reason = fmt::format("{} did not run for {}: {}", kernel.name, text_of(gemm), failure);
    if (kernel.family == Family::kWgmma) throw WgmmaFault(reason);
    if (is_needed(kernel)) spdlog::warn("{}", reason);
    return false;
  }

  void report() {
    std::map<Family, int> won;
    for (const GemmOperands& gemm : buckets_) {
      const GemmChoice& choice = choice_for(gemm);
      if (choice.own) ++won[choice.cublaslt.value_or(*choice.own).family];
    }
    spdlog::info(
        "Tuned the GEMMs in {:.1f} s: mma won {}, wgmma {}, FP8 {} and cuBLASLt {}; cuBLASLt gave other bits "
        "in {} trials",
        deadline_.seconds_spent(), won[Family::kPortable], won[Family::kWgmma], won[Family::kFp8],
        won[Family::kCublasLt], refused_algorithms_);
    if (unfinished_ > 0) {
      spdlog::info("{} of {} are left for the next start (see --kernel-tuning-seconds)", unfinished_,
                   buckets_.size());
    }
  }

  GemmTuning tuning_;
  Deadline deadline_;
  GemmCandidates* candidates_;
  TuningRecord* record_;
  std::vector<GemmOperands> buckets_;  // One for each choice, at the row count that is tried.
  std::map<GemmShape, std::vector<const void*>> weights_;
  GemmChoices choices_;
  std::optional<GemmTrials> trials_;
  std::ptrdiff_t unfinished_ = 0;
  int refused_algorithms_ = 0;
};

}  // namespace

std::string GemmChoice::text() const {
  if (!own) return {};
  return cublaslt ? fmt::format("{}; {}; {} rows or more", own->name, cublaslt->name, cublaslt_rows)
                  : own->name;
}

std::vector<int> tuned_row_counts(int most_rows) {
  std::vector<int> counts;
  for (const int rows : kRowCounts) {
    counts.push_back(std::min(rows, most_rows));
    if (rows >= most_rows) break;
  }
  return counts;
}

GemmChoices tune_gemms(std::span<const GemmOperands> gemms, const GemmTuning& tuning,
                       GemmCandidates& candidates, TuningRecord& record) {
  return Tuner(gemms, tuning, candidates, record).run();
}

}  // namespace quire::cuda
