// Finds the fastest kernel for each of a model's GEMMs, among those that give the portable kernel's bits.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "backend/backend.h"
#include "backend/cuda/gemm_kernels.h"
#include "backend/cuda/tuning_record.h"

namespace quire::cuda {

// All that decides a GEMM's kernel, but for its rows.
struct GemmShape {
  using SchemeKey = std::optional<std::tuple<const Encoding*, int, ElementType>>;

  static SchemeKey key_of(const std::optional<Scheme>& scheme) {
    if (!scheme) return {};
    return std::tuple(std::ranges::find(kEncodings, scheme->encoding), scheme->group_size,
                      scheme->scale_type);
  }

  explicit GemmShape(const GemmOperands& gemm)
      : type(gemm.type),
        scheme(key_of(gemm.scheme)),
        output(gemm.output),
        outputs(gemm.outputs),
        inputs(gemm.inputs),
        has_bias(gemm.bias != nullptr),
        has_nonlinearity(gemm.nonlinearity.has_value()) {}

  ElementType type;
  SchemeKey scheme;
  GemmOutput output;
  int outputs;
  int inputs;
  bool has_bias;
  bool has_nonlinearity;

  auto operator<=>(const GemmShape&) const = default;
};

// For a bucket of row counts, which was tried at its largest.
struct GemmChoice {
  std::optional<GemmKernel> own;  // None if it has not been tuned.
  // It may sum otherwise at any other count, so it always runs that many rows. That pays from `cublaslt_rows`
  // on.
  std::optional<GemmKernel> cublaslt;
  int cublaslt_rows = 0;

  std::string text() const;
};

// By shape, and by each bucket's largest row count.
using GemmChoices = std::map<GemmShape, std::map<int, GemmChoice>>;

// The buckets' largest counts, ascending. More rows than the last are like the last.
std::vector<int> tuned_row_counts(int most_rows);

struct GemmTuning {
  double seconds = 0;
  // kCublasLt takes an admitted algorithm even if it is slower.
  GemmPreference preference = GemmPreference::kAuto;
  Queue queue = nullptr;
  bool has_quantized_weights = false;  // Among the experts too, which are not tuned but may use wgmma.
};

// `gemms` are those of a step, each with its weight and the most rows that it can have. What the record lacks
// is tried, the fewest rows first, until time runs out. Fails if two portable tiles disagree.
GemmChoices tune_gemms(std::span<const GemmOperands> gemms, const GemmTuning& tuning,
                       GemmCandidates& candidates, TuningRecord& record);

}  // namespace quire::cuda
