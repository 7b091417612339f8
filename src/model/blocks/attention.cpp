#include <algorithm>
#include <cmath>

#include "model/blocks/blocks.h"
#include "model/key_balance.h"

namespace quire::blocks {
namespace {

class AttentionBlock {
 public:
  AttentionBlock(ProgramWriter& out, const Layer& layer)
      : out_(&out),
        layer_(&layer),
        spec_(&layer.spec.attention),
        shape_{layer.part.query_heads.count, layer.part.kv_heads.count, spec_->head_dim,
               out.options().page_tokens, spec_->kv_layer.has_value()},
        query_size_(spec_->query_heads * spec_->head_dim),
        kv_size_(spec_->kv_heads * spec_->head_dim),
        queries_(layer.part.query_heads.times(spec_->head_dim)),
        positions_(out.positions(own_positions())),
        qkv_(out.value("qkv", {shape_.qkv_columns()})) {}

  Mixed add(int cache_group) {
    const int hidden = out_->model().hidden_size;
    const TensorSource projection{qkv_parts(out_->names(), ".weight"), hidden};
    out_->add_projection(Role::kQkv, projection, own_heads(3), qkv_);
    out_->add_lora(ProgramWriter::kNormed, {qkv_parts(out_->adapter_names(), ".weight"), hidden},
                   own_heads(3), {0, hidden}, qkv_);
    if (spec_->qkv_bias) add_bias(projection);
    if (spec_->qk_norm) add_head_norms();
    if (const auto [rate, period] = spec_->query_growth; rate != 0) {
      out_->add(op::ScaleQueries{qkv_, shape_.out_columns(), rate, period});
    }
    const ValueId attended = out_->value("attended", {shape_.out_columns()});
    op::Attention attention{qkv_, shape_, spec_->window, positions_, cache_group, cache_layer(), attended};
    if (spec_->sinks) {
      attention.sinks = out_->vector({{{layer_->name("self_attn.sinks", ""), spec_->query_heads}}},
                                     {layer_->part.query_heads});
    }
    out_->add(attention);
    return {spec_->output_gate ? add_gate(attended) : attended,
            {{{layer_->name("self_attn.o_proj"), hidden}}, query_size_},
            queries_};
  }

 private:
  using Role = ProgramWriter::Role;

  int kv_layer() const { return spec_->kv_layer.value_or(layer_->index); }

  int cache_layer() const {
    const std::span before = std::span(out_->model().layers).first(kv_layer());
    return static_cast<int>(std::ranges::count_if(before, &LayerSpec::owns_kv));
  }

  PositionEncoding own_positions() const {
    const ModelSpec& model = out_->model();
    PositionEncoding own = spec_->positions;
    if (!model.long_rope_frequencies.empty() && out_->options().context > model.sure_positions) {
      own.rope_frequencies = model.long_rope_frequencies;
    }
    if (const std::span slopes = spec_->positions.alibi_slopes; !slopes.empty()) {
      const Range heads = layer_->part.query_heads;
      own.alibi_slopes.assign(slopes.begin() + heads.first, slopes.begin() + heads.end());
    }
    return own;
  }

  // This rank's columns of the first `kinds` of the queries, the keys and the values, as far as it makes
  // them.
  std::vector<Range> own_heads(int kinds) const {
    const Range keys = layer_->part.kv_heads.times(spec_->head_dim).after(query_size_);
    std::vector columns{queries_, keys, keys.after(kv_size_)};
    columns.resize(shape_.reuses_kv ? 1 : kinds);
    return columns;
  }

  HeadOrder head_order(const TensorLayout& names) const {
    if (!names.interleaved_rope && names.rotated_channels == 0) return {};
    return {spec_->head_dim, names.interleaved_rope, names.rotated_channels};
  }

  // With an output gate, each head's query is followed by its gate. Every layout names that module alike.
  std::vector<TensorPart> queries_and_gates(const char* suffix) const {
    return parts_of({layer_->name(out_->names().qkv.front(), suffix)}, {query_size_, query_size_},
                    spec_->query_heads);
  }

  std::vector<TensorPart> qkv_parts(const TensorLayout& names, const char* suffix) const {
    auto parts = parts_of(layer_->names(names.qkv, suffix), {query_size_, kv_size_, kv_size_});
    if (spec_->output_gate) parts[0] = queries_and_gates(suffix)[0];
    if (spec_->values_are_keys) parts[2] = parts[1];
    parts[0].order = parts[1].order = head_order(names);
    if (shape_.reuses_kv) return {parts[0]};
    return parts;
  }

