#include "text/tokenizer_config.h"

#include <algorithm>

#include "base/error.h"
#include "model_files/sentence_modules.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

// AutoTokenizer goes by the class that the checkpoint names, but distrusts it for some model types.
TokenizerClass pick_class(const std::string& model_type, const std::optional<std::string>& named) {
  for (const char* generic :
       {"glm", "glm4", "ministral", "ministral3", "mistral", "mistral3", "mixtral", "phi3"}) {
    if (model_type == generic) return TokenizerClass::kGeneric;
  }
  const auto is = [&](const std::string& name, bool is_default) {
    return named ? named == name || named == name + "Fast" : is_default;
  };
  if (model_type == "qwen2") return TokenizerClass::kQwen2;
  if (is("Qwen3_5Tokenizer", model_type.starts_with("qwen3_5"))) return TokenizerClass::kQwen35;
  if (is("Qwen2Tokenizer", model_type.starts_with("qwen2") || model_type.starts_with("qwen3"))) {
    return TokenizerClass::kQwen2;
  }
  if (is("GemmaTokenizer", model_type.starts_with("gemma3"))) return TokenizerClass::kGemma;
  if (is("GPT2Tokenizer", model_type == "gpt2")) return TokenizerClass::kGpt2;
  if (is("BertTokenizer", model_type == "bert")) return TokenizerClass::kBert;
  if (is("RobertaTokenizer", model_type == "roberta")) return TokenizerClass::kRoberta;
  if (is("XLMRobertaTokenizer", model_type == "xlm-roberta")) return TokenizerClass::kXlmRoberta;
  return is("LlamaTokenizer", false) ? TokenizerClass::kLlama : TokenizerClass::kGeneric;
}

std::map<std::string, AddedToken> default_named_tokens(TokenizerClass tokenizer_class) {
  const AddedToken end{"<|endoftext|>"};
  switch (tokenizer_class) {
    case TokenizerClass::kGpt2:
      return {{"unk_token", end}, {"bos_token", end}, {"eos_token", end}};
    case TokenizerClass::kLlama:
      return {{"unk_token", {"<unk>"}}, {"bos_token", {"<s>"}}, {"eos_token", {"</s>"}}};
    case TokenizerClass::kGemma:
      return {{"unk_token", {"<unk>"}},
              {"bos_token", {"<bos>"}},
              {"eos_token", {"<eos>"}},
              {"pad_token", {"<pad>"}},
              {"mask_token", {"<mask>"}}};
    case TokenizerClass::kQwen2:
    case TokenizerClass::kQwen35:
      return {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}};
    case TokenizerClass::kBert:
      return {{"unk_token", {"[UNK]"}},
              {"sep_token", {"[SEP]"}},
              {"pad_token", {"[PAD]"}},
              {"cls_token", {"[CLS]"}},
              {"mask_token", {"[MASK]"}}};
    case TokenizerClass::kRoberta:
    case TokenizerClass::kXlmRoberta:
      return {{"unk_token", {"<unk>"}},  {"bos_token", {"<s>"}}, {"eos_token", {"</s>"}},
              {"sep_token", {"</s>"}},   {"cls_token", {"<s>"}}, {"pad_token", {"<pad>"}},
              {"mask_token", {"<mask>"}}};
    default:
      return {};
  }
}

void read_special_tokens(const Field& file, TokenizerConfig& config) {
  for (const auto& [key, value] : file.members()) {
    const bool lists_tokens = key == "additional_special_tokens" || key == "extra_special_tokens";
    if (lists_tokens && value.json().is_object()) {
      for (const auto& [name, token] : value.members()) {
        config.named_tokens[std::string(name)] = parse_added_token(token);
      }
    } else if (lists_tokens && value) {
      for (const Field& token : value.json().is_array() ? value.items() : std::vector{value}) {
        config.extra_special_tokens.push_back(parse_added_token(token));
      }
    } else if (key.ends_with("_token") && !value) {
      config.named_tokens.erase(std::string(key));
    } else if (key.ends_with("_token") && (value.json().is_string() || value.json().is_object())) {
      config.named_tokens[std::string(key)] = parse_added_token(value);
    }
  }
}

// The two files that added_tokens_decoder has replaced.
void read_older_files(const ModelFiles& files, TokenizerConfig& config) {
  read_special_tokens(files.json_if_present("special_tokens_map.json"), config);
  if (files.has("tokenizer.json")) return;  // It lists the same added tokens, with their flags.

  for (const auto& [content, id] : files.json_if_present("added_tokens.json").members()) {
    AddedToken token{.content = std::string(content), .id = parse_id(id)};
    const auto is_this = [&](const AddedToken& other) { return other.content == token.content; };
    token.special =
        std::ranges::any_of(config.extra_special_tokens, is_this) ||
        std::ranges::any_of(config.named_tokens, [&](const auto& named) { return is_this(named.second); });
    token.normalized = !token.special;
    config.added_tokens.push_back(std::move(token));
  }
}

}  // namespace

