#include "hub/hub.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/meta_layout.h"
#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/weight_files.h"
#include "hub/gguf_download.h"
#include "model_files/gguf_names.h"
#include "model_files/sentence_modules.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr std::array kConfigs{kConfig, kMetaConfig, kAdapterConfig};

struct SmallFile {
  std::string name;
  std::string unless;  // One beside which this one is never read.
};

// Of the named chat templates, only that for tools is ever used.
std::vector<SmallFile> usual_files() {
  return {
      {kConfig},
      {kAdapterConfig},
      {"generation_config.json"},
      {kQuantizationFiles[0]},
      {kQuantizationFiles[1]},
      {kQuantizationFiles[2]},
      {"tokenizer.json"},
      {"tokenizer.model", "tokenizer.json"},
      {"vocab.json", "tokenizer.json"},
      {"merges.txt", "tokenizer.json"},
      {"vocab.txt", "tokenizer.json"},
      {"tokenizer_config.json"},
      {"special_tokens_map.json"},
      {"added_tokens.json"},
      {"chat_template.jinja"},
      {"processor_config.json", "chat_template.jinja"},
      {"chat_template.json", "chat_template.jinja"},
      {"additional_chat_templates/tool_use.jinja"},
      {kModulesFile},
  };
}

// Those that an adapter's config or a modules.json calls for, if the folder has one.
std::vector<SmallFile> module_files(const fs::path& folder, bool with_weights) {
  if (fs::exists(folder / kAdapterConfig)) {
    return {{kAdapterFiles[0], kAdapterFiles[1]}, {kAdapterFiles[1], kAdapterFiles[0]}};
  }
  const std::vector<SentenceModule> modules = read_sentence_modules(ModelFiles(folder));
  if (modules.empty()) return {};
  std::vector<SmallFile> files = {{kSentenceConfigFile}, {kTransformerConfigFiles[0]}};
  for (const char* older : std::span(kTransformerConfigFiles).subspan(1)) {
    files.push_back({older, kTransformerConfigFiles[0]});
  }
  for (const SentenceModule& module : modules) {
    if (module.folder.empty() || module.kind == "Normalize") continue;
    files.push_back({module.config()});
    if (module.kind != "Dense" || !with_weights) continue;
    files.push_back({module.folder + "model.safetensors", module.folder + "pytorch_model.bin"});
    files.push_back({module.folder + "pytorch_model.bin", module.folder + "model.safetensors"});
  }
  return files;
}

// What a config.json says the model ends in.
enum class Head { kLanguageModel, kClassifier, kNone };

Head head_of(const fs::path& folder) {
  const Field config = ModelFiles(folder).json_if_present(kConfig);
  const Field architectures = config["architectures"].unless(Json::array());
  const std::string name = architectures.json().is_array() ? architectures.item(0).as<std::string>() : "";
  if (name.ends_with("ForSequenceClassification")) return Head::kClassifier;
  const bool is_encoder = config["model_type"].value_or<std::string>("").find("bert") != std::string::npos;
  return is_encoder || (name.ends_with("Model") && !name.ends_with("HeadModel")) ? Head::kNone
                                                                                 : Head::kLanguageModel;
}

const char* kind_of_path(const std::string& model) { return has_gguf_extension(model) ? "file" : "folder"; }

// From PLACE:TAG, or from vLLM's OWNER/MODEL/FILE.gguf. The tag is empty if there is none.
std::pair<std::string, std::string> place_and_tag(const std::string& model) {
  if (fs::exists(model)) return {model, {}};
  std::size_t end = model.rfind(':');
  if (end == std::string::npos && has_gguf_extension(model) && is_plain_path(model)) {
    end = model.find('/', model.find('/') + 1);
    if (fs::exists(fs::path(model).parent_path())) fail("{}: no such file", model);
  }
  if (end == std::string::npos) return {model, {}};
  return {model.substr(0, end), model.substr(end + 1)};
}

fs::path locate_in_folder(const fs::path& folder, const std::string& tag, const CheckpointSource& source) {
  const std::vector<std::string> files = files_in(folder);
  const auto models = gguf_models(files);
  // Of several models, none has a better claim to the tokenizer than the config has.
  const bool config_will_do =
      fs::exists(folder / kConfig) && (source.only_shape || (!source.with_weights && models.size() > 1));
  if (tag.empty() && (config_will_do || !calls_for_gguf(files, source.with_weights))) return folder;
  return folder / choose_gguf_model(models, tag, folder.string());
}