  ValueId add_gate(ValueId attended) {
    const int hidden = out_->model().hidden_size;
    const ValueId gate = out_->value("output gate", {shape_.out_columns()});
    const TensorSource projection{{queries_and_gates(".weight")[1]}, hidden};
    out_->add_projection(Role::kQkv, projection, {queries_}, gate);
    out_->add_lora(ProgramWriter::kNormed, projection, {queries_}, {0, hidden}, gate);
    if (spec_->qkv_bias)
      out_->add(op::Bias{gate, out_->vector({{queries_and_gates(".bias")[1]}}, {queries_})});
    out_->add(op::Gate{GateFunction::kSigmoid, gate, attended, 0});
    return gate;
  }

  // The balance moves all of a query's scores alike, which would change a sink's share.
  void add_bias(const TensorSource& projection) {
    const TensorSource bias{qkv_parts(out_->names(), ".bias")};
    op::Bias op{qkv_, out_->vector(bias, own_heads(3))};
    if (is_coded(out_->options().precision.cache) && !spec_->qk_norm && !spec_->sinks) {
      op.balance = key_balance({{projection.parts[1]}, projection.inputs}, bias);
    }
    out_->add(op);
  }

  op::Bias::KeyBalance key_balance(const TensorSource& keys, const TensorSource& bias) {
    const TensorSource norm = out_->norm(layer_->prefix + out_->names().attention_norm, keys.inputs);
    const WeightId centre =
        out_->declare({bias.text() + ", centre", WeightDecl::Kind::kVector, own_heads(3)});
    const WeightId gain = out_->declare({bias.text() + ", gain", WeightDecl::Kind::kVector, own_heads(3)});
    out_->add_loader([=, spec = *spec_](Weights& from, WeightSink& to) {
      const KeyBalance balance =
          balance_keys(spec, keys.read_matrix(from).front(), norm.read_vector(from), bias.read_vector(from));
      write_floats(to, centre, balance.centre);
      write_floats(to, gain, balance.gain);
    });
    return {centre, gain, positions_};
  }

  // The queries' weight also turns the kernels' scale into the model's. A layer that reads another's keys
  // needs their weight to balance its queries against them.
  void add_head_norms() {
    const int size = spec_->head_dim;
    TensorSource query = out_->norm(layer_->prefix + "self_attn.q_norm", size);
    TensorSource key = out_->norm(layer_prefix(out_->names(), kv_layer()) + "self_attn.k_norm", size);
    query.parts[0].order = key.parts[0].order = head_order(out_->names());
    if (spec_->scale) query.scale = static_cast<float>(*spec_->scale * std::sqrt(size));
    const auto read = [=, spec = *spec_,
                       balanced = is_coded(out_->options().precision.cache)](Weights& from) {
      const std::array weights{query.read_vector(from), key.read_vector(from)};
      std::vector<float> columns;
      for (int head = 0; head < spec.query_heads + spec.kv_heads; ++head) {
        std::ranges::copy(weights[head < spec.query_heads ? 0 : 1], std::back_inserter(columns));
      }
      if (balanced) balance_qk_norm(spec, columns);
      columns.insert(columns.end(), spec.kv_heads * spec.head_dim, 1);
      return columns;
    };
    const std::vector<Range> own = own_heads(spec_->value_norm ? 3 : 2);
    const int heads = shape_.query_heads + (static_cast<int>(own.size()) - 1) * shape_.kv_heads;
    out_->add(op::HeadNorm{qkv_, heads, size, out_->vector(query.text() + " + " + key.text(), own, read),
                           out_->model().norm_epsilon});
  }

  ProgramWriter* out_;
  const Layer* layer_;
  const AttentionSpec* spec_;
  AttentionShape shape_;  // This rank's, as `queries_` is.
  int query_size_;
  int kv_size_;
  Range queries_;
  PositionsId positions_;
  ValueId qkv_;
};

}  // namespace

Mixed add_attention(ProgramWriter& out, const Layer& layer, int cache_group) {
  return AttentionBlock(out, layer).add(cache_group);
}

}  // namespace quire::blocks
