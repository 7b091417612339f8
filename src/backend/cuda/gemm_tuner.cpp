#include "backend/cuda/gemm_tuner.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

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
constexpr const char* kWgmmaFaultKey = "fault of wgmma";
constexpr std::string_view kAnd = "; ";

std::string text_of(const GemmOperands& gemm) {
  constexpr const char* kOutputs[] = {"float32", "rounded", "gated"};
  return fmt::format("{} rows of {} by {}x{} {}-bit weights, {}", gemm.rows, name_of(gemm.type), gemm.outputs,
                     gemm.inputs, gemm.format == WeightFormat::kPlain ? 16 : bits_of(gemm.format),
                     kOutputs[static_cast<int>(gemm.output)]);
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

  // A wgmma tile also runs at row counts that were not tried, so one fault rules them all out, for good.
  GemmChoices run() {
    if (!record_->find(kWgmmaFaultKey)) choose_all();
    if (const auto fault = record_->find(kWgmmaFaultKey)) {
      spdlog::warn("Not using the wgmma GEMM on this GPU: {} (delete {} to try again)", *fault,
                   record_->path().string());
      candidates_->drop_wgmma();
      choose_all();
    }
    if (trials_) report();
    return std::move(choices_);
  }

 private:
  struct Timed {
    std::optional<GemmKernel> kernel;
    double seconds = INFINITY;
  };

  GemmChoice& choice_for(const GemmOperands& gemm) { return choices_.at(GemmShape(gemm)).at(gemm.rows); }

  std::string key_of(const GemmOperands& gemm) const {
    constexpr const char* kBackends[] = {"auto", "quire", "cublaslt"};
    return fmt::format("{}, {}", text_of(gemm), kBackends[static_cast<int>(tuning_.backend)]);
  }

  void choose_all() {
    std::vector<GemmOperands> unknown;
    for (const GemmOperands& gemm : buckets_) {
      choice_for(gemm) = recall(gemm);
      if (!choice_for(gemm).own) unknown.push_back(gemm);
    }
    unfinished_ = std::ssize(unknown);
    if (unknown.empty() || !start_trials()) return;
    const auto fault_before = record_->find(kWgmmaFaultKey);
    for (const GemmOperands& gemm : unknown) {
      if (deadline_.has_passed()) return;
      choice_for(gemm) = try_candidates(gemm);
      if (deadline_.has_passed() || record_->find(kWgmmaFaultKey) != fault_before) return;
      record_->set(key_of(gemm), choice_for(gemm).names());
      --unfinished_;
    }
  }

  // A name counts only if it is still among the candidates.
  GemmChoice recall(const GemmOperands& gemm) {
    const auto names = record_->find(key_of(gemm));
    if (!names) return {};
    const std::size_t end = names->find(kAnd);
    GemmChoice choice{named(names->substr(0, end), candidates_->own(gemm))};
    if (end == std::string::npos) return choice;
    choice.cublaslt = named(names->substr(end + kAnd.size()), candidates_->of_cublaslt(gemm));
    return choice.cublaslt ? choice : GemmChoice();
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

  GemmChoice try_candidates(const GemmOperands& gemm) {
    const std::vector<GemmKernel> kernels = candidates_->own(gemm);
    trials_->begin(gemm, kernels.front());
    const Timed own = fastest(gemm, kernels);
    const Timed cublaslt = fastest(gemm, candidates_->of_cublaslt(gemm));
    const bool takes_cublaslt = tuning_.backend == MatmulBackend::kCublasLt || cublaslt.seconds < own.seconds;
    return {own.kernel, takes_cublaslt ? cublaslt.kernel : std::nullopt};
  }

  Timed fastest(const GemmOperands& gemm, const std::vector<GemmKernel>& kernels) {
    Timed best;
    for (const GemmKernel& kernel : kernels) {
      if (deadline_.has_passed()) break;
      const auto [fault, seconds] = trials_->judge(kernel, weights_.at(GemmShape(gemm)));
      if (!fault.empty()) {
        refuse(kernel.family, fmt::format("{} failed for {}: {}", kernel.name, text_of(gemm), fault));
      } else if (seconds < best.seconds) {
        best = {kernel, seconds};
      }
    }
    return best;
  }

  void refuse(Family family, const std::string& reason) {
    if (family == Family::kPortable) fail("this GPU cannot give batch-invariant results: {}", reason);
    if (family == Family::kWgmma) record_->set(kWgmmaFaultKey, reason);
    if (family == Family::kCublasLt) ++refused_algorithms_;
  }

  void report() {
    std::map<Family, int> won;
    for (const GemmOperands& gemm : buckets_) {
      const GemmChoice& choice = choice_for(gemm);
      if (choice.own) ++won[choice.cublaslt.value_or(*choice.own).family];
    }
    spdlog::info(
        "Tuned the GEMMs in {:.1f} s: mma won {}, wgmma {} and cuBLASLt {}; {} of its algorithms gave other "
        "bits",
        deadline_.seconds_spent(), won[Family::kPortable], won[Family::kWgmma], won[Family::kCublasLt],
        refused_algorithms_);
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

std::string GemmChoice::names() const {
  if (!own) return {};
  return cublaslt ? fmt::format("{}{}{}", own->name, kAnd, cublaslt->name) : own->name;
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
