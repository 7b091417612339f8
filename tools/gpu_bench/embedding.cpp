#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <random>

#include "base/error.h"
#include "kernels/sampling.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

std::uint32_t digest_of_embedding(Generation generation, int input) {
  std::uint64_t digest = 0;
  while (!generation.done()) {
    for (const Update& update : generation.next(std::chrono::seconds(1))) {
      if (update.choice != input) continue;
      for (const float element : update.output) {
        if (!std::isfinite(element)) fail("an embedding holds {}", element);
        digest = mix_bits(digest + std::bit_cast<std::uint32_t>(element));
      }
    }
  }
  return static_cast<std::uint32_t>(digest);
}

}  // namespace

void time_embeddings(const Setup& setup) {
  using Clock = std::chrono::steady_clock;
  Engine engine(setup.engine);
  for (const Step& step : setup.steps) {
    std::mt19937 random(0);
    PoolingRequest request;
    for (int length = step.context; std::ssize(request.inputs) < step.sequences;
         length = 1 + static_cast<int>(random() % step.tokens)) {
      std::vector<Token>& tokens = request.inputs.emplace_back().tokens;
      std::generate_n(std::back_inserter(tokens), length, [&] { return random() % setup.model.vocab_size; });
    }
    const int middle = step.sequences / 2;
    std::swap(request.inputs[0], request.inputs[middle]);
    report(step.name, "digest", digest_of_embedding(engine.pool(request), middle));

    std::vector<double> seconds(setup.rounds);
    for (double& round : seconds) {
      const auto start = Clock::now();
      digest_of_embedding(engine.pool(request), middle);
      round = std::chrono::duration<double>(Clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    report(step.name, "embed", seconds[seconds.size() / 2]);
  }
}

}  // namespace quire::bench
