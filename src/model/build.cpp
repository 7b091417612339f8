#include "model/build.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "model/cache_groups.h"
#include "model/key_balance.h"
#include "model/partition.h"
#include "model/tensors.h"

namespace quire {
namespace {

// The index of `item` in `list`, which gains it if it is new.
template <typename T>
int intern(std::vector<T>& list, const T& item) {
  const auto index = std::ranges::find(list, item) - list.begin();
  if (index == std::ssize(list)) list.push_back(item);
  return static_cast<int>(index);
}

class Builder {
 public:
  Builder(const ModelSpec& model, const Weights& weights, const BuildOptions& options)
      : model_(model),
        weights_(weights),
        precision_(options.precision),
        usual_type_(weights.main_type()),
        groups_(assign_cache_groups(model, options.cache_windows)) {
    program_ = {.dtype = precision_.dtype,
                .vocab_size = options.vocab_size.value_or(model.vocab_size),
                .shard = options.shard,
                .values = {{model.hidden_size, true}, {model.hidden_size}, {model.hidden_size, true}},
                .cache = {.int8 = precision_.int8_cache,
                          .groups = static_cast<int>(options.cache_windows.size()),
                          .page_tokens = options.page_tokens}};
  }

  BuiltModel build() && {
    add_vocabulary();
    for (int index = 0; index < std::ssize(model_.layers); ++index) {
      const Layer layer{model_.layers[index], part_of(model_.layers[index], program_.shard), index,
                        fmt::format("{}{}.", model_.tensors.layers, index)};
      add_attention(layer);
      add_mlp(layer);
    }
    add_norm({{model_.tensors.final_norm + ".weight"}, {model_.hidden_size}});
    return {std::move(program_), std::move(loaders_)};
  }

 private:
  using Kind = WeightDecl::Kind;
  using Role = op::Linear::Role;

  // The running sum of the updates, its last norm, and the update that the next norm adds to it.
  static constexpr ValueId kResidual = 0;
  static constexpr ValueId kNormed = 1;
  static constexpr ValueId kUpdate = 2;

  struct Layer {
    const LayerSpec& spec;
    LayerPart part;
    int index;
    std::string prefix;

    std::vector<std::string> names(std::vector<std::string> modules, const char* suffix = ".weight") const {
      for (std::string& name : modules) name = fmt::format("{}{}{}", prefix, name, suffix);
      return modules;
    }
  };

  // The ops.

  // As in transformers, tying only stands in for whichever of the two matrices the checkpoint lacks.
  void add_vocabulary() {
    const std::string embedding = model_.tensors.embedding + ".weight";
    const std::string head = model_.tensors.lm_head + ".weight";
    const bool tied =
        model_.tied_embeddings && !model_.normalized_head && !weights_.holds_apart(embedding, head);
    const bool has_only_head = tied && weights_.contains(head) && !weights_.contains(embedding);
    const WeightId table = vocabulary_matrix(has_only_head ? head : embedding, false);
    program_.head = {kNormed, tied ? table : vocabulary_matrix(head, model_.normalized_head)};
    add(op::Embed{table, kResidual});
    add_all_reduce(kResidual);
  }

