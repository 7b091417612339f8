#include "serving/origin.h"

#include <fmt/format.h>

#include <random>

namespace quire::serving {

Allowance& Allowance::unlimited() {
  static struct Unlimited final : Allowance {
    void hold(Use, std::size_t) override {}
    void leave_queue() override {}
  } allowance;
  return allowance;
}

EncodeWatch watch_tokenizer(const Origin& origin) {
  return EncodeWatch([&origin](std::size_t scratch_bytes) {
    origin.check_wanted();
    origin.allowance->hold(Allowance::Use::kScratch, scratch_bytes);
  });
}

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}{:08x}", prefix, random(), random(), random(), random());
}

}  // namespace quire::serving
