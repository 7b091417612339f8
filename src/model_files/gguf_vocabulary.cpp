#include "model_files/gguf_vocabulary.h"

#include <algorithm>
#include <array>
#include <set>

namespace quire {
namespace {

// A file has room for three EOS ids and mostly gives one, so the others are known by name, as in llama.cpp.
constexpr auto kEndsOfTurns = std::to_array<std::string_view>({
    "<|end_of_text|>",
    "<|eom_id|>",
    "<|eot_id|>",  // Llama 3
    "<|endoftext|>",
    "<|im_end|>",
    "<|end|>",  // Qwen, Phi
    "<eos>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",  // Gemma
    "<|call|>",
    "<|return|>",             // gpt-oss
    "<｜end▁of▁sentence｜>",  // DeepSeek's distillations
});

// llama.cpp puts BOS before a chat too, so some files' templates have had theirs taken out.
Json template_with_bos(const Field& source, const GgufVocabulary& vocabulary) {
  auto text = source.as<std::string>();
  const std::optional<Token> bos = vocabulary.token_for("bos");
  const auto mentions = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  if (!bos || !vocabulary.adds_bos() || mentions("bos_token") || mentions(vocabulary.name(*bos))) return text;
  return "{{ bos_token }}" + text;
}

}  // namespace

GgufVocabulary::GgufVocabulary(const GgufFile& file)
    : metadata_(file.metadata()), names_(file.strings(kGgufTokens)), kinds_(names_.size(), kNormal) {
  constexpr const char* kKey = "tokenizer.ggml.token_type";
  const std::vector<double> kinds = file.numbers(kKey);
  const auto is_known = [](double kind) { return kind >= +kUndefined && kind <= +kByte; };
  if (!kinds.empty() && (kinds.size() != names_.size() || !std::ranges::all_of(kinds, is_known))) {
    fail("{}: {} must give a known type to each of the {} tokens", file.path().string(), kKey, names_.size());
  }
  std::ranges::transform(kinds, kinds_.begin(),
                         [](double kind) { return static_cast<Kind>(static_cast<int>(kind)); });
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const std::optional<Token> token = token_for(role)) eos_tokens_.push_back(*token);
  }
  find_ends_of_turns();
}

void GgufVocabulary::find_ends_of_turns() {
  std::set<std::string_view> ends(kEndsOfTurns.begin(), kEndsOfTurns.end());
  const Field architecture = metadata_["general.architecture"];
  if (architecture == "gpt-oss") ends.erase("<|end|>");  // There it only ends the reasoning.
  if (architecture == "chatglm") ends.insert({"<|user|>", "<|observation|>"});
  for (Token token = 0; token < size(); ++token) {
    if (!names_[token].starts_with('<') || !ends.contains(names_[token])) continue;
    kinds_[token] = kControl;
    eos_tokens_.push_back(token);
  }
}

// Files have -1 for "none", also as an unsigned number.
std::optional<Token> GgufVocabulary::token_for(std::string_view role) const {
  const Field id = metadata_[fmt::format("tokenizer.ggml.{}_token_id", role)];
  if (id) return id.as<std::uint64_t>() < names_.size() ? std::optional(id.as<int>()) : std::nullopt;
  if (metadata_["tokenizer.ggml.model"] != "llama") return std::nullopt;
  constexpr std::array<std::string_view, 3> kSentencePieceRoles{"unknown", "bos", "eos"};
  const auto token =
      static_cast<Token>(std::ranges::find(kSentencePieceRoles, role) - kSentencePieceRoles.begin());
  return token < std::min<int>(kSentencePieceRoles.size(), size()) ? std::optional(token) : std::nullopt;
}

// Early files of Gemma 4 deny it wrongly, and those of Llama 3 and Mistral do not say.
bool GgufVocabulary::adds_bos() const {
  const Field model = metadata_["tokenizer.ggml.model"];
  const Field pre = metadata_["tokenizer.ggml.pre"];
  const bool is_usual = model == "llama" || pre == "llama-bpe" || pre == "llama3" || pre == "llama-v3" ||
                        pre == "tekken" || pre == "pixtral";
  return metadata_["tokenizer.ggml.add_bos_token"].value_or(is_usual) || model == "gemma4";
}

Json gguf_tokenizer_config(const GgufFile& file) {
  const Field metadata = file.metadata();
  const GgufVocabulary vocabulary(file);
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                 {"add_bos_token", vocabulary.adds_bos()},
                 {"add_eos_token", metadata["tokenizer.ggml.add_eos_token"].value_or(false)}};
  constexpr std::array<std::pair<const char*, const char*>, 5> kRoles{{{"bos_token", "bos"},
                                                                       {"eos_token", "eos"},
                                                                       {"unk_token", "unknown"},
                                                                       {"pad_token", "padding"},
                                                                       {"mask_token", "mask"}}};
  for (const auto& [key, role] : kRoles) {
    config[key] = nullptr;
    const std::optional<Token> token = vocabulary.token_for(role);
    if (!token || vocabulary.kind(*token) == GgufVocabulary::kUnused) continue;
    // The converter copies a config's default ids, which may be those of ordinary text.
    const std::string_view name = vocabulary.name(*token);
    if (vocabulary.kind(*token) != GgufVocabulary::kNormal ||
        (name.starts_with('<') && name.ends_with('>'))) {
      config[key] = json_text(name);
    }
  }
  for (const auto& [name, key] : {std::pair("default", "tokenizer.chat_template"),
                                  std::pair("tool_use", "tokenizer.chat_template.tool_use")}) {
    if (!metadata[key].unless("")) continue;
    config["chat_template"].push_back(
        {{"name", name}, {"template", template_with_bos(metadata[key], vocabulary)}});
  }
  return config;
}

}  // namespace quire
