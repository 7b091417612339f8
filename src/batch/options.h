#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"

namespace quire::batch {

enum class InputFormat { kAuto, kJsonl, kText, kTable };

// As in --input-format.
inline const char* name_of(InputFormat format) {
  if (format == InputFormat::kTable) return "csv";
  return format == InputFormat::kText ? "text" : "jsonl";
}

// One of `count` parts of a batch job. Rows are dealt out in turn, which needs no total and so suits a pipe.
struct Shard {
  int index = 0;
  int count = 1;

  bool holds(std::int64_t row_number) const { return (row_number - 1) % count == index; }
  std::int64_t share_of(std::int64_t rows) const { return (rows + count - 1 - index) / count; }

  // Counts its own rows from 0.
  std::int64_t place_of(std::int64_t row_number) const { return (row_number - 1) / count; }
};

// For what a row does not say itself.
struct RowDefaults {
  std::optional<int> max_tokens;
  Json sampling = Json::object();  // Fields of a request, such as "temperature".
  std::int64_t seed = 0;           // Each row's is made from it. -1 leaves them random.
  bool chat = false;               // A prompt is a user's message.
  std::optional<std::string> system_prompt;

  // For rows that embed, classify, score or rerank.
  bool truncate = false;
  std::optional<int> dimensions;
  std::optional<std::string> prompt_name;
  std::optional<std::string> prompt_text;
};

struct BatchOptions {
  std::optional<std::filesystem::path> input;
  std::optional<std::filesystem::path> output;
  InputFormat input_format = InputFormat::kAuto;
  std::optional<std::string> prompt_column;
  bool overwrite = false;
  bool resume = false;
  bool force_resume = false;
  Shard shard;
  RowDefaults rows;
};

}  // namespace quire::batch
