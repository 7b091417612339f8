// What a transformers folder's config files say of its quantization.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/scheme.h"

namespace quire {

enum class QuantMethod { kFp8, kCompressedTensors, kAwq, kGptq, kMxfp4, kModelOpt };

// As --quantization spells it.
const char* name_of(QuantMethod method);

// One way in which a checkpoint's matrices may be quantized.
struct WeightRule {
  Code code;
  int group_size = kWholeRow;  // A scale serves so many inputs,
  int group_rows = 1;          // of so many outputs. kWholeRow is all of them.
  bool symmetric = true;

  auto operator<=>(const WeightRule&) const = default;
};

inline constexpr WeightRule kMxfp4Rule{Code::kE2M1, 32};
inline constexpr WeightRule kNvfp4Rule{Code::kE2M1, 16};

// With zero points if the rule is not symmetric.
Scheme scheme_of(const WeightRule& rule, ElementType scale_type);

// Configs assign rules to modules by class names, globs and regular expressions, over names that change with
// transformers' version. The tensors are surer: a module follows the rule that its tensors' shapes fit, and
// is left alone if they are plain.
struct QuantizationConfig {
  std::string file;  // Its name, for messages.
  QuantMethod method;
  std::set<WeightRule> rules;
  std::set<std::string> ignored;      // A module that is named here in full must be plain.
  bool zero_points_less_one = false;  // GPTQ's first version stores them so.
};

// Where checkpoints had it before config.json did: ModelOpt's, AutoGPTQ's and AutoAWQ's.
inline constexpr std::array kQuantizationFiles{"hf_quant_config.json", "quantize_config.json",
                                               "quant_config.json"};

// These fail, with the key, at what Quire cannot read. The first looks in config.json and the second in those
// files, which may be left over beside weights that are plain again.
std::optional<QuantizationConfig> read_quantization_config(const std::filesystem::path& folder);
std::optional<QuantizationConfig> read_quantization_file(const std::filesystem::path& folder);

}  // namespace quire