Token parse_id(const Field& id) { return id.in_range(0, kMaxTokenizerIds - 1); }

AddedToken parse_added_token(const Field& token) {
  if (token.json().is_string()) return {token.as<std::string>()};
  token.expect(token.json().is_object(), R"(a string, or an object with "content")");
  const bool special = token["special"].value_or(false);
  return {.content = token["content"].as<std::string>(),
          .id = token["id"] ? std::optional(parse_id(token["id"])) : std::nullopt,
          .special = special,
          .normalized = token["normalized"].value_or(!special),
          .single_word = token["single_word"].value_or(false),
          .lstrip = token["lstrip"].value_or(false),
          .rstrip = token["rstrip"].value_or(false)};
}

TokenizerConfig read_tokenizer_config(const ModelFiles& files) {
  // A GGUF file leaves nothing to the model's type, so its tokenizer serves even if its model would not run.
  const Field model = files.gguf() ? Field(Json::object(), refuse_in_file(files.path()))
                                   : files.json_if_present("config.json");
  const auto model_type = model["model_type"].value_or<std::string>("");
  const Field sentence = read_transformer_config(files);
  Field file = files.json_if_present("tokenizer_config.json");
  for (const char* key : {"tokenizer_args", "processor_kwargs"}) {
    if (!sentence[key].members().empty())
      file = file.with_value(sentence[key].with_defaults(file.json()).json());
  }
  const auto class_name = (file["tokenizer_class"] ? file : model)["tokenizer_class"].optional<std::string>();

  TokenizerConfig config;
  config.tokenizer_class = pick_class(model_type, class_name);
  config.names_llama_class = pick_class("", class_name) == TokenizerClass::kLlama;
  config.add_bos_token = file["add_bos_token"].optional<bool>();
  // Baichuan is trained without BOS, and not all of its configs say so.
  if (!config.add_bos_token && model_type == "baichuan") config.add_bos_token = false;
  config.add_eos_token = file["add_eos_token"].optional<bool>();
  config.add_prefix_space = file["add_prefix_space"].optional<bool>();
  config.legacy = file["legacy"].value_or(false);
  config.pretokenize_regex = file["pretokenize_regex"].optional<std::string>();
  if (config.tokenizer_class == TokenizerClass::kBert) {
    file["do_lower_case"].read_into(config.do_lower_case);
    file["tokenize_chinese_chars"].read_into(config.tokenize_chinese_chars);
    config.strip_accents = file["strip_accents"].optional<bool>();
    config.gives_token_types = true;
  }
  if (const Json& inputs = file["model_input_names"].json(); inputs.is_array()) {
    config.gives_token_types =
        std::ranges::any_of(inputs, [](const Json& name) { return name == "token_type_ids"; });
  }
  config.truncates_left = file["truncation_side"] == "left";
  sentence["do_lower_case"].read_into(config.lowercases_first);
  config.named_tokens = default_named_tokens(config.tokenizer_class);
  read_special_tokens(file, config);
  for (const auto& [id, token] : file["added_tokens_decoder"].unless(Json::array()).members()) {
    const Json number = Json::parse(id, nullptr, /*allow_exceptions=*/false);
    config.added_tokens.push_back(parse_added_token(token));
    config.added_tokens.back().id = parse_id(token.with_value(number.is_number() ? number : Json(id)));
  }
  if (!file.json().contains("added_tokens_decoder")) read_older_files(files, config);
  return config;
}

std::vector<AddedToken> all_added_tokens(
    const std::vector<AddedToken>& own, const TokenizerConfig& config, int vocab_size,
    const std::function<std::optional<Token>(const std::string&)>& find) {
  std::map<std::string, AddedToken> by_content;
  Token next_id = vocab_size;
  const auto add = [&](AddedToken token) {
    if (token.content.empty()) return;
    if (const auto known = by_content.find(token.content); known != by_content.end()) {
      token.id = known->second.id;
    } else {
      token.id = find(token.content).value_or(token.id.value_or(next_id));
    }
    next_id = std::max(next_id, *token.id + 1);
    by_content[token.content] = token;
  };
  const auto add_special = [&](AddedToken token) {
    token.special = true;
    if (!by_content.contains(token.content)) add(token);
  };
  std::ranges::for_each(own, add);
  std::ranges::for_each(config.added_tokens, add);
  for (const auto& [name, token] : config.named_tokens) {
    add_special(token);
    if (!token.content.empty()) by_content[token.content].special = true;
  }
  std::ranges::for_each(config.extra_special_tokens, add_special);

  std::vector<AddedToken> tokens;
  tokens.reserve(by_content.size());
  for (auto& [content, token] : by_content) tokens.push_back(std::move(token));
  return tokens;
}

void blame_file(const fs::path& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace quire
