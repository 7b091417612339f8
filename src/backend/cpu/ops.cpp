#include "backend/cpu/ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/folds.h"
#include "backend/host_data.h"
#include "base/error.h"
#include "kernels/bias.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/norm.h"

namespace quire::cpu {
namespace {

// Enough rows that the LM head is bound by arithmetic, in 25 MB for a vocabulary of 128k.
constexpr int kLogitRows = 48;

// What to prefetch for. With no matrix it has no tasks.
Product product_after(const PackedMatrix* matrix, const Rows& in) {
  return matrix ? Product{.in = in, .matrix = *matrix} : Product{};
}

}  // namespace

Ops::Ops(const Program& program, int max_rows, ThreadPool& pool)
    : program_(&program),
      pool_(&pool),
      states_(program, pool, arena_),
      pages_(plan_pages(program,
                        [&](const AttentionShape& layer) {
                          return static_cast<std::int64_t>(
                              layer_page_bytes(layer, program.dtype, program.cache.format));
                        })),
      logits_(allocate_rows(program.lm_head() ? kLogitRows : 0, program.vocab_size)) {
  for (const ValueShape& value : program.values) values_.push_back(allocate_rows(max_rows, value.columns));
  allocate_weights();

  int widest_input = 0;
  for (const WeightDecl& decl : program.weights) widest_input = std::max(widest_input, decl.inputs.count);
  std::size_t scratch = rounded_bytes(max_rows, widest_input);
  std::optional<WeightId> previous;
  if (program.lm_head()) previous = program.lm_head()->matrix;
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<op::Linear>(&op)) {
      if (previous) weights_[*previous].next = &weights_[linear->matrix].matrix;
      previous = linear->matrix;
    } else if (const auto* lora = std::get_if<op::Lora>(&op)) {
      has_adapters_ = true;
      scratch = std::max(scratch, sizeof(float) * max_rows * weights_[lora->a].matrix.outputs);
    } else if (const auto* experts = std::get_if<op::Experts>(&op)) {
      previous = experts->down;
      scratch = std::max(scratch, scratch_bytes(experts_of(*experts)));
    }
  }
  scratch_ = arena_.allocate<std::byte>(scratch);
  for (const op::Attention& op : program.ops_of<op::Attention>()) {
    if (kind_of(op) == kinds_.end()) kinds_.push_back({op.shape, {.window = op.window}});
  }
}

void Ops::allocate_weights() {
  weights_.resize(program_->weights.size());
  // Most of an adapter's A would otherwise be padding.
  for (const op::Lora& lora : program_->ops_of<op::Lora>()) weights_[lora.a].matrix.strip_multiple = 1;
  for (WeightId id = 0; const WeightDecl& decl : program_->weights) {
    Weight& weight = weights_[id++];
    if (decl.kind == WeightDecl::Kind::kVector) {
      weight.vector = weight_arena_.allocate<float>(row_stride(decl.experts * decl.rows()));
      continue;
    }
    PackedMatrix& matrix = weight.matrix;
    matrix.type = decl.type;
    matrix.gated = decl.kind == WeightDecl::Kind::kGated;
    matrix.outputs = decl.rows() / (matrix.gated ? 2 : 1);
    matrix.inputs = decl.inputs.count;
    if (decl.scheme) matrix.quantized.emplace(*decl.scheme, decl.inputs.count);
    matrix.data = weight_arena_.allocate<std::byte>(decl.experts * matrix.bytes());
  }
}

void Ops::write(WeightId id, int expert, std::span<const Tensor> whole) {
  const WeightDecl& decl = program_->weights[id];
  if (decl.kind == WeightDecl::Kind::kVector) {
    std::ranges::copy(own_vector(decl, whole), weights_[id].vector + expert * decl.rows());
    return;
  }
  const PackedMatrix& matrix = weights_[id].matrix;
  const std::vector<Tensor> own = own_matrix(decl, whole);
  std::vector<MatrixPart> parts;
  for (const Tensor& part : own) {
    if (!part.quantized && (part.type != matrix.type || part.gap != 0)) {
      fail("{} must be {} with {} columns, but is {} with {}", decl.source, name_of(matrix.type),
           matrix.inputs, name_of(part.type), part.columns + part.gap);
    }
    parts.push_back({part.data.get(), part.rows, part.quantized.get()});
  }
  // Memory comes from the NUMA node of the thread that first writes it, and a step shares the strips out
  // alike.
  pool_->for_each(matrix.strips(), [&](int strip, int) { pack_strip(matrix.expert(expert), parts, strip); });
}

