// All that the ops need to know of a batch, with the plans of its attention, recurrent states and adapters.
//
// The arrays that a graph reads come first in the packet, so their addresses follow from the number of rows.
// The page ids move from step to step, so the indexes into them count from the packet's start.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/lora_inputs.h"
#include "backend/cuda/packet.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/encoder.h"
#include "kernels/cuda/gated_delta.h"
#include "kernels/cuda/layers.h"

namespace quire::cuda {

class StepInputs {
 public:
  // Spans of device memory.
  struct Arrays {
    std::span<std::int32_t> tokens;  // As rows of this GPU's embedding, or -1 if another has them.
    std::span<const std::int32_t> output_rows;
    std::span<const RowPlace> places;  // Those of any cache group: for the positions.
    std::span<const TokenFeed> feeds;
    DeltaPlan delta;

    // An encoder's.
    std::span<const std::int32_t> positions;
    std::span<const std::int32_t> token_types;
    std::span<const SequenceSlice> slices;
    std::span<const QueryTile> query_tiles;
  };

  // What a program needs beside its paged attention.
  enum class Extras { kNone, kStates, kEncoder };

  StepInputs(std::span<const op::Attention> layers, const BackendOptions& options, Range own_tokens,
             const AttentionResources& resources, Extras extras = Extras::kNone, int adapter_slots = 0);

  // Whether every slice is narrow, and every row is an output row.
  bool can_pad(const Batch& batch) const;

  // Unless `padded_rows` is 0, the batch is padded to that many rows, and the addresses that a graph holds
  // then depend on nothing else. A padding row reads and writes no page or slot. `result_entries` says where
  // each output row of the step before has its result.
  void pack(const Batch& batch, int padded_rows, std::span<const std::int32_t> result_entries = {});
  void send(cudaStream_t stream) { packet_.send(stream); }

  const Arrays& arrays() const { return arrays_; }
  const DeviceAttentionPlan& attention(const op::Attention& layer) const;
  const LoraPlan& adapters(const op::Lora& op) const { return lora_.plan(op.on_output_rows); }

 private:
  // Layers that differ in none of these share a plan.
  struct LayerKind {
    AttentionShape shape;
    int window = 0;
    int cache_group = 0;
    AttentionPlan plan;
    DeviceAttentionPlan sent;
    int lanes = 0;
    int first_page = 0;  // Of its page ids in the packet.

    bool has(const op::Attention& layer) const {
      return layer.shape == shape && layer.window == window && layer.cache_group == cache_group;
    }
  };

  static std::vector<LayerKind> kinds_of(std::span<const op::Attention> layers, int max_rows,
                                         const AttentionResources& resources);
  std::size_t capacity_bytes(const BackendOptions& options) const;
  void pack_states(const Batch& batch, int padded_rows);
  void pack_encoder(const Batch& batch);
  void pack_attention(const Batch& batch, int padded_rows);
  void pack_narrow(std::span<AttentionItem> packed);

  AttentionResources resources_;
  Range own_tokens_;
  Extras extras_;
  std::vector<LayerKind> kinds_;
  LoraInputs lora_;
  Packet packet_;
  Arrays arrays_;
};

}  // namespace quire::cuda