  void add_attention(const Layer& layer) {
    const AttentionSpec& spec = layer.spec.attention;
    const TensorLayout& names = model_.tensors;
    const AttentionShape shape{layer.part.query_heads.count, layer.part.kv_heads.count, spec.head_dim,
                               program_.cache.page_tokens};
    const int hidden = model_.hidden_size;
    const int query_size = spec.query_heads * spec.head_dim;
    const int kv_size = spec.kv_heads * spec.head_dim;
    const Range queries = layer.part.query_heads.times(spec.head_dim);
    const Range keys = layer.part.kv_heads.times(spec.head_dim).after(query_size);
    const std::vector qkv_outputs{queries, keys, keys.after(kv_size)};
    const PositionsId positions = positions_of(layer);
    const ValueId qkv = value(Role::kQkv, shape.qkv_columns());
    const ValueId attended = value(Role::kAttentionOut, shape.out_columns());

    const TensorSource norm{layer.names({names.attention_norm}), {hidden}};
    const TensorSource projection{layer.names(names.qkv),
                                  {query_size, kv_size, kv_size},
                                  hidden,
                                  names.interleaved_rope ? spec.head_dim : 0};
    add_norm(norm);
    add(op::Linear{Role::kQkv, kNormed, matrix(projection, qkv_outputs, {0, hidden}), qkv});
    if (spec.qkv_bias) {
      const TensorSource bias{layer.names(names.qkv, ".bias"), projection.outputs, 1,
                              projection.interleaved_head_dim};
      op::Bias op{qkv, vector(bias, qkv_outputs)};
      if (precision_.int8_cache && !spec.qk_norm) {
        op.balance = key_balance(spec, norm, projection, bias, qkv_outputs, positions);
      }
      add(op);
    }
    if (spec.qk_norm) {
      const TensorSource heads{
          layer.names(names.qk_norm), {spec.head_dim, spec.head_dim}, 1, projection.interleaved_head_dim};
      add(op::HeadNorm{qkv, shape.query_heads + shape.kv_heads, spec.head_dim,
                       qk_norm_weight(spec, heads, {queries, keys}), model_.norm_epsilon});
    }
    const int group = groups_[layer.index];
    add(op::Attention{qkv, shape, spec.window, positions, group, layer.index, attended});
    if (&layer.spec ==
        &model_.layers.back()) {  // All keys and values are stored: only output rows still matter.
      add(op::KeepOutputRows{attended});
      add(op::KeepOutputRows{kResidual});
    }
    const TensorSource out{layer.names({names.attention_out}), {hidden}, query_size};
    add_update(Role::kAttentionOut, attended, matrix(out, {{0, hidden}}, queries));
    if (spec.output_bias) {
      add(op::Bias{kUpdate, vector({layer.names({names.attention_out}, ".bias"), {hidden}}, {{0, hidden}})});
    }
  }

  void add_mlp(const Layer& layer) {
    const int hidden = model_.hidden_size;
    const int size = layer.spec.mlp.size;
    const Range own = layer.part.mlp_columns;
    const ValueId gated = value(Role::kGateUp, own.count);
    const TensorSource gate_and_up{layer.names(model_.tensors.gate_and_up), {size, size}, hidden};
    const TensorSource down{layer.names({model_.tensors.down}), {hidden}, size};
    add_norm({layer.names({model_.tensors.mlp_norm}), {hidden}});
    add(op::Linear{Role::kGateUp, kNormed,
                   matrix(gate_and_up, {own, own.after(size)}, {0, hidden}, Kind::kGated), gated});
    add_update(Role::kDown, gated, matrix(down, {{0, hidden}}, own));
  }

  void add_norm(const TensorSource& weight) {
    add(op::Norm{kResidual, std::exchange(update_, {}), vector(weight, {{0, model_.hidden_size}}),
                 model_.norm_epsilon, kNormed});
  }

  // A rank has some of this GEMM's inputs, and so a share of each sum.
  void add_update(Role role, ValueId in, WeightId weight) {
    add(op::Linear{role, in, weight, kUpdate});
    add_all_reduce(kUpdate);
    update_ = kUpdate;
  }

  void add_all_reduce(ValueId sums) {
    if (program_.shard.ranks > 1) add(op::AllReduce{sums});
  }

  void add(const Op& op) { program_.ops.push_back(op); }

  // What they work on.

  // Layers share a value where it has the same use and width.
  ValueId value(Role use, int columns) {
    const auto [entry, is_new] = values_.try_emplace({use, columns}, program_.values.size());
    if (is_new) program_.values.push_back({columns});
    return entry->second;
  }

  PositionsId positions_of(const Layer& layer) {
    PositionEncoding own = layer.spec.attention.positions;
    if (const std::span slopes = layer.spec.attention.positions.alibi_slopes; !slopes.empty()) {
      const Range heads = layer.part.query_heads;
      own.alibi_slopes.assign(slopes.begin() + heads.first, slopes.begin() + heads.end());
    }
    return intern(program_.positions, own);
  }

  // The weights.

  WeightId declare(WeightDecl weight) {
    program_.weights.push_back(std::move(weight));
    return static_cast<WeightId>(program_.weights.size()) - 1;
  }