void Ops::allocate_cache(const CacheSize& size) {
  states_.allocate(size.states);
  auto* const cache = arena_.allocate<std::byte>(size.pages * page_bytes());
  for (const PagePlan::Layer& layer : pages_.layers) layer_caches_.push_back(cache + layer.start(size.pages));
  for (const PositionEncoding& encoding : program_->positions) {
    rope_.emplace_back().reserve(std::size_t{1} * size.context * encoding.head_dim());
  }
}

void Ops::start_step(const Batch& batch, std::span<const std::int32_t> tokens) {
  batch_ = &batch;
  tokens_ = tokens;
  expert_bytes_read_ = 0;
  int context = 0;
  for (const SequenceSlice& slice : batch.slices) context = std::max(context, slice.context());
  for (std::size_t id = 0; id < rope_.size(); ++id)
    extend_rope_table(program_->positions[id], context, rope_[id]);
  for (LayerKind& kind : kinds_) kind.plan.prepare(kind.shape, batch.slices, pool_->threads());
  if (has_adapters_) plan_adapters(batch);
}

void Ops::plan_adapters(const Batch& batch) {
  assign_row_slots(batch, /*padded_rows=*/0, row_slots_);
  lora_rows_.prepare(row_slots_);
  keep_output_rows(batch, row_slots_);
  lora_output_rows_.prepare(row_slots_);
}

template <typename Body>
void Ops::for_each_row(const Rows& rows, const Body& body) {
  const int tasks = count_row_tasks(rows.count, rows.stride);
  pool_->for_each(tasks, [&body, tasks, count = rows.count](int task, int) {
    for (int row = cut(count, tasks, task), end = cut(count, tasks, task + 1); row < end; ++row) body(row);
  });
}

void Ops::operator()(const op::Embed& op) {
  const PackedMatrix& table = weights_[op.table].matrix;
  const Rows& out = resize(op.out, static_cast<int>(tokens_.size()));
  for_each_row(out, [&](int row) {
    unpack_output(table, tokens_[row], out[row]);
    std::fill(out[row] + table.inputs, out[row + 1], 0.0f);  // A broken row leaves NaN there.
  });
}

void Ops::operator()(const op::EmbedPositions& op) {
  const Rows& rows = values_[op.value];
  const int columns = program_->values[op.value].columns;
  for_each_row(rows, [&](int row) {
    const float* position = weights_[op.positions].vector + batch_->positions[row] * columns;
    const float* type = weights_[op.token_types].vector + batch_->token_types[row] * columns;
    for (int i = 0; i < columns; ++i) rows[row][i] = rows[row][i] + type[i] + position[i];
  });
}

void Ops::operator()(const op::LayerNorm& op) {
  const Rows& in = values_[op.copy] = values_[op.residual];  // All values are float32 here.
  for_each_row(in, [&](int row) {
    add_layer_norm(in[row], op.update ? values_[*op.update][row] : nullptr, weights_[op.weight].vector,
                   weights_[op.bias].vector, program_->values[op.residual].columns, op.epsilon);
  });
}

void Ops::operator()(const op::Norm& op) {
  const Rows& in = values_[op.residual];
  const Rows& out = resize(op.out, in.count);
  const int columns = program_->values[op.residual].columns;
  for_each_row(in, [&](int row) {
    add_rms_norm(in[row], op.update ? values_[*op.update][row] : nullptr, weights_[op.weight].vector, columns,
                 op.epsilon, out[row]);
  });
}

void Ops::operator()(const op::Add& op) {
  const Rows& sum = values_[op.sum];
  const int columns = program_->values[op.sum].columns;
  if (op.copy) resize(*op.copy, sum.count);
  for_each_row(sum, [&](int row) {
    add_and_scale(sum[row], op.update ? values_[*op.update][row] : nullptr,
                  op.factor ? *weights_[*op.factor].vector : 1, columns);
    if (op.copy) std::copy_n(sum[row], sum.stride, values_[*op.copy][row]);  // With its padding.
  });
}

