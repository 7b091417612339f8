#include "model/config.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/field.h"
#include "base/meta_layout.h"
#include "kernels/attention.h"
#include "model/config_overrides.h"
#include "model/families.h"
#include "model/gguf_layout.h"
#include "model/meta_config.h"
#include "model/pooler_config.h"
#include "model_files/gguf_file.h"
#include "model_files/model_files.h"

namespace quire {
namespace {

struct KnownType {
  ModelType type;
  decltype(Family::describe) describe;
};

KnownType type_of(const Field& name, bool may_wrap) {
  std::vector<std::string_view> names;
  for (const Family& family : families::all()) {
    for (const ModelType& type : family.types) {
      if (!may_wrap && !type.text_type.empty()) continue;
      if (name == type.name) return {type, family.describe};
      names.push_back(type.name);
    }
  }
  std::ranges::sort(names);
  const char* hint = name == "chatglm" ? "; for GLM-4, take its repository that ends in -hf" : "";
  name.refuse_value("only {} are supported{}", fmt::join(names, ", "), hint);
}

// transformers names a class by its family and its head, as in BertModel and BertForMaskedLM.
StoredHead read_architecture(const Field& file, const ModelType& outer, const ModelType& text) {
  const std::string_view usual = text.architecture;
  const std::string family(usual.substr(0, usual.rfind("For")));
  StoredHead head = StoredHead::kLanguageModel;
  for (const Json& name : file["architectures"].json()) {
    const auto is = [&](const std::string& other) {
      return name.is_string() && strcasecmp(name.get_ref<const std::string&>().c_str(), other.c_str()) == 0;
    };
    if (is(outer.architecture) || is(text.architecture) || is(family + "ForPreTraining")) continue;
    if (is(family + "Model")) {
      head = StoredHead::kNone;
    } else if (is(family + "ForSequenceClassification")) {
      head = StoredHead::kClassifier;
    } else {
      file["architectures"].refuse_value("only {}, {}Model and {}ForSequenceClassification are supported",
                                         outer.architecture, family, family);
    }
  }
  return head;
}

// The file itself, or the text_config in a wrapper's.
Field text_config_of(const Field& file, const ModelType& type) {
  if (type.text_type.empty()) return file;
  const Field text = file["text_config"];
  text.expect(text.json().is_object(), "the text model's config");
  return text.with_defaults({{"model_type", type.text_type}});
}

void refuse_other_arithmetic(const Field& file, const ModelSpec& model) {
  if (!model.encoder) file["is_causal"].refuse_unless(true, "only causal attention is supported");
  if (file["quantization"]) file["quantization"].refuse("is MLX's, which is not supported");
}

// transformers lets any config override its settings by layer.
void refuse_unread_layer_settings(const Field& file) {
  for (const auto& [key, value] : file.members()) {
    if (key == "per_layer_config" && !value.was_read() && !value.json().empty()) {
      value.refuse("is not supported for this model_type");
    }
  }
}

Field dtype_of(const Field& file) { return file[file["dtype"] ? "dtype" : "torch_dtype"]; }

ElementType read_declared_type(const Field& dtype) {
  for (const ElementType type : {ElementType::kBFloat16, ElementType::kFloat16}) {
    if (dtype == name_of(type)) return type;
  }
  dtype.refuse_unless("float32", "only float32, float16 and bfloat16 are supported");
  return ElementType::kFloat32;
}

// An id outside the vocabulary, such as -1 for "none", can never be sampled and is left out.
void add_eos_tokens(const Field& file, ModelSpec& model) {
  // The library iterates over a number as over a list of one, and over null as over an empty one.
  for (const Json& id : file["eos_token_id"].json()) {
    if (!id.is_number_integer()) file["eos_token_id"].refuse_value("must be a token id or a list of them");
    // The library would compare an id from 2^63 on as a negative one.
    if (std::cmp_less(id.get<std::uint64_t>(), model.vocab_size)) model.eos_tokens.push_back(id);
  }
}

// The family's default, which `file` has, counts only if neither file names any.
void read_eos_tokens(const ModelFiles& files, std::initializer_list<Field> written, const Field& file,
                     ModelSpec& model) {
  for (const Field& config : written) add_eos_tokens(config, model);
  add_eos_tokens(files.json_if_present("generation_config.json"), model);
  std::vector<Token>& tokens = model.eos_tokens;
  if (tokens.empty()) add_eos_tokens(file, model);
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
}

AttentionSpec read_heads(const Field& file, const std::filesystem::path& path, int hidden_size) {
  const int query_heads = file["num_attention_heads"].count(32, kMaxHeads);
  const int kv_heads = file["num_key_value_heads"].count(query_heads, kMaxHeads);
  if (query_heads % kv_heads != 0) {
    file["num_key_value_heads"].refuse_value("must divide num_attention_heads, {}", query_heads);
  }
  if (!file["head_dim"] && hidden_size % query_heads != 0) {
    file["num_attention_heads"].refuse_value("must divide hidden_size, {}", hidden_size);
  }
  const int head_dim = file["head_dim"].count(hidden_size / query_heads, kMaxWidth);
  if (head_dim % 2 != 0 || head_dim > kMaxHeadDim) {
    fail("{}: the head size is {}, but must be even and at most {}", path.string(), head_dim, kMaxHeadDim);
  }
  return {query_heads, kv_heads, head_dim};
}

// The fallbacks are those of transformers' LlamaConfig.
ModelSpec read_config(const ModelFiles& files, const Field& whole, Conversion conversion) {
  const ModelType outer = type_of(whole["model_type"], /*may_wrap=*/true).type;
  const Field text = text_config_of(whole, outer);
  const auto [type, describe] = type_of(text["model_type"], /*may_wrap=*/false);
  const StoredHead head = read_architecture(whole, outer, type);
  const Field wrapper = whole.with_defaults(Json::parse(outer.defaults));
  const Field file = text.with_defaults(Json::parse(type.defaults));

  // Not in braces: if one of these throws there, GCC 12 destroys the tensor names twice.
  ModelSpec model;
  model.vocab_size = file["vocab_size"].count(32000, kMaxVocabulary);
  model.hidden_size = file["hidden_size"].count(4096, kMaxWidth);
  model.norm_epsilon = file["rms_norm_eps"].positive(1e-6);
  model.tied_embeddings =
      wrapper["tie_word_embeddings"].value_or(false) || file["tie_word_embeddings"].value_or(false);
  model.max_positions = file["max_position_embeddings"].count(2048, kMaxPositions);
  model.declared_type = read_declared_type(dtype_of(dtype_of(file) ? file : wrapper));
  const LayerSpec layer{read_heads(file, files.path_of("config.json"), model.hidden_size),
                        {file["intermediate_size"].count(11008, kMaxWidth)}};
  model.layers.assign(file["num_hidden_layers"].count(32, kMaxLayers), layer);
  describe(file, model);
  refuse_other_arithmetic(wrapper, model);
  refuse_other_arithmetic(file, model);
  refuse_unread_layer_settings(file);
  if (model.activation != kGeGlu && !model.encoder) {
    file["hidden_act"].unless("swish").refuse_unless("silu", "only \"silu\" is supported");
  }
  read_eos_tokens(files, {whole, text}, file, model);
  if (const GgufFile* gguf = files.gguf()) {
    model.adapter_tensors = model.tensors;
    model.tensors = gguf_layout(model, gguf->metadata()["general.architecture"].as<std::string>());
  }
  read_pooler(files, whole, head, conversion, model);
  return model;
}

}  // namespace

ModelSpec read_model_spec(const std::filesystem::path& path, Conversion conversion,
                          const std::string& overrides) {
  const ModelFiles files(path);
  if (is_meta_folder(path)) {
    if (!overrides.empty()) fail("--hf-overrides changes a config.json, and {} has none", path.string());
    ModelSpec model = read_meta_config(path);
    read_pooler(files, files.json(kMetaConfig), StoredHead::kLanguageModel, conversion, model);
    return model;
  }
  return read_overridden_config(files, overrides,
                                [&](const Field& whole) { return read_config(files, whole, conversion); });
}

}  // namespace quire
