#include <algorithm>
#include <cmath>
#include <cstring>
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

// Elements are uniform within `spread` of `mean`.
Tensor random_tensor(ElementType type, const std::string& name, int rows, int columns, float mean,
                     float spread) {
  const Digest digest = Sha256().add(name).finish();
  std::seed_seq seed(digest.begin(), digest.end());
  std::mt19937 random(seed);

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

class DummyWeights final : public Weights {
 public:
  explicit DummyWeights(ElementType type) : type_(type) {}

  Tensor matrix(const std::string& name, int rows, int columns) override {
    return random_tensor(type_, name, rows, columns, 0, std::sqrt(3.0f / columns));  // Variance 1 / columns.
  }
  Tensor vector(const std::string& name, int length) override {
    return random_tensor(type_, name, 1, length, 1, 0.1f);
  }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return matrix(name, count * rows, columns);
  }
  bool contains(const std::string&) const override { return false; }
  std::optional<ElementType> type_of(const std::string&) const override { return type_; }
  bool holds_apart(const std::string&, const std::string&) const override { return false; }
  ElementType main_type() const override { return type_; }
  std::vector<std::string> unread() const override { return {}; }
  std::string identity() const override { return std::string("dummy ") + name_of(type_); }

 private:
  ElementType type_;
};

}  // namespace

std::unique_ptr<Weights> dummy_weights(ElementType type) { return std::make_unique<DummyWeights>(type); }

}  // namespace quire
