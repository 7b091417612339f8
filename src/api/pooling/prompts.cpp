#include "api/pooling/prompts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "api/common_fields.h"

namespace quire::api::pooling {
namespace {

// As sentence-transformers, Cohere, Jina, Voyage and NVIDIA name the two sides of retrieval.
constexpr auto kQueryNames = std::to_array<std::string_view>({"query", "search_query", "retrieval.query"});
constexpr auto kDocumentNames = std::to_array<std::string_view>(
    {"document", "passage", "corpus", "search_document", "retrieval.passage"});

const InputEncoder::NamedPrompt* find_prompt(const InputEncoder& encoder, std::string_view name) {
  const auto found = std::ranges::find(encoder.prompts(), name, &InputEncoder::NamedPrompt::name);
  return found == encoder.prompts().end() ? nullptr : &*found;
}

// sentence-transformers saves an empty "query" and "document" with every model, which must not hide another.
std::string prompt_among(const InputEncoder& encoder, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto* prompt = find_prompt(encoder, name); prompt && !prompt->text.empty()) return prompt->text;
  }
  return "";
}

std::string read_named_prompt(const Field& field, const InputEncoder& encoder) {
  const auto name = field.as<std::string>();
  const auto* own = find_prompt(encoder, name);
  if (own && !own->text.empty()) return own->text;
  if (std::ranges::count(kQueryNames, name) != 0) return query_prompt(encoder);
  if (std::ranges::count(kDocumentNames, name) != 0) return document_prompt(encoder);
  if (own) return "";
  std::set<std::string_view> names = {"query", "document"};
  for (const InputEncoder::NamedPrompt& prompt : encoder.prompts()) names.insert(prompt.name);
  field.refuse_value("must be one of {:?}", fmt::join(names, ", "));
}

// vLLM hands it to a template, among whose variables it may also come.
Field instruction_of(const Field& body) {
  const Field variables = body["chat_template_kwargs"];
  for (const auto& [name, variable] : variables.members()) {
    if (variable && name != "instruction") variable.refuse("is not supported here");
  }
  return one_spelling({body["instruction"], variables["instruction"]});
}

}  // namespace

std::string query_prompt(const InputEncoder& encoder) { return prompt_among(encoder, kQueryNames); }

std::string document_prompt(const InputEncoder& encoder) { return prompt_among(encoder, kDocumentNames); }

std::optional<std::string> read_prompt_choice(const Field& body, const InputEncoder& encoder) {
  const Field instruction = instruction_of(body).unless("");
  const Field text = one_spelling({body["prompt"], instruction});
  const Field name = one_spelling({body["prompt_name"], body["input_type"], body["task"]});
  if (text && name) name.refuse("cannot be combined with '{}'", text.path());
  if (name) return read_named_prompt(name, encoder);
  std::optional<std::string> prompt = text.optional<std::string>();
  if (instruction && !encoder.ranks_in_chat()) {
    instruction.refuse(
        "is for a reranker that is a language model. For this model, give the exact text that goes before "
        "the input as 'prompt'");
  }
  return prompt;
}

}  // namespace quire::api::pooling
