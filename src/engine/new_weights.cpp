#include "engine/new_weights.h"

#include <algorithm>
#include <cstring>

#include "backend/folds.h"
#include "base/error.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/weight_files.h"
#include "engine/fingerprint.h"
#include "engine/model_options.h"

namespace quire {
namespace {

EngineOptions with_format(EngineOptions options, LoadFormat format) {
  options.load_format = format;
  return options;
}

std::string form_of(const WeightDecl& weight) {
  return fmt::format("{} x {} in {}", weight.rows(), weight.inputs.count,
                     weight.scheme ? text_of(*weight.scheme) : name_of(weight.type));
}

std::string difference(const Program& offered, const Program& running) {
  const auto [own, other] = std::ranges::mismatch(
      offered.weights, running.weights,
      [](const auto& a, const auto& b) { return a.source == b.source && form_of(a) == form_of(b); });
  if (own != offered.weights.end() && other != running.weights.end()) {
    return own->source == other->source
               ? fmt::format(
                     "its {} is {}, and the model's is {}; save it as the model is, or start from a "
                     "checkpoint that is saved like it",
                     own->source, form_of(*own), form_of(*other))
               : fmt::format("it has {} where the model has {}", own->source, other->source);
  }
  if (offered.dtype != running.dtype) {
    return fmt::format("it would run in {}, and the model runs in {}", name_of(offered.dtype),
                       name_of(running.dtype));
  }
  return "its config differs, as in the layers, RoPE or the norms' epsilon";
}

// Adding one to an exponent carries into the sign only if it is all ones. A word holds several elements.
bool is_finite(const Tensor& tensor) {
  constexpr std::uint64_t kExponents[] = {0x7f800000'7f800000, 0x7f807f80'7f807f80, 0x7c007c00'7c007c00};
  const std::uint64_t exponents = kExponents[static_cast<int>(tensor.type)];
  const std::uint64_t ones = exponents & ~(exponents << 1);
  std::uint64_t sums = 0;
  const auto add = [&](const std::byte* elements, std::size_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, elements, bytes);
    sums |= (word & exponents) + ones;
  };
  const std::size_t rest = tensor.row_bytes() % sizeof sums;
  for (int row = 0; row < tensor.rows; ++row) {
    const std::byte* const end = tensor.row(row) + tensor.row_bytes() - rest;
    for (const std::byte* next = tensor.row(row); next < end; next += sizeof sums) add(next, sizeof sums);
    add(end, rest);
  }
  return (sums & (exponents + ones)) == 0;
}

bool decodes_to_finite(const Tensor& quantized) {
  for (int row = 0; row < quantized.rows; ++row) {
    if (!is_finite(view_of(floats_of(rows_of(quantized, row, 1))))) return false;
  }
  return true;
}

class FiniteCheck final : public WeightSink {
 public:
  FiniteCheck(const Program& program, const std::filesystem::path& folder)
      : program_(&program), folder_(&folder) {}

  void write(WeightId weight, int /*expert*/, std::span<const Tensor> whole) override {
    if (std::ranges::all_of(whole, [](const Tensor& part) {
          return part.quantized ? decodes_to_finite(part) : is_finite(part);
        }))
      return;
    fail("{}: {} holds NaN or infinity", folder_->string(), program_->weights[weight].source);
  }

 private:
  const Program* program_;
  const std::filesystem::path* folder_;
};

}  // namespace

std::string stamp_of_weights(const std::filesystem::path& folder) {
  const std::optional<std::filesystem::path> listing = find_complete_listing(folder);
  std::string stamp;
  for (const std::string& name : listing ? listed_weight_files(*listing) : std::set<std::string>()) {
    stamp += fmt::format("{} {} {}\n", name, file_size(folder / name),
                         last_write_time(folder / name).time_since_epoch().count());
  }
  return stamp;
}

NewWeights::NewWeights(const LoadedModel& model, const std::filesystem::path& folder, LoadFormat format)
    : model_(&model),
      folder_(folder),
      options_(with_format(model.recipe.options, format)),
      opened_(folder, options_),
      built_(opened_.build(options_, model.recipe.layout, /*rank=*/0)) {
  if (arithmetic_of(built_.program) == arithmetic_of(model.recipe.program)) return;
  fail("{} must have the running model's shape and dtypes, but {}", folder.string(),
       difference(built_.program, model.recipe.program));
}

std::string NewWeights::rehearse() {
  FiniteCheck check(built_.program, folder_);
  return load_into(check);
}

std::string NewWeights::write() { return load_into(*model_->backend); }

std::string NewWeights::load_into(WeightSink& sink) {
  const CopyingLoads copying;
  opened_.write(built_, sink);
  return fingerprint_of(*model_, opened_.weights(), built_.program);
}

}  // namespace quire
