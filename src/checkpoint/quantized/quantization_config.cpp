#include "checkpoint/quantized/quantization_config.h"

#include <strings.h>

#include "base/field.h"
#include "base/files.h"

namespace quire {
namespace {

constexpr int kMaxGroupSize = 1 << 20;
constexpr std::size_t kMaxRules = 64;

bool says(const Field& field, const char* word) {
  return field.json().is_string() && strcasecmp(field.as<std::string>().c_str(), word) == 0;
}

Field either(const Field& first, const Field& second) { return first || !second ? first : second; }

Code read_integer_code(const Field& bits) {
  if (bits != 4 && bits != 8) bits.refuse_value("only 4 and 8 bits are supported");
  return bits == 4 ? Code::kInt4 : Code::kInt8;
}

int read_group_size(const Field& size) {
  if (size == -1) return kWholeRow;
  const int inputs = size.in_range(1, kMaxGroupSize);
  size.expect(inputs % kBlockWeights == 0, "a multiple of 32");
  return inputs;
}

WeightRule read_block_rule(Code code, const Field& block) {
  block.expect(block.json().is_array() && block.json().size() == 2, "two sizes, of outputs and of inputs");
  return {code, read_group_size(block.item(1)), block.item(0).in_range(1, kMaxGroupSize)};
}

void read_fp8(const Field& file, QuantizationConfig& config) {
  file["fmt"].refuse_unless("e4m3", "only \"e4m3\" is supported");
  if (const Field block = file["weight_block_size"]) {
    config.rules = {read_block_rule(Code::kE4M3, block)};
  } else {
    config.rules = {{Code::kE4M3}, {Code::kE4M3, kWholeRow, kWholeRow}};
  }
}

WeightRule read_compressed_rule(const Field& weights) {
  const Field bits = either(weights["num_bits"], weights["num_bits"].with_value(8));
  const Field size = weights["group_size"];
  const bool symmetric = weights["symmetric"].value_or(true);
  Code code = read_integer_code(bits);
  if (weights["type"] == "float") {
    weights["symmetric"].refuse_unless(true, "only integers can have zero points");
    if (bits == 4) {
      size.expect(size == 16 || size == 32, "16 for NVFP4 or 32 for MXFP4");
      return size == 16 ? kNvfp4Rule : kMxfp4Rule;
    }
    code = Code::kE4M3;
  } else {
    weights["type"].refuse_unless("int", R"(only "int" and "float" are supported)");
  }
  if (const Field order = weights["actorder"];
      order == true || says(order, "group") || says(order, "dynamic")) {
    order.refuse_value("groups of scattered inputs are not supported; \"weight\" is");
  }
  const Field strategy = weights["strategy"];
  if (strategy == "block") {
    WeightRule rule = read_block_rule(code, weights["block_structure"]);
    rule.symmetric = symmetric;
    return rule;
  }
  if (strategy == "group" || (!strategy && size)) return {code, read_group_size(size), 1, symmetric};
  if (strategy == "channel") return {code, kWholeRow, 1, symmetric};
  strategy.refuse_unless("tensor", R"(only "tensor", "channel", "group" and "block" are supported)");
  return {code, kWholeRow, kWholeRow, symmetric};
}

void check_compressed_format(const Field& format) {
  for (const char* known : {"dense", "naive-quantized", "int-quantized", "float-quantized", "pack-quantized",
                            "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"}) {
    if (format == known) return;
  }
  format.refuse_unless("mixed-precision", "that format is not supported");
}

void read_compressed_tensors(const Field& file, QuantizationConfig& config) {
  file["sparsity_config"]["format"].refuse_unless("dense", "sparse formats are not supported");
  for (const char* key : {"transform_config", "moe_sparsity_config"}) {
    if (!file[key].json().empty()) file[key].refuse("is not supported");
  }
  check_compressed_format(file["format"]);
  for (const auto& [name, group] : file["config_groups"].members()) {
    check_compressed_format(group["format"]);
    if (group["weights"]) config.rules.insert(read_compressed_rule(group["weights"]));
  }
}

void read_awq(const Field& file, QuantizationConfig& config) {
  if (const Field version = either(file["version"], file["format"]); version && !says(version, "gemm")) {
    version.refuse_value("only AWQ that is packed for \"gemm\" is supported");
  }
  either(file["bits"], file["w_bit"]).refuse_unless(4, "only AWQ of 4 bits is supported");
  file["zero_point"].refuse_unless(true, "only AWQ with zero points is supported");
  const Field size = either(file["group_size"], file["q_group_size"]);
  config.rules = {{Code::kInt4, size ? read_group_size(size) : 128, 1, /*symmetric=*/false}};
}

// `own` overrides `file` for some modules.
WeightRule read_gptq_rule(const Field& own, const Field& file) {
  const auto setting = [&](const char* key) { return either(own[key], file[key]); };
  const int group_size = setting("group_size") ? read_group_size(setting("group_size")) : 128;
  if (group_size != kWholeRow && setting("static_groups") != true) {
    setting("desc_act").refuse_unless(false, "groups of scattered inputs are not supported");
  }
  return {read_integer_code(setting("bits")), group_size, 1, setting("sym").value_or(true)};
}

void read_gptq(const Field& file, QuantizationConfig& config) {
  const Field format = either(file["checkpoint_format"], file["format"]);
  config.zero_points_less_one = format != "gptq_v2";
  format.unless("gptq_v2").refuse_unless("gptq", R"(only "gptq" and "gptq_v2" are supported)");
  file["is_marlin_format"].refuse_unless(false, "weights that are packed for Marlin are not supported");
  file["pack_dtype"].refuse_unless("int32", "only \"int32\" is supported");
  for (const char* key : {"rotation", "adapter"}) {
    if (file[key]) file[key].refuse("is not supported");
  }
  config.rules = {read_gptq_rule(file, file)};
  for (const auto& [pattern, own] : file["dynamic"].members()) {
    if (!pattern.starts_with("-:")) config.rules.insert(read_gptq_rule(own, file));
  }
}

WeightRule read_modelopt_rule(const Field& settings) {
  const Field algorithm = settings["quant_algo"];
  if (says(algorithm, "FP8")) return {Code::kE4M3, kWholeRow, kWholeRow};
  if (says(algorithm, "FP8_PER_CHANNEL_PER_TOKEN")) return {Code::kE4M3};
  if (!says(algorithm, "NVFP4") && !says(algorithm, "W4A16_NVFP4")) {
    algorithm.refuse_value("only FP8, FP8_PER_CHANNEL_PER_TOKEN, NVFP4 and W4A16_NVFP4 are supported");
  }
  settings["group_size"].refuse_unless(16, "must be 16");
  return kNvfp4Rule;
}

void read_modelopt(const Field& file, QuantizationConfig& config) {
  if (file["quant_algo"] == "MIXED_PRECISION") {
    for (const auto& [module, own] : file["quantized_layers"].members()) {
      config.rules.insert(read_modelopt_rule(own));
    }
  } else if (file["quant_algo"]) {  // Without one, only the KV cache was quantized.
    config.rules = {read_modelopt_rule(file)};
  }
}

void read_mxfp4(const Field& /*file*/, QuantizationConfig& config) { config.rules = {kMxfp4Rule}; }

struct MethodReader {
  const char* name;
  QuantMethod method;
  void (*read)(const Field& file, QuantizationConfig& config);
};

constexpr auto kMethodReaders = std::to_array<MethodReader>({
    {"fp8", QuantMethod::kFp8, read_fp8},
    {"compressed-tensors", QuantMethod::kCompressedTensors, read_compressed_tensors},
    {"awq", QuantMethod::kAwq, read_awq},
    {"gptq", QuantMethod::kGptq, read_gptq},
    {"mxfp4", QuantMethod::kMxfp4, read_mxfp4},
    {"modelopt", QuantMethod::kModelOpt, read_modelopt},
    {"fbgemm_fp8", QuantMethod::kFp8, read_fp8},
});

QuantizationConfig read_settings(const char* file_name, const Field& given, const char* implied_method) {
  const Field method = implied_method && !given["quant_method"]
                           ? given["quant_method"].with_value(implied_method)
                           : given["quant_method"];
  for (const MethodReader& reader : kMethodReaders) {
    if (!says(method, reader.name)) continue;
    QuantizationConfig config{file_name, reader.method};
    reader.read(given, config);
    if (config.rules.size() > kMaxRules) given.refuse("has more than {} forms of weights", kMaxRules);
    for (const char* key : {"ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules"}) {
      if (!given[key]) continue;
      for (const Field& module : given[key].items()) config.ignored.insert(module.as<std::string>());
    }
    return config;
  }
  method.refuse_value("only awq, compressed-tensors, fp8, gptq, modelopt and mxfp4 are supported");
}

}  // namespace

const char* name_of(QuantMethod method) {
  return std::ranges::find(kMethodReaders, method, &MethodReader::method)->name;
}

Scheme scheme_of(const WeightRule& rule, ElementType scale_type) {
  if (rule == kNvfp4Rule)
    return {{Code::kE2M1, Offset::kCentred, Subscale::kE4M3, 16}, kWholeRow, scale_type};
  return {{rule.code, rule.symmetric ? Offset::kCentred : Offset::kZeroPoint}, rule.group_size, scale_type};
}

std::optional<QuantizationConfig> read_quantization_config(const std::filesystem::path& folder) {
  const Field file = read_json_file_if_present(folder / "config.json");
  const Field given = either(file["quantization_config"], file["text_config"]["quantization_config"]);
  if (!given) return std::nullopt;
  return read_settings("config.json", given, given["quant_algo"] ? "modelopt" : nullptr);
}

std::optional<QuantizationConfig> read_quantization_file(const std::filesystem::path& folder) {
  for (const char* name : kQuantizationFiles) {
    if (!is_present(folder / name)) continue;
    const Field file = read_json_file(folder / name);
    if (file["quantization"]) return read_settings(name, file["quantization"], "modelopt");
    if (file["quant_algo"]) return read_settings(name, file, "modelopt");
    return read_settings(name, file, file["w_bit"] ? "awq" : "gptq");
  }
  return std::nullopt;
}

}  // namespace quire
