#include "checkpoint/quantized/stored_matrix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quire {
namespace {

constexpr std::uint64_t kMaxDimension = 1 << 24;
constexpr std::uint64_t kMaxRows = 1 << 28;

class DecodedMatrix final : public QuantizedMatrix {
 public:
  explicit DecodedMatrix(const StoredMatrix& stored)
      : QuantizedMatrix(stored.scheme, static_cast<int>(rows_of(stored.shape)),
                        static_cast<int>(stored.shape.back())),
        parts_(stored.load()) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    parts_.read_codes(row, blocks);
    const std::size_t group_blocks = scheme().group_size / kBlockWeights;
    for (int group = 0; !blocks.empty(); ++group) {
      const float scale = parts_.scale(row, group);
      const auto offset = static_cast<float>(parts_.zero_point ? parts_.zero_point(row, group) : 0);
      const std::size_t count = std::min(group_blocks, blocks.size());
      for (QuantizedBlock& block : blocks.first(count)) {
        block.scale = scale;
        block.offset = offset;
      }
      blocks = blocks.subspan(count);
    }
  }

 private:
  MatrixParts parts_;
};

bool holds_exponents(const StoredTensor& scales) { return scales.dtype == "U8" || scales.dtype == "F8_E8M0"; }

int element_bytes(std::string_view dtype) {
  if (dtype.ends_with("64")) return 8;
  if (dtype.ends_with("32")) return 4;
  return dtype.ends_with("16") ? 2 : 1;
}

// Of one block, whose codes are all there.
void unpack_block(const std::uint8_t* stored, int bits, std::uint8_t flip, QuantizedBlock& block) {
  std::array<std::uint8_t, kBlockWeights> codes{};  // Unlike the block, this cannot overlap what is stored.
  if (bits == 8) {
    for (int i = 0; i < kBlockWeights; ++i) codes[i] = stored[i] ^ flip;
  } else {
    for (std::size_t i = 0; i < kBlockWeights / 2; ++i) {
      codes[2 * i] = (stored[i] & 15) ^ flip;
      codes[2 * i + 1] = (stored[i] >> 4) ^ flip;
    }
  }
  block.codes = codes;
}

}  // namespace

std::shared_ptr<const QuantizedMatrix> load_matrix(const StoredMatrix& stored) {
  return std::make_shared<DecodedMatrix>(stored);
}

float Scales::operator[](std::size_t index) const {
  return type ? load_element(*type, elements.data.get(), index) : e8m0_value(elements.bytes()[index]);
}

ScaleGrid::ScaleGrid(const Sizes& weights, const WeightRule& rule)
    : shape_(weights), matrix_rows_(static_cast<int>(weights.end()[-2])), group_rows_(rule.group_rows) {
  shape_.end()[-2] = ceil_div(matrix_rows_, group_rows_);
  shape_.back() = ceil_div(static_cast<int>(weights.back()), rule.group_size);
}

const StoredTensor& MatrixTensors::header(const std::string& name) const {
  if (!has(name)) refuse(name, "is missing");
  return *table_->find(name);
}

Sizes MatrixTensors::shape(const std::string& name, std::size_t least, std::size_t most) const {
  const Sizes& sizes = header(name).shape;
  const auto is_fit = [](std::uint64_t size) { return size > 0 && size <= kMaxDimension; };
  const auto rows = [&] { return std::accumulate(sizes.begin(), sizes.end() - 1, 1.0, std::multiplies()); };
  if (sizes.size() < least || sizes.size() > most || !std::ranges::all_of(sizes, is_fit) ||
      (!sizes.empty() && rows() > kMaxRows)) {
    refuse(name, "has shape {}, which does not fit {}", sizes, name_of(config_->method));
  }
  return sizes;
}

WeightRule MatrixTensors::rule(Code code, const Sizes& weights, const std::string& scales, bool transposed,
                               bool has_zero_points) const {
  const Sizes& stored = header(scales).shape;
  std::optional<WeightRule> found;
  std::set<Sizes> implied;
  for (WeightRule rule : config_->rules) {
    if (rule.code != code) continue;
    Sizes grid = ScaleGrid(weights, rule).shape();
    if (grid.back() == 1 && code != Code::kE2M1) rule.group_size = kWholeRow;
    if (grid.end()[-2] == 1 && code != Code::kE2M1) rule.group_rows = kWholeRow;
    if (transposed) std::ranges::reverse(grid);
    implied.insert(grid);
    if (grid.size() == stored.size() ? grid != stored : squeezed(grid) != squeezed(stored)) continue;
    if (found && (found->group_size != rule.group_size || found->group_rows != rule.group_rows)) {
      refuse(scales, "has shape {}, which fits more than one group size in {}", stored, config_->file);
    }
    if (!found || rule.symmetric != has_zero_points) found = rule;
  }
  if (implied.empty()) refuse(scales, "belongs to {} weights, but {} has none", name_of(code), config_->file);
  if (!found) {
    refuse(scales, "has shape {}, but for weights of shape {}, {} implies {}", stored, weights, config_->file,
           fmt::join(implied, " or "));
  }
  return *found;
}

