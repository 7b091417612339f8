#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe.h"

namespace quire {

// The bulk of a tokenizer.json.
struct ModelTables {
  std::vector<std::string> names;  // By id.
  std::vector<MergeRule> merges;   // BPE's.
  std::vector<double> scores;      // Unigram's, by id.
};

// Parses a tokenizer.json into `settings`, all but the model's vocabulary and merges. Those are returned
// without ever becoming JSON values, which would take most of the time that loading needs.
ModelTables parse_tokenizer_file(std::string_view text, nlohmann::json& settings);

// Parses a vocab.json, which is a model's vocabulary alone, into the names by id.
std::vector<std::string> parse_vocabulary(std::string_view text);

}  // namespace quire
