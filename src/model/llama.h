#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/partition.h"
#include "checkpoint/model_config.h"
#include "checkpoint/weights.h"
#include "model/tensors.h"

namespace quire {

// The Llama executor, written once for every family and backend. The backend outlives it, and its vocabulary
// may have more or less padding than the config's.
class Llama {
 public:
  Llama(const ModelConfig& config, Weights& weights, WeightFormat format, Backend& backend);
  Llama(const Llama&) = delete;  // The backend calls back to this address.
  Llama& operator=(const Llama&) = delete;

  // Runs the batch through the layers. On a GPU this returns before the work is done.
  void forward(const Batch& batch) { backend_->start_step(batch); }

  // The results for the output rows of the last forward(), valid until the next. Its batch has its masks by
  // now.
  std::span<const SampleResult> sample();

 private:
  struct Layer {
    std::unique_ptr<Weight> attention_norm, qkv, attention_out;
    std::unique_ptr<Weight> mlp_norm, gate_and_up, down;
    std::optional<Bias> qkv_bias, out_bias;
    std::unique_ptr<Weight> head_norm;  // May be null.
  };

  void load_vocabulary(const ModelConfig& config, Weights& weights, WeightFormat format);
  Layer load_layer(const ModelConfig& config, const LayerTensors& tensors, WeightFormat format);
  void run_operations();

  Backend* backend_;
  float epsilon_;
  std::unique_ptr<Weight> embedding_;
  std::vector<Layer> layers_;
  std::unique_ptr<Weight> final_norm_;
  std::unique_ptr<Weight> head_;  // Null when tied to the embedding.
  std::unique_ptr<Buffer> residual_, normed_, qkv_, attended_, gated_, update_;
};

// The format of the layers' matrices, and the one that the embedding and the head then have.
WeightFormat format_of(Quantization quantization);
WeightFormat vocabulary_format(WeightFormat format);

Partition partition_of(const ModelConfig& config);

// The memory that one matrix takes, and that all of them take on the fullest of `ranks` devices, from a
// checkpoint of `type`.
std::int64_t matrix_bytes(std::int64_t weights, ElementType type, WeightFormat format);
std::int64_t weight_bytes(const ModelConfig& config, ElementType type, WeightFormat format, int ranks = 1);

// The cosines and sines of RoPE for positions below `positions`, laid out as in kernels/attention.h.
std::vector<float> rope_table(const ModelConfig& config, int positions);

}  // namespace quire
