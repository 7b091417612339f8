#include "model_files/model_files.h"

#include "base/files.h"
#include "model_files/gguf_config.h"
#include "model_files/gguf_vocabulary.h"

namespace quire {
namespace {

using MakeJson = Json (*)(const GgufFile&);

MakeJson maker_of(const std::string& name) {
  if (name == "config.json") return gguf_config;
  if (name == "generation_config.json") return gguf_generation_config;
  return name == "tokenizer_config.json" ? gguf_tokenizer_config : nullptr;
}

}  // namespace

ModelFiles::ModelFiles(std::filesystem::path model) : path_(std::move(model)) {
  if (is_gguf(path_)) gguf_ = std::make_shared<const GgufFile>(GgufFile::open(path_));
}

std::filesystem::path ModelFiles::path_of(const std::string& name) const {
  return gguf_ ? path_ : path_ / name;
}

bool ModelFiles::has(const std::string& name) const {
  return gguf_ ? maker_of(name) != nullptr : is_present(path_ / name);
}

std::string ModelFiles::text(const std::string& name) const {
  return gguf_ ? json(name).json().dump() : read_file(path_ / name);
}

Field ModelFiles::json(const std::string& name) const {
  if (!gguf_) return read_json_file(path_ / name);
  if (!has(name)) fail("{}: a GGUF file has no {}", path_.string(), name);
  return {maker_of(name)(*gguf_), refuse_in_file(path_)};
}

Field ModelFiles::json_if_present(const std::string& name) const {
  return has(name) ? json(name) : Field(Json::object(), refuse_in_file(path_of(name)));
}

}  // namespace quire
