#include "backend/cuda/ops.h"

#include <algorithm>

#include "backend/host_data.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/lora.h"
#include "kernels/cuda/quantized_embedding.h"

namespace quire::cuda {
namespace {

// With this many rows, reading the LM head's weights once more costs no more than multiplying by them.
constexpr int kMaxLogitRows = 256;
constexpr std::int64_t kMaxPartialBytes = 64 << 20;
// About what memory delivers in the gap that a decode's attention leaves, and a third of an H100's L2.
constexpr int kPrefetchBytes = 16 << 20;

// Of split-KV attention, in the layer where it is largest.
std::int64_t partial_bytes(const Program& program) {
  int floats = 1;
  for (const op::Attention& op : program.ops_of<op::Attention>())
    floats = std::max(floats, partial_floats(op.shape));
  return floats * sizeof(float);
}

int partials_for(const Program& program, const BackendOptions& options) {
  const std::int64_t most = std::int64_t{options.max_step_rows} * Splits().count(options.max_context);
  return static_cast<int>(std::min(most, kMaxPartialBytes / partial_bytes(program)));
}

StepInputs::Extras extras_for(const Program& program) {
  if (program.is_encoder()) return StepInputs::Extras::kEncoder;
  return program.ops_of<op::GatedDelta>().empty() ? StepInputs::Extras::kNone : StepInputs::Extras::kStates;
}

int adapter_slots(const Program& program) {
  const std::vector<op::Lora> ops = program.ops_of<op::Lora>();
  return ops.empty() ? 0 : program.weights[ops.front().a].experts;
}

// With no pointers, which is enough for the size of the scratch memory.
LoraOperands shape_of_lora(const Program& program, const op::Lora& op) {
  LoraOperands shape{.type = program.dtype,
                     .out_type = program.values[op.out].is_float32 ? ElementType::kFloat32 : program.dtype,
                     .inputs = program.values[op.in].columns,
                     .max_rank = program.weights[op.b].inputs.count};
  for (const int columns : op.part_columns) shape.add_part(columns);
  return shape;
}

}  // namespace

Ops::Ops(const Program& program, const BackendOptions& options, const DeviceInfo& device,
         const FastPaths& fast, Peers* peers, cudaStream_t stream)
    : program_(&program),
      max_rows_(options.max_step_rows),
      max_logit_rows_(program.lm_head() ? std::min(max_rows_, kMaxLogitRows) : 0),
      max_shared_bytes_(device.max_shared_bytes),
      yields_(options.beside_generation),
      attention_kernel_(fast.wgmma_attention ? AttentionRecipe::kWgmma : AttentionRecipe::kMma),
      fp8_(fast.fp8),
      peers_(peers),
      stream_(stream),
      resources_{partials_for(program, options), device.multiprocessors},
      states_(program, options),
      inputs_(program.ops_of<op::Attention>(), options, program.own_tokens(), resources_, extras_for(program),
              adapter_slots(program)),
      values_(allocate_values()),
      fp8_inputs_(program, fp8_, max_rows_),
      scratch_(allocate_device(scratch_bytes(), "scratch memory (see --max-num-batched-tokens)")),
      gemms_(make_gemms(program, options, device, fast, std::span(scratch_.get(), scratch_bytes()), stream)),
      weights_(program, stream),
      positions_(program.positions.size()),
      pages_(plan_pages(
          program,
          [&](const AttentionShape& layer) { return cuda::page_bytes(layer, program.cache.format); })),
      // Steps are recorded before there is a cache too, and a driver may refuse to map a null one for TMA.
      layer_caches_(pages_.layers.size(), scratch_.get()) {}

std::vector<Ops::Value> Ops::allocate_values() const {
  std::vector<Value> values;
  for (const ValueShape& shape : program_->values) {
    Value& value = values.emplace_back();
    value.type = shape.is_float32 ? ElementType::kFloat32 : program_->dtype;
    value.row_bytes = padded(shape.columns) * bytes_of(value.type);
    const std::int64_t bytes = std::int64_t{max_rows_} * value.row_bytes;
    value.memory = allocate_device(bytes, "activations (see --max-num-batched-tokens)");
    check(cudaMemsetAsync(value.memory.get(), 0, bytes, stream_), "clear a buffer");
  }
  return values;
}

std::int64_t Ops::logit_floats() const {
  return std::int64_t{max_logit_rows_} * padded(program_->vocab_size);
}

std::int64_t Ops::scratch_bytes() const {
  constexpr std::int64_t kFloatBytes = sizeof(float);
  const auto bytes_in = [&](ValueId value) { return std::int64_t{max_rows_} * values_[value].row_bytes; };
  std::int64_t bytes =
      std::max(resources_.partials * partial_bytes(*program_), 2 * logit_floats() * kFloatBytes);
  for (const auto& op : program_->ops_of<op::KeepOutputRows>()) bytes = std::max(bytes, bytes_in(op.value));
  for (const auto& op : program_->ops_of<op::Experts>()) {
    bytes = std::max(bytes, cuda::scratch_bytes(shape_of_experts(*program_, op, max_rows_, fp8_)));
  }
  for (const auto& op : program_->ops_of<op::Lora>()) {
    bytes = std::max(bytes, cuda::scratch_bytes(shape_of_lora(*program_, op), max_rows_));
  }
  for (const auto& op : program_->ops_of<op::AllReduce>()) {
    bytes = std::max(bytes, Peers::sum_scratch_floats(bytes_in(op.value) / kFloatBytes) * kFloatBytes);
  }
  return std::max(bytes, states_.scratch_bytes());
}

void Ops::tune_gemms(double seconds) {
  std::vector<GemmOperands> gemms;
  for (const op::Linear& op : program_->ops_of<op::Linear>()) {
    gemms.push_back(gemm_of(op, max_rows_));
  }
  if (const LmHead* head = program_->lm_head()) {
    gemms.push_back(gemm_of(head->matrix, ElementType::kFloat32, max_logit_rows_));
  }
  gemms_->tune(gemms, seconds);
}

std::int64_t Ops::rope_bytes(int context) const {
  std::int64_t floats = 0;
  for (const PositionEncoding& encoding : program_->positions) floats += encoding.head_dim();
  return floats * context * sizeof(float);
}

void Ops::upload_positions(int context) {
  std::ranges::transform(program_->positions, positions_.begin(), [&](const PositionEncoding& encoding) {
    return Positions{
        upload_floats(rope_table(encoding, context), "the RoPE table (see --max-model-len)", stream_),
        upload_floats(encoding.alibi_slopes, "the ALiBi slopes", stream_)};
  });
}

void Ops::allocate_cache(const CacheSize& size) {
  states_.allocate(size.states, stream_);
  cache_ = allocate_device(size.pages * page_bytes(), "the KV cache (see --kv-cache-memory-bytes)");
  std::ranges::transform(pages_.layers, layer_caches_.begin(), [&](const PagePlan::Layer& layer) {
    std::byte* const start = cache_.get() + layer.start(size.pages);
    check(cudaMemsetAsync(start + (size.pages - 1) * layer.stride, 0, layer.bytes, stream_),
          "clear the last page");
    return start;
  });
}

void Ops::free_cache() {
  states_.free();
  cache_.reset();
}

void Ops::operator()(const op::Embed& op) {
  const auto tokens = inputs_.arrays().tokens;
  const DeviceWeight& table = weights_[op.table];
  values_[op.out].rows = static_cast<int>(tokens.size());
  auto* const out = as<float>(values_[op.out].memory);
  const int columns = program_->values[op.out].columns;
  check(table.scheme ? embed_quantized(*table.scheme, table.memory.get(), tokens, columns, out, stream_)
                     : embed(program_->dtype, table.memory.get(), tokens, table.columns, out, stream_),
        "embed the tokens");
}

void Ops::operator()(const op::EmbedPositions& op) {
  const Value& value = values_[op.value];
  check(add_table_rows(as<float>(value.memory), value.rows, program_->values[op.value].columns,
                       {floats(op.positions), inputs_.arrays().positions.data()},
                       {floats(op.token_types), inputs_.arrays().token_types.data()}, stream_),
        "embed the positions");
}

void Ops::operator()(const op::LayerNorm& op) {
  const Value& residual = values_[op.residual];
  values_[op.copy].rows = residual.rows;
  const LayerNormOperands operands{.rows = residual.rows,
                                   .columns = program_->values[op.residual].columns,
                                   .residual = as<float>(residual.memory),
                                   .update = op.update ? as<float>(values_[*op.update].memory) : nullptr,
                                   .gain = floats(op.weight),
                                   .bias = floats(op.bias),
                                   .epsilon = op.epsilon,
                                   .copy = values_[op.copy].memory.get()};
  check(add_layer_norm(program_->dtype, operands, stream_), "run LayerNorm");
}

void Ops::operator()(const op::Norm& op) {
  const Value& residual = values_[op.residual];
  Value& out = values_[op.out];
  out.rows = residual.rows;
  check(add_rms_norm(
            out.type, as<float>(residual.memory), op.update ? as<float>(values_[*op.update].memory) : nullptr,
            floats(op.weight), op.epsilon, out.rows, program_->values[op.residual].columns, out.memory.get(),
            style_.one_pass_norm ? NormPasses::kOne : NormPasses::kTwo, queue(), fp8_inputs_.target_of(op)),
        "run RMSNorm");
}

void Ops::operator()(const op::Add& op) {
  const Value& sum = values_[op.sum];
  if (op.copy) values_[*op.copy].rows = sum.rows;
  check(add_and_scale(as<float>(sum.memory), op.update ? as<float>(values_[*op.update].memory) : nullptr,
                      op.factor ? floats(*op.factor) : nullptr, sum.rows, program_->values[op.sum].columns,
                      program_->dtype, op.copy ? values_[*op.copy].memory.get() : nullptr, queue()),
        "add two values");
}

void Ops::operator()(const op::Linear& op) {
  Value& out = values_[op.out];
  out.rows = values_[op.in].rows;
  GemmOperands gemm = gemm_of(op, out.rows);
  gemm.in = values_[op.in].memory.get();
  gemm.out = out.memory.get() + op.first_column * bytes_of(out.type);
  if (const int stride = padded(program_->values[op.out].columns); stride != gemm.out_columns())
    gemm.wider_stride = stride;
  gemm.activation = op.activation;
  fp8_inputs_.prepare(gemm, &op, queue());
  gemms_->multiply(gemm, max_rows_, queue());
}

void Ops::operator()(const op::Lora& op) {
  LoraOperands lora = shape_of_lora(*program_, op);
  lora.a = weights_[op.a].memory.get();
  lora.b = weights_[op.b].memory.get();
  lora.ranks = floats(op.ranks);
  lora.in = values_[op.in].memory.get();
  lora.out = values_[op.out].memory.get();
  lora.scratch = as<float>(scratch_);
  if (op.gating) {
    Value& gated = values_[op.gating->gated];
    gated.rows = values_[op.in].rows;
    lora.gated = gated.memory.get();
    lora.activation = op.gating->activation;
  }
  check(add_lora(lora, inputs_.adapters(op), queue()), "apply the adapters");
}

void Ops::operator()(const op::Gate& op) {
  const Value& gate = values_[op.gate];
  const Value& value = values_[op.value];
  const GatedColumns columns{value.type, value.memory.get(), program_->values[op.value].columns,
                             op.first_column};
  check(apply_gate(op.function, gate.type, gate.memory.get(), gate.rows, program_->values[op.gate].columns,
                   columns, queue()),
        "apply a gate");
}

void Ops::operator()(const op::Bias& op) {
  BiasOperands bias{program_->values[op.value].columns, floats(op.bias)};
  if (const auto& balance = op.balance) {
    bias.centre = floats(balance->centre);
    bias.gain = floats(balance->gain);
    bias.rope = as<float>(positions_[balance->positions].rope);
    bias.head_dim = program_->positions[balance->positions].head_dim();
  }
  const Value& value = values_[op.value];
  check(add_bias(value.type, value.memory.get(), value.rows, bias, inputs_.arrays().places.data(), queue()),
        "add a bias");
}

void Ops::operator()(const op::HeadNorm& op) {
  const Value& value = values_[op.value];
  check(normalize_heads(value.type, value.memory.get(), value.rows, program_->values[op.value].columns,
                        {op.heads, op.head_dim, floats(op.weight), op.epsilon}, queue()),
        "normalize the heads");
}

void Ops::operator()(const op::ScaleQueries& op) {
  const Value& qkv = values_[op.qkv];
  check(scale_queries(qkv.type, qkv.memory.get(), qkv.rows, program_->values[op.qkv].columns,
                      {op.columns, op.growth, op.period}, inputs_.arrays().places.data(), queue()),
        "scale the queries");
}

void Ops::operator()(const op::Attention& op) {
  values_[op.out].rows = values_[op.qkv].rows;
  const AttentionOperands operands{.shape = op.shape,
                                   .type = program_->dtype,
                                   .qkv = values_[op.qkv].memory.get(),
                                   .cache = layer_caches_[op.cache_layer],
                                   .page_stride = static_cast<int>(pages_.layers[op.cache_layer].stride),
                                   .out = values_[op.out].memory.get(),
                                   .rope = as<float>(positions_[op.positions].rope),
                                   .partials = as<float>(scratch_),
                                   .recipe = attention_kernel_,
                                   .cache_format = program_->cache.format,
                                   .window = op.window,
                                   .alibi_slopes = as<float>(positions_[op.positions].alibi_slopes),
                                   .sinks = op.sinks ? floats(*op.sinks) : nullptr};
  check(attend(operands, inputs_.attention(op), queue()), "run attention");
}

void Ops::operator()(const op::EncoderAttention& op) {
  values_[op.out].rows = values_[op.qkv].rows;
  check(attend_whole(program_->dtype, op.shape, values_[op.qkv].memory.get(), inputs_.arrays().query_tiles,
                     values_[op.out].memory.get(), stream_),
        "run attention");
}

void Ops::operator()(const op::Pool& op) {
  const StepInputs::Arrays& arrays = inputs_.arrays();
  values_[op.out].rows = static_cast<int>(arrays.slices.size());
  check(pool_rows(op.pooling, as<float>(values_[op.in].memory), program_->values[op.in].columns,
                  arrays.slices, arrays.output_rows.data(), as<float>(values_[op.out].memory), stream_),
        "pool the rows");
}

void Ops::operator()(const op::GatedDelta& op) {
  values_[op.out].rows = values_[op.qkvz].rows;
  const DeltaOperands operands{.layout = {op.shape, program_->cache.held_tokens},
                               .type = program_->dtype,
                               .slots = states_.first_slot(op.state_layer),
                               .slot_stride = state_bytes(),
                               .qkvz = values_[op.qkvz].memory.get(),
                               .ba = as<float>(values_[op.ba].memory),
                               .out = values_[op.out].memory.get(),
                               .conv = floats(op.conv),
                               .a_log = floats(op.a_log),
                               .dt_bias = floats(op.dt_bias),
                               .norm = floats(op.norm),
                               .epsilon = op.epsilon,
                               .scratch = as<float>(scratch_)};
  check(gated_delta(operands, inputs_.arrays().delta, queue()), "run Gated DeltaNet");
}

void Ops::operator()(const op::Experts& op) {
  values_[op.out].rows = values_[op.in].rows;
  ExpertsOperands experts =
      with_weights(shape_of_experts(*program_, op, values_[op.in].rows, fp8_), op, weights_.all());
  experts.in = values_[op.in].memory.get();
  experts.scores = as<float>(values_[op.scores].memory);
  experts.out = as<float>(values_[op.out].memory);
  experts.places = inputs_.arrays().places.data();
  experts.scratch = scratch_.get();
  experts.bytes_read = expert_bytes_ ? expert_bytes_->address() : nullptr;
  const ExpertsPlan plan =
      plan_experts(experts, resources_.multiprocessors, max_shared_bytes_, gemms_->trusts_wgmma());
  check(mix_experts(experts, plan, queue()), "run the experts");
}

void Ops::operator()(const op::AllReduce& op) {
  const Value& value = values_[op.value];
  const std::size_t count = std::size_t{1} * value.rows * value.row_bytes / sizeof(float);
  peers_->sum({as<float>(value.memory), count}, as<float>(scratch_), stream_);
}

void Ops::operator()(const op::KeepOutputRows& op) {
  Value& value = values_[op.value];
  const auto kept = inputs_.arrays().output_rows;
  if (std::ssize(kept) == value.rows) return;  // They ascend, so each is in its place.
  value.rows = static_cast<int>(kept.size());
  check(gather_rows(value.memory.get(), kept, value.row_bytes, scratch_.get(), stream_), "gather rows");
  check(cudaMemcpyAsync(value.memory.get(), scratch_.get(), kept.size() * value.row_bytes,
                        cudaMemcpyDeviceToDevice, stream_),
        "gather rows");
}

Ops::Logits Ops::logits(int first, int rows) {
  const Logits logits{as<float>(scratch_), as<float>(scratch_) + logit_floats()};
  const LmHead& head = *program_->lm_head();
  const Value& in = values_[head.in];
  GemmOperands gemm = gemm_of(head.matrix, ElementType::kFloat32, rows);
  gemm.in = in.memory.get() + std::int64_t{first} * in.row_bytes;
  gemm.out = peers_ ? logits.spare : logits.values;
  fp8_inputs_.prepare(gemm, nullptr, queue());
  gemms_->multiply(gemm, std::min(max_logit_rows_, max_rows_ - first), queue());
  if (head.cap > 0) {
    check(soft_cap(static_cast<float*>(gemm.out), rows, gemm.outputs, head.cap, queue()), "cap the logits");
  }
  if (peers_) peers_->gather_logits(logits.spare, rows, program_->vocab_size, logits.values, stream_);
  return logits;
}

const float* Ops::pooled_rows() const {
  return as<float>(values_[std::get<PooledRows>(program_->head).value].memory);
}

GemmOperands Ops::gemm_of(const op::Linear& op, int rows) const {
  GemmOperands gemm = gemm_of(op.matrix, values_[op.out].type, rows);
  if (op.bias) {
    gemm.bias = floats(*op.bias);
    gemm.bias_outputs = weights_[*op.bias].columns;
  }
  gemm.nonlinearity = curve_of(op.nonlinearity);
  return gemm;
}

GemmOperands Ops::gemm_of(WeightId matrix, ElementType out_type, int rows) const {
  const DeviceWeight& weight = weights_[matrix];
  const GemmOutput ungated = out_type == ElementType::kFloat32 ? GemmOutput::kFloat32 : GemmOutput::kRounded;
  return {.type = program_->dtype,
          .scheme = weight.scheme,
          .output = weight.gated ? GemmOutput::kGated : ungated,
          .rows = rows,
          .outputs = weight.rows,
          .inputs = weight.columns,
          .weight = weight.memory.get(),
          .prefetch_bytes = style_.prefetches ? kPrefetchBytes : 0,
          .fp8 = arithmetic_for(weight.scheme, fp8_),
          .yields = yields_};
}

}  // namespace quire::cuda
