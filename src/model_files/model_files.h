// A model's small files, by the names that transformers gives them. The model is a folder that holds them, or
// a GGUF file, whose metadata stands for config.json, generation_config.json and tokenizer_config.json.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/field.h"

namespace quire {

class GgufFile;

// Any file may be one: Ollama's have no extension.
inline bool is_gguf(const std::filesystem::path& model) { return is_regular_file(model); }

class ModelFiles {
 public:
  explicit ModelFiles(std::filesystem::path model);

  const std::filesystem::path& path() const { return path_; }
  const GgufFile* gguf() const { return gguf_.get(); }  // Null for a folder.

  std::filesystem::path path_of(const std::string& name) const;  // For messages.

  bool has(const std::string& name) const;
  std::string text(const std::string& name) const;
  Field json(const std::string& name) const;
  Field json_if_present(const std::string& name) const;  // Or else an empty object.

 private:
  std::filesystem::path path_;
  std::shared_ptr<const GgufFile> gguf_;
};

}  // namespace quire
