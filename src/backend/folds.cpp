#include "backend/folds.h"

#include <fmt/ranges.h>

namespace quire {
namespace {

// Each names all of a struct's fields, so that a new field does not compile until it is considered here.

std::string text_of(const AttentionShape& shape) {
  const auto& [query_heads, kv_heads, head_dim, page_tokens, reuses_kv] = shape;
  return fmt::format("{} {} {} {}", query_heads, kv_heads, head_dim, reuses_kv);
}

std::string text_of(const GatedDeltaShape& shape) {
  const auto& [key_heads, value_heads, key_dim, value_dim, conv_taps] = shape;
  return fmt::format("{} {} {} {} {}", key_heads, value_heads, key_dim, value_dim, conv_taps);
}

std::string text_of(const Routing& routing) {
  const auto& [experts, top_k, renormalize, shared_experts] = routing;
  return fmt::format("{} {} {} {}", experts, top_k, renormalize, shared_experts);
}

std::string text_of(const Activation& activation) {
  const auto& [slope, cubic, limit, up_offset] = activation;
  return fmt::format("{} {} {} {}", slope, cubic, limit, up_offset);
}

std::string text_of(const ValueShape& value) {
  const auto& [columns, is_float32] = value;
  return fmt::format("value {} {}", columns, is_float32);
}

std::string text_of(const WeightDecl& weight) {
  const auto& [source, kind, outputs, inputs, type, experts, scheme] = weight;
  std::string text =
      fmt::format("weight {:?} {} {} {} {}+{}", source, fmt::underlying(kind),
                  scheme ? text_of(*scheme) : name_of(type), experts, inputs.first, inputs.count);
  for (const auto& [first, count] : outputs) text += fmt::format(" {}+{}", first, count);
  return text;
}

std::string text_of(const PositionEncoding& encoding) {
  const auto& [frequencies, magnitude, slopes] = encoding;
  return fmt::format("positions {} {} {}", frequencies, magnitude, slopes);
}

std::string text_of(const op::Embed& embed) {
  const auto& [table, out] = embed;
  return fmt::format("embed {} {}", table, out);
}

std::string text_of(const op::Norm& norm) {
  const auto& [residual, update, weight, epsilon, out] = norm;
  return fmt::format("norm {} {} {} {} {}", residual, update.value_or(-1), weight, epsilon, out);
}

std::string text_of(const op::Linear& linear) {
  const auto& [role, in, matrix, out, activation, first_column, bias, nonlinearity] = linear;
  return fmt::format("linear {} {} {} {} {} {} {}", in, matrix, out, text_of(activation), first_column,
                     bias.value_or(-1), fmt::underlying(nonlinearity));
}

std::string text_of(const op::Lora& lora) {
  const auto& [in, out, part_columns, a, b, ranks, on_output_rows, gating] = lora;
  const auto [activation, gated] = gating.value_or(op::Lora::Gating{{}, -1});
  return fmt::format("lora {} {} {} {} {} {} {} {} {}", in, out, part_columns, a, b, ranks, on_output_rows,
                     text_of(activation), gated);
}

std::string text_of(const op::EmbedPositions& embed) {
  const auto& [value, positions, token_types] = embed;
  return fmt::format("embed_positions {} {} {}", value, positions, token_types);
}

std::string text_of(const op::LayerNorm& norm) {
  const auto& [residual, update, weight, bias, epsilon, copy] = norm;
  return fmt::format("layer_norm {} {} {} {} {} {}", residual, update.value_or(-1), weight, bias, epsilon,
                     copy);
}

std::string text_of(const op::EncoderAttention& attention) {
  const auto& [qkv, shape, out] = attention;
  const auto& [heads, head_dim] = shape;
  return fmt::format("encoder_attention {} {} {} {}", qkv, heads, head_dim, out);
}

std::string text_of(const op::Pool& pool) {
  const auto& [in, pooling, out] = pool;
  return fmt::format("pool {} {} {}", in, fmt::underlying(pooling), out);
}

std::string text_of(const LmHead& head) {
  const auto& [in, matrix, cap] = head;
  return fmt::format("lm_head {} {} {}", in, matrix, cap);
}

std::string text_of(const PooledRows& rows) {
  const auto& [value] = rows;
  return fmt::format("pooled_rows {}", value);
}

std::string text_of(const op::Add& add) {
  const auto& [sum, update, factor, copy] = add;
  return fmt::format("add {} {} {} {}", sum, update.value_or(-1), factor.value_or(-1), copy.value_or(-1));
}

std::string text_of(const op::Gate& op) {
  const auto& [function, gate, value, first_column] = op;
  return fmt::format("gate {} {} {} {}", fmt::underlying(function), gate, value, first_column);
}

std::string text_of(const op::Bias& add) {
  const auto& [value, bias, balance] = add;
  const auto [centre, gain, positions] = balance.value_or(op::Bias::KeyBalance{-1, -1, -1});
  return fmt::format("bias {} {} {} {} {}", value, bias, centre, gain, positions);
}

std::string text_of(const op::HeadNorm& norm) {
  const auto& [value, heads, head_dim, weight, epsilon] = norm;
  return fmt::format("head_norm {} {} {} {} {}", value, heads, head_dim, weight, epsilon);
}

std::string text_of(const op::ScaleQueries& scale) {
  const auto& [qkv, columns, growth, period] = scale;
  return fmt::format("scale_queries {} {} {} {}", qkv, columns, growth, period);
}

std::string text_of(const op::Attention& attention) {
  const auto& [qkv, shape, window, positions, cache_group, cache_layer, out, sinks] = attention;
  return fmt::format("attention {} {} {} {} {} {} {}", qkv, text_of(shape), window, positions, cache_layer,
                     out, sinks.value_or(-1));
}

std::string text_of(const op::GatedDelta& delta) {
  const auto& [qkvz, ba, shape, conv, a_log, dt_bias, norm, epsilon, state_layer, out] = delta;
  return fmt::format("gated_delta {} {} {} {} {} {} {} {} {}", qkvz, ba, text_of(shape), conv, a_log, dt_bias,
                     norm, epsilon, out);
}

std::string text_of(const op::Experts& experts) {
  const auto& [in, scores, routing, gate_up, down, activation, out, scales, gate_up_bias, down_bias] =
      experts;
  return fmt::format("experts {} {} {} {} {} {} {} {} {} {}", in, scores, text_of(routing), gate_up, down,
                     text_of(activation), out, scales.value_or(-1), gate_up_bias.value_or(-1),
                     down_bias.value_or(-1));
}

std::string text_of(const op::AllReduce& reduce) {
  const auto& [value] = reduce;
  return fmt::format("all_reduce {}", value);
}

std::string text_of(const op::KeepOutputRows& keep) {
  const auto& [value] = keep;
  return fmt::format("keep_output_rows {}", value);
}

}  // namespace

std::int64_t weight_elements(const WeightDecl& weight) {
  return std::int64_t{weight.experts} * weight.rows() * weight.inputs.count;
}

std::int64_t weight_bytes(const WeightDecl& weight) {
  if (!weight.scheme) return weight_elements(weight) * bytes_of(weight.type);
  return std::int64_t{weight.experts} * weight.rows() * row_bytes(*weight.scheme, weight.inputs.count);
}

std::int64_t matrix_bytes(const Program& program) {
  std::int64_t bytes = 0;
  for (const WeightDecl& weight : program.weights) {
    if (weight.kind != WeightDecl::Kind::kVector) bytes += weight_bytes(weight);
  }
  return bytes;
}

std::vector<ActiveMatrix> active_matrices(const Program& program, const Op& op) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) return {{&program.weights[linear->matrix]}};
  if (const auto* experts = std::get_if<op::Experts>(&op)) {
    const int chosen = experts->routing.chosen();
    return {{&program.weights[experts->gate_up], chosen}, {&program.weights[experts->down], chosen}};
  }
  return {};
}

