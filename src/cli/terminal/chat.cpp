#include <spdlog/spdlog.h>
#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/suggestions.h"
#include "cli/terminal/answer.h"
#include "cli/terminal/interrupt.h"
#include "cli/terminal/line_editor.h"
#include "serving/request.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr const char* kChatHelp = R"(/clear        Forget the conversation, but not the system message
/system TEXT  Set the system message; /system shows it, and /system off removes it
/bye          Quit, as Ctrl-D does
/help         Show this

Enter sends, and Alt-Enter starts a new line. A pasted block is one message.
Up and Down recall earlier messages, and Ctrl-R searches them.
Ctrl-C stops an answer or clears the line.)";

class ChatSession {
 public:
  // `editor` is null if the messages come from a file or a pipe.
  ChatSession(const Options& options, const LineEditor* editor)
      : options_(options), editor_(editor), model_(open_model(options)) {
    // A model without a chat template is refused now, not after the first message has been typed.
    room_after(*model_, chat_input({}, Json::array({chat_message("user", "Hello")}), options_));
    if (editor_) note(fmt::format("Chatting with {}. /help lists the commands.", model_->card().name));
  }

  // The history changes only if the turn succeeds.
  void send(const std::string& text) {
    const InterruptGuard guard;
    try {
      take_turn(text);
    } catch (const Interrupted&) {
      note("That message was left out");
    } catch (const InvalidRequest& error) {
      note(fmt::format("That message was left out: {}", error.what()));
    } catch (const ServerError& error) {
      if (!editor_) throw;
      note(fmt::format("That message was left out: {}", error.what()));
    }
  }

  // Returns whether the chat goes on. A path, or a model's own switch such as /no_think, is no command.
  bool send_or_obey(const std::string& line) {
    const std::string word = line.substr(0, line.find_first_of(" \t\n"));
    const std::string rest(trim_start(std::string_view(line).substr(word.size()), is_white_space));
    const bool is_lone_command =
        rest.empty() && word.starts_with('/') &&
        word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
    if (word == "/system") {
      set_system_prompt(rest);
    } else if (!is_lone_command) {
      send(line);
    } else if (word == "/bye" || word == "/exit" || word == "/quit") {
      return false;
    } else if (word == "/clear") {
      history_.clear();
      note("The conversation is forgotten.");
    } else if (word == "/help" || word == "/?") {
      note(kChatHelp);
    } else {
      note(fmt::format("There is no {}; the nearest is {}. To send it as a message, put a space before it.",
                       word, nearest(word, {"/help", "/clear", "/system", "/bye"})));
    }
    return true;
  }

 private:
  void note(const std::string& text) const {
    if (editor_) {
      editor_->show(without_controls(text));
    } else {
      spdlog::info("{}", without_controls(text));
    }
  }

  void set_system_prompt(const std::string& text) {
    if (!text.empty()) system_prompt_ = text == "off" ? std::nullopt : std::optional(text);
    note(system_prompt_ ? "The system message is: " + *system_prompt_ : "There is no system message.");
  }

  void take_turn(const std::string& text) {
    try {
      require_utf8(text, "the text");
    } catch (const std::runtime_error& error) {
      throw InvalidRequest("", error.what());
    }
    Json messages = history_;
    messages.push_back(chat_message("user", text));
    make_room(messages);
    const std::size_t forgotten = history_.size() + 1 - messages.size();

    const Answer answer =
        print_answer(*model_, chat_input(system_prompt_, messages, options_), options_.max_tokens, options_);
    if (!answer.cut_by.empty()) {
      const bool is_dropped = answer.text.empty();  // It would teach the model to say nothing.
      note(fmt::format("[The answer was cut short by {}{}]", answer.cut_by,
                       is_dropped ? ", and this exchange is forgotten" : ""));
      if (is_dropped) return;
    }
    messages.push_back(chat_message("assistant", answer.text));
    history_ = std::move(messages);
    if (forgotten > 0)
      note(fmt::format("The context is full: the oldest {} messages were forgotten", forgotten));
  }

  // Forgets the oldest exchanges until there is room for an answer.
  void make_room(Json& messages) {
    const std::optional<int> context = model_->card().context_tokens;
    if (!context) return;
    const int wanted = options_.max_tokens.value_or(std::min(serving::kPlainPromptMaxTokens, *context / 4));
    while (messages.size() > 1 &&
           room_after(*model_, chat_input(system_prompt_, messages, options_)) < wanted) {
      messages.erase(messages.begin(), messages.begin() + 2);
    }
  }

  const Options& options_;
  const LineEditor* editor_;
  std::unique_ptr<ModelClient> model_;
  std::optional<std::string> system_prompt_ = options_.system_prompt;
  Json history_ = Json::array();
};

// Returns whether anything is left.
bool drop_trailing_space(std::string& line) {
  line.erase(line.find_last_not_of(" \t\r\n") + 1);
  return !line.empty();
}

}  // namespace

void chat(const Options& options) {
  if (!LineEditor::has_terminal()) {
    ChatSession session(options, nullptr);
    for (std::string line; std::getline(std::cin, line);) {
      if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
      if (drop_trailing_space(line)) session.send(line);
    }
    return;
  }
  LineEditor editor;
  ChatSession session(options, &editor);
  while (std::optional<std::string> line = editor.read()) {
    if (drop_trailing_space(*line) && !session.send_or_obey(*line)) break;
  }
}

}  // namespace quire::cli