void Ops::operator()(const op::Linear& op) {
  multiply(op.matrix, {.in = values_[op.in],
                       .out = resize(op.out, values_[op.in].count),
                       .activation = op.activation,
                       .bias = op.bias ? weights_[*op.bias].vector : nullptr,
                       .nonlinearity = op.nonlinearity,
                       .first_column = op.first_column});
}

void Ops::operator()(const op::Lora& op) {
  Lora lora{.in = values_[op.in],
            .out = values_[op.out],
            .part_columns = op.part_columns,
            .a = weights_[op.a].matrix,
            .b = weights_[op.b].matrix,
            .ranks = weights_[op.ranks].vector,
            .low = reinterpret_cast<float*>(scratch_)};
  if (op.gating) lora.gating = {op.gating->activation, resize(op.gating->gated, lora.in.count)};
  add_lora(lora, op.on_output_rows ? lora_output_rows_ : lora_rows_, *pool_);
}

void Ops::operator()(const op::Gate& op) {
  const Rows& gate = values_[op.gate];
  for_each_row(gate, [&](int row) {
    apply_gate(op.function, gate[row], values_[op.value][row] + op.first_column,
               program_->values[op.gate].columns);
  });
}

void Ops::operator()(const op::Bias& op) {
  BiasOperands bias{program_->values[op.value].columns, weights_[op.bias].vector};
  if (const auto& balance = op.balance) {
    bias.centre = weights_[balance->centre].vector;
    bias.gain = weights_[balance->gain].vector;
    bias.rope = rope_[balance->positions].data();
    bias.head_dim = program_->positions[balance->positions].head_dim();
  }
  const Rows& rows = values_[op.value];
  for_each_row(rows, [&](int row) {
    const int position = position_of(row);
    for (int i = 0; i < bias.columns; ++i) rows[row][i] = biased(rows[row][i], bias, i, position);
  });
}

void Ops::operator()(const op::HeadNorm& op) {
  const Rows& rows = values_[op.value];
  for_each_row(rows, [&](int row) {
    normalize_heads(op.heads, op.head_dim, weights_[op.weight].vector, op.epsilon, rows[row]);
  });
}

void Ops::operator()(const op::ScaleQueries& op) {
  const Rows& rows = values_[op.qkv];
  for_each_row(rows, [&](int row) {
    const int periods = position_of(row) / op.period;
    if (periods == 0) return;
    const float scale = 1 + op.growth * std::log(static_cast<float>(1 + periods));
    for (float& query : std::span(rows[row], op.columns)) query *= scale;
  });
}

void Ops::operator()(const op::Attention& op) {
  const std::vector<float>& slopes = program_->positions[op.positions].alibi_slopes;
  const Attention attention{.shape = op.shape,
                            .cache_type = program_->dtype,
                            .cache_format = program_->cache.format,
                            .cache = layer_caches_[op.cache_layer],
                            .page_stride = pages_.layers[op.cache_layer].stride,
                            .page_ids = batch_->page_ids[op.cache_group].data(),
                            .rope = rope_[op.positions].data(),
                            .qkv = values_[op.qkv],
                            .out = resize(op.out, values_[op.qkv].count),
                            .alibi_slopes = slopes.empty() ? nullptr : slopes.data(),
                            .sinks = op.sinks ? weights_[*op.sinks].vector : nullptr};
  AttentionPlan& plan = kind_of(op)->plan;
  const auto run = [&](const std::vector<AttentionTask>& tasks, const auto& kernel) {
    pool_->for_each(static_cast<int>(tasks.size()), [&](int task, int) { kernel(attention, plan, task); });
  };
  run(plan.appends, append_keys);
  run(plan.tasks, attend);
}

void Ops::operator()(const op::EncoderAttention& op) {
  const Rows& out = resize(op.out, values_[op.qkv].count);
  plan_encoder_attention(batch_->slices, op.shape.heads, encoder_tasks_);
  pool_->for_each(static_cast<int>(encoder_tasks_.size()),
                  [&](int task, int) { attend_whole(op.shape, values_[op.qkv], out, encoder_tasks_[task]); });
}