  WeightId declare_matrix(WeightDecl weight, ElementType stored_type) {
    if (weight.format == WeightFormat::kPlain) {
      weight.type = precision_.rounds_weights ? precision_.dtype : stored_type;
    }
    return declare(std::move(weight));
  }

  ElementType stored_type(const TensorSource& source) const {
    return weights_.type_of(source.names.front()).value_or(usual_type_);
  }

  static void write(Backend& backend, WeightId id, std::span<const float> values) {
    backend.write(id, 0, std::array{view_of(values)});
  }

  WeightId vector(const TensorSource& source, std::vector<Range> outputs) {
    const WeightId id = declare({source.text(), Kind::kVector, std::move(outputs)});
    loaders_.emplace_back([=](Weights& from, Backend& to) { write(to, id, source.read_vector(from)); });
    return id;
  }

  WeightId matrix(const TensorSource& source, std::vector<Range> outputs, Range inputs,
                  Kind kind = Kind::kMatrix) {
    const WeightId id = declare_matrix({source.text(), kind, std::move(outputs), inputs, precision_.weights},
                                       stored_type(source));
    loaders_.emplace_back([=](Weights& from, Backend& to) { to.write(id, 0, source.read_matrix(from)); });
    return id;
  }

  // Four bits cost the embedding and the LM head far more accuracy than they cost any layer.
  WeightId vocabulary_matrix(const std::string& name, bool normalized) {
    const TensorSource source{{name}, {model_.vocab_size}, model_.hidden_size};
    const WeightFormat format =
        precision_.weights == WeightFormat::kInt4 ? WeightFormat::kInt8 : precision_.weights;
    const ElementType type =
        normalized && precision_.dtype == ElementType::kFloat32 ? precision_.dtype : stored_type(source);
    const WeightId id = declare_matrix({source.text() + (normalized ? ", normalized" : ""),
                                        Kind::kMatrix,
                                        {program_.own_tokens()},
                                        {0, source.inputs},
                                        format},
                                       type);
    loaders_.emplace_back([=, rows = program_.vocab_size](Weights& from, Backend& to) {
      const Tensor stored = source.read_matrix(from).front();
      to.write(id, 0, with_rows(normalized ? with_unit_rows(stored, type) : stored, rows));
    });
    return id;
  }

  WeightId qk_norm_weight(const AttentionSpec& spec, const TensorSource& source, std::vector<Range> outputs) {
    const WeightId id = declare({source.text(), Kind::kVector, std::move(outputs)});
    loaders_.emplace_back([=, balanced = precision_.int8_cache](Weights& from, Backend& to) {
      const std::vector<float> query_and_key = source.read_vector(from);
      std::vector<float> columns;
      for (int head = 0; head < spec.query_heads + spec.kv_heads; ++head) {
        std::copy_n(&query_and_key[head < spec.query_heads ? 0 : spec.head_dim], spec.head_dim,
                    std::back_inserter(columns));
      }
      if (balanced) balance_qk_norm(spec, columns);
      write(to, id, columns);
    });
    return id;
  }

  op::Bias::KeyBalance key_balance(const AttentionSpec& spec, const TensorSource& norm,
                                   const TensorSource& projection, const TensorSource& bias,
                                   const std::vector<Range>& outputs, PositionsId positions) {
    const WeightId centre = declare({bias.text() + ", centre", Kind::kVector, outputs});
    const WeightId gain = declare({bias.text() + ", gain", Kind::kVector, outputs});
    loaders_.emplace_back([=](Weights& from, Backend& to) {
      const KeyBalance balance =
          balance_keys(spec, projection.read_part(from, 1), norm.read_vector(from), bias.read_vector(from));
      write(to, centre, balance.centre);
      write(to, gain, balance.gain);
    });
    return {centre, gain, positions};
  }

  const ModelSpec& model_;
  const Weights& weights_;
  const Precision precision_;
  const ElementType usual_type_;
  const std::vector<int> groups_;  // By layer.
  std::map<std::pair<Role, int>, ValueId> values_;
  std::optional<ValueId> update_;  // That the residual has yet to take.
  Program program_;
  decltype(BuiltModel::loaders) loaders_;
};

}  // namespace

BuiltModel build(const ModelSpec& model, const Weights& weights, const BuildOptions& options) {
  return Builder(model, weights, options).build();
}

}  // namespace quire
