#include "engine/model_folders.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/weight_files.h"
#include "engine/memory_fit.h"
#include "engine/model_options.h"
#include "model/adapter.h"
#include "model/config.h"
#include "model_files/model_files.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

// Weights that are no larger than the model's, or null if there is no telling. A config may be silent or
// wrong about their type, so this takes the smallest. GGUF's header knows.
std::unique_ptr<Weights> weights_before_download(const std::filesystem::path& small_files) {
  if (is_gguf(small_files)) return open_weights(small_files);
  const std::optional<QuantizationConfig> quantization = read_quantization_config(small_files);
  const auto has = [&](const char* name) { return exists(small_files / name); };
  if (!quantization && std::ranges::any_of(kQuantizationFiles, has)) return nullptr;
  return dummy_weights(ElementType::kBFloat16, quantization);
}

std::unique_ptr<Weights> open_with_modules(const std::filesystem::path& model, const ModelSpec& spec) {
  std::unique_ptr<Weights> weights = open_weights(model);
  if (!spec.pooler) return weights;
  for (const DenseSpec& dense : spec.pooler->dense) {
    if (dense.folder.empty()) continue;
    weights = with_module(std::move(weights), dense.folder, open_weights(model / dense.folder));
  }
  return weights;
}

Conversion conversion_for(std::optional<Task> task) {
  if (!task) return Conversion::kAuto;
  if (task == Task::kGenerate) return Conversion::kGenerate;
  return task == Task::kEmbed ? Conversion::kEmbed : Conversion::kClassify;
}

Token answer_token(const Tokenizer& tokenizer, const ModelSpec& spec, const char* word) {
  const std::vector<Token> tokens = tokenizer.encode(word, /*add_special_tokens=*/false);
  if (tokens.size() == 1 && tokens[0] < spec.vocab_size) return tokens[0];
  fail("--task is classify, but {:?} is not one of the model's tokens", word);
}

std::filesystem::path locate(const EngineOptions& options, bool is_draft, const ModelCheck& check) {
  const auto check_with_fit = [&](const std::filesystem::path& small_files) {
    const ModelSpec spec = read_model_spec(options, small_files);
    if (!is_draft) check_ranks(options, spec);
    if (const auto weights = weights_before_download(small_files)) {
      EngineOptions settled = options;
      if (!is_draft) settled.quantization = quantization_to_apply(options, small_files, *weights);
      check_memory_fit(settled, std::array{ModelToFit{&spec, weights.get()}});
    }
    if (check) check(small_files);
  };
  const bool with_weights = options.load_format != LoadFormat::kDummy;
  std::filesystem::path folder = locate_checkpoint({.model = options.model,
                                                    .revision = options.revision,
                                                    .with_weights = with_weights,
                                                    .only_shape = !with_weights,
                                                    .check = check_with_fit});
  for (const char* name : kAdapterFiles) {
    if (is_adapter(folder) || !is_present(folder / name)) continue;
    fail("{} lacks its {}: add that, or move the adapter away", (folder / name).string(), kAdapterConfig);
  }
  return folder;
}

std::filesystem::path locate_adapter(const std::string& name, const std::string& place) {
  const auto refuse = [&](const std::filesystem::path&) {
    fail("--lora-modules {}: {} has no {}, and so is no PEFT adapter", name, place, kAdapterConfig);
  };
  std::filesystem::path folder = locate_checkpoint({.model = place, .check = refuse});
  if (!is_adapter(folder)) refuse(folder);
  return folder;
}

}  // namespace

std::filesystem::path locate_model(EngineOptions& options, const ModelCheck& check) {
  for (auto& [name, place] : options.lora_modules) place = locate_adapter(name, place);
  std::filesystem::path folder = locate(options, /*is_draft=*/false, check);
  if (!is_adapter(folder) || !options.lora_modules.try_emplace("", folder).second) return folder;
  // As in transformers, a local folder may hold the base model too.
  if (is_directory(std::filesystem::path(options.model)) && find_complete_listing(folder)) return folder;

  const AdapterConfig config = read_adapter_config(folder);
  if (config.base_model.empty())
    fail("{}: base_model_name_or_path is missing", (folder / kAdapterConfig).string());
  const std::string adapter = std::exchange(options.model, config.base_model);
  options.revision = config.base_revision.value_or(EngineOptions().revision);
  try {
    folder = locate(options, /*is_draft=*/false, check);
    if (is_adapter(folder)) fail("{} is an adapter too", options.model);
  } catch (const std::runtime_error& error) {
    fail("the base model of the adapter {}: {}", adapter, error.what());
  }
  return folder;
}

std::filesystem::path tokenizer_folder(const EngineOptions& options, const std::filesystem::path& model) {
  const auto adapter = options.lora_modules.find("");
  if (adapter == options.lora_modules.end() || !has_tokenizer(adapter->second)) return model;
  return adapter->second;
}

std::filesystem::path locate_draft_model(const EngineOptions& options) {
  EngineOptions draft = options;
  draft.model = options.draft_model;
  draft.revision = EngineOptions().revision;
  draft.task = Task::kGenerate;
  draft.hf_overrides.clear();
  std::filesystem::path folder = locate(draft, /*is_draft=*/true, {});
  if (is_adapter(folder))
    fail("--draft-model has an {}, but cannot be an adapter: merge it with merge_and_unload()",
         kAdapterConfig);
  return folder;
}

ModelSpec read_model_spec(const EngineOptions& options, const std::filesystem::path& model) {
  ModelSpec spec = read_model_spec(model, conversion_for(options.task), options.hf_overrides);
  if (ranks_in_chat(spec) && !spec.pooler->answers) {
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(model);
    spec.pooler->answers = {answer_token(*tokenizer, spec, "yes"), answer_token(*tokenizer, spec, "no")};
  }
  return spec;
}

Task task_of(const ModelSpec& spec) {
  if (!spec.pooler) return Task::kGenerate;
  return spec.pooler->labels.empty() ? Task::kEmbed : Task::kClassify;
}

bool ranks_in_chat(const ModelSpec& spec) { return spec.pooler && spec.pooler->ranks_by_answer; }

std::unique_ptr<Weights> open_model_weights(const EngineOptions& options, const std::filesystem::path& model,
                                            const ModelSpec& spec) {
  if (options.load_format != LoadFormat::kDummy) return open_with_modules(model, spec);
  if (is_gguf(model)) return dummy_weights_like(open_weights(model));
  return dummy_weights(spec.declared_type, read_quantization_config(model));
}

void adopt_tokenizer(const Tokenizer& tokenizer, EngineOptions& options) {
  if (!options.tokenizer_vocab_size) options.tokenizer_vocab_size = tokenizer.vocab_size();
  options.end_of_turn_tokens.emplace();
  if (const std::optional<Token> end = tokenizer.end_token()) options.end_of_turn_tokens->push_back(*end);
}

}  // namespace quire