void Ops::operator()(const op::Pool& op) {
  const Rows& out = resize(op.out, static_cast<int>(batch_->slices.size()));
  pool_->for_each(out.count, [&](int index, int) {
    const SequenceSlice& slice = batch_->slices[index];
    const int first = batch_->output_rows[index];
    pool_rows(op.pooling, values_[op.in].slice(first, slice.first_row + slice.tokens - first),
              program_->values[op.in].columns, out[index]);
  });
}

void Ops::operator()(const op::GatedDelta& op) {
  states_.run(op.state_layer, {.slices = batch_->slices,
                               .states = batch_->states,
                               .qkvz = values_[op.qkvz],
                               .ba = values_[op.ba],
                               .out = resize(op.out, values_[op.qkvz].count),
                               .conv = weights_[op.conv].vector,
                               .a_log = weights_[op.a_log].vector,
                               .dt_bias = weights_[op.dt_bias].vector,
                               .norm = weights_[op.norm].vector,
                               .epsilon = op.epsilon});
}

void Ops::operator()(const op::Experts& op) {
  resize(op.out, values_[op.in].count);
  Product next = product_after(weights_[op.down].next, values_[op.in]);
  expert_bytes_read_ += mixer_.mix(experts_of(op), {&next, 1}, *pool_) * expert_bytes(*program_, op);
}

void Ops::operator()(const op::KeepOutputRows& op) {
  const Rows& rows = resize(op.value, static_cast<int>(batch_->output_rows.size()));
  for (int row = 0; row < rows.count; ++row) {
    std::memmove(rows[row], rows[batch_->output_rows[row]], rows.stride * sizeof(float));
  }
}

Rows Ops::logits(int first) {
  const LmHead& head = *program_->lm_head();
  const Rows& in = values_[head.in];
  const int count = std::min(kLogitRows, in.count - first);
  multiply(head.matrix, {.in = in.slice(first, count), .out = logits_});
  if (head.cap > 0) {
    pool_->for_each(count, [&](int row, int) { soft_cap(logits_[row], program_->vocab_size, head.cap); });
  }
  return logits_.slice(0, count);
}

void Ops::copy_rows(ValueId value, std::vector<float>& out) const {
  const Rows& rows = values_[value];
  out.clear();
  for (int row = 0; row < rows.count; ++row)
    out.insert(out.end(), rows[row], rows[row] + program_->values[value].columns);
}

std::vector<Ops::LayerKind>::iterator Ops::kind_of(const op::Attention& op) {
  return std::ranges::find_if(
      kinds_, [&](const LayerKind& kind) { return kind.shape == op.shape && kind.plan.window == op.window; });
}

int Ops::position_of(int row) const {
  const auto slice = std::ranges::upper_bound(batch_->slices, row, {}, &SequenceSlice::first_row) - 1;
  return slice->first_position + row - slice->first_row;
}

Rows Ops::allocate_rows(int count, int columns) {
  const int stride = row_stride(columns);
  return {arena_.allocate<float>(std::size_t{1} * count * stride), count, stride};
}

const Rows& Ops::resize(ValueId value, int rows) {
  values_[value].count = rows;
  return values_[value];
}

// `product` comes with its rows, and with what is done to the sums.
void Ops::multiply(WeightId matrix, Product product) {
  const Rows& in = product.in;
  product.matrix = weights_[matrix].matrix;
  product.dots = dots();
  product.rounded = scratch_;
  if (product.rounds_inputs()) for_each_row(in, [&](int row) { round_row(product, row); });
  Product next = product_after(weights_[matrix].next, in);
  cpu::multiply({&product, 1}, {&next, 1}, *pool_);
}

Dots Ops::dots() const {
  return {program_->dtype == ElementType::kBFloat16 && has_bfloat16_dot(), program_->rounds_activations};
}

Experts Ops::experts_of(const op::Experts& op) const {
  const auto floats = [&](std::optional<WeightId> id) { return id ? weights_[*id].vector : nullptr; };
  return {.in = values_[op.in],
          .scores = values_[op.scores],
          .out = values_[op.out],
          .routing = op.routing,
          .activation = op.activation,
          .gate_up = weights_[op.gate_up].matrix,
          .down = weights_[op.down].matrix,
          .gate_up_bias = floats(op.gate_up_bias),
          .down_bias = floats(op.down_bias),
          .scales = floats(op.scales),
          .dots = dots(),
          .scratch = scratch_};
}

}  // namespace quire::cpu
