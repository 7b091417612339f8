// A Program's weights, values and cache in host memory, and the kernel calls for each of its ops.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/arena.h"
#include "backend/cpu/state_slots.h"
#include "backend/page_plan.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/encoder.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/lora.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/thread_pool.h"

namespace quire::cpu {

class Ops {
 public:
  // The program and the pool outlive it.
  Ops(const Program& program, int max_rows, ThreadPool& pool);

  void write(WeightId id, int expert, std::span<const Tensor> whole);

  std::int64_t page_bytes() const { return pages_.page_bytes; }
  std::int64_t state_bytes() const { return states_.slot_bytes(); }
  void allocate_cache(const CacheSize& size);

  // Each gives memory back to the system, and leaves zeros. The activations go with the cache.
  void release_weights() { weight_arena_.release(); }
  void release_cache() { arena_.release(); }

  // Both stay unchanged until the last op has run. `tokens` stands for the batch's.
  void start_step(const Batch& batch, std::span<const std::int32_t> tokens);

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
  void operator()(const op::AllReduce& /*op*/) {}  // There is one rank.
  void operator()(const op::KeepOutputRows& op);

  // The logits of the output rows from `first` on, as many as fit a bounded buffer. Valid until the next
  // call.
  Rows logits(int first);

  // Replaces `out` with the rows of a value, end to end.
  void copy_rows(ValueId value, std::vector<float>& out) const;

  std::int64_t expert_bytes_read() const { return expert_bytes_read_; }  // In this step.

 private:
  struct Weight {  // Its experts lie end to end.
    float* vector = nullptr;
    PackedMatrix matrix;
    const PackedMatrix* next =
        nullptr;  // The one that a step multiplies by after this one, if that is known.
  };

  // Layers of one shape and window share a plan.
  struct LayerKind {
    AttentionShape shape;
    AttentionPlan plan;
  };

  std::vector<LayerKind>::iterator kind_of(const op::Attention& op);
  void allocate_weights();
  void plan_adapters(const Batch& batch);
  int position_of(int row) const;
  Rows allocate_rows(int count, int columns);
  const Rows& resize(ValueId value, int rows);
  void multiply(WeightId matrix, Product product);
  Experts experts_of(const op::Experts& op) const;
  Dots dots() const;
  template <typename Body>
  void for_each_row(const Rows& rows, const Body& body);

  const Program* program_;
  ThreadPool* pool_;
  Arena weight_arena_;
  Arena arena_;  // For all else.
  StateSlots states_;
  std::vector<Weight> weights_;
  std::vector<Rows> values_;
  PagePlan pages_;
  std::vector<std::byte*> layer_caches_;  // Where each of its layers has page 0.
  // By PositionsId, and only as far as sequences have come: the whole of Gemma 4's would take 800 MB.
  std::vector<std::vector<float>> rope_;
  std::vector<LayerKind> kinds_;
  std::vector<EncoderTask> encoder_tasks_;
  std::vector<std::int32_t> row_slots_;
  LoraPlan lora_rows_;
  LoraPlan lora_output_rows_;
  bool has_adapters_ = false;
  std::byte* scratch_ = nullptr;  // For a GEMM, for adapters or for experts.
  ExpertMixer mixer_;
  std::int64_t expert_bytes_read_ = 0;
  Rows logits_;

  const Batch* batch_ = nullptr;
  std::span<const std::int32_t> tokens_;
};

}  // namespace quire::cpu
