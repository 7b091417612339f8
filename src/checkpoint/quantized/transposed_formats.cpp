// AWQ and GPTQ keep a matrix input by input. Its words are transposed once, since gathering each row from the
// file would miss the cache at every word.
#include <fmt/ranges.h>

#include "checkpoint/quantized/formats.h"

namespace quire {
namespace {

constexpr std::size_t kWordBytes = 4;

Elements transposed_words(const Elements& words, const Sizes& shape) {
  const Tensor matrix{ElementType::kFloat32, static_cast<int>(shape[0]), static_cast<int>(shape[1]),
                      words.data};
  return {transposed(matrix).data, words.count};
}

std::function<float(int, int)> load_scales_by_group(const MatrixTensors& tensors, const std::string& name,
                                                    std::size_t outputs) {
  return
      [=, scales = tensors.load_scales(name)](int row, int group) { return scales[group * outputs + row]; };
}

// Where in its word an output is.
int awq_place(int output) { return output % 8 / 2 + output % 2 * 4; }

void read_awq_codes(const Elements& words, std::size_t inputs, int row, std::span<QuantizedBlock> blocks) {
  const int shift = 4 * awq_place(row);
  const std::byte* const stored = words.data.get() + row / 8 * inputs * kWordBytes;
  for (std::size_t first = 0; first < inputs; first += kBlockWeights) {
    std::array<std::uint32_t, kBlockWeights> block{};
    if (first + kBlockWeights <= inputs) {
      std::memcpy(block.data(), stored + first * kWordBytes, sizeof block);
    } else {
      std::memcpy(block.data(), stored + first * kWordBytes, (inputs - first) * kWordBytes);
    }
    std::uint8_t* const codes = blocks[first / kBlockWeights].codes.data();
    for (int i = 0; i < kBlockWeights; ++i) codes[i] = block[i] >> shift & 15;
  }
}

}  // namespace

StoredMatrix describe_awq(const MatrixTensors& tensors, const std::string& module) {
  const std::string codes = module + "qweight";
  const std::string scales = module + "scales";
  const Sizes words = tensors.shape(codes, 2, 2);
  const Sizes shape{words[1] * 8, words[0]};
  const WeightRule rule = tensors.rule(Code::kInt4, shape, scales, /*transposed=*/true);
  const auto load = [=] {
    const Elements by_output = transposed_words(tensors.load(codes, "I32", words), words);
    const Elements zeros =
        tensors.load(module + "qzeros", "I32", {ScaleGrid(shape, rule).shape()[1], words[1]});
    return MatrixParts{
        [=](int row, std::span<QuantizedBlock> blocks) { read_awq_codes(by_output, shape[1], row, blocks); },
        load_scales_by_group(tensors, scales, shape[0]),
        [=](int row, int group) { return zeros.code(4, group * shape[0] + (row & ~7) + awq_place(row)); }};
  };
  return {codes, shape, scheme_of(rule, tensors.scale_type(scales)), load};
}

StoredMatrix describe_gptq(const MatrixTensors& tensors, const std::string& module) {
  const std::string codes = module + "qweight";
  const std::string scales = module + "scales";
  const std::string zero_points = module + "qzeros";
  const Sizes words = tensors.shape(codes, 2, 2);
  const Sizes zero_words = tensors.shape(zero_points, 2, 2);
  const int bits = zero_words[1] * 8 == words[1] ? 4 : 8;
  if (zero_words[1] * 32 != words[1] * bits) {
    tensors.refuse(zero_points, "has shape {}, which fits neither 4 nor 8 bits for {} outputs", zero_words,
                   words[1]);
  }
  const Sizes shape{words[1], words[0] * 32 / bits};
  const WeightRule rule =
      tensors.rule(bits == 4 ? Code::kInt4 : Code::kInt8, shape, scales, /*transposed=*/true,
                   /*has_zero_points=*/true);
  const auto load = [=] {
    tensors.check_group_index(module + "g_idx", static_cast<int>(shape[1]), rule);
    const Elements by_output = transposed_words(tensors.load(codes, "I32", words), words);
    MatrixParts parts{codes_by_row(by_output, bits, words[0] * kWordBytes),
                      load_scales_by_group(tensors, scales, shape[0])};
    const Elements zeros =
        tensors.load(zero_points, "I32", {ScaleGrid(shape, rule).shape()[1], zero_words[1]});
    const auto zero_point = [=, outputs = shape[0], less = tensors.config().zero_points_less_one](int row,
                                                                                                  int group) {
      return (zeros.code(bits, group * outputs + row) + (less ? 1 : 0)) & ((1 << bits) - 1);
    };
    tensors.add_zero_points(zero_points, shape, rule, zero_point, parts);
    return parts;
  };
  return {codes, shape, scheme_of(rule, tensors.scale_type(scales)), load};
}

}  // namespace quire
