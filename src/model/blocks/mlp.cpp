#include <array>
#include <cmath>

#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

void add_mlp(ProgramWriter& out, const Layer& layer) {
  using Role = ProgramWriter::Role;
  constexpr ValueId kNormed = ProgramWriter::kNormed;
  const int hidden = out.model().hidden_size;
  const int size = layer.spec.mlp.size;
  const auto gate_and_up = [&](const TensorLayout& names) {
    return TensorSource{parts_of(layer.names(names.gate_and_up), {size, size}), hidden};
  };
  const TensorSource stored = gate_and_up(out.names());
  const TensorSource adapted = gate_and_up(out.adapter_names());
  const TensorSource down{{{layer.name("mlp.down_proj"), hidden}}, size};
  const Range own = mlp_part_of(size, out.form_of(down.parts[0].name).scheme, out.options().shard);
  const std::vector outputs{own, own.after(size)};
  const Activation& activation = out.model().activation;
  const ValueId gated = out.value("gated", {own.count});
  if (out.form_of(stored.parts[0].name) != out.form_of(stored.parts[1].name)) {
    const std::array values{gated, out.value("up", {own.count})};
    for (const int part : {0, 1}) {
      out.add_projection(Role::kGateUp, {{stored.parts[part]}, hidden}, {own}, values[part]);
      out.add_lora(kNormed, {{adapted.parts[part]}, hidden}, {own}, {0, hidden}, values[part]);
    }
    // Only experts have another activation than these two.
    out.add(op::Gate{activation == kGeGlu ? GateFunction::kGelu : GateFunction::kSilu, gated, values[1], 0});
  } else if (out.has_adapters()) {  // They come between the GEMM and the activation.
    const ValueId both = out.value("gate and up", {2 * own.count, true});
    out.add_projection(Role::kGateUp, stored, outputs, both);
    out.add_lora(kNormed, adapted, outputs, {0, hidden}, both, op::Lora::Gating{activation, gated});
  } else {
    out.add(op::Linear{Role::kGateUp, kNormed,
                       out.matrix(stored, outputs, {0, hidden}, WeightDecl::Kind::kGated), gated,
                       activation});
  }
  out.add_update(Role::kDown, gated, down, own);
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
