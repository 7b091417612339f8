// Which prompt goes before a text.
#pragma once

#include <optional>
#include <string>

#include "base/field.h"
#include "text/input_encoder.h"

namespace quire::api::pooling {

// The model's prompts for retrieval, as sentence-transformers' encode_query and encode_document choose them.
std::string query_prompt(const InputEncoder& encoder);
std::string document_prompt(const InputEncoder& encoder);

// What a request chooses by prompt, prompt_name, input_type or instruction. Nothing for the model's default.
std::optional<std::string> read_prompt_choice(const Field& body, const InputEncoder& encoder);

}  // namespace quire::api::pooling
