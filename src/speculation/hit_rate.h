#pragma once

namespace quire {

// Estimates the acceptance rate of one source of draft tokens: a moving average over the latest few dozen,
// which starts from a prior.
class HitRate {
 public:
  explicit constexpr HitRate(float prior) : prior_(prior) {}

  float chance() const { return (hits_ + kPriorTries * prior_) / (tries_ + kPriorTries); }

  void record(bool hit) {
    fade();
    hits_ += hit ? 1 : 0;
    tries_ += 1;
  }

  // For a step without a draft token. The estimate decays toward the prior.
  void fade() {
    hits_ *= kDecay;
    tries_ *= kDecay;
  }

 private:
  static constexpr float kPriorTries = 3;
  static constexpr float kDecay = 0.98f;

  float prior_;
  float hits_ = 0;
  float tries_ = 0;
};

}  // namespace quire