std::int64_t active_bytes(const Program& program) {
  std::int64_t bytes = program.lm_head() ? weight_bytes(program.weights[program.lm_head()->matrix]) : 0;
  for (const Op& op : program.ops) {
    for (const ActiveMatrix& matrix : active_matrices(program, op)) bytes += matrix.bytes();
  }
  return bytes;
}

std::int64_t expert_bytes(const Program& program, const op::Experts& op) {
  return (weight_bytes(program.weights[op.gate_up]) + weight_bytes(program.weights[op.down])) /
         op.routing.all_experts();
}

std::string arithmetic_of(const Program& program) {
  const auto& [dtype, rounds_activations, vocab_size, shard, values, weights, positions, cache, ops, head] =
      program;
  std::string text = fmt::format("{} {} {} {} {} {}\n", name_of(dtype), rounds_activations, vocab_size,
                                 shard.rank, shard.ranks, name_of(cache.format));
  const auto add = [&](const auto& item) { text += text_of(item) + '\n'; };
  std::ranges::for_each(values, add);
  std::vector<WeightDecl> without_slots = weights;
  for (const op::Lora& lora : program.ops_of<op::Lora>()) {
    for (const WeightId id : {lora.a, lora.b, lora.ranks}) without_slots[id] = {weights[id].source};
  }
  std::ranges::for_each(without_slots, add);
  std::ranges::for_each(positions, add);
  for (const Op& op : ops) std::visit(add, op);
  std::visit(add, head);
  return text;
}

}  // namespace quire
