#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <string>

namespace quire::serving {

// Seeds for the requests that bring none, as with vLLM's --seed: each is another, and every start gives the
// same series. Each tenant has a series of its own, which the others' requests do not move.
class SeedSequence {
 public:
  explicit SeedSequence(std::optional<std::uint64_t> seed) : seed_(seed) {}

  // Nothing without a seed. Any thread may call it.
  std::optional<std::uint64_t> next(const std::string& tenant) {
    if (!seed_) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    return series_.try_emplace(tenant, *seed_).first->second();
  }

 private:
  std::optional<std::uint64_t> seed_;
  std::mutex mutex_;
  std::map<std::string, std::mt19937_64> series_;
};

}  // namespace quire::serving
