#include "kernels/scheme.h"

#include "kernels/rounding.h"

namespace quire {

std::int64_t row_bytes(const Scheme& scheme, int inputs) {
  const auto& [code, offset, subscale, subgroup_size] = scheme.encoding;
  const bool has_minimum = offset == Offset::kMinimum;
  const int group_bytes =
      bytes_of(scheme.scale_type) * (has_minimum ? 2 : 1) + (offset == Offset::kZeroPoint);
  const int subgroup_bytes = (subscale != Subscale::kNone) + (subscale == Subscale::kInt8 && has_minimum);
  const int padded = round_up(inputs, kBlockWeights);
  return std::int64_t{padded} * bits_of(code) / 8 + ceil_div(inputs, scheme.group_size) * group_bytes +
         padded / subgroup_size * subgroup_bytes;
}

const char* name_of(Code code) {
  constexpr const char* kNames[] = {"int2", "int3", "int4", "int5", "int6", "int8", "int4", "fp4", "fp8"};
  return kNames[static_cast<int>(code)];
}

std::string text_of(const Scheme& scheme) {
  const auto& [encoding, group_size, scale_type] = scheme;
  const auto& [code, offset, subscale, subgroup_size] = encoding;
  std::string text = std::to_string(static_cast<int>(code));
  for (const int number : {static_cast<int>(offset), static_cast<int>(subscale), subgroup_size, group_size}) {
    text += ' ' + std::to_string(number);
  }
  return text + ' ' + name_of(scale_type);
}

}  // namespace quire
