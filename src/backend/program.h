// A model as one device runs it: a flat list of ops over numbered values and weights. model/build.h makes it.
//
// Every op computes a row from that row's own sequence alone, in an order that the number of rows does not
// change. A new op is a struct here, a reference kernel, and a case in cpu/ops.cpp and cuda/ops.cpp.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/shard.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/element.h"
#include "kernels/encoder.h"
#include "kernels/experts.h"
#include "kernels/gated_delta.h"
#include "kernels/lora.h"
#include "kernels/scheme.h"

namespace quire {

// Indexes into Program's lists.
using ValueId = int;
using WeightId = int;
using PositionsId = int;

// Activations, with a row for each token of a step. An op gives its output as many rows as its input has.
struct ValueShape {
  int columns = 0;
  bool is_float32 = false;  // Otherwise a device may round it to Program::dtype.
};

// A weight, and the part of it that this device holds. Its stored form is its own: a model may mix them.
struct WeightDecl {
  enum class Kind {
    kVector,  // One row of floats, with an element for each output.
    kMatrix,  // [outputs][inputs].
    kGated,   // A gate matrix stacked on an up matrix, with a range of outputs in each.
  };

  std::string source;  // The checkpoint's tensors, and what is done to them on the way.
  Kind kind = Kind::kVector;
  std::vector<Range> outputs;  // Of the whole weight, and laid end to end here.
  Range inputs{0, 1};
  ElementType type = ElementType::kFloat32;  // Of a plain one's elements.
  int experts = 1;                           // It is so many weights of this shape.
  std::optional<Scheme> scheme;              // Of a quantized one.

  int rows() const {
    int sum = 0;
    for (const Range& range : outputs) sum += range.count;
    return sum;
  }
};

// How attention knows positions: by RoPE, or by ALiBi with all frequencies 0.
struct PositionEncoding {
  std::vector<float> rope_frequencies;  // head_dim / 2 angles per position, scaling included.
  float rope_magnitude = 1;             // Multiplies the pairs that rotate.
  std::vector<float> alibi_slopes;      // Empty, or one for each query head.

  int head_dim() const { return 2 * static_cast<int>(rope_frequencies.size()); }
  float rope_magnitude_of(std::size_t pair) const { return rope_frequencies[pair] == 0 ? 1 : rope_magnitude; }
  bool operator==(const PositionEncoding&) const = default;
};

// A sequence has a page table for each group of attention layers, and a page serves one group at a time
// (page_plan.h). A slot of recurrent state serves all of the GatedDelta ops.
struct CacheDecl {
  CacheFormat format = CacheFormat::kPlain;  // A plain one holds Program::dtype.
  int groups = 1;
  int page_tokens = 0;
  int held_tokens = 0;  // By a slot of recurrent state: see kernels/gated_delta.h.
};

namespace op {

// out = the rows of `table` for the step's tokens, and zeros for tokens outside Program::own_tokens.
struct Embed {
  WeightId table;
  ValueId out;
};

// value += the rows of two tables, as Batch::positions and Batch::token_types say. `value` is float32, and
// each table is a vector of its rows end to end.
struct EmbedPositions {
  ValueId value;
  WeightId positions;
  WeightId token_types;
};

// residual = LayerNorm(residual + update) * weight + bias; copy = residual. The first two are float32.
// Only these ops write `copy`, and it holds until the residual changes.
struct LayerNorm {
  ValueId residual;
  std::optional<ValueId> update;
  WeightId weight;
  WeightId bias;
  float epsilon;
  ValueId copy;
};

// residual += update, if there is one; out = RMSNorm(residual) * weight. `out` may be `residual`.
struct Norm {
  ValueId residual;
  std::optional<ValueId> update;
  WeightId weight;
  float epsilon;
  ValueId out;
};

// sum = (sum + update) * factor, a vector of one element; copy = sum. The first two are float32.
struct Add {
  ValueId sum;
  std::optional<ValueId> update;
  std::optional<WeightId> factor;
  std::optional<ValueId> copy;
};

// out = in * transpose(matrix). With a gated matrix, the activation of the two results. Weights that a
// checkpoint keeps in different forms cannot be stacked, so several ops may make one value. Each then writes
// from its first_column on, in ascending order, and may spoil the columns after its own.
struct Linear {
  enum class Role { kQkv, kAttentionOut, kGateUp, kDown, kOther };  // Its line in the profile.

  Role role;
  ValueId in;
  WeightId matrix;
  ValueId out;
  Activation activation{};
  int first_column = 0;  // A multiple of kColumnUnit.
  // Unless the matrix is gated or shares `out`: out = nonlinearity(out + bias), with any number of outputs.
  std::optional<WeightId> bias;
  Nonlinearity nonlinearity = Nonlinearity::kNone;
};

inline constexpr int kColumnUnit = 16;

// The rows of a sequence that has an adapter get out += B (A in), with the A and B of its slot, for each part
// of `out`. Other rows keep their bits. It follows the Linear ops that make `out` from `in`. See
// kernels/lora.h.
struct Lora {
  // `out` is float32 and has two equal parts, the gate and up. In every row, `gated` becomes their
  // activation.
  struct Gating {
    Activation activation;
    ValueId gated;
  };

