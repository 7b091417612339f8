#include "checkpoint/gguf/tensor_names.h"

#include <charconv>
#include <map>
#include <numeric>

namespace quire {
namespace {

using Renamings = std::map<std::string_view, std::string_view>;

const Renamings kModelTensors{{"model.embed_tokens", "token_embd"},
                              {"model.norm", "output_norm"},
                              {"lm_head", "output"},
                              {"model.embed_tokens_per_layer", "per_layer_token_embd"},
                              {"model.per_layer_model_projection", "per_layer_model_proj"},
                              {"model.per_layer_projection_norm", "per_layer_proj_norm"}};

// Where a name has no ".weight" or ".bias", the stored one is given whole.
const Renamings kLayerTensors{{"input_layernorm", "attn_norm"},
                              {"self_attn.o_proj", "attn_output"},
                              {"self_attn.q_norm", "attn_q_norm"},
                              {"self_attn.k_norm", "attn_k_norm"},
                              {"self_attn.sinks", "attn_sinks.weight"},
                              {"linear_attn.norm", "ssm_norm"},
                              {"mlp.gate", "ffn_gate_inp"},
                              {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
                              {"pre_feedforward_layernorm", "ffn_norm"},
                              {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                              {"post_feedforward_layernorm", "post_ffw_norm"},
                              {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                              {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
                              {"router.scale", "ffn_gate_inp.scale"},
                              {"router.per_expert_scale", "ffn_down_exps.scale"},
                              {"layer_scalar", "layer_output_scale.weight"},
                              {"per_layer_input_gate", "inp_gate"},
                              {"per_layer_projection", "proj"},
                              {"post_per_layer_input_norm", "post_norm"}};

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Takes off the prefix, a number and a dot.
std::optional<int> take_numbered(std::string_view& text, std::string_view prefix) {
  std::string_view rest = text;
  int number = -1;
  if (!take_prefix(rest, prefix)) return std::nullopt;
  rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr - rest.data());
  if (number < 0 || !take_prefix(rest, ".")) return std::nullopt;
  text = rest;
  return number;
}

// A tensor that has these parts one after the other.
GgufSource part_of_fused(std::string tensor, const std::vector<std::int64_t>& parts, std::size_t part) {
  return {std::move(tensor), std::reduce(parts.begin(), parts.end()),
          std::reduce(parts.begin(), parts.begin() + part)};
}

// Some neighbouring parts of a tensor in which each of `heads` has its share of every part.
GgufSource parts_by_head(std::string tensor, const std::vector<std::int64_t>& parts, std::size_t first_part,
                         int heads) {
  GgufSource source = part_of_fused(std::move(tensor), parts, 0);
  source.row_order = [=, head_rows = source.stored_rows / heads](std::int64_t row) {
    std::size_t part = first_part;
    for (; row >= parts[part]; ++part) row -= parts[part];
    const std::int64_t share = parts[part] / heads;
    return row / share * head_rows + std::reduce(parts.begin(), parts.begin() + part) / heads + row % share;
  };
  return source;
}

}  // namespace

struct GgufTensorNames::Request {
  int layer;
  std::string_view module;  // Such as "self_attn.q_proj".
  std::string_view suffix;
  int rows;

  std::string stored(std::string_view name) const { return fmt::format("blk.{}.{}{}", layer, name, suffix); }
  GgufSource whole(std::string_view name) const { return {stored(name), rows}; }
};

GgufSource GgufTensorNames::source_of(const std::string& name, int rows) const {
  std::string_view module = name;
  std::string_view suffix;
  for (const char* known : {".weight", ".bias"}) {
    if (name.ends_with(known)) suffix = known;
  }
  module.remove_suffix(suffix.size());
  if (kModelTensors.contains(module)) return {fmt::format("{}{}", kModelTensors.at(module), suffix), rows};
  const std::optional<int> layer = take_numbered(module, "model.layers.");
  return (layer ? in_layer({*layer, module, suffix, rows}) : std::nullopt).value_or(GgufSource{name, rows});
}

bool GgufTensorNames::is_draft_head(std::string_view tensor) const {
  const std::optional<int> layer = take_numbered(tensor, "blk.");
  return layer >= config_["num_hidden_layers"].get<int>() &&
         has(fmt::format("blk.{}.nextn.enorm.weight", *layer));
}

std::optional<GgufSource> GgufTensorNames::in_layer(const Request& request) const {
  std::string_view module = request.module;
  if (kLayerTensors.contains(module)) return request.whole(kLayerTensors.at(module));
  if (module == "post_attention_layernorm") {
    const auto& type = config_["model_type"].get_ref<const std::string&>();
    const bool keeps_name =
        type.starts_with("gemma") || type == "gpt_oss" || config_.contains("linear_num_key_heads");
    return request.whole(keeps_name ? "post_attention_norm" : "ffn_norm");
  }
  if (module.starts_with("self_attn.")) return of_attention(request);
  if (module.starts_with("linear_attn.")) return of_gated_delta(request);
  if (take_prefix(module, "mlp.shared_expert.")) return of_mlp(request, module, "_shexp");
  if (const std::optional<int> expert = take_numbered(module, "mlp.experts.")) {
    std::optional<GgufSource> source = *expert < experts() ? of_mlp(request, module, "_exps") : std::nullopt;
    if (source) source->expert = expert;
    return source;
  }
  return take_prefix(module, "mlp.") ? of_mlp(request, module, "") : std::nullopt;
}

std::optional<GgufSource> GgufTensorNames::of_attention(const Request& request) const {
  constexpr std::string_view kLetters = "qkv";
  for (std::size_t part = 0; part < kLetters.size(); ++part) {
    if (request.module != fmt::format("self_attn.{}_proj", kLetters[part])) continue;
    GgufSource apart = request.whole(fmt::format("attn_{}", kLetters[part]));
    if (has(apart.tensor) || !has(request.stored("attn_qkv"))) return apart;
    const std::string layer = std::to_string(request.layer);
    const bool differs = config_.contains("per_layer_config") && config_["per_layer_config"].contains(layer);
    const Json& heads = differs ? config_["per_layer_config"][layer] : config_;
    const std::int64_t head_dim = heads["head_dim"];
    const std::int64_t keys = head_dim * heads["num_key_value_heads"].get<int>();
    const int with_gates = config_.contains("linear_num_key_heads") ? 2 : 1;
    const std::int64_t queries = head_dim * config_["num_attention_heads"].get<int>() * with_gates;
    return part_of_fused(request.stored("attn_qkv"), {queries, keys, keys}, part);
  }
  return std::nullopt;
}

// Phi-3 and GLM-4 have the gate's rows in ffn_up.
std::optional<GgufSource> GgufTensorNames::of_mlp(const Request& request, std::string_view module,
                                                  const char* kind) const {
  const auto whole = [&](const char* part) { return request.whole(fmt::format("ffn_{}{}", part, kind)); };
  if (module == "down_proj") return whole("down");
  if (module != "gate_proj" && module != "up_proj") return std::nullopt;
  const bool is_up = module == "up_proj";
  const bool is_in_up = config_["model_type"] == "phi3" || config_["model_type"] == "glm";
  const std::string fused = whole(is_in_up ? "up" : "gate_up").tensor;
  if (has(whole("gate").tensor) || !has(fused)) return whole(is_up ? "up" : "gate");
  return part_of_fused(fused, {request.rows, request.rows}, is_up ? 1 : 0);
}

std::optional<GgufSource> GgufTensorNames::of_gated_delta(const Request& request) const {
  if (!config_.contains("linear_num_key_heads")) return std::nullopt;
  const int key_heads = config_["linear_num_key_heads"];
  const int value_heads = config_["linear_num_value_heads"];
  const int value_dim = config_["linear_value_head_dim"];
  const std::int64_t keys = std::int64_t{key_heads} * config_["linear_key_head_dim"].get<int>();
  const std::int64_t values = std::int64_t{value_heads} * value_dim;
  const bool is_next = config_["model_type"] == "qwen3_next";

  // In Qwen3.5's files, stored value head h uses key head h mod key_heads.
  const auto stored_head = [=](int head) {
    const int group = value_heads / key_heads;
    return head % group * key_heads + head / group;
  };
  const auto reordered = [&](GgufSource source, std::int64_t start, int head_rows) {
    if (is_next || key_heads == value_heads) return source;
    source.row_order = [=](int row) {
      return row < start
                 ? row
                 : start + stored_head((row - start) / head_rows) * head_rows + (row - start) % head_rows;
    };
    return source;
  };
  const auto part = [&](const char* apart, const char* fused, const std::vector<std::int64_t>& parts,
                        int index) {
    return has(request.stored(fused)) ? part_of_fused(request.stored(fused), parts, index)
                                      : request.whole(apart);
  };

  const std::string_view module = request.module.substr(request.module.find('.') + 1);
  if (const bool is_z = module == "in_proj_z"; is_z || module == "in_proj_qkv") {
    if (is_next && has(request.stored("ssm_in"))) {
      return parts_by_head(request.stored("ssm_in"), {keys, keys, values, values}, is_z ? 3 : 0, key_heads);
    }
    return reordered(
        part(is_z ? "attn_gate" : "attn_qkv", "attn_qkv_gate", {2 * keys + values, values}, is_z),
        is_z ? 0 : 2 * keys, value_dim);
  }
  if (const bool is_a = module == "in_proj_a"; is_a || module == "in_proj_b") {
    if (is_next) return parts_by_head(request.stored("ssm_ba"), {value_heads, value_heads}, is_a, key_heads);
    return reordered(
        part(is_a ? "ssm_alpha" : "ssm_beta", "ssm_beta_alpha", {value_heads, value_heads}, is_a), 0, 1);
  }
  if (module == "conv1d") return reordered(request.whole("ssm_conv1d"), 2 * keys, value_dim);
  if (module == "dt_bias") return reordered(request.whole("ssm_dt.bias"), 0, 1);
  if (module == "A_log") {
    GgufSource source = reordered(request.whole("ssm_a"), 0, 1);
    source.is_decay = true;
    return source;
  }
  if (module != "out_proj") return std::nullopt;
  GgufSource source = request.whole("ssm_out");
  if (is_next || key_heads == value_heads) return source;
  source.column_order = stored_head;
  source.column_run = value_dim;
  return source;
}

}  // namespace quire
