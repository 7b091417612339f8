#include "model/pooler_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "model_files/sentence_modules.h"

namespace quire {
namespace {

using Mode = PoolerSpec::Mode;

// The last word of one of PyTorch's classes.
std::string torch_class(const Field& name) {
  const auto path = name.as<std::string>();
  return path.starts_with("torch.") ? path.substr(path.rfind('.') + 1) : "";
}

// Older files have a flag for each mode.
std::vector<std::string> pooling_modes(const Field& config) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kFlags{{
      {"pooling_mode_cls_token", "cls"},
      {"pooling_mode_max_tokens", "max"},
      {"pooling_mode_mean_tokens", "mean"},
      {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
      {"pooling_mode_weightedmean_tokens", "weightedmean"},
      {"pooling_mode_lasttoken", "lasttoken"},
  }};
  const Field named = config["pooling_mode"];
  if (named.json().is_string()) return {named.as<std::string>()};
  std::vector<std::string> modes;
  if (named) {
    for (const Field& mode : named.items(kFlags.size())) modes.push_back(mode.as<std::string>());
    return modes;
  }
  for (const auto& [flag, mode] : kFlags) {
    if (config[flag].value_or(false)) modes.emplace_back(mode);
  }
  return modes.empty() ? std::vector<std::string>{"mean"} : modes;
}

Mode read_pooling(const ModelFiles& files, const SentenceModule& module, const ModelSpec& model) {
  std::map<std::string, Mode> known{{"lasttoken", Mode::kLast}};
  if (model.encoder) known.insert({{"cls", Mode::kFirst}, {"max", Mode::kMax}, {"mean", Mode::kMean}});
  const std::vector<std::string> modes = pooling_modes(files.json(module.config()));
  if (modes.size() == 1 && known.contains(modes.front())) return known.at(modes.front());
  fail("{}: the pooling is {::.40?}, but {}", files.path_of(module.config()).string(), modes,
       model.encoder ? "must be one of cls, mean, max and lasttoken" : "a decoder's must be lasttoken");
}

Nonlinearity read_dense_activation(const Field& name) {
  const std::map<std::string, Nonlinearity> known{{"Identity", Nonlinearity::kNone},
                                                  {"GELU", Nonlinearity::kGelu},
                                                  {"ReLU", Nonlinearity::kRelu},
                                                  {"Tanh", Nonlinearity::kTanh}};
  if (!name) return Nonlinearity::kTanh;
  const auto found = known.find(torch_class(name));
  if (found == known.end()) name.refuse_value("only PyTorch's Identity, GELU, ReLU and Tanh are supported");
  return found->second;
}

std::vector<std::string> numbered_labels(int count) {
  std::vector<std::string> labels(count);
  for (int label = 0; label < count; ++label) labels[label] = fmt::format("LABEL_{}", label);
  return labels;
}

// One whose results are called scores ends a cross-encoder.
void add_dense(const ModelFiles& files, const SentenceModule& module, PoolerSpec& pooler) {
  const Field config = files.json(module.config());
  config["use_residual"].refuse_unless(false);
  config["module_input_name"].refuse_unless("sentence_embedding");
  pooler.dense.push_back({.folder = module.folder,
                          .module = "linear",
                          .outputs = config["out_features"].in_range(1, kMaxLabels),
                          .bias = config["bias"].value_or(true),
                          .nonlinearity = read_dense_activation(config["activation_function"])});
  const Field output = config["module_output_name"];
  output.unless("scores").refuse_unless("sentence_embedding");
  if (output == "scores") pooler.labels = numbered_labels(pooler.dense.back().outputs);
}

PoolerSpec ranker_by_answer() { return {.ranks_by_answer = true, .labels = {"yes"}}; }

PoolerSpec read_logit_score(const Field& config, const ModelSpec& model) {
  PoolerSpec pooler = ranker_by_answer();
  pooler.answers = {config["true_token_id"].in_range(0, model.vocab_size - 1)};
  if (const Field no = config["false_token_id"]) pooler.answers->no = no.in_range(0, model.vocab_size - 1);
  return pooler;
}

// Nothing if the chain has only the transformer.
std::optional<PoolerSpec> read_module_chain(const ModelFiles& files, const ModelSpec& model) {
  const std::vector<SentenceModule> modules = read_sentence_modules(files);
  if (modules.empty()) return std::nullopt;
  auto next = modules.begin();
  const auto take = [&](const char* kind) {
    return next != modules.end() && next->kind == kind ? &*next++ : nullptr;
  };
  std::optional<PoolerSpec> pooler;
  if (modules.front().folder.empty() && take("Transformer")) {
    if (const SentenceModule* pooling = take("Pooling")) {
      pooler = {.mode = read_pooling(files, *pooling, model)};
      while (const SentenceModule* dense = take("Dense")) add_dense(files, *dense, *pooler);
      pooler->activates = take("Normalize") != nullptr;
    } else if (const SentenceModule* score = model.encoder ? nullptr : take("LogitScore")) {
      pooler = read_logit_score(files.json(score->config()), model);
    }
  }
  if (next == modules.end()) return pooler;
  fail(
      "{}: its {:.40?} module is not supported there; only a Transformer in the model's own folder is, "
      "followed by Pooling, Dense and Normalize, or by LogitScore",
      files.path_of(kModulesFile).string(), next->kind);
}

std::vector<std::string> read_labels(const Field& config) {
  const Field names = config["id2label"];
  if (!names) return numbered_labels(config["num_labels"].count(2, kMaxLabels));
  const std::size_t count = names.members().size();
  if (count < 1 || count > kMaxLabels) names.refuse("must have from 1 to {} labels", kMaxLabels);
  std::vector<std::string> labels(count);
  for (std::size_t label = 0; label < count; ++label)
    labels[label] = names[std::to_string(label)].as<std::string>();
  return labels;
}

// The head of transformers' ...ForSequenceClassification.
PoolerSpec read_classifier(const Field& config, const ModelSpec& model) {
  PoolerSpec pooler{.labels = read_labels(config)};
  const int labels = static_cast<int>(pooler.labels.size());
  if (!model.encoder) {
    pooler.skipped_padding = config["pad_token_id"].optional<int>();
    pooler.dense = {{.module = "score", .outputs = labels, .bias = false}};
    return pooler;
  }
  const bool is_bert = config["model_type"] == "bert";
  pooler.mode = Mode::kFirst;
  pooler.dense = {{.module = is_bert ? "bert.pooler.dense" : "classifier.dense",
                   .outputs = model.hidden_size,
                   .nonlinearity = Nonlinearity::kTanh},
                  {.module = is_bert ? "classifier" : "classifier.out_proj", .outputs = labels}};
  return pooler;
}

// Each release of sentence-transformers has kept a cross-encoder's activation in another place.
void read_score_activation(const Field& settings, const Field& config, PoolerSpec& pooler) {
  const bool are_independent = pooler.labels.size() == 1 ||
                               config["problem_type"].optional<std::string>() == "multi_label_classification";
  pooler.activation = are_independent ? PoolerSpec::Activation::kSigmoid : PoolerSpec::Activation::kSoftmax;
  pooler.activates = true;
  for (const Field& name : {settings["activation_fn"], config["sentence_transformers"]["activation_fn"],
                            config["sbert_ce_default_activation_function"]}) {
    if (!name) continue;
    const std::string function = torch_class(name);
    if (function == "Identity") {
      pooler.activates = false;
    } else if (function == "Sigmoid") {
      pooler.activation = PoolerSpec::Activation::kSigmoid;
    } else {
      name.refuse_value("only PyTorch's Identity and Sigmoid are supported");
    }
    return;
  }
}

// The length that it was trained for, at which sentence-transformers cuts a text.
Field trained_length(const ModelFiles& files) {
  const Field config = read_transformer_config(files);
  const Field processing = config["processing_kwargs"];
  for (const Field& length : {processing["text"]["max_length"], processing["common"]["max_length"],
                              config["processor_kwargs"]["model_max_length"],
                              config["tokenizer_args"]["model_max_length"], config["max_seq_length"]}) {
    if (length) return length;
  }
  return files.json_if_present("tokenizer_config.json")["model_max_length"];
}

// sentence-transformers lays these over config.json.
void refuse_config_overrides(const ModelFiles& files) {
  const Field config = read_transformer_config(files);
  for (const char* key : {"config_args", "config_kwargs"}) {
    for (const auto& [name, value] : config[key].members()) {
      if (name != "trust_remote_code" && name != "use_cache")
        value.refuse("is not supported: move it into config.json");
    }
  }
}

void read_sure_length(const ModelFiles& files, ModelSpec& model) {
  const Field length = trained_length(files);
  const int positions = model.sure_positions.value_or(model.max_positions);
  if (!length || length.positive() >= static_cast<float>(positions)) return;
  model.sure_positions = length.in_range(1, positions);
  model.beyond_sure = fmt::format("The model was tuned for {} tokens; --max-model-len allows up to {}",
                                  *model.sure_positions, positions);
}

std::optional<PoolerSpec> choose_pooler(const ModelFiles& files, const Field& config, StoredHead head,
                                        Conversion conversion, const ModelSpec& model) {
  const bool is_language_model = head == StoredHead::kLanguageModel && !model.encoder;
  if (conversion == Conversion::kGenerate) {
    if (model.encoder) fail("--task is generate, but a {} model cannot generate text", model.name);
    return std::nullopt;
  }
  std::optional<PoolerSpec> stored = read_module_chain(files, model);
  if (!stored && head == StoredHead::kClassifier) stored = read_classifier(config, model);
  const Conversion own = stored && !stored->labels.empty() ? Conversion::kClassify : Conversion::kEmbed;
  if (stored && (conversion == Conversion::kAuto || conversion == own)) return stored;
  if (conversion == Conversion::kClassify) {
    if (is_language_model) return ranker_by_answer();
    fail("--task is classify, but {} has neither a classifier nor an LM head", files.path().string());
  }
  if (conversion == Conversion::kAuto && is_language_model) return std::nullopt;
  return PoolerSpec{.mode = model.encoder ? Mode::kMean : Mode::kLast};
}

}  // namespace

void read_pooler(const ModelFiles& files, const Field& config, StoredHead head, Conversion conversion,
                 ModelSpec& model) {
  model.pooler = choose_pooler(files, config, head, conversion, model);
  if (!model.pooler) return;
  // Many embedding models bring code that makes a decoder attend both ways, which no setting shows.
  if (const Field code = config["auto_map"]["AutoModel"]) {
    code.refuse_value("a model that pools with code of its own is not supported");
  }
  refuse_config_overrides(files);
  if (model.pooler->ranks_by_answer && (model.logit_cap > 0 || model.normalized_head)) {
    fail("a {} model cannot rank by its next token, as its logits are no plain products", model.name);
  }
  const Field settings = files.json_if_present(kSentenceConfigFile);
  if (!model.pooler->labels.empty()) {
    read_score_activation(settings, config, *model.pooler);
  } else if (const Field kept = settings["truncate_dim"]) {
    model.pooler->dimensions = kept.in_range(1, model.pooler->outputs(model.hidden_size));
  }
  read_sure_length(files, model);
  model.tensors.other_heads.insert({"lm_head", "score"});
}

}  // namespace quire
