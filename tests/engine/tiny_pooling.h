// Requests for a tiny model that embeds or classifies, and their results.
#pragma once

#include "tests/engine/tiny_engine.h"

namespace quire {

using Vectors = std::vector<std::vector<float>>;

inline PoolingRequest inputs_of(std::initializer_list<int> lengths) {
  PoolingRequest request;
  for (const int length : lengths) request.inputs.push_back({random_tokens(length, length)});
  return request;
}

// Takes a Generation or a RequestHandle.
Vectors outputs_of(auto generation) {
  Vectors outputs;
  while (!generation.done()) {
    for (Update& update : generation.next(std::chrono::seconds(1))) {
      outputs.resize(std::max<std::size_t>(outputs.size(), update.choice + 1));
      outputs[update.choice] = std::move(update.output);
    }
  }
  return outputs;
}

}  // namespace quire
