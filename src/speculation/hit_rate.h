#pragma once

namespace quire {

// The chance that a kind of guess comes true, judged by the latest few dozen and starting from a prior.
class HitRate {
 public:
  explicit constexpr HitRate(float prior) : prior_(prior) {}

  float chance() const { return (hits_ + kPriorTries * prior_) / (tries_ + kPriorTries); }

  void record(bool hit) {
    fade();
    hits_ += hit ? 1 : 0;
    tries_ += 1;
  }

  // Lets an occasion pass without a guess. The chance drifts back to the prior.
  void fade() {
    hits_ *= kMemory;
    tries_ *= kMemory;
  }

 private:
  static constexpr float kPriorTries = 3;
  static constexpr float kMemory = 0.98f;

  float prior_;
  float hits_ = 0;
  float tries_ = 0;
};

}  // namespace quire