class HubModel {
 public:
  HubModel(const CheckpointSource& source, const std::string& name, std::string tag)
      : source_(source), tag_(std::move(tag)), repository_(name, source.revision) {}

  fs::path locate() {
    if (tag_.empty() && is_usable()) {
      if (!is_offline()) add_small_files();
      require_pooling_known();
      return snapshot();
    }
    if (const std::optional<fs::path> gguf = find_cached_gguf(repository_, tag_)) return confirmed(*gguf);
    if (is_offline()) {
      fail("{}: no such {}, and HF_HUB_OFFLINE is set while {} does not hold all of revision {}",
           source_.model, kind_of_path(source_.model), repository_.root().string(), source_.revision);
    }
    if (tag_.empty()) return download();
    const RemoteListing listing = ask_first([&] { return repository_.hub().list(source_.revision); });
    return download_gguf(repository_, listing, tag_, source_.check);
  }

 private:
  fs::path snapshot() const { return repository_.snapshot(); }
  bool has(const std::string& name) const { return repository_.has(name); }
  bool lacks(const SmallFile& file) const {
    return !repository_.is_settled(file.name) && (file.unless.empty() || !has(file.unless));
  }
  bool lacks_any(const std::vector<SmallFile>& files) const {
    return std::ranges::any_of(files, [&](const SmallFile& file) { return lacks(file); });
  }

  const char* cached_config() const {
    const auto* found = std::ranges::find_if(kConfigs, [&](const char* name) { return has(name); });
    return found == kConfigs.end() ? nullptr : *found;
  }

  bool is_usable() const { return cached_config() && !lacks_weights(); }

  // As in transformers, an adapter's base model comes from its own repository.
  bool lacks_weights() const {
    if (has(kAdapterConfig)) return lacks_any(module_files(snapshot(), source_.with_weights));
    return source_.with_weights && !find_complete_listing(snapshot());
  }

  // Another tool may have cached the model, and left out files that it did not need.
  void add_small_files() {
    if (!lacks_any(usual_files()) && !lacks_any(module_files(snapshot(), source_.with_weights))) return;
    try {
      repository_.hub().set_patient(vital_file_in_doubt().has_value());
      if (hub_has_commit()) {
        fetch_small_files();
      } else {
        download();
      }
    } catch (const std::runtime_error& error) {
      repository_.go_to_cached_commit();
      if (const std::optional<std::string> name = vital_file_in_doubt()) {
        fail("{}: the cache lacks its {}, and {}; HF_HUB_OFFLINE=1 runs it with the cached files alone",
             source_.model, *name, error.what());
      }
      spdlog::warn("Using the cached files of {} without checking for more: {}", source_.model, error.what());
    }
  }

  bool hub_has_commit() const {
    try {
      return repository_.hub().find(repository_.commit(), cached_config()).file.has_value();
    } catch (const RevisionNotFound&) {
      return false;
    }
  }

  // One that the cache lacks and the hub may have, and without which the model would give other results.
  std::optional<std::string> vital_file_in_doubt() const {
    if (is_meta_folder(snapshot())) return std::nullopt;
    // Nearly every model has these two, which hold its EOS tokens and its chat template.
    std::vector<SmallFile> vital = {{"tokenizer_config.json"}};
    if (source_.with_weights && !has(kModulesFile) && !has(kAdapterConfig) &&
        head_of(snapshot()) == Head::kLanguageModel) {
      vital.push_back({"generation_config.json"});
    }
    std::ranges::copy(module_files(snapshot(), source_.with_weights), std::back_inserter(vital));
    const auto file = std::ranges::find_if(vital, [&](const SmallFile& one) { return lacks(one); });
    return file == vital.end() ? std::nullopt : std::optional(file->name);
  }

  // transformers caches an encoder without the file that says how it pools, and a guess would give wrong
  // vectors.
  void require_pooling_known() const {
    if (repository_.is_settled(kModulesFile) || head_of(snapshot()) != Head::kNone) return;
    fail("{}: the cache lacks its {}, and the hub {}; if the model has none, name its folder instead: {}",
         source_.model, kModulesFile,
         is_offline() ? "is not asked while HF_HUB_OFFLINE is set" : "did not give it", snapshot().string());
  }

