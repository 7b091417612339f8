#include <fmt/ranges.h>

#include "base/error.h"
#include "checkpoint/stored_tensor.h"
#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

// transformers renames every family's experts as Qwen's, and may save them so.
ExpertLayout expert_layout(const ProgramWriter& out, const Layer& layer) {
  const ExpertLayout renamed;
  return out.weights().contains(layer.name(renamed.router)) ? renamed : out.names().experts;
}

// One of a layer's two expert weights: gate and up, or down.
struct ExpertSource {
  std::string module;
  std::string stack;  // The tensor that holds it for all routed experts, if they come so.
  bool is_stacked;
  bool is_transposed;              // As ExpertLayout says. A quantized stack only has its outputs alternate.
  std::vector<std::string> parts;  // Otherwise these follow `module` and an expert's number.
  int outputs;                     // Of each part.
  int inputs;
  TensorSource shared;  // The whole of the shared expert, if there is one.

  bool is_down() const { return parts.size() == 1; }
  int rows() const { return static_cast<int>(parts.size()) * outputs; }

  TensorSource of_expert(int expert, const char* suffix = "weight") const {
    TensorSource source{.inputs = inputs};
    for (const std::string& part : parts) {
      source.parts.emplace_back(fmt::format("{}.{}.{}.{}", module, expert, part, suffix), outputs);
    }
    return source;
  }

  std::string first_tensor() const { return is_stacked ? stack : of_expert(0).parts.front().name; }

  // One expert's rows of a stack, as its parts.
  std::vector<Tensor> split(const Tensor& rows) const {
    const int blocks = is_transposed && !is_down() ? outputs : 1;
    std::vector<Tensor> views;
    for (const TensorPart& part : parts_of({stack}, std::vector(parts.size(), outputs), blocks)) {
      views.push_back(rows_of(rows, part));
    }
    return views;
  }

  void load_routed(Weights& from, WeightSink& to, WeightId id, int experts) const {
    const bool transposes = is_transposed && !from.scheme_of(stack);
    const int stored_rows = transposes ? inputs : rows();
    const Tensor all =
        is_stacked ? from.stack(stack, experts, stored_rows, transposes ? rows() : inputs) : Tensor();
    for (int expert = 0; expert < experts; ++expert) {
      if (is_stacked) {
        const Tensor stored = rows_of(all, expert * stored_rows, stored_rows);
        to.write(id, expert, split(transposes ? transposed(stored) : stored));
      } else {
        to.write(id, expert, of_expert(expert).read_matrix(from));
      }
    }
  }

  // Each takes some of the shared expert's width, which gate and up have as outputs and down as inputs.
  void load_shared(Weights& from, WeightSink& to, WeightId id, const Routing& routing) const {
    const std::vector<Tensor> whole = shared.read_matrix(from);
    for (int piece = 0; piece < routing.shared_experts; ++piece) {
      std::vector<Tensor> pieces = whole;
      for (Tensor& part : pieces) {
        part = block_of(part, {is_down() ? 0 : piece * outputs, outputs},
                        {is_down() ? piece * inputs : 0, inputs});
      }
      to.write(id, routing.experts + piece, pieces);
    }
  }
};

// Gate and up, and then down, for experts of this size.
std::array<ExpertSource, 2> expert_sources(const ProgramWriter& out, const Layer& layer, int size) {
  const ExpertLayout names = expert_layout(out, layer);
  const int hidden = out.model().hidden_size;
  const int shared_size = layer.spec.experts->shared_size;
  const std::string module = layer.prefix + names.module;
  const bool is_stacked = out.weights().contains(module + ".gate_up_proj");
  const auto shared = [&](const std::string& part) { return layer.name("mlp.shared_expert." + part); };
  const std::vector shared_sizes{shared_size, shared_size};
  const ExpertSource gate_up{
      .module = module,
      .stack = module + ".gate_up_proj",
      .is_stacked = is_stacked,
      .is_transposed = names.transposed,
      .parts = names.gate_and_up,
      .outputs = size,
      .inputs = hidden,
      .shared = {parts_of({shared("gate_proj"), shared("up_proj")}, shared_sizes), hidden}};
  const ExpertSource down{.module = module,
                          .stack = module + ".down_proj",
                          .is_stacked = is_stacked,
                          .is_transposed = names.transposed,
                          .parts = {names.down},
                          .outputs = hidden,
                          .inputs = size,
                          .shared = {{{shared("down_proj"), hidden}}, shared_size}};
  return {gate_up, down};
}

// A shared expert runs among the routed ones if it can be stored as they are, and otherwise in an op of its
// own.
Routing main_routing(const ProgramWriter& out, const Layer& layer) {
  const ExpertsSpec& spec = *layer.spec.experts;
  Routing routing = spec.routing();
  for (const ExpertSource& source : expert_sources(out, layer, spec.size)) {
    for (const TensorPart& part : source.shared.parts) {
      const bool cannot_be_cut = spec.shared_size != spec.size && out.weights().scheme_of(part.name);
      if (cannot_be_cut || out.form_of(part.name) != out.form_of(source.first_tensor())) {
        routing.shared_experts = 0;
      }
    }
  }
  return routing;
}

void require_form(const ProgramWriter& out, const TensorSource& source, const std::string& like) {
  for (const TensorPart& part : source.parts) {
    if (!out.weights().contains(part.name) || out.form_of(part.name) == out.form_of(like)) continue;
    fail("{} must have the same type as the one that shares its GEMM ({})", out.weights().where(part.name),
         out.weights().where(like));
  }
}

