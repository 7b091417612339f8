// The two commands that stream text to standard output.
#include <spdlog/spdlog.h>

#include <array>
#include <atomic>
#include <csignal>
#include <iostream>
#include <utility>

#include "base/descriptor.h"
#include "cli/commands.h"
#include "serving/run.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

using chat::Message;
using chat::Role;
using serving::ServedModel;

constexpr std::chrono::milliseconds kInterruptLatency(50);

std::atomic<bool> interrupted = false;

// While one exists, Ctrl-C ends the answer instead of the program.
class InterruptGuard {
 public:
  InterruptGuard() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) {}
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard() {
    std::signal(SIGINT, previous_);
    interrupted = false;
  }

 private:
  void (*previous_)(int);
};

serving::Service load_language_model(serving::ModelOptions model) {
  model.runner = serving::Runner::kGenerate;
  return serving::Service(std::array{model});
}

serving::TextRequest request_for(serving::Input input, const ServedModel& model, const Options& options) {
  serving::TextRequest request{
      .input = std::move(input),
      .params = {.sampling = model.defaults.sampling, .max_tokens = options.max_tokens},
      .output = {.stream = true}};
  if (options.temperature) request.params.sampling.temperature = static_cast<float>(*options.temperature);
  if (options.seed && options.seed != -1) request.params.sampling.seed = *options.seed;
  return request;
}

const char* limit_that_cut(const ServedModel& model, std::optional<int> max_tokens,
                           std::int64_t output_tokens) {
  if (max_tokens == serving::kPlainPromptMaxTokens) return "the default of --max-tokens";
  if (!max_tokens && model.defaults.max_new_tokens == output_tokens) {
    return "the model's max_new_tokens, which --max-tokens overrides";
  }
  return "the end of the context";
}

// Prints the answer as it is made, after the reasoning that leads to it, and returns the answer alone.
std::string print_answer(ServedModel& model, serving::TextRequest request, const Options& options) {
  const std::optional<int> max_tokens = request.params.max_tokens;
  const Descriptor output = Descriptor::duplicate(STDOUT_FILENO, "standard output");

  std::string answer;
  bool in_reasoning = false;
  bool cut = false;
  serving::Run run(model, std::move(request));
  while (!run.done() && !interrupted) {
    std::string shown;
    for (serving::Delta& delta : run.next(kInterruptLatency)) {
      append(delta.parts, {.text = delta.text});
      for (const chat::Part& part : delta.parts) {
        const bool is_reasoning = part.kind == chat::Part::Kind::kReasoning;
        if (std::exchange(in_reasoning, is_reasoning) != is_reasoning) {
          shown += is_reasoning ? "<think>\n" : "\n</think>\n\n";
        }
        shown += part.text;
        if (!is_reasoning) answer += part.text;
      }
      cut = delta.finish == FinishReason::kLength;
    }
    output.write_all(shown);
  }
  output.write_all("\n");
  if (cut && !options.max_tokens) {
    spdlog::info("The answer was cut short by {}",
                 limit_that_cut(model, max_tokens, run.usage().completion_tokens));
  }
  return answer;
}

std::int64_t count_tokens(const ServedModel& model, const std::vector<Message>& messages) {
  return std::ssize(serving::tokenize(chat::Conversation{.messages = messages}, model.prompter));
}

// Forgets the oldest exchanges, from message `first` on, until there is room for an answer.
void make_room(const ServedModel& model, std::vector<Message>& messages, int first, const Options& options) {
  const int context = model.engine.info().max_model_len;
  const int room = options.max_tokens.value_or(std::min(serving::kPlainPromptMaxTokens, context / 4));
  while (std::ssize(messages) > first + 1 && count_tokens(model, messages) + room > context) {
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
}

// The history changes only if the turn succeeds.
void take_turn(ServedModel& model, std::vector<Message>& history, const std::string& line,
               const Options& options) {
  std::vector<Message> messages = history;
  messages.push_back({Role::kUser, line});
  make_room(model, messages, options.system_prompt ? 1 : 0, options);
  const std::size_t forgotten = history.size() + 1 - messages.size();

  const InterruptGuard guard;
  serving::TextRequest request = request_for(chat::Conversation{.messages = messages}, model, options);
  messages.push_back({Role::kAssistant, print_answer(model, std::move(request), options)});
  history = std::move(messages);
  if (forgotten > 0) spdlog::info("The context is full: the oldest {} messages were forgotten", forgotten);
}

}  // namespace

void generate(const Options& options) {
  if (!options.prompt) fail("generate needs --prompt TEXT");
  serving::Service service = load_language_model(options.model);
  ServedModel& model = service.model();
  serving::TextRequest request =
      request_for(serving::plain_input(*options.prompt, options.chat), model, options);
  if (!options.max_tokens) {
    request.params.max_tokens =
        serving::plain_max_tokens(request.input, model.prompter, model.engine.info().max_model_len);
  }
  print_answer(model, std::move(request), options);
}

void chat(const Options& options) {
  std::vector<Message> history;
  if (options.system_prompt) {
    require_utf8(*options.system_prompt, "--system-prompt");
    history.push_back({Role::kSystem, *options.system_prompt});
  }
  serving::Service service = load_language_model(options.model);
  ServedModel& model = service.model();
  // A model without a chat template is refused now, not after the first message has been typed.
  count_tokens(model, {{Role::kUser, "Hello"}});

  const bool interactive = isatty(STDIN_FILENO);
  if (interactive) std::cerr << "Ctrl-C stops an answer, and Ctrl-D ends the chat.\n";
  for (std::string line;;) {
    if (interactive) std::cerr << "\n> ";
    if (!std::getline(std::cin, line)) break;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    try {
      take_turn(model, history, line, options);
    } catch (const InvalidRequest& error) {
      spdlog::error("That message was left out: {}", error.what());
    }
  }
  if (interactive) std::cerr << '\n';
}

}  // namespace quire::cli
