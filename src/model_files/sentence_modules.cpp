#include "model_files/sentence_modules.h"

#include "base/files.h"

namespace quire {

std::vector<SentenceModule> read_sentence_modules(const ModelFiles& files) {
  constexpr int kMaxModules = 16;
  if (!files.has(kModulesFile)) return {};
  const std::filesystem::path path = files.path_of(kModulesFile);
  const Field file(Json{{"modules", Json(read_json(path))}}, refuse_in_file(path));
  std::vector<SentenceModule> modules;
  for (const Field& entry : file["modules"].items(kMaxModules)) {
    const auto type = entry["type"].as<std::string>();
    const auto folder = entry["path"].as<std::string>();
    if (!type.starts_with("sentence_transformers.")) {
      entry["type"].refuse_value("only sentence-transformers' own modules are supported");
    }
    if (!folder.empty() && !is_plain_path(folder)) {
      entry["path"].refuse_value("must name a folder inside the model's");
    }
    modules.push_back({type.substr(type.rfind('.') + 1), folder.empty() ? "" : folder + '/'});
  }
  return modules;
}

Field read_transformer_config(const ModelFiles& files) {
  for (const char* name : kTransformerConfigFiles) {
    if (files.has(name)) return files.json(name);
  }
  return {Json::object(), refuse_in_file(files.path())};
}

}  // namespace quire