ElementType MatrixTensors::scale_type(const std::string& name) const {
  if (holds_exponents(header(name))) return ElementType::kBFloat16;
  const std::optional<ElementType> type = table_->type_of(name);
  if (!type) refuse(name, "is in {:?}, but must be in F32, F16, BF16 or E8M0", header(name).dtype);
  return *type;
}

Elements MatrixTensors::load(const std::string& name, std::string_view dtype, const Sizes& shape) const {
  const std::size_t count = std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  return {table_->bytes(name, dtype, shape, count * element_bytes(dtype)), count};
}

Scales MatrixTensors::load_scales(const std::string& name) const {
  const StoredTensor& stored = header(name);
  const ElementType type = scale_type(name);
  const Scales scales{load(name, stored.dtype, stored.shape),
                      holds_exponents(stored) ? std::nullopt : std::optional(type)};
  bool is_finite = scales.type || !has_byte_with(scales.elements, 0xFF);
  for (std::size_t i = 0; scales.type && i < scales.elements.count; ++i)
    is_finite &= std::isfinite(scales[i]);
  if (!is_finite) refuse(name, "holds a scale that is not finite");
  return scales;
}

std::function<float(int, int)> MatrixTensors::load_scales(const std::string& name, const Sizes& weights,
                                                          const WeightRule& rule) const {
  return [scales = load_scales(name), grid = ScaleGrid(weights, rule)](int row, int group) {
    return scales[grid.index(row, group)];
  };
}

void MatrixTensors::check_group_index(const std::string& name, int inputs, const WeightRule& rule) const {
  if (!has(name)) return;
  const Elements groups = load(name, "I32", {static_cast<std::uint64_t>(inputs)});
  for (int input = 0; input < inputs; ++input) {
    if (groups.at<std::int32_t>(input) == input / rule.group_size) continue;
    refuse(name, "puts input {} in group {}, but groups of scattered inputs (desc_act) are not supported",
           input, groups.at<std::int32_t>(input));
  }
}

void MatrixTensors::add_zero_points(const std::string& name, const Sizes& weights, const WeightRule& rule,
                                    std::function<int(int, int)> zero_point, MatrixParts& parts) const {
  if (!rule.symmetric) {
    parts.zero_point = std::move(zero_point);
    return;
  }
  const int middle = 1 << (bits_of(rule.code) - 1);
  const int groups = ScaleGrid(weights, rule).groups();
  const auto rows = static_cast<int>(rows_of(weights));
  for (int group = 0; group < groups; ++group) {
    for (int row = 0; row < rows; ++row) {
      if (zero_point(row, group) == middle) continue;
      refuse(name, "holds the zero point {}, but {} says that the weights are symmetric, which means {}",
             zero_point(row, group), config_->file, middle);
    }
  }
}

std::function<void(int, std::span<QuantizedBlock>)> codes_by_row(const Elements& codes, int bits,
                                                                 std::size_t row_bytes, std::uint8_t flip) {
  return [=](int row, std::span<QuantizedBlock> blocks) {
    const std::size_t block_bytes = std::size_t{kBlockWeights} * bits / 8;
    const std::uint8_t* const stored = codes.bytes() + row * row_bytes;
    const std::size_t whole_blocks = row_bytes / block_bytes;
    for (std::size_t i = 0; i < whole_blocks; ++i)
      unpack_block(stored + i * block_bytes, bits, flip, blocks[i]);
    if (whole_blocks == blocks.size()) return;
    std::array<std::uint8_t, kBlockWeights> rest{};
    std::copy(stored + whole_blocks * block_bytes, stored + row_bytes, rest.begin());
    unpack_block(rest.data(), bits, flip, blocks.back());
  };
}

// In runs of a fixed length, which the compiler vectorizes.
bool has_byte_with(const Elements& elements, std::uint8_t mask) {
  constexpr std::size_t kRun = 256;
  const std::uint8_t* bytes = elements.bytes();
  const std::uint8_t* const end = bytes + elements.count;
  std::uint8_t most = 0;
  for (; bytes + kRun <= end; bytes += kRun) {
    for (std::size_t i = 0; i < kRun; ++i) most = std::max<std::uint8_t>(most, bytes[i] & mask);
  }
  return most == mask || std::any_of(bytes, end, [&](std::uint8_t byte) { return (byte & mask) == mask; });
}

}  // namespace quire
