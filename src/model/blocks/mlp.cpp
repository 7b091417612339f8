#include <cmath>

#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

void add_mlp(ProgramWriter& out, const Layer& layer) {
  using Role = ProgramWriter::Role;
  const int hidden = out.model().hidden_size;
  const int size = layer.spec.mlp.size;
  const TensorSource gate_and_up{parts_of(layer.names(out.names().gate_and_up), {size, size}), hidden};
  const TensorSource down{{{layer.name("mlp.down_proj"), hidden}}, size};
  const Range own = mlp_part_of(size, out.form_of(down.parts[0].name).scheme, out.options().shard);
  const ValueId gated = out.value("gated", {own.count});
  const TensorPart& gate = gate_and_up.parts[0];
  const TensorPart& up = gate_and_up.parts[1];
  if (out.form_of(gate.name) == out.form_of(up.name)) {
    out.add(op::Linear{Role::kGateUp, ProgramWriter::kNormed,
                       out.matrix(gate_and_up, {own, own.after(size)}, {0, hidden}, WeightDecl::Kind::kGated),
                       gated, out.model().activation});
  } else {  // Only experts have another activation than these two.
    const ValueId ups = out.value("up", {own.count});
    out.add_projection(Role::kGateUp, {{gate}, hidden}, {own}, gated);
    out.add_projection(Role::kGateUp, {{up}, hidden}, {own}, ups);
    out.add(op::Gate{out.model().activation == kGeGlu ? GateFunction::kGelu : GateFunction::kSilu, gated, ups,
                     0});
  }
  out.add_update(Role::kDown, gated, out.matrix(down, {{0, hidden}}, own));
}

// The router, the experts and the MLP each have their own norm of the residual, and both results have one
// before they are added. Returns the experts'.
ValueId add_experts_beside_mlp(ProgramWriter& out, const Layer& layer) {
  const int hidden = out.model().hidden_size;
  const auto norm = [&](const char* module) { return out.norm(layer.prefix + module, hidden); };
  out.add_norm_in_place(ProgramWriter::kUpdate, norm("post_feedforward_layernorm_1"));
  out.add_norm({.parts = {{layer.name("router.scale", ""), hidden}},
                .scale = static_cast<float>(1 / std::sqrt(hidden))});
  const ValueId scores = add_router(out, layer);
  out.add_norm(norm("pre_feedforward_layernorm_2"));
  const ValueId sum = out.value("experts", {hidden, true});
  const TensorSource scales{{{layer.name("router.per_expert_scale", ""), layer.spec.experts->count}}};
  add_experts(out, layer, scores, out.vector(scales), sum);
  out.add_norm_in_place(sum, norm("post_feedforward_layernorm_2"));
  return sum;
}

}  // namespace

void add_feed_forward(ProgramWriter& out, const Layer& layer) {
  const int hidden = out.model().hidden_size;
  out.add_norm(out.norm(layer.prefix + out.names().mlp_norm, hidden));
  std::optional<ValueId> beside;
  if (layer.spec.mlp.size == 0) {
    add_experts(out, layer, add_router(out, layer), std::nullopt, ProgramWriter::kUpdate);
  } else {
    add_mlp(out, layer);
    if (layer.spec.experts) beside = add_experts_beside_mlp(out, layer);
  }
  if (out.model().normed_updates) {
    out.add_norm_in_place(ProgramWriter::kUpdate,
                          out.norm(layer.prefix + "post_feedforward_layernorm", hidden), beside);
  }
  out.offer_update();
}

}  // namespace quire::blocks
