#include "cli/help.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <sstream>

namespace quire::cli {
namespace {

constexpr std::size_t kHelpColumn = 32;

// In the order of Topic.
constexpr std::array kTopicTitles = {"Input and output",
                                     "Measurement",
                                     "Server",
                                     "Model",
                                     "Sampling",
                                     "Embeddings and scores",
                                     "Access",
                                     "Requests",
                                     "Hardware",
                                     "Context, batching and the KV cache",
                                     "Tokenizer and chat template",
                                     "Speculative decoding",
                                     "LoRA adapters",
                                     "CUDA kernels"};

// In the order of Command.
constexpr std::array kExamples = {
    R"(  quire serve                                  # a small model, at http://127.0.0.1:8000
  quire serve Qwen/Qwen3-8B --port 9000 --max-model-len 32K
  quire serve unsloth/Qwen3-4B-GGUF:Q4_K_M
  quire serve --config quire.json
)",
    R"(  quire generate --prompt "Once upon a time" --max-tokens 50
  quire generate Qwen/Qwen3-8B --system-prompt "Summarize this." < report.txt
  echo "Why is the sky blue?" | quire generate --chat --url localhost:8000
)",
    R"(  quire chat Qwen/Qwen3-8B
  quire chat ./model.gguf --system-prompt "Answer in French." --temperature 0.6
  quire chat --url localhost:8000              # talks to a running server
)",
    R"(  quire batch -i requests.jsonl -o answers.jsonl --resume
  quire batch Qwen/Qwen3-8B -i reviews.csv --prompt-column text -o labels.jsonl \
    --system-prompt "Is this review positive? Say yes or no." --temperature 0
)",
    R"(  quire bench Qwen/Qwen3-8B --concurrency 16
  quire bench Qwen/Qwen3-8B --load-format dummy --input-len 2048 --profile
)"};

std::size_t help_width() {
  winsize size{};
  const bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? std::clamp<std::size_t>(size.ws_col - 1, 60, 110) : 100;
}

// Two columns. A long usage has a line to itself.
std::string help_entry(const std::string& usage, const std::string& description) {
  const std::size_t width = help_width();
  std::string text;
  std::string line = "  " + usage;
  bool is_full = line.size() + 2 > kHelpColumn;
  std::istringstream stream(description);
  for (std::string word; stream >> word; is_full = false) {
    if (is_full || line.size() + 1 + word.size() > width) text += std::exchange(line, "") + '\n';
    line.resize(std::max(line.size() + 1, kHelpColumn), ' ');
    line += word;
  }
  return text + line + '\n';
}

std::string usage_of(const Option& option) {
  std::string usage = option.letter ? fmt::format("-{}, {}", option.letter, option.flag()) : option.flag();
  if (option.is_on_by_default()) return usage + ", " + option.opposite_flag();
  return option.is_switch() ? usage : usage + ' ' + option.binding.value_name;
}

}  // namespace

std::string program_help() {
  std::string text = "Quire, an LLM serving engine.\n\nUsage: quire COMMAND [MODEL] [OPTIONS]\n\nCommands:\n";
  for (const CommandInfo& info : kCommands) text += fmt::format("  {:10}{}\n", info.name, info.help);
  return text + R"(
Examples:
  quire chat                    # downloads a small model and talks to it
  quire serve Qwen/Qwen3-8B     # serves it at http://127.0.0.1:8000
  quire batch --chat -i questions.csv -o answers.jsonl

MODEL is a Hugging Face name, a checkpoint folder or a GGUF file.
quire COMMAND --help lists a command's options, and quire --version prints the version.
)";
}

std::string command_help(const CommandInfo& command, const std::vector<Option>& options) {
  std::string text = fmt::format("{}.\n\nUsage: quire {} [MODEL] [OPTIONS]\n\nExamples:\n{}", command.help,
                                 command.name, kExamples[static_cast<int>(command.command)]);
  for (std::size_t topic = 0; topic < kTopicTitles.size(); ++topic) {
    std::string entries;
    for (const Option& option : options) {
      if (option.help.empty() || !option.belongs_to(command.command)) continue;
      if (option.topic == static_cast<Topic>(topic))
        entries += help_entry(usage_of(option), option.description());
    }
    if (!entries.empty()) text += fmt::format("\n{}:\n{}", kTopicTitles[topic], entries);
  }
  return text + "\nGeneral:\n" +
         help_entry("--config FILE", "A JSON or YAML file of options, with keys such as max_model_len.") +
         help_entry("-h, --help", "Print this.") +
         "\nThe usual flags of vLLM and llama.cpp, such as -tp, -hf and -c, work too.\n";
}

}  // namespace quire::cli
