#include <algorithm>

#include "checkpoint/stored_tensor.h"
#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

struct DeltaProjections {
  std::vector<TensorPart> qkvz;
  std::vector<TensorPart> ba;
};

DeltaProjections delta_projections(const Layer& layer, const GatedDeltaShape& shape, bool packed) {
  const auto name = [&](const char* part) { return layer.name(std::string("linear_attn.in_proj_") + part); };
  const int keys = shape.key_columns();
  const int values = shape.out_columns();
  const std::vector gates{shape.value_heads, shape.value_heads};
  if (packed) {
    return {parts_of({name("qkvz")}, {keys, keys, values, values}, shape.key_heads),
            parts_of({name("ba")}, gates, shape.key_heads)};
  }
  return {parts_of({name("qkv"), name("z")}, {shape.conv_columns(), values}),
          parts_of({name("b"), name("a")}, gates)};
}

// It is stored as [column][1][tap].
WeightId conv_weight(ProgramWriter& out, const std::string& name, const GatedDeltaShape& shape,
                     std::span<const Range> own_columns) {
  std::vector<Range> outputs;
  for (int tap = 0; tap < shape.conv_taps; ++tap) {
    for (const Range& columns : own_columns) outputs.push_back(columns.after(tap * shape.conv_columns()));
  }
  return out.vector(name + ", by tap", outputs, [=](Weights& from) {
    return floats_of(transposed(from.stack(name, shape.conv_columns(), 1, shape.conv_taps)));
  });
}

}  // namespace

Mixed add_gated_delta(ProgramWriter& out, const Layer& layer) {
  using Role = ProgramWriter::Role;
  const int hidden = out.model().hidden_size;
  const GatedDeltaShape& whole = *layer.spec.gated_delta;
  const Range heads = layer.part.query_heads;
  GatedDeltaShape own = whole;
  own.key_heads = layer.part.kv_heads.count;
  own.value_heads = heads.count;
  const Range queries = layer.part.kv_heads.times(whole.key_dim);
  const Range values = heads.times(whole.value_dim);
  const std::vector columns{queries, queries.after(whole.key_columns()),
                            values.after(2 * whole.key_columns()), values.after(whole.conv_columns())};

  const DeltaProjections parts = delta_projections(layer, whole, out.names().packed_delta);
  const DeltaProjections adapted = delta_projections(layer, whole, out.adapter_names().packed_delta);
  const ValueId qkvz = out.value("qkvz", {own.qkvz_columns()});
  const ValueId ba = out.value("ba", {2 * own.value_heads, true});
  out.add_projection(Role::kQkv, {parts.qkvz, hidden}, columns, qkvz);
  out.add_lora(ProgramWriter::kNormed, {adapted.qkvz, hidden}, columns, {0, hidden}, qkvz);
  const std::vector gates{heads, heads.after(whole.value_heads)};
  out.add(
      op::Linear{Role::kOther, ProgramWriter::kNormed, out.steering_matrix({parts.ba, hidden}, gates), ba});
  out.add_lora(ProgramWriter::kNormed, {adapted.ba, hidden}, gates, {0, hidden}, ba);

  const auto of_each_head = [&](const char* name) {
    return out.vector({{{layer.name(name, ""), whole.value_heads}}}, {heads});
  };
  const auto state_layer =
      std::ranges::count_if(std::span(out.model().layers).first(layer.index),
                            [](const LayerSpec& one) { return one.gated_delta.has_value(); });
  const ValueId mixed = out.value("attended", {own.out_columns()});
  out.add(op::GatedDelta{
      .qkvz = qkvz,
      .ba = ba,
      .shape = own,
      .conv = conv_weight(out, layer.name("linear_attn.conv1d"), whole, std::span(columns).first(3)),
      .a_log = of_each_head("linear_attn.A_log"),
      .dt_bias = of_each_head("linear_attn.dt_bias"),
      .norm = out.vector({{{layer.name("linear_attn.norm"), whole.value_dim}}}),  // This one has no offset.
      .epsilon = out.model().norm_epsilon,
      .state_layer = static_cast<int>(state_layer),
      .out = mixed});
  return {mixed, {{{layer.name("linear_attn.out_proj"), hidden}}, whole.out_columns()}, values};
}

}  // namespace quire::blocks
