// A Program's weights, values and cache on one GPU, and the kernel launches for each of its ops.
//
// A value that is not float32 has the program's 16-bit dtype, as have plain matrices.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/experts.h"
#include "backend/cuda/fp8_inputs.h"
#include "backend/cuda/gemms.h"
#include "backend/cuda/peers.h"
#include "backend/cuda/resident_weights.h"
#include "backend/cuda/state_slots.h"
#include "backend/cuda/step_inputs.h"
#include "backend/cuda/step_style.h"
#include "backend/page_plan.h"

namespace quire::cuda {

class Ops {
 public:
  // The program outlives it, and so do `peers`, which are null on one GPU.
  Ops(const Program& program, const BackendOptions& options, const DeviceInfo& device, const FastPaths& fast,
      Peers* peers, cudaStream_t stream);

  ResidentWeights& weights() { return weights_; }
  const Gemms& gemms() const { return *gemms_; }
  void tune_gemms(double seconds);

  std::int64_t page_bytes() const { return pages_.page_bytes; }
  std::int64_t state_bytes() const { return states_.slot_bytes(); }
  std::int64_t rope_bytes(int context) const;
  void upload_positions(int context);
  void allocate_cache(const CacheSize& size);
  void free_cache();

  // The launches below are for the batch that was packed last, in the style that was set last.
  StepInputs& inputs() { return inputs_; }
  void set_style(const StepStyle& style) { style_ = style; }
  Queue queue() const { return {stream_, style_.overlaps}; }

  void operator()(const op::Embed& op);
  void operator()(const op::EmbedPositions& op);
  void operator()(const op::LayerNorm& op);
  void operator()(const op::Norm& op);
  void operator()(const op::Add& op);
  void operator()(const op::Linear& op);
  void operator()(const op::Lora& op);
  void operator()(const op::Gate& op);
  void operator()(const op::Bias& op);
  void operator()(const op::HeadNorm& op);
  void operator()(const op::ScaleQueries& op);
  void operator()(const op::Attention& op);
  void operator()(const op::EncoderAttention& op);
  void operator()(const op::Pool& op);
  void operator()(const op::GatedDelta& op);
  void operator()(const op::Experts& op);
  void operator()(const op::AllReduce& op);
  void operator()(const op::KeepOutputRows& op);

  // Both are [row][padded(vocab_size)] in scratch memory, which the next op may overwrite.
  struct Logits {
    float* values;  // Only the first rank gets them.
    float* spare;
  };

  // Of up to max_logit_rows() output rows from `first` on.
  Logits logits(int first, int rows);
  int max_logit_rows() const { return max_logit_rows_; }

  // Those of a program that pools: [output row][padded(columns)].
  const float* pooled_rows() const;

  // For the profile: after the first, the second gives the bytes that finished steps have read since its last
  // call.
  void count_expert_bytes() { expert_bytes_.emplace(stream_); }
  std::int64_t take_expert_bytes() { return expert_bytes_->take(); }

 private:
  struct Value {
    ElementType type = ElementType::kFloat32;
    int row_bytes = 0;  // Padding included, which stays zero.
    int rows = 0;
    DeviceMemory memory;
  };

  struct Positions {
    DeviceMemory rope;
    DeviceMemory alibi_slopes;
  };

  std::vector<Value> allocate_values() const;
  std::int64_t logit_floats() const;
  std::int64_t scratch_bytes() const;
  const float* floats(WeightId vector) const { return as<float>(weights_[vector].memory); }
  GemmOperands gemm_of(WeightId matrix, ElementType out_type, int rows) const;
  GemmOperands gemm_of(const op::Linear& op, int rows) const;

  const Program* program_;
  int max_rows_;
  int max_logit_rows_;
  int max_shared_bytes_;
  bool yields_;
  AttentionRecipe attention_kernel_;
  Fp8Arithmetic fp8_;
  Peers* peers_;
  cudaStream_t stream_;
  AttentionResources resources_;
  StateSlots states_;
  StepInputs inputs_;
  std::vector<Value> values_;
  Fp8Inputs fp8_inputs_;
  DeviceMemory scratch_;  // One op at a time uses it.
  std::unique_ptr<Gemms> gemms_;
  ResidentWeights weights_;
  std::vector<Positions> positions_;
  PagePlan pages_;
  DeviceMemory cache_;
  std::vector<std::byte*> layer_caches_;  // Where in cache_ each of its layers has page 0.
  StepStyle style_;
  std::optional<DeviceCounter> expert_bytes_;
};

}  // namespace quire::cuda
