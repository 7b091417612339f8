#include "checkpoint/quantized/quantized_weights.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/quantized/formats.h"

namespace quire {
namespace {

// Calibration's scales for activations and the KV cache. Quire takes those from each row alone, which loses
// less, so these have no part in a result.
constexpr std::array kStaticScales{".input_scale",      ".input_global_scale",
                                   ".input_zero_point", ".output_scale",
                                   "activation_scale",  ".q_scale",
                                   ".k_scale",          ".v_scale",
                                   ".kv_scale",         ".prob_scale",
                                   ".q_zero_point",     ".k_zero_point",
                                   ".v_zero_point"};

// With its last dot.
std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

class QuantizedWeights final : public Weights {
 public:
  QuantizedWeights(std::unique_ptr<TensorTable> table, QuantizationConfig config)
      : table_(std::move(table)), config_(std::move(config)), tensors_(*table_, config_) {
    for (const std::string& name : table_->unread()) {
      const std::optional<ElementType> type = table_->type_of(name);
      if (type && name.ends_with(".weight")) plain_bytes_[*type] += table_->find(name)->bytes;
    }
  }

  Tensor matrix(const std::string& name, int rows, int columns) override {
    return codes_of(name) ? load(name, {rows, columns}) : table_->matrix(name, rows, columns);
  }
  Tensor vector(const std::string& name, int length) override { return table_->vector(name, length); }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return codes_of(name) ? load(name, {count, rows, columns}) : table_->stack(name, count, rows, columns);
  }

  bool contains(const std::string& name) const override { return table_->contains(name) || codes_of(name); }
  std::optional<ElementType> type_of(const std::string& name) const override {
    return codes_of(name) ? std::nullopt : table_->type_of(name);
  }
  std::optional<Scheme> scheme_of(const std::string& name) const override {
    return codes_of(name) ? std::optional(describe(name).scheme) : std::nullopt;
  }
  bool holds_apart(const std::string& one, const std::string& other) const override {
    return table_->holds_apart(codes_of(one).value_or(one), codes_of(other).value_or(other));
  }
  std::string where(const std::string& name) const override {
    return table_->where(codes_of(name).value_or(name));
  }

  // The scales do not count: they are often in float16 for a model that needs the range of bfloat16.
  ElementType main_type() const override {
    if (plain_bytes_.empty()) return table_->main_type();
    return std::ranges::max_element(plain_bytes_, {}, [](const auto& total) { return total.second; })->first;
  }
  std::string_view quant_method() const override { return name_of(config_.method); }

  std::vector<std::string> unread() const override {
    std::vector<std::string> names = table_->unread();
    std::erase_if(names, [&](const std::string& name) {
      return std::ranges::any_of(kStaticScales, [&](const char* end) { return name.ends_with(end); }) ||
             is_empty_bias(name);
    });
    return names;
  }

  std::string identity() const override {
    return fmt::format("{} {} {}", table_->identity(), quant_method(), config_.zero_points_less_one);
  }

 private:
  // The tensor that has the codes, if the matrix is quantized.
  std::optional<std::string> codes_of(const std::string& name) const {
    if (const StoredTensor* stored = table_->find(name)) {
      const bool has_codes = stored->dtype == "F8_E4M3" || stored->dtype == "I8" || stored->dtype == "U8";
      return has_codes ? std::optional(name) : std::nullopt;
    }
    std::string codes = name + (config_.method == QuantMethod::kMxfp4 ? "_blocks" : "_packed");
    if (config_.method == QuantMethod::kAwq || config_.method == QuantMethod::kGptq) {
      if (!name.ends_with(".weight")) return std::nullopt;
      codes = module_of(name) + "qweight";
    }
    return table_->contains(codes) ? std::optional(codes) : std::nullopt;
  }

  StoredMatrix describe(const std::string& name) const {
    const std::string codes = codes_of(name).value();
    const std::string module = module_of(name);
    if (config_.ignored.contains(module.substr(0, module.size() - 1))) {
      tensors_.refuse(codes, "is quantized, but {} lists its module among those that are not", config_.file);
    }
    if (codes == module + "qweight") {
      return (config_.method == QuantMethod::kAwq ? describe_awq : describe_gptq)(tensors_, module);
    }
    if (codes == name + "_blocks") return describe_mxfp4_stack(tensors_, name);
    if (tensors_.header(codes).dtype == "U8") return describe_fp4(tensors_, name, codes);
    return (codes == name ? describe_bytes : describe_packed_integers)(tensors_, name);
  }

  Tensor load(const std::string& name, const std::vector<int>& shape) {
    const StoredMatrix stored = describe(name);
    if (stored.shape != Sizes(shape.begin(), shape.end())) {
      tensors_.refuse(stored.tensor, "holds weights of shape {}, but config.json implies {}", stored.shape,
                      shape);
    }
    return tensor_of(load_matrix(stored));
  }

  // AutoGPTQ saved a bias of zeros for each module that has none.
  bool is_empty_bias(const std::string& name) const {
    if (!name.ends_with(".bias") || !table_->contains(module_of(name) + "qweight")) return false;
    const StoredTensor& bias = *table_->find(name);
    return read_at(*bias.file, bias.offset, bias.bytes).find_first_not_of('\0') == std::string::npos;
  }

  std::unique_ptr<TensorTable> table_;
  QuantizationConfig config_;
  MatrixTensors tensors_;
  std::map<ElementType, std::uint64_t> plain_bytes_;
};

bool holds_codes(const TensorTable& table) {
  return std::ranges::any_of(table.unread(), [&](const std::string& name) {
    return name.ends_with("weight") && !table.type_of(name);
  });
}

}  // namespace

std::unique_ptr<Weights> with_quantization(std::unique_ptr<TensorTable> table,
                                           const std::filesystem::path& folder) {
  std::optional<QuantizationConfig> config = read_quantization_config(folder);
  if (!config && holds_codes(*table)) config = read_quantization_file(folder);
  if (!config) return table;
  return std::make_unique<QuantizedWeights>(std::move(table), std::move(*config));
}

}  // namespace quire
