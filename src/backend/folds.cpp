#include "backend/folds.h"

#include <fmt/ranges.h>

#include <array>

namespace quire {
namespace {

// Each names all of a struct's fields, so that a new field does not compile until it is considered here.

std::array<int, 3> heads_of(const AttentionShape& shape) {
  const auto& [query_heads, kv_heads, head_dim, page_tokens] = shape;
  return {query_heads, kv_heads, head_dim};
}

std::string text_of(const ValueShape& value) {
  const auto& [columns, is_float32] = value;
  return fmt::format("value {} {}", columns, is_float32);
}

std::string text_of(const WeightDecl& weight) {
  const auto& [source, kind, outputs, inputs, format, type] = weight;
  std::string text = fmt::format("weight {:?} {} {} {} {}+{}", source, fmt::underlying(kind),
                                 fmt::underlying(format), name_of(type), inputs.first, inputs.count);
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
  const auto& [role, in, matrix, out] = linear;
  return fmt::format("linear {} {} {}", in, matrix, out);
}

std::string text_of(const op::Bias& add) {
  const auto& [value, bias, balance] = add;
  const auto [centre, gain, positions] = balance.value_or(op::Bias::KeyBalance{-1, -1, -1});
  return fmt::format("bias {} {} {} {} {}", value, bias, centre, gain, positions);
}

std::string text_of(const op::QkNorm& norm) {
  const auto& [qkv, shape, weight, epsilon] = norm;
  return fmt::format("qk_norm {} {} {} {}", qkv, heads_of(shape), weight, epsilon);
}

std::string text_of(const op::Attention& attention) {
  const auto& [qkv, shape, window, positions, cache_group, cache_slab, out] = attention;
  return fmt::format("attention {} {} {} {} {}", qkv, heads_of(shape), window, positions, out);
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
  return std::int64_t{weight.rows()} * weight.inputs.count;
}

std::int64_t weight_bytes(const WeightDecl& weight) {
  if (weight.format == WeightFormat::kPlain) return weight_elements(weight) * bytes_of(weight.type);
  const int group_bytes = kGroupSize * bits_of(weight.format) / 8 + bytes_of(ElementType::kBFloat16);
  return weight_elements(weight) / kGroupSize * group_bytes;
}

std::int64_t matrix_bytes(const Program& program) {
  std::int64_t bytes = 0;
  for (const WeightDecl& weight : program.weights) {
    if (weight.kind != WeightDecl::Kind::kVector) bytes += weight_bytes(weight);
  }
  return bytes;
}

std::string arithmetic_of(const Program& program) {
  const auto& [dtype, vocab_size, shard, values, weights, positions, cache, ops, head] = program;
  std::string text = fmt::format("{} {} {} {} {} {} {}\n", name_of(dtype), vocab_size, shard.rank,
                                 shard.ranks, cache.int8, head.in, head.matrix);
  const auto add = [&](const auto& item) { text += text_of(item) + '\n'; };
  std::ranges::for_each(values, add);
  std::ranges::for_each(weights, add);
  std::ranges::for_each(positions, add);
  for (const Op& op : ops) std::visit(add, op);
  return text;
}

}  // namespace quire
