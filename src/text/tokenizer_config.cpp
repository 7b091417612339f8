#include "text/tokenizer_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "text/json_fields.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// AutoTokenizer goes by the class that the checkpoint names, but distrusts it for some model types.
TokenizerClass pick_class(const std::string& model_type, const std::optional<std::string>& named) {
  for (const char* generic : {"glm", "glm4", "ministral", "mistral", "mixtral", "phi3"}) {
    if (model_type == generic) return TokenizerClass::kGeneric;
  }
  const auto is = [&](const std::string& name, bool is_default) {
    return named ? named == name || named == name + "Fast" : is_default;
  };
  if (model_type == "qwen2" ||
      is("Qwen2Tokenizer", model_type.starts_with("qwen2") || model_type == "qwen3")) {
    return TokenizerClass::kQwen2;
  }
  if (is("GPT2Tokenizer", model_type == "gpt2")) return TokenizerClass::kGpt2;
  return is("LlamaTokenizer", false) ? TokenizerClass::kLlama : TokenizerClass::kGeneric;
}

std::map<std::string, AddedToken> default_named_tokens(TokenizerClass tokenizer_class) {
  const AddedToken end{"<|endoftext|>"};
  switch (tokenizer_class) {
    case TokenizerClass::kGpt2:
      return {{"unk_token", end}, {"bos_token", end}, {"eos_token", end}};
    case TokenizerClass::kLlama:
      return {{"unk_token", {"<unk>"}}, {"bos_token", {"<s>"}}, {"eos_token", {"</s>"}}};
    case TokenizerClass::kQwen2:
      return {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}};
    default:
      return {};
  }
}

void read_special_tokens(const json& object, TokenizerConfig& config) {
  for (const auto& [key, value] : object.items()) {
    if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      for (const auto& [name, token] : value.items()) {
        if (value.is_object()) {
          config.named_tokens[name] = parse_added_token(token);
        } else {
          config.extra_special_tokens.push_back(parse_added_token(token));
        }
      }
    } else if (key.ends_with("_token") && value.is_null()) {
      config.named_tokens.erase(key);
    } else if (key.ends_with("_token") && (value.is_string() || value.is_object())) {
      config.named_tokens[key] = parse_added_token(value);
    }
  }
}

std::map<std::string, std::string> parse_chat_templates(const json& value) {
  if (value.is_string()) return {{"default", value.get<std::string>()}};
  std::map<std::string, std::string> templates;
  for (const json& entry : value) {
    if (!entry.contains("name") || !entry.contains("template")) {
      fail(R"(chat_template must be a string, or a list of objects with "name" and "template")");
    }
    templates[text_at(entry, "name")] = text_at(entry, "template");
  }
  return templates;
}

// The two files that added_tokens_decoder has replaced.
void read_older_files(const fs::path& folder, TokenizerConfig& config) {
  const json special = read_if_present(folder / "special_tokens_map.json");
  blame_file(folder / "special_tokens_map.json", [&] { read_special_tokens(special, config); });
  if (is_present(folder / "tokenizer.json")) return;  // It lists the same added tokens, with their flags.

  const json added = read_if_present(folder / "added_tokens.json");
  blame_file(folder / "added_tokens.json", [&] {
    for (const auto& [content, id] : added.items()) {
      const bool is_special =
          std::ranges::count(config.extra_special_tokens, content, &AddedToken::content) > 0;
      config.added_tokens.push_back({.content = content, .id = parse_id(id), .special = is_special});
    }
  });
}

}  // namespace

json read_if_present(const fs::path& path) {
  return is_present(path) ? read_json_object(path) : json::object();
}

AddedToken parse_added_token(const json& token) {
  if (token.is_string()) return {token.get<std::string>()};
  const auto content = optional_field<std::string>(token, "content");
  if (!content) fail(R"(a token must be a string, or an object with "content")");
  const bool special = flag_at(token, "special", false);
  return {.content = *content,
          .id = token.contains("id") ? std::optional(parse_id(token["id"])) : std::nullopt,
          .special = special,
          .normalized = flag_at(token, "normalized", !special),
          .single_word = flag_at(token, "single_word", false),
          .lstrip = flag_at(token, "lstrip", false),
          .rstrip = flag_at(token, "rstrip", false)};
}

TokenizerConfig read_tokenizer_config(const fs::path& folder) {
  const json model = read_if_present(folder / "config.json");
  std::string model_type;
  std::optional<std::string> class_name;
  blame_file(folder / "config.json", [&] {
    model_type = optional_field<std::string>(model, "model_type").value_or("");
    class_name = optional_field<std::string>(model, "tokenizer_class");
  });

  const json file = read_if_present(folder / "tokenizer_config.json");
  TokenizerConfig config;
  blame_file(folder / "tokenizer_config.json", [&] {
    if (auto own = optional_field<std::string>(file, "tokenizer_class")) class_name = std::move(own);
    config.tokenizer_class = pick_class(model_type, class_name);
    config.names_llama_class = pick_class("", class_name) == TokenizerClass::kLlama;
    config.add_bos_token = optional_field<bool>(file, "add_bos_token");
    // Baichuan is trained without BOS, and not all of its configs say so.
    if (!config.add_bos_token && model_type == "baichuan") config.add_bos_token = false;
    config.add_eos_token = optional_field<bool>(file, "add_eos_token");
    config.add_prefix_space = optional_field<bool>(file, "add_prefix_space");
    config.legacy = flag_at(file, "legacy", false);
    config.chat_templates = parse_chat_templates(file.value("chat_template", json()));
    config.named_tokens = default_named_tokens(config.tokenizer_class);
    read_special_tokens(file, config);
    const json added = file.value("added_tokens_decoder", json());
    for (const auto& [id, token] : added.items()) {
      config.added_tokens.push_back(parse_added_token(token));
      config.added_tokens.back().id = parse_id(json::parse(id, nullptr, false));
    }
  });
  if (!file.contains("added_tokens_decoder")) read_older_files(folder, config);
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
