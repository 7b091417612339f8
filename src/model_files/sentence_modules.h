// sentence-transformers' modules.json: the chain that makes an embedding or a score of a transformer's
// states.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "model_files/model_files.h"

namespace quire {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kSentenceConfigFile = "config_sentence_transformers.json";
// The first that exists counts. The later ones are from before 2021.
inline constexpr std::array kTransformerConfigFiles = {
    "sentence_bert_config.json", "sentence_roberta_config.json", "sentence_xlm-roberta_config.json"};

struct SentenceModule {
  std::string kind;    // The last word of its class, such as "Pooling", since the packages have moved.
  std::string folder;  // Below the model's. Empty, or it ends with a slash.

  std::string config() const { return folder + "config.json"; }
};

// Empty if the model has no such file.
std::vector<SentenceModule> read_sentence_modules(const ModelFiles& files);

// The settings of the chain's Transformer, or an empty object.
Field read_transformer_config(const ModelFiles& files);

}  // namespace quire
