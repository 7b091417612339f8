#include "attention/arguments.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "attention/error.h"

namespace quire::attention {
namespace {

constexpr Types kFloatTypes = {QUIRE_FLOAT32, QUIRE_FLOAT16, QUIRE_BFLOAT16};

ElementType element_type(const Tensor& tensor) {
  if (tensor.type == QUIRE_FLOAT32) return ElementType::kFloat32;
  return tensor.type == QUIRE_FLOAT16 ? ElementType::kFloat16 : ElementType::kBFloat16;
}

int within(const Tensor& tensor, const char* what, std::int64_t value, int least, int most) {
  if (value < least || value > most) {
    refuse(tensor.name, ": ", what, " is ", value, ", and must be from ", least, " to ", most);
  }
  return static_cast<int>(value);
}

float scale_or_default(float scale, int head_size) {
  if (!std::isfinite(scale)) refuse("scale must be a finite float32");
  return scale != 0 ? scale : static_cast<float>(1 / std::sqrt(head_size));
}

op::HeadRows head_rows(const Tensor& tensor) { return {tensor.data, tensor.strides[0], tensor.strides[1]}; }

op::Cache cache(const Tensor& tensor) {
  return {tensor.writable(), tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

void limit_context(op::Pages& pages, std::int64_t positions) {
  pages.max_context = static_cast<int>(std::min<std::int64_t>(pages.max_context, positions));
}

// The part that paged and fused calls share.
template <typename Operation, typename Args>
Operation translate_query(const Args& args, Tensors& tensors) {
  const Tensor& query = tensors.add("query", args.query, kFloatTypes, {{"tokens"}, {"heads"}, {"head_size"}});
  Operation operation;
  operation.tokens = within(query, "the number of tokens", query.shape[0], 0, op::kMaxTokens);
  op::Heads& heads = operation.heads;
  heads.query = within(query, "the number of heads", query.shape[1], 1, op::kMaxHeads);
  heads.size = within(query, "head_size", query.shape[2], 1, op::kMaxHeadSize);
  heads.kv = args.kv_heads != 0 ? args.kv_heads : heads.query;
  if (heads.kv < 0 || heads.query % heads.kv != 0) {
    refuse("key_cache: kv_heads is ", heads.kv, ", and must divide the query's ", heads.query,
           " heads. A cache is [blocks, block_size, kv_heads, head_size]");
  }
  operation.type = element_type(query);
  operation.scale = scale_or_default(args.scale, heads.size);
  operation.query = head_rows(query);
  return operation;
}

template <typename Args>
op::Pages translate_pages(const Args& args, Tensors& tensors, const op::Heads& heads, Types cache_types,
                          Access access, Axis rows) {
  const Axis kv_heads{"kv_heads", heads.kv};
  const Axis head_size{"head_size", heads.size};
  const Tensor& keys = tensors.add("key_cache", args.key_cache, cache_types,
                                   {{"blocks"}, {"block_size"}, kv_heads, head_size}, access);
  op::Pages pages;
  pages.blocks = within(keys, "the number of blocks", keys.shape[0], 0, std::numeric_limits<int>::max());
  if (keys.shape[1] % op::kBlockMultiple != 0) {
    refuse("key_cache: block_size is ", keys.shape[1], ", and must be a multiple of ", op::kBlockMultiple);
  }
  pages.block_size = within(keys, "block_size", keys.shape[1], op::kBlockMultiple, op::kMaxContext);
  pages.keys = cache(keys);
  pages.values = cache(
      tensors.add("value_cache", args.value_cache, {keys.type},
                  {{"blocks", pages.blocks}, {"block_size", pages.block_size}, kv_heads, head_size}, access));

  const Tensor& tables =
      tensors.add("block_tables", args.block_tables, {QUIRE_INT32}, {rows, {"max_blocks"}});
  rows.size = within(tables, "the number of rows", tables.shape[0], 0, op::kMaxTokens);
  pages.tables = tables.as<std::int32_t>();
  pages.table_stride = tables.strides[0];
  const Tensor& lengths = tensors.add("context_lens", args.context_lens, {QUIRE_INT32}, {rows});
  pages.context_lens = lengths.as<std::int32_t>();
  pages.max_context = op::kMaxContext;
  limit_context(pages, std::min<std::int64_t>(tables.shape[1], op::kMaxContext) * pages.block_size);
  return pages;
}

op::Dequantization translate_dequantization(const op::Paged& paged, Tensors& tensors, const char* scale_name,
                                            const quire_tensor& scale, const char* offset_name,
                                            const quire_tensor& offset) {
  if (!paged.int8_cache) {
    if (is_given(scale) || is_given(offset)) {
      refuse(is_given(scale) ? scale_name : offset_name, " is only for int8 caches");
    }
    return {};
  }
  if (!is_given(scale)) refuse(scale_name, " is needed for int8 caches");
  const Axis channels{"kv_heads * head_size", paged.heads.kv * paged.heads.size};
  op::Dequantization result{tensors.add(scale_name, scale, {QUIRE_FLOAT32}, {channels}).as<float>()};
  if (is_given(offset)) {
    result.offsets = tensors.add(offset_name, offset, {QUIRE_INT32}, {channels}).as<std::int32_t>();
  }
  return result;
}

void check_length(const op::Pages& pages, int sequence, int least, const char* what_limits) {
  const int length = pages.context_lens[sequence];
  if (length < least || length > pages.max_context) {
    refuse("context_lens[", sequence, "] is ", length, ", and must be from ", least, " to ",
           pages.max_context, " (", what_limits, ")");
  }
}

void check_ids(const op::Pages& pages, int sequence, int first_position) {
  const int end = (pages.context_lens[sequence] + pages.block_size - 1) / pages.block_size;
  for (int entry = first_position / pages.block_size; entry < end; ++entry) {
    const int id = pages.table(sequence)[entry];
    if (id < 0 || id >= pages.blocks) {
      refuse("block_tables[", sequence, ", ", entry, "] is ", id, ", but the caches have ", pages.blocks,
             " blocks");
    }
  }
}

}  // namespace

op::Paged translate(const quire_paged_attention_args& args, Tensors& tensors) {
  auto paged = translate_query<op::Paged>(args, tensors);
  const Axis tokens{"tokens", paged.tokens};
  paged.pages =
      translate_pages(args, tensors, paged.heads, {args.query.type, QUIRE_INT8}, Access::kRead, tokens);
  paged.int8_cache = args.key_cache.type == QUIRE_INT8;
  paged.key_dequantization =
      translate_dequantization(paged, tensors, "k_scale", args.k_scale, "k_offset", args.k_offset);
  paged.value_dequantization =
      translate_dequantization(paged, tensors, "v_scale", args.v_scale, "v_offset", args.v_offset);

  if (is_given(args.mask)) {
    const Axis heads{"1 or heads", args.mask.shape[1] == 1 ? 1 : paged.heads.query};
    const Tensor& mask =
        tensors.add("mask", args.mask, kFloatTypes, {tokens, heads, {"queries", 1}, {"max_len"}});
    paged.mask = {mask.data, element_type(mask), mask.strides[0], mask.strides[1]};
    limit_context(paged.pages, mask.shape[3]);
  }
  if (is_given(args.alibi_slopes)) {
    const Axis heads{"heads", paged.heads.query};
    paged.alibi_slopes = tensors.add("alibi_slopes", args.alibi_slopes, {QUIRE_FLOAT32}, {heads}).as<float>();
  }
  if (is_given(args.active)) {
    paged.active = tensors.add("active", args.active, {QUIRE_BOOL, QUIRE_INT32}, {tokens}).data;
    paged.active_bytes = args.active.type == QUIRE_BOOL ? 1 : 4;
  }
  return paged;
}

op::Fused translate(const quire_fused_attention_args& args, Tensors& tensors) {
  auto fused = translate_query<op::Fused>(args, tensors);
  const Types type = {args.query.type};
  fused.pages = translate_pages(args, tensors, fused.heads, type, Access::kAppend, {"sequences"});
  fused.sequences = static_cast<int>(args.block_tables.shape[0]);
  if (fused.sequences == 0 && fused.tokens > 0) refuse("block_tables has no sequence for the query's tokens");

  const std::initializer_list<Axis> axes = {
      {"tokens", fused.tokens}, {"kv_heads", fused.heads.kv}, {"head_size", fused.heads.size}};
  fused.key = head_rows(tensors.add("key", args.key, type, axes));
  fused.value = head_rows(tensors.add("value", args.value, type, axes));
  const Axis starts{"sequences + 1", fused.sequences + 1};
  fused.query_starts =
      tensors.add("query_starts", args.query_starts, {QUIRE_INT32}, {starts}).as<std::int32_t>();

  if (is_given(args.rope)) {
    const Tensor& rope = tensors.add("rope", args.rope, {QUIRE_FLOAT32}, {{"positions"}, {"rotary_size"}});
    fused.rotary_size = within(rope, "rotary_size", rope.shape[1], 2, fused.heads.size);
    if (fused.rotary_size % 2 != 0) refuse("rope: rotary_size is ", fused.rotary_size, ", and must be even");
    fused.rope = rope.as<float>();
    fused.rope_stride = rope.strides[0];
    limit_context(fused.pages, rope.shape[0]);
  }
  if (args.window < 0) refuse("window is ", args.window, ", and must not be negative");
  if (args.window > 0 && args.window < op::kMaxContext) fused.window = static_cast<int>(args.window);
  return fused;
}

op::Dense translate(const quire_multi_head_attention_args& args, Tensors& tensors) {
  const Tensor& q = tensors.add("q", args.q, {QUIRE_FLOAT32}, {{"tokens"}, {"d_model"}});
  const std::int64_t d_model = q.shape[1];
  if (args.heads < 1 || args.heads > op::kMaxHeads || d_model % args.heads != 0) {
    refuse("heads is ", args.heads, ", and must be from 1 to ", op::kMaxHeads, " and divide d_model, ",
           d_model);
  }
  op::Dense dense;
  dense.tokens = within(q, "the number of tokens", q.shape[0], 0, op::kMaxTokens);
  dense.heads.query = dense.heads.kv = static_cast<int>(args.heads);
  dense.heads.size = within(q, "d_model / heads", d_model / args.heads, 1, op::kMaxDenseHeadSize);
  dense.scale = scale_or_default(0, dense.heads.size);

  const auto rows = [&](const Tensor& matrix) {
    return op::HeadRows{matrix.data, matrix.strides[0], dense.heads.size};
  };
  const std::initializer_list<Axis> axes = {{"tokens", dense.tokens}, {"d_model", d_model}};
  dense.query = rows(q);
  dense.key = rows(tensors.add("k", args.k, {QUIRE_FLOAT32}, axes));
  dense.value = rows(tensors.add("v", args.v, {QUIRE_FLOAT32}, axes));
  return dense;
}

void* add_output(const quire_tensor& output, Tensors& tensors) {
  const Tensor& query = tensors.all().front();
  const Axis tokens{"tokens", query.shape[0]};
  const std::initializer_list<Axis> matrix = {tokens, {"d_model", query.shape[1]}};
  const std::initializer_list<Axis> by_head = {
      tokens, {"heads", query.shape[1]}, {"head_size", query.shape[2]}};
  return tensors.add("output", output, {query.type}, query.rank == 2 ? matrix : by_head, Access::kOverwrite)
      .writable();
}

void check_contents(const op::Paged& paged) {
  for (int token = 0; token < paged.tokens; ++token) {
    if (!paged.is_active(token)) continue;
    check_length(paged.pages, token, 0,
                 paged.mask.data ? "what block_tables and mask cover" : "what block_tables covers");
    check_ids(paged.pages, token, 0);
  }
}

void check_contents(const op::Fused& fused) {
  const std::int32_t* starts = fused.query_starts;
  for (int i = 0; i <= fused.sequences; ++i) {
    const bool rises = i == 0 ? starts[i] == 0 : starts[i] >= starts[i - 1];
    if (!rises || starts[i] > fused.tokens || (i == fused.sequences && starts[i] != fused.tokens)) {
      refuse("query_starts[", i, "] is ", starts[i], ", but they must run from 0 to the query's ",
             fused.tokens, " tokens and never fall");
    }
  }
  for (int sequence = 0; sequence < fused.sequences; ++sequence) {
    const int rows = starts[sequence + 1] - starts[sequence];
    if (rows == 0) continue;
    check_length(fused.pages, sequence, rows,
                 fused.rope ? "its new tokens, and what block_tables and rope cover"
                            : "its new tokens, and what block_tables covers");
    check_ids(fused.pages, sequence, fused.first_visible(fused.pages.context_lens[sequence] - rows));
  }
}

}  // namespace quire::attention
