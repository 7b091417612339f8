#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "text/marked_text.h"
#include "text/tokenizer.h"

namespace quire {

struct ChatOptions {
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // End the text inside the last message, for the model to go on.
                                        // It excludes add_generation_prompt.
};

// For a string that a template is given: `text` as if the template had written it. The marks around it are no
// UTF-8, so no request can hold them.
std::string unquoted_text(std::string_view text);

// Takes those marks out again, and quotes all that is not between them. Fails unless the rest is UTF-8.
MarkedText read_marks(std::string_view text);

// A model's Jinja chat template, rendered as transformers does. Any number of threads may share one.
class ChatTemplate {
 public:
  // The template in `file` if given, else the checkpoint's own, else none. Fails on bad syntax.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model,
                                          const std::optional<std::filesystem::path>& file);

  static ChatTemplate from_source(std::string source);

  // `messages` is an array of objects whose "content" is a string or null. `variables` is an object of
  // further names for the template. Throws std::runtime_error with the message of a raise_exception.
  // The strings of both are quoted in the text, but for roles and unquoted_text(). The text is to be encoded
  // without added special tokens: the template writes its own.
  MarkedText render(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& variables,
                    ChatOptions options) const;

  // Whether `text` is in the source of the template for a chat without tools.
  bool mentions(std::string_view text) const;

  // The special tokens, and the tags that are not marked so: those between <| and |>, and those between angle
  // or square brackets that the template or `also` spells.
  ControlTokens control_tokens(const Tokenizer& tokenizer, std::string_view also = {}) const;

  // Templates with equal identities render alike.
  std::string identity() const;

 private:
  struct Parsed;

  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed);

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace quire
