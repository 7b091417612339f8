// The two commands that stream text to standard output.
#include <spdlog/spdlog.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <utility>

#include "base/descriptor.h"
#include "cli/commands.h"
#include "cli/prompt.h"

namespace quire::cli {
namespace {

using api::Json;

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

const char* limit_that_cut(const api::Service& service, const Json& body, int answer_tokens) {
  if (body.value("max_tokens", Json()) == kPlainPromptMaxTokens) return "the default of --max-tokens";
  if (!body.contains("max_tokens") && service.max_new_tokens() == answer_tokens) {
    return "the model's max_new_tokens, which --max-tokens overrides";
  }
  return "the end of the context";
}

std::string text_in(const Json& chunk, const char* path) {
  const Json text = chunk.value(Json::json_pointer(path), Json());
  return text.is_string() ? text.get<std::string>() : "";
}

// Prints the answer as it is made, after the thought that leads to it, and returns the answer alone.
std::string print_answer(api::Service& service, Json body, const Options& options) {
  fill_sampling(body, options);
  body["stream"] = true;
  body["stream_options"]["include_usage"] = true;
  const char* text_at = body.contains("messages") ? "/choices/0/delta/content" : "/choices/0/text";
  const Descriptor output = Descriptor::duplicate(STDOUT_FILENO, "standard output");

  std::string answer;
  bool thinking = false;
  bool cut = false;
  Json usage;
  const auto reply = service.post(path_for(body), body);
  while (!reply->done() && !interrupted) {
    std::string shown;
    for (const Json& chunk : reply->next(kInterruptLatency)) {
      const std::string thought = text_in(chunk, "/choices/0/delta/reasoning");
      const std::string text = text_in(chunk, text_at);
      if (!thought.empty()) shown += (std::exchange(thinking, true) ? "" : "<think>\n") + thought;
      if (!text.empty()) shown += (std::exchange(thinking, false) ? "\n</think>\n\n" : "") + text;
      answer += text;
      cut = cut || text_in(chunk, "/choices/0/finish_reason") == "length";
      usage = chunk.at("usage");
    }
    output.write_all(shown);
  }
  output.write_all("\n");
  if (cut && !options.max_tokens && reply->done()) {
    spdlog::info("The answer was cut short by {}",
                 limit_that_cut(service, body, usage.at("completion_tokens")));
  }
  return answer;
}

// Forgets the oldest exchanges, from message `first` on, until there is room for an answer.
void make_room(api::Service& service, Json& messages, std::size_t first, const Options& options) {
  const int context = service.engine().info().max_model_len;
  const int room = options.max_tokens.value_or(std::min(kPlainPromptMaxTokens, context / 4));
  while (messages.size() > first + 1 && count_tokens(service, {{"messages", messages}}) + room > context) {
    messages.erase(first);
    messages.erase(first);
  }
}

// The conversation changes only if the turn succeeds.
void take_turn(api::Service& service, Json& conversation, const std::string& line, const Options& options) {
  Json messages = conversation;
  messages.push_back(message("user", line));
  make_room(service, messages, options.system_prompt ? 1 : 0, options);
  const std::size_t forgotten = conversation.size() + 1 - messages.size();

  const InterruptGuard guard;
  messages.push_back(message("assistant", print_answer(service, {{"messages", messages}}, options)));
  conversation = std::move(messages);
  if (forgotten > 0) spdlog::info("The context is full: the oldest {} messages were forgotten", forgotten);
}

}  // namespace

void generate(const Options& options) {
  if (!options.prompt) fail("generate needs --prompt TEXT");
  api::Service service(options.service);
  print_answer(service, body_for_prompt(service, *options.prompt, options), options);
}

void chat(const Options& options) {
  Json conversation = Json::array();
  if (options.system_prompt) conversation.push_back(message("system", *options.system_prompt));
  api::Service service(options.service);
  // A model without a chat template is refused now, not after the first message has been typed.
  service.post("/tokenize", {{"messages", Json::array({message("user", "Hello")})}});

  const bool interactive = isatty(STDIN_FILENO);
  if (interactive) std::cerr << "Ctrl-C stops an answer, and Ctrl-D ends the chat.\n";
  for (std::string line;;) {
    if (interactive) std::cerr << "\n> ";
    if (!std::getline(std::cin, line)) break;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    try {
      take_turn(service, conversation, line, options);
    } catch (const InvalidRequest& error) {
      spdlog::error("That message was left out: {}", error.what());
    }
  }
  if (interactive) std::cerr << '\n';
}

}  // namespace quire::cli
