#pragma once

#include <string_view>

#include "serving/errors.h"
#include "serving/request.h"
#include "tests/support/temp_folder.h"

namespace quire {

inline constexpr int kByteVocabulary = 300;

// For a model whose tokens are bytes, with this chat template, or with none if it is empty.
inline chat::Prompter byte_prompter(std::string_view chat_template, chat::PrompterOptions options = {}) {
  const TempFolder folder;
  if (!chat_template.empty()) folder.write("chat_template.jinja", chat_template);
  return {PromptEncoder({.model_folder = folder.path(), .byte_vocab_size = kByteVocabulary}),
          std::move(options), serving::refuse_request};
}

// What a wire format's reader and serving::prepare() make of a body.
template <auto read>
serving::PreparedRequest prepared_by(const Json& body, const chat::Prompter& prompter) {
  return serving::prepare(read(Field(body, serving::refuse_request), {}).request, prompter, {},
                          {.vocab_size = kByteVocabulary, .max_model_len = 1 << 16});
}

}  // namespace quire
