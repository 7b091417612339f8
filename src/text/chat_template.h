#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

struct ChatOptions {
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // End the text inside the last message, for the model to go on.
                                        // It excludes add_generation_prompt.
};

// A model's Jinja chat template, rendered as transformers does. Any number of threads may share one.
class ChatTemplate {
 public:
  // The template in `file` if given, else the checkpoint's own, else none. Fails on bad syntax.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::filesystem::path>& file);

  // `messages` is an array of objects whose "content" is a string or null. `variables` is an object of
  // further names for the template. Throws std::runtime_error with the message of a raise_exception.
  // The text is to be encoded without added special tokens: the template writes its own.
  std::string render(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& variables,
                     ChatOptions options) const;

  // Whether `text` is in the source of the template for a chat without tools.
  bool mentions(std::string_view text) const;

  // Templates with equal identities render alike.
  std::string identity() const;

 private:
  struct Parsed;

  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed);

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace quire
