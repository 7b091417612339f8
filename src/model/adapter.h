// A LoRA adapter in host memory, from which it is written into a device's slots.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "model/adapter_config.h"
#include "model/adapter_targets.h"

namespace quire {

class Adapter {
 public:
  // Checks all of a PEFT folder, and keeps no reference to its files.
  static Adapter read(const std::filesystem::path& folder, const AdapterTargets& targets);

  // A digest of all that decides its results, which the slots' number and rank do not.
  const std::string& identity() const { return identity_; }

  std::int64_t bytes() const { return bytes_; }  // Of host memory.

  // Replaces all that the slot holds. Several threads may call it at once.
  void write(int slot, WeightSink& sink) const;

 private:
  // As op::Lora has them, but without the padding. A part that is not adapted has rank 0 and no data.
  struct Part {
    Tensor a;  // [rank][inputs]
    Tensor b;  // [outputs][rank]
  };

  struct Target {
    WeightId a;
    WeightId b;
    WeightId ranks;
    std::vector<Part> parts;
  };

  Adapter() = default;

  std::vector<Target> targets_;
  int slot_rank_ = 0;
  std::string identity_;
  std::int64_t bytes_ = 0;
};

}  // namespace quire
