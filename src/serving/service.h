// The models that a process serves. The server, batch jobs and the terminal commands all go through this.
#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "serving/served_model.h"

namespace quire::serving {

// What a request asks of a model. To rerank or score takes a classifier with one label, or else an embedding
// model, by cosine similarity.
enum class Need { kAny, kGenerate, kEmbed, kRerank, kScore, kClassify };

class Service {
 public:
  // Downloads the models if needed, and returns when all are ready. No weights are loaded until every other
  // file has been read.
  explicit Service(std::span<const ModelOptions> models);

  // The model of that name or with an adapter of that name, or without a name the first that is best at the
  // job. Throws a 404 if no model has the name, and a 400 that says which models can do the job if this one
  // cannot.
  ServedModel& model(std::optional<std::string_view> name = std::nullopt, Need need = Need::kAny);

  // No two models or adapters have the same name. A request that is open keeps the adapter that it has. One
  // thread at a time may load.
  void load_adapter(ServedModel& model, const std::string& name, const std::filesystem::path& folder,
                    bool replaces);
  void unload_adapter(const std::string& name);

  // In the order of their options.
  std::deque<ServedModel>& models() { return models_; }
  const std::deque<ServedModel>& models() const { return models_; }

  bool has_failed() const;  // Whether any engine has.

 private:
  std::deque<ServedModel> models_;  // They cannot move.
};

}  // namespace quire::serving
