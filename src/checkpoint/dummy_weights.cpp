#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "base/sha256.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/weights.h"

namespace quire {
namespace {

// Drawing and rounding billions of numbers takes minutes, so a tensor is pieced together from runs that
// start at random places in a small pool. A row is several runs, so no two rows are alike.
constexpr int kPoolElements = 1 << 14;
constexpr int kMaxRunElements = 256;

constexpr int kPoolBlocks = 1021;  // A prime, so that rows start at all of them.

std::mt19937 generator_for(const std::string& name) {
  const Digest digest = Sha256().add(name).finish();
  std::seed_seq seed(digest.begin(), digest.end());
  return std::mt19937(seed);
}

// Elements are uniform within `spread` of `mean`.
Tensor random_tensor(ElementType type, const std::string& name, int rows, int columns, float mean,
                     float spread) {
  std::mt19937 random = generator_for(name);
  const std::size_t element_bytes = bytes_of(type);
  std::vector<std::byte> pool((kPoolElements + kMaxRunElements) * element_bytes);
  for (int i = 0; i < kPoolElements + kMaxRunElements; ++i) {
    store_element(type, pool.data(), i, mean + spread * (random() * 0x1p-31f - 1));
  }

  const std::size_t bytes = element_bytes * rows * columns;
  const std::size_t run_bytes = element_bytes * std::clamp(columns / 4, 1, kMaxRunElements);
  const std::shared_ptr<std::byte> data = allocate_tensor(bytes);
  for (std::size_t at = 0; at < bytes; at += run_bytes) {
    std::memcpy(data.get() + at, &pool[random() % kPoolElements * element_bytes],
                std::min(run_bytes, bytes - at));
  }
  return {.type = type, .rows = rows, .columns = columns, .data = data};
}

// Its weights have a variance of about 1 / columns.
class RandomCodes final : public QuantizedMatrix {
 public:
  RandomCodes(const Scheme& scheme, const std::string& name, int rows, int columns)
      : QuantizedMatrix(scheme, rows, columns), pool_(kPoolBlocks) {
    constexpr std::int8_t kE4M3One = 0x38;
    const int codes = 1 << bits_of(scheme.encoding.code);
    const int mask = scheme.encoding.code == Code::kE4M3 ? 0xBF : codes - 1;  // Without the NaNs.
    const std::int8_t one = scheme.encoding.subscale == Subscale::kE4M3 ? kE4M3One : 1;
    const bool has_minimum = scheme.encoding.offset == Offset::kMinimum;
    const float offset = (has_minimum ? -0.5f : 0.5f) * static_cast<float>(codes);
    std::mt19937 random = generator_for(name);
    float squares = 0;
    for (QuantizedBlock& block : pool_) {
      block = {.scale = 1, .offset = offset, .subscales = {one, one}, .subminimums = {1, 1}};
      for (std::uint8_t& code : block.codes) code = random() & mask;
      std::array<float, kBlockWeights> weights{};
      dequantize(scheme.encoding, block, weights);
      squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), squares);
    }
    const float scale =
        round_to(scheme.scale_type, std::sqrt(kPoolBlocks * kBlockWeights / squares / columns));
    for (QuantizedBlock& block : pool_) {
      block.scale = scale;
      if (has_minimum) block.offset *= scale;
    }
  }

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    const std::size_t stride = 1 + row / kPoolBlocks % (kPoolBlocks - 1);
    for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = pool_[(row + i * stride) % kPoolBlocks];
  }

 private:
  std::vector<QuantizedBlock> pool_;
};

std::optional<Scheme> smallest_scheme(const QuantizationConfig& config) {
  constexpr int kUsualInputs = 4096;
  std::optional<Scheme> smallest;
  for (const WeightRule& rule : config.rules) {
    const bool has_wide_scales = rule.code == Code::kE4M3 || rule == kNvfp4Rule;
    const Scheme scheme = scheme_of(rule, has_wide_scales ? ElementType::kFloat32 : ElementType::kBFloat16);
    if (!smallest || row_bytes(scheme, kUsualInputs) < row_bytes(*smallest, kUsualInputs)) smallest = scheme;
  }
  return smallest;
}

class RandomWeights : public Weights {
 public:
  Tensor matrix(const std::string& name, int rows, int columns) override {
    if (const auto scheme = scheme_of(name)) {
      return tensor_of(std::make_shared<RandomCodes>(*scheme, name, rows, columns));
    }
    const ElementType type = type_of(name).value_or(main_type());
    return random_tensor(type, name, rows, columns, 0, std::sqrt(3.0f / columns));  // Variance 1 / columns.
  }
  Tensor vector(const std::string& name, int length) override {
    return random_tensor(main_type(), name, 1, length, 1, 0.1f);
  }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return matrix(name, count * rows, columns);
  }
  std::vector<std::string> unread() const override { return {}; }
  std::string identity() const override { return std::string("dummy ") + name_of(main_type()); }
};

class DummyWeights final : public RandomWeights {
 public:
  DummyWeights(ElementType type, const std::optional<QuantizationConfig>& quantization) : type_(type) {
    if (!quantization) return;
    method_ = quantization->method;
    scheme_ = smallest_scheme(*quantization);
  }

  bool contains(const std::string&) const override { return false; }
  std::optional<ElementType> type_of(const std::string& name) const override {
    return scheme_of(name) ? std::nullopt : std::optional(type_);
  }
  std::optional<Scheme> scheme_of(const std::string& name) const override {
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    const bool is_projection =
        has(".experts.") || (method_ != QuantMethod::kMxfp4 && (has("_proj") || has("W_pack")));
    return is_projection && name.ends_with(".weight") ? scheme_ : std::nullopt;
  }
  bool holds_apart(const std::string&, const std::string&) const override { return false; }
  ElementType main_type() const override { return type_; }
  std::string_view quant_method() const override { return method_ ? name_of(*method_) : ""; }

 private:
  ElementType type_;
  std::optional<QuantMethod> method_;
  std::optional<Scheme> scheme_;
};

class DummyLookalike final : public RandomWeights {
 public:
  explicit DummyLookalike(std::unique_ptr<Weights> real)
      : real_(std::move(real)), type_(real_->main_type()) {}

  bool contains(const std::string& name) const override { return real_->contains(name); }
  std::optional<ElementType> type_of(const std::string& name) const override { return real_->type_of(name); }
  std::optional<Scheme> scheme_of(const std::string& name) const override { return real_->scheme_of(name); }
  bool holds_apart(const std::string& one, const std::string& other) const override {
    return real_->holds_apart(one, other);
  }
  std::string where(const std::string& name) const override { return real_->where(name); }
  ElementType main_type() const override { return type_; }
  std::string_view quant_method() const override { return real_->quant_method(); }

 private:
  std::unique_ptr<Weights> real_;
  ElementType type_;
};

}  // namespace

std::unique_ptr<Weights> dummy_weights(ElementType type,
                                       const std::optional<QuantizationConfig>& quantization) {
  return std::make_unique<DummyWeights>(type, quantization);
}

std::unique_ptr<Weights> dummy_weights_like(std::unique_ptr<Weights> real) {
  return std::make_unique<DummyLookalike>(std::move(real));
}

}  // namespace quire