// `own` is this rank's part of an expert's width.
WeightId expert_matrix(ProgramWriter& out, const ExpertSource& source, const Routing& routing, Range own) {
  const bool has_shared = routing.shared_experts > 0;
  const std::string like = routing.experts > 0 ? source.first_tensor() : source.shared.parts.front().name;
  for (int expert = 0; expert < routing.experts; ++expert) require_form(out, source.of_expert(expert), like);
  if (has_shared) require_form(out, source.shared, like);
  const WeightId id = out.declare_matrix(
      {.source = fmt::format("{}{}{}", source.stack, source.is_transposed ? ", transposed" : "",
                             has_shared ? ", " + source.shared.text() : ""),
       .kind = source.is_down() ? WeightDecl::Kind::kMatrix : WeightDecl::Kind::kGated,
       .outputs = source.is_down() ? std::vector{Range{0, source.outputs}}
                                   : std::vector{own, own.after(source.outputs)},
       .inputs = source.is_down() ? own : Range{0, source.inputs},
       .experts = routing.all_experts()},
      like);
  out.add_loader([=](Weights& from, WeightSink& to) {
    if (routing.experts > 0) source.load_routed(from, to, id, routing.experts);
    if (has_shared) source.load_shared(from, to, id, routing);
  });
  return id;
}

WeightId expert_bias(ProgramWriter& out, const ExpertSource& source, int experts,
                     std::vector<Range> outputs) {
  const std::string name = source.stack + "_bias";
  const WeightId id = out.declare({.source = name, .outputs = std::move(outputs), .experts = experts});
  out.add_loader([=](Weights& from, WeightSink& to) {
    const Tensor all = source.is_stacked ? from.matrix(name, experts, source.rows()) : Tensor();
    for (int expert = 0; expert < experts; ++expert) {
      std::vector<float> values;
      if (source.is_stacked) {
        for (const Tensor& part : source.split(transposed(rows_of(all, expert, 1)))) {
          std::ranges::copy(floats_of(part), std::back_inserter(values));
        }
      } else {
        values = source.of_expert(expert, "bias").read_vector(from);
      }
      write_floats(to, id, values, expert);
    }
  });
  return id;
}

ValueId add_scores(ProgramWriter& out, const Layer& layer, const Routing& routing) {
  TensorSource source{.inputs = out.model().hidden_size};
  if (routing.experts > 0)
    source.parts.emplace_back(layer.name(expert_layout(out, layer).router), routing.experts);
  if (routing.shared_experts > 0) source.parts.emplace_back(layer.name("mlp.shared_expert_gate"), 1);
  const int columns = routing.score_columns();
  const ValueId scores = out.value("scores", {columns, true});
  out.add(op::Linear{ProgramWriter::Role::kOther, ProgramWriter::kNormed,
                     out.steering_matrix(source, {{0, columns}}), scores});
  return scores;
}

void add_shared_expert(ProgramWriter& out, const Layer& layer, ValueId sum) {
  const int size = layer.spec.experts->shared_size;
  const auto [gate_up, down] = expert_sources(out, layer, size);
  const Range own = mlp_part_of(size, out.form_of(down.shared.parts[0].name).scheme, out.options().shard);
  if (own.count == 0) fail("a shared expert of size {} is too small for so many GPUs", size);
  const Routing routing{.shared_experts = 1};
  const ValueId result = out.value("shared expert", {out.model().hidden_size, true});
  out.add(op::Experts{.in = ProgramWriter::kNormed,
                      .scores = add_scores(out, layer, routing),
                      .routing = routing,
                      .gate_up = expert_matrix(out, gate_up, routing, own),
                      .down = expert_matrix(out, down, routing, own),
                      .activation = out.model().activation,
                      .out = result});
  out.add(op::Add{sum, result});
}

}  // namespace

ValueId add_router(ProgramWriter& out, const Layer& layer) {
  const ExpertsSpec& spec = *layer.spec.experts;
  const ValueId scores = add_scores(out, layer, main_routing(out, layer));
  if (spec.biases) {
    const std::string bias = layer.name(expert_layout(out, layer).router, ".bias");
    out.add(op::Bias{scores, out.vector({{{bias, spec.count}}})});
  }
  return scores;
}

void add_experts(ProgramWriter& out, const Layer& layer, ValueId scores, std::optional<WeightId> scales,
                 ValueId sum) {
  const ExpertsSpec& spec = *layer.spec.experts;
  const auto [gate_up, down] = expert_sources(out, layer, spec.size);
  const Routing routing = main_routing(out, layer);
  const Range own = mlp_part_of(spec.size, out.form_of(down.first_tensor()).scheme, out.options().shard);
  op::Experts op{.in = ProgramWriter::kNormed,
                 .scores = scores,
                 .routing = routing,
                 .gate_up = expert_matrix(out, gate_up, routing, own),
                 .down = expert_matrix(out, down, routing, own),
                 .activation = out.model().activation,
                 .out = sum,
                 .scales = scales};
  if (spec.biases) {
    op.gate_up_bias = expert_bias(out, gate_up, spec.count, {own, own.after(spec.size)});
    // Every rank declares it, so that all have the same weights, but the sum takes it once.
    const WeightId down_bias = expert_bias(out, down, spec.count, {{0, out.model().hidden_size}});
    if (out.options().shard.rank == 0) op.down_bias = down_bias;
  }
  out.add(op);
  if (routing != spec.routing()) add_shared_expert(out, layer, sum);
  out.add_all_reduce(sum);
}

}  // namespace quire::blocks
