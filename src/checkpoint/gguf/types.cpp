// In the layouts below, d is a float16 scale and m a float16 minimum, and a number in brackets counts bytes.
#include "checkpoint/gguf/types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <ranges>

#include "base/error.h"
#include "checkpoint/stored_tensor.h"

namespace quire {
namespace {

using Codes = std::array<std::uint8_t, kBlockWeights>;

constexpr int kHalfBlock = kBlockWeights / 2;
constexpr int kSuperBlocks = 8;  // The blocks in a run of a K-quant.

float half_at(const std::uint8_t* bytes) { return load_element(ElementType::kFloat16, bytes, 0); }

// The loops over codes work on local copies, which nothing can alias, and so they are vectorized.
Codes codes_at(const std::uint8_t* bytes) {
  Codes codes;
  std::memcpy(codes.data(), bytes, codes.size());
  return codes;
}

// The same bits of each of 32 bytes. Masked 64-bit shifts stand in for the byte shifts that x86 lacks.
Codes bits_at(const std::uint8_t* bytes, int shift, int bits) {
  auto words = std::bit_cast<std::array<std::uint64_t, 4>>(codes_at(bytes));
  for (std::uint64_t& word : words) word = word >> shift & 0x0101010101010101 * ((1 << bits) - 1);
  return std::bit_cast<Codes>(words);
}

Codes joined(Codes low, const Codes& high, int low_bits) {
  for (int i = 0; i < kBlockWeights; ++i) low[i] |= high[i] << low_bits;
  return low;
}

// Byte i of 16 has codes i and i + 16, the first in its low half.
Codes nibbles_at(const std::uint8_t* bytes) {
  std::array<std::uint8_t, kHalfBlock> packed;
  std::memcpy(packed.data(), bytes, packed.size());
  Codes codes;
  for (int i = 0; i < kHalfBlock; ++i) {
    codes[i] = packed[i] & 15;
    codes[i + kHalfBlock] = packed[i] >> 4;
  }
  return codes;
}

// Bit i of 4 bytes is code i's fifth, and nibbles follow.
Codes five_bits_at(const std::uint8_t* bytes) {
  std::array<std::uint64_t, 4> fifths;
  for (int i = 0; i < 4; ++i) {
    const std::uint64_t own_bits = bytes[i] * 0x0101010101010101ULL & 0x8040201008040201;
    fifths[i] = (own_bits + 0x7F7F7F7F7F7F7F7F) >> 7 & 0x0101010101010101;
  }
  return joined(nibbles_at(bytes + 4), std::bit_cast<Codes>(fifths), 4);
}

// Each 32 of 64 bytes have two bits of four blocks.
Codes two_bits_at(const std::uint8_t* bytes, int block) {
  return bits_at(bytes + block / 4 * kBlockWeights, block % 4 * 2, 2);
}

// d, signed codes [32]
void decode_q8_0(const std::uint8_t* run, QuantizedBlock* block) {
  Codes codes = codes_at(run + 2);
  for (std::uint8_t& code : codes) code ^= 0x80;
  *block = {codes, half_at(run)};
}

// d, codes [16]. IQ4_NL has this layout too.
void decode_q4_0(const std::uint8_t* run, QuantizedBlock* block) {
  *block = {nibbles_at(run + 2), half_at(run)};
}

// d, m, codes [16]
void decode_q4_1(const std::uint8_t* run, QuantizedBlock* block) {
  *block = {nibbles_at(run + 4), half_at(run), half_at(run + 2)};
}

// d, codes [20]
void decode_q5_0(const std::uint8_t* run, QuantizedBlock* block) {
  *block = {five_bits_at(run + 2), half_at(run)};
}

// d, m, codes [20]
void decode_q5_1(const std::uint8_t* run, QuantizedBlock* block) {
  *block = {five_bits_at(run + 4), half_at(run), half_at(run + 2)};
}

// A scale in E8M0 [1], codes [16]
void decode_mxfp4(const std::uint8_t* run, QuantizedBlock* block) {
  *block = {nibbles_at(run + 1), e8m0_value(run[0])};
}

// Subscales, with subminimums in their high halves [16], codes [64], d, -m
void decode_q2_k(const std::uint8_t* run, QuantizedBlock* blocks) {
  const float scale = half_at(run + 80);
  const float minimum = -half_at(run + 82);
  for (int i = 0; i < kSuperBlocks; ++i) {
    blocks[i] = {two_bits_at(run + 16, i), scale, minimum};
    for (int half = 0; half < 2; ++half) {
      blocks[i].subscales[half] = static_cast<std::int8_t>(run[2 * i + half] & 15);
      blocks[i].subminimums[half] = static_cast<std::int8_t>(run[2 * i + half] >> 4);
    }
  }
}

// A subscale of 6 bits, stored plus 32.
std::int8_t centred_subscale(int low_four, int high_two) {
  return static_cast<std::int8_t>(((low_four & 15) | (high_two & 3) << 4) - 32);
}

// Third bits [32], low bits [64], subscales' low bits [8] and high bits [4], d
void decode_q3_k(const std::uint8_t* run, QuantizedBlock* blocks) {
  const float scale = half_at(run + 108);
  for (int i = 0; i < kSuperBlocks; ++i) {
    blocks[i] = {joined(two_bits_at(run + 32, i), bits_at(run, i, 1), 2), scale};
    for (int half = 0; half < 2; ++half) {
      const int at = 2 * i + half;
      blocks[i].subscales[half] =
          centred_subscale(run[96 + at % 8] >> at / 8 * 4, run[104 + at % 4] >> at / 4 * 2);
    }
  }
}

// d, -m, factors [12], and then `nibbles` [128], in which each 32 bytes have two blocks. The first 8 bytes of
// factors have the subscales and then the subminimums of four blocks in their low 6 bits. Their high bits
// and the last 4 bytes make up those of the other four.
void decode_with_minimums(const std::uint8_t* run, const std::uint8_t* nibbles, QuantizedBlock* blocks) {
  const float scale = half_at(run);
  const float minimum = -half_at(run + 2);
  const std::uint8_t* const factors = run + 4;
  for (int i = 0; i < kSuperBlocks; ++i) {
    const auto factor = [&](int first, int shift) {
      const int byte = factors[first + i % 4];
      return static_cast<std::int8_t>(i < 4 ? byte & 63 : (factors[4 + i] >> shift & 15) | byte >> 6 << 4);
    };
    blocks[i] = {bits_at(nibbles + i / 2 * kBlockWeights, i % 2 * 4, 4),
                 scale,
                 minimum,
                 {factor(0, 0)},
                 {factor(4, 4)}};
  }
}

void decode_q4_k(const std::uint8_t* run, QuantizedBlock* blocks) {
  decode_with_minimums(run, run + 16, blocks);
}

// Fifth bits [32] come before the nibbles.
void decode_q5_k(const std::uint8_t* run, QuantizedBlock* blocks) {
  decode_with_minimums(run, run + 48, blocks);
  for (int i = 0; i < kSuperBlocks; ++i)
    blocks[i].codes = joined(blocks[i].codes, bits_at(run + 16, i, 1), 4);
}

// Nibbles [128], in which each 64 bytes have four blocks; high bits [64], signed subscales [16], d
void decode_q6_k(const std::uint8_t* run, QuantizedBlock* blocks) {
  const float scale = half_at(run + 208);
  for (int i = 0; i < kSuperBlocks; ++i) {
    const Codes low = bits_at(run + (i / 4 * 2 + i % 2) * kBlockWeights, i % 4 / 2 * 4, 4);
    blocks[i] = {joined(low, two_bits_at(run + 128, i), 4), scale};
    std::memcpy(blocks[i].subscales.data(), run + 192 + 2 * i, 2);
  }
}

// d, subscales' high bits [2] and low bits [4], codes [128]
void decode_iq4_xs(const std::uint8_t* run, QuantizedBlock* blocks) {
  const float scale = half_at(run);
  for (int i = 0; i < kSuperBlocks; ++i) {
    const std::int8_t subscale = centred_subscale(run[4 + i / 2] >> i % 2 * 4, run[2 + i / 4] >> i % 4 * 2);
    blocks[i] = {nibbles_at(run + 8 + i * kHalfBlock), scale, 0, {subscale}};
  }
}

constexpr ElementType kHalf = ElementType::kFloat16;

constexpr auto kGgufTypes = std::to_array<GgufType>({
    {0, "F32", 1, 4, ElementType::kFloat32},
    {1, "F16", 1, 2, kHalf},
    {30, "BF16", 1, 2, ElementType::kBFloat16},
    {8, "Q8_0", 32, 34, kHalf, Encoding{Code::kInt8}, decode_q8_0},
    {2, "Q4_0", 32, 18, kHalf, Encoding{Code::kInt4}, decode_q4_0},
    {3, "Q4_1", 32, 20, kHalf, Encoding{Code::kInt4, Offset::kMinimum}, decode_q4_1},
    {6, "Q5_0", 32, 22, kHalf, Encoding{Code::kInt5}, decode_q5_0},
    {7, "Q5_1", 32, 24, kHalf, Encoding{Code::kInt5, Offset::kMinimum}, decode_q5_1},
    {10, "Q2_K", 256, 84, kHalf, Encoding{Code::kInt2, Offset::kMinimum, Subscale::kUint4, 16}, decode_q2_k,
     80},
    {11, "Q3_K", 256, 110, kHalf, Encoding{Code::kInt3, Offset::kCentred, Subscale::kInt8, 16}, decode_q3_k,
     108},
    {12, "Q4_K", 256, 144, kHalf, Encoding{Code::kInt4, Offset::kMinimum, Subscale::kInt8}, decode_q4_k},
    {13, "Q5_K", 256, 176, kHalf, Encoding{Code::kInt5, Offset::kMinimum, Subscale::kInt8}, decode_q5_k},
    {14, "Q6_K", 256, 210, kHalf, Encoding{Code::kInt6, Offset::kCentred, Subscale::kInt8, 16}, decode_q6_k,
     208},
    {20, "IQ4_NL", 32, 18, kHalf, Encoding{Code::kNonlinear4}, decode_q4_0},
    {23, "IQ4_XS", 256, 136, kHalf, Encoding{Code::kNonlinear4, Offset::kCentred, Subscale::kInt8},
     decode_iq4_xs},
    {39, "MXFP4", 32, 17, ElementType::kBFloat16, Encoding{Code::kE2M1}, decode_mxfp4},
});

// For messages.
constexpr auto kOtherGgufTypes = std::to_array<std::pair<std::uint32_t, const char*>>(
    {{9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
     {19, "IQ1_S"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {24, "I8"},     {25, "I16"},
     {26, "I32"},   {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},  {34, "TQ1_0"},
     {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"},    {42, "Q2_0"},   {43, "F8_E4M3"}});

class GgufMatrix final : public QuantizedMatrix {
 public:
  GgufMatrix(const GgufType& type, std::shared_ptr<const std::byte> bytes, int rows, int columns)
      : QuantizedMatrix(*type.scheme(), rows, columns), type_(&type), bytes_(std::move(bytes)) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    const auto* run = reinterpret_cast<const std::uint8_t*>(bytes_.get()) + row * type_->bytes_for(columns());
    const int run_blocks = type_->run_weights / kBlockWeights;
    for (int first = 0; first < row_blocks(); first += run_blocks, run += type_->run_bytes) {
      type_->decode(run, &blocks[first]);
    }
  }

 private:
  const GgufType* type_;
  std::shared_ptr<const std::byte> bytes_;
};

}  // namespace

bool GgufType::has_finite_scales(std::span<const std::byte> runs) const {
  if (!encoding) return true;
  const std::uint16_t exponent = scale_type == kHalf ? 0x7C00 : 0xFF;  // Its bits, which must not all be set.
  const auto is_finite = [&](std::size_t at) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, &runs[at], sizeof bits);
    return (bits & exponent) != exponent;
  };
  const bool has_minimum = encoding->offset == Offset::kMinimum;
  for (std::size_t at = scale_at; at < runs.size(); at += run_bytes) {
    if (!is_finite(at) || (has_minimum && !is_finite(at + 2))) return false;
  }
  return true;
}

Tensor GgufType::view(std::shared_ptr<const std::byte> bytes, int rows, int columns) const {
  if (!encoding) return {scale_type, rows, columns, std::move(bytes)};
  return tensor_of(std::make_shared<GgufMatrix>(*this, std::move(bytes), rows, columns));
}

const GgufType& gguf_type(std::uint32_t number, const std::string& where) {
  const auto* const type = std::ranges::find(kGgufTypes, number, &GgufType::number);
  if (type != kGgufTypes.end()) return *type;
  std::string name = fmt::format("the unknown type {}", number);
  for (const auto& [other, other_name] : kOtherGgufTypes) {
    if (other == number) name = other_name;
  }
  fail("{} is in {}, but only {} are supported", where, name,
       fmt::join(std::views::transform(kGgufTypes, &GgufType::name), ", "));
}

}  // namespace quire
