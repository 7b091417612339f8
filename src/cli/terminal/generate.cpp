#include <spdlog/spdlog.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "cli/commands.h"
#include "cli/terminal/answer.h"
#include "serving/request.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxPromptBytes = std::size_t{32} << 20;

// The same however an editor saved it, and without the line break that `echo` adds.
std::string read_standard_input() {
  const Descriptor input = Descriptor::duplicate(STDIN_FILENO, "standard input");
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (const ssize_t count = read(input.number(), piece.data(), piece.size())) {
    input.check(count > 0);
    if (text.append(piece.data(), count).size() > kMaxPromptBytes)
      fail("standard input is longer than the limit of {} MiB", kMaxPromptBytes >> 20);
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  text = replace_all(text, "\r\n", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string read_prompt(const Options& options) {
  std::string prompt = options.prompt.value_or("");
  if (!options.prompt && !isatty(STDIN_FILENO)) prompt = read_standard_input();
  if (prompt.empty()) fail("generate needs --prompt TEXT, or a text on standard input");
  require_utf8(prompt, "the prompt");
  return prompt;
}

}  // namespace

void generate(const Options& options) {
  const std::string prompt = read_prompt(options);
  const Json input =
      options.chat ? chat_input(options.system_prompt, Json::array({chat_message("user", prompt)}), options)
                   : prompt_input(prompt);
  const std::unique_ptr<ModelClient> model = open_model(options);
  std::optional<int> max_tokens = options.max_tokens;
  if (!max_tokens) {
    constexpr int kMost = serving::kPlainPromptMaxTokens;
    max_tokens = std::clamp(room_after(*model, input).value_or(kMost), 1, kMost);
  }
  const Answer answer = print_answer(*model, input, max_tokens, options);
  if (!answer.cut_by.empty() && answer.cut_by != "--max-tokens")
    spdlog::info("The answer was cut short by {}", answer.cut_by);
}

}  // namespace quire::cli
