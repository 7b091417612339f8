#include <fmt/ranges.h>

#include <cmath>

#include "checkpoint/quantized/formats.h"

namespace quire {
namespace {

constexpr std::uint8_t kE4M3NaN = 0x7F;
constexpr std::uint8_t kSignBit = 0x80;

// compressed-tensors' are signed, and packed along the outputs if the weights are packed. Its early versions
// packed none, and saved them for symmetric weights too.
void load_zero_points(const MatrixTensors& tensors, const std::string& name, const Sizes& shape,
                      const WeightRule& rule, MatrixParts& parts) {
  if (rule.symmetric && !tensors.has(name)) return;
  const StoredTensor& header = tensors.header(name);
  const ScaleGrid grid(shape, rule);
  const int bits = bits_of(rule.code);
  if (header.dtype == "I32" && rule.group_rows == 1) {
    const int word_codes = 32 / bits;
    const Sizes words{(shape[0] + word_codes - 1) / word_codes, grid.shape().back()};
    const auto zero_point = [=, stored = tensors.load(name, "I32", words)](int row, int group) {
      return stored.code(bits, grid.index(row / word_codes, group) * word_codes + row % word_codes);
    };
    return tensors.add_zero_points(name, shape, rule, zero_point, parts);
  }
  const Sizes& scales = tensors.header(name.substr(0, name.rfind("zero_point")) + "scale").shape;
  const auto zero_point = [=, stored = tensors.load(name, is_integer(rule.code) ? "I8" : "F8_E4M3", scales)](
                              int row, int group) {
    return (stored.at<std::int8_t>(grid.index(row, group)) + (1 << (bits - 1))) & ((1 << bits) - 1);
  };
  tensors.add_zero_points(name, shape, rule, zero_point, parts);
}

float load_global_scale(const MatrixTensors& tensors, const std::string& name) {
  const bool divides = tensors.config().method == QuantMethod::kCompressedTensors;
  const std::string tensor = name + (divides ? "_global_scale" : "_scale_2");
  const Sizes shape(tensors.shape(tensor, 0, 2).size(), 1);
  const auto stored = tensors.load(tensor, "F32", shape).at<float>(0);
  const float scale = divides ? 1 / stored : stored;
  if (!std::isfinite(scale) || !std::isfinite(stored)) tensors.refuse(tensor, "is {}", stored);
  return scale;
}

StoredMatrix describe_nvfp4(const MatrixTensors& tensors, const std::string& name, const std::string& codes,
                            const Sizes& shape) {
  const auto load = [=] {
    const std::string scales = name + "_scale";
    const Sizes grid = ScaleGrid(shape, kNvfp4Rule).shape();
    const Elements subscales = tensors.load(scales, "F8_E4M3", grid);
    if (has_byte_with(subscales, kSignBit) || has_byte_with(subscales, kE4M3NaN)) {
      tensors.refuse(scales, "holds a scale that is negative or NaN");
    }
    const auto read_codes =
        codes_by_row(tensors.load(codes, "U8", tensors.header(codes).shape), 4, shape[1] / 2);
    const auto read = [=, subgroups = grid.back()](int row, std::span<QuantizedBlock> blocks) {
      read_codes(row, blocks);
      blocks.back().subscales = {};
      for (std::size_t i = 0; i < subgroups; ++i) {
        blocks[i / 2].subscales[i % 2] = subscales.at<std::int8_t>(row * subgroups + i);
      }
    };
    return MatrixParts{read, [scale = load_global_scale(tensors, name)](int, int) { return scale; }};
  };
  return {codes, shape, scheme_of(kNvfp4Rule, ElementType::kFloat32), load};
}

StoredMatrix describe_mxfp4(const MatrixTensors& tensors, const std::string& codes, const std::string& scales,
                            const Sizes& shape) {
  const auto load = [=] {
    return MatrixParts{
        codes_by_row(tensors.load(codes, "U8", tensors.header(codes).shape), 4, shape.back() / 2),
        tensors.load_scales(scales, shape, kMxfp4Rule)};
  };
  return {codes, shape, scheme_of(kMxfp4Rule, tensors.scale_type(scales)), load};
}

}  // namespace

StoredMatrix describe_bytes(const MatrixTensors& tensors, const std::string& name) {
  const bool is_fp8 = tensors.header(name).dtype == "F8_E4M3";
  const Sizes shape = tensors.shape(name, 2, tensors.config().method == QuantMethod::kFp8 ? 3 : 2);
  const bool has_blocks =
      tensors.config().method == QuantMethod::kFp8 && tensors.config().rules.begin()->group_size != kWholeRow;
  const bool is_inverse = tensors.has(name + "_scale_inv") || (has_blocks && !tensors.has(name + "_scale"));
  const std::string scales = name + (is_inverse ? "_scale_inv" : "_scale");
  const std::string zero_points = name + "_zero_point";
  const WeightRule rule = tensors.rule(is_fp8 ? Code::kE4M3 : Code::kInt8, shape, scales,
                                       /*transposed=*/false, tensors.has(zero_points));
  const auto load = [=] {
    const Elements codes = tensors.load(name, is_fp8 ? "F8_E4M3" : "I8", shape);
    if (is_fp8 && has_byte_with(codes, kE4M3NaN)) tensors.refuse(name, "holds a NaN");
    MatrixParts parts{codes_by_row(codes, 8, shape.back(), is_fp8 ? 0 : kSignBit),
                      tensors.load_scales(scales, shape, rule)};
    if (!is_inverse) load_zero_points(tensors, zero_points, shape, rule, parts);
    return parts;
  };
  return {name, shape, scheme_of(rule, tensors.scale_type(scales)), load};
}

StoredMatrix describe_packed_integers(const MatrixTensors& tensors, const std::string& name) {
  const std::string codes = name + "_packed";
  const std::string scales = name + "_scale";
  const std::string zero_points = name + "_zero_point";
  const Sizes words = tensors.shape(codes, 2, 2);
  const bool is_narrow = tensors.header(name + "_shape").dtype == "I32";
  const Elements sizes = tensors.load(name + "_shape", is_narrow ? "I32" : "I64", {2});
  const auto size = [&](int i) {
    return is_narrow ? sizes.at<std::uint32_t>(i) : sizes.at<std::uint64_t>(i);
  };
  const Sizes shape{size(0), size(1)};
  const auto fits = [&](std::uint64_t word_codes) {
    return shape[0] == words[0] && shape[1] > 0 && (shape[1] - 1) / word_codes + 1 == words[1];
  };
  if (!fits(8) && !fits(4)) {
    tensors.refuse(codes, "has shape {}, which holds no weights of shape {} in 4 or 8 bits", words, shape);
  }
  const WeightRule rule = tensors.rule(fits(8) ? Code::kInt4 : Code::kInt8, shape, scales,
                                       /*transposed=*/false, tensors.has(zero_points));
  const auto load = [=] {
    tensors.check_group_index(name + "_g_idx", static_cast<int>(shape[1]), rule);
    MatrixParts parts{codes_by_row(tensors.load(codes, "I32", words), bits_of(rule.code), words[1] * 4),
                      tensors.load_scales(scales, shape, rule)};
    load_zero_points(tensors, zero_points, shape, rule, parts);
    return parts;
  };
  return {codes, shape, scheme_of(rule, tensors.scale_type(scales)), load};
}

StoredMatrix describe_fp4(const MatrixTensors& tensors, const std::string& name, const std::string& codes) {
  Sizes shape = tensors.shape(codes, 2, 2);
  shape[1] *= 2;
  const std::string scales = name + "_scale";
  if (tensors.rule(Code::kE2M1, shape, scales) == kNvfp4Rule)
    return describe_nvfp4(tensors, name, codes, shape);
  return describe_mxfp4(tensors, codes, scales, shape);
}

StoredMatrix describe_mxfp4_stack(const MatrixTensors& tensors, const std::string& name) {
  const std::string codes = name + "_blocks";
  const std::string scales = name + "_scales";
  const Sizes blocks = tensors.shape(codes, 4, 4);
  if (blocks[3] != kBlockWeights / 2) tensors.refuse(codes, "has shape {}, but a block has 16 bytes", blocks);
  const Sizes shape{blocks[0], blocks[1], blocks[2] * kBlockWeights};
  tensors.rule(Code::kE2M1, shape, scales);
  return describe_mxfp4(tensors, codes, scales, shape);
}

}  // namespace quire
