#include "engine/fingerprint.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "backend/folds.h"
#include "base/sha256.h"
#include "engine/numerics_version.h"

namespace quire {
namespace {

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

// What the engine does around a program that pools.
std::string pooling_of(const ModelSpec& spec) {
  if (!spec.pooler) return {};
  const PoolerSpec& pooler = *spec.pooler;
  return fmt::format("{} {} {} {} {} {}", fmt::underlying(pooler.mode), pooler.skipped_padding.value_or(-1),
                     pooler.dimensions.value_or(0), fmt::underlying(pooler.activation), pooler.activates,
                     spec.encoder ? spec.encoder->first_position() : 0);
}

}  // namespace

std::string fingerprint_of(const LoadedModel& model, const Weights& weights, const Program& program) {
  const Digest digest =
      Sha256()
          .add(fmt::format("{} {} {} {} {} {}", kNumericsVersion, __VERSION__, model.backend->description(),
                           model.drawable_tokens, weights.identity(), arithmetic_of(program)))
          .add(pooling_of(model.spec) + (model.info.logprobs_mode == LogprobsMode::kRaw ? "" : "processed"))
          .add(libm_results())
          .finish();
  return "fp_" + short_hex(digest);
}

std::string fingerprint_with(const std::string& of_weights, const NamedAdapter* adapter) {
  if (!adapter) return of_weights;
  return "fp_" + short_hex(Sha256().add(of_weights).add(adapter->weights.identity()).finish());
}

}  // namespace quire
