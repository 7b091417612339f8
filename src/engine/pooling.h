// What is particular to a request that embeds or classifies. Each input is a choice that ends with its
// prompt.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "model/spec.h"
#include "quire/engine.h"

namespace quire {

class Pooling {
 public:
  // The model outlives every use of this.
  Pooling(const ModelSpec& model, PoolingRequest request);

  // What the scheduler is to run. It takes the inputs' tokens.
  Request take_request();

  // After an input's slice has been added, with an output row if it is the last.
  void complete_slice(int input, Batch& batch) const;

  // What the request wants of one of a step's pooled rows, or nothing if that is not finite.
  std::optional<std::vector<float>> output(std::span<const float> rows, int row) const;

 private:
  const ModelSpec* model_;
  PoolingRequest request_;
};

}  // namespace quire