  // Only a tag that names a file in full is sure to mean the cached one. Else the hub may have a better
  // match.
  fs::path confirmed(const fs::path& gguf) {
    const std::string name = gguf.lexically_relative(snapshot());
    if (!models_named({name}, tag_).empty()) return gguf;
    std::optional<RemoteListing> listing;
    repository_.hub().set_patient(false);
    if (!is_offline()) listing = repository_.hub().try_to_list(repository_.commit());
    repository_.hub().set_patient(true);
    if (!listing) {
      spdlog::info("Using the cached {} of {}", name, repository_.name());
      return gguf;
    }
    if (tag_.empty() && !calls_for_gguf(listing->files, source_.with_weights)) return download();
    return download_gguf(repository_, *listing, tag_, source_.check);
  }

  // The name may have been meant as a path, so each way in which the first requests fail says so.
  template <typename Ask>
  std::invoke_result_t<Ask> ask_first(const Ask& ask) const {
    try {
      return ask();
    } catch (const std::runtime_error& error) {
      fail("{}: no such {}, and {}", source_.model, kind_of_path(source_.model), error.what());
    }
  }

  std::optional<RemoteFile> find_config() const {
    for (const char* name : kConfigs) {
      if (auto config = repository_.hub().find(source_.revision, name).file) return config;
    }
    return std::nullopt;
  }

  // Without a config, only the list can tell whether there is a model.
  RemoteListing list_for_gguf() const {
    try {
      return repository_.hub().list(source_.revision);
    } catch (const std::runtime_error& error) {
      fail("the hub has no such model with a {}, and gives no list of GGUF files: {}", kConfig, error.what());
    }
  }

  // A repository of GGUF files may have a config.json too.
  fs::path download() {
    repository_.hub().set_patient(true);
    const std::optional<RemoteFile> config = ask_first([&] { return find_config(); });
    const std::optional<RemoteListing> listing =
        config ? repository_.hub().try_to_list(source_.revision) : ask_first([&] { return list_for_gguf(); });
    if (listing && calls_for_gguf(listing->files, source_.with_weights)) {
      return download_gguf(repository_, *listing, {}, source_.check);
    }
    if (!config) {
      ask_first([&] {
        fail("the hub has no such model with a {} or GGUF files at revision {}", kConfig, source_.revision);
      });
    }
    repository_.go_to(config->commit);  // The other files come from it, even if the branch moves meanwhile.
    repository_.store({&*config, 1});
    fetch_small_files();
    if (lacks_weights()) {
      if (source_.check) source_.check(snapshot());
      fetch_weights();
    }
    repository_.remember_commit();
    return snapshot();
  }

  // Each that is needed is either fetched or marked as absent.
  void fetch_small_files() {
    const auto fetch = [&](const std::vector<SmallFile>& files) {
      for (const SmallFile& file : files) {
        if (lacks(file)) repository_.fetch(file.name);
      }
    };
    fetch(usual_files());
    fetch(module_files(snapshot(), source_.with_weights));
  }

  void fetch_weights() {
    const auto listings = weight_listings(snapshot());
    const auto listing =
        std::ranges::find_if(listings, [&](const char* name) { return repository_.fetch(name); });
    if (listing == listings.end()) {
      fail("{}: the hub has no {}, and other weight formats are not supported", source_.model,
           fmt::join(listings, " or "));
    }
    std::vector<std::string> shards;
    std::ranges::copy_if(listed_weight_files(snapshot() / *listing), std::back_inserter(shards),
                         [&](const std::string& name) { return !has(name); });
    repository_.store(repository_.find_all(shards));
  }

  CheckpointSource source_;
  std::string tag_;
  Repository repository_;
};

}  // namespace

fs::path locate_checkpoint(const CheckpointSource& source) {
  if (fs::is_regular_file(source.model)) return source.model;
  const auto [place, tag] = place_and_tag(source.model);
  if (fs::is_directory(place)) return locate_in_folder(place, tag, source);
  if (fs::exists(place) || !is_plain_path(place) || std::ranges::count(place, '/') > 1) {
    fail("{:?}: no such {}, and not a Hugging Face name such as OWNER/MODEL", source.model,
         kind_of_path(source.model));
  }
  if (!is_plain_path(source.revision)) fail("revision {:?} is not a branch, tag or commit", source.revision);
  return HubModel(source, place, tag).locate();
}

}  // namespace quire