  ValueId in;
  ValueId out;
  std::vector<int> part_columns;  // Of at most kMaxLoraParts parts, which lie end to end and fill `out`.
  // Each has an expert for each slot. Both matrices are plain and have Program::dtype. With R = b's inputs:
  WeightId a;      // [part * R + i][inputs]
  WeightId b;      // [column of `out`][R], times the adapter's scale.
  WeightId ranks;  // [part]. Both matrices are zero from there to R. 0 means that the part is not adapted.
  bool on_output_rows = false;  // `in` has only those, since it follows a KeepOutputRows.
  std::optional<Gating> gating;
};

// gate = function(gate) * the columns of `value` from first_column on. `gate` is not float32.
struct Gate {
  GateFunction function;
  ValueId gate;
  ValueId value;
  int first_column;
};

// value += bias in each row, as kernels/bias.h says.
struct Bias {
  struct KeyBalance {
    WeightId centre;
    WeightId gain;
    PositionsId positions;
  };

  ValueId value;
  WeightId bias;
  std::optional<KeyBalance> balance;
};

// Each of the first `heads` heads becomes RMSNorm(head) * weight, which has an element for each of their
// columns.
struct HeadNorm {
  ValueId value;
  int heads;
  int head_dim;  // Even.
  WeightId weight;
  float epsilon;
};

// The first `columns` of a row are multiplied by 1 + growth * ln(1 + floor(its position / period)).
struct ScaleQueries {
  ValueId qkv;
  int columns;
  float growth;
  int period;
};

// The fused paged attention of kernels/attention.h. It may overwrite qkv.
struct Attention {
  ValueId qkv;
  AttentionShape shape;
  int window;
  PositionsId positions;
  int cache_group;
  int cache_layer;  // It counts the ops that append. One that reuses KV names the one whose KV it reads.
  ValueId out;
  std::optional<WeightId> sinks;
};

// See kernels/encoder.h.
struct EncoderAttention {
  ValueId qkv;
  EncoderHeads shape;
  ValueId out;
};

// See kernels/encoder.h. Each slice has one output row, from which it is pooled, and `out` has a row for
// each. Both values are float32.
struct Pool {
  ValueId in;
  RowPooling pooling;
  ValueId out;
};

// See kernels/gated_delta.h. It may overwrite qkvz and ba.
struct GatedDelta {
  ValueId qkvz;
  ValueId ba;
  GatedDeltaShape shape;
  WeightId conv;
  WeightId a_log;
  WeightId dt_bias;
  WeightId norm;  // Of one head.
  float epsilon;
  int state_layer;  // It counts these ops.
  ValueId out;
};

// See kernels/experts.h. `scores` and `out` are float32. All weights but `scales` have routing.all_experts()
// experts.
struct Experts {
  ValueId in;
  ValueId scores;
  Routing routing;
  WeightId gate_up;
  WeightId down;
  Activation activation;
  ValueId out;
  std::optional<WeightId> scales;
  std::optional<WeightId> gate_up_bias;  // The gate's outputs, and then up's.
  std::optional<WeightId> down_bias;
};

// Each rank's float32 value becomes the sum over all ranks.
struct AllReduce {
  ValueId value;
};

// Drops all but the step's output rows. None may be left, and later ops then do nothing.
struct KeepOutputRows {
  ValueId value;
};

}  // namespace op

using Op =
    std::variant<op::Embed, op::EmbedPositions, op::LayerNorm, op::Norm, op::Add, op::Linear, op::Lora,
                 op::Gate, op::Bias, op::HeadNorm, op::ScaleQueries, op::Attention, op::EncoderAttention,
                 op::Pool, op::GatedDelta, op::Experts, op::AllReduce, op::KeepOutputRows>;

// logits = in * transpose(matrix), where `in` has the step's output rows. Unless `cap` is 0, each then
// becomes cap * tanh(logit / cap).
struct LmHead {
  ValueId in = 0;
  WeightId matrix = 0;
  float cap = 0;
};

// A model that embeds or classifies has no logits. Its results are the rows of a float32 value, one for each
// of the step's output rows.
struct PooledRows {
  ValueId value = 0;
};

struct Program {
  // Of the KV cache, and the least precision of activations. Never float32 on CUDA.
  ElementType dtype = ElementType::kFloat32;
  // Whether a quantized GEMM may round its inputs to 8 bits, where the device is faster so.
  bool rounds_activations = true;
  int vocab_size = 0;
  Shard shard;
  std::vector<ValueShape> values;
  std::vector<WeightDecl> weights;
  std::vector<PositionEncoding> positions;
  CacheDecl cache;
  std::vector<Op> ops;
  std::variant<LmHead, PooledRows> head;

  const LmHead* lm_head() const { return std::get_if<LmHead>(&head); }  // Null if it pools.

  // An encoder has no cache, and its steps take whole sequences.
  bool is_encoder() const { return cache.groups == 0; }

  // The rows of the embedding and of the LM head that this device holds.
  Range own_tokens() const { return shard.vocabulary(vocab_size); }

  bool has_quantized_weights() const {
    return std::ranges::any_of(weights, [](const WeightDecl& one) { return one.scheme.has_value(); });
  }

  template <typename Kind>
  std::vector<Kind> ops_of() const {
    std::vector<Kind> found;
    for (const Op& op : ops) {
      if (const Kind* one = std::get_if<Kind>(&op)) found.push_back(*one);
    }
    return found;
  }
};

}  // namespace quire
