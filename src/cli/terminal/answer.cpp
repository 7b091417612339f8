#include "cli/terminal/answer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/field.h"
#include "cli/terminal/interrupt.h"
#include "serving/request.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

Field reply_field(const Json& reply) { return {reply, refuse_in_file("the server's reply")}; }

class AnswerPrinter {
 public:
  void print(const std::string& text, bool is_reasoning) {
    if (text.empty()) return;
    if (std::exchange(in_reasoning_, is_reasoning) != is_reasoning)
      write(is_reasoning ? "<think>\n" : "\n</think>\n\n", /*is_faint=*/true);
    write(text, is_reasoning);
    has_begun_ = true;
  }

  bool has_begun() const { return has_begun_; }
  void end_line() const { output_.write_all("\n"); }

 private:
  void write(const std::string& text, bool is_faint) const {
    const std::string shown = is_terminal_ ? without_controls(text) : text;
    output_.write_all(is_faint ? faint(shown, STDOUT_FILENO) : shown);
  }

  Descriptor output_ = Descriptor::duplicate(STDOUT_FILENO, "standard output");
  bool is_terminal_ = isatty(STDOUT_FILENO);
  bool in_reasoning_ = false;
  bool has_begun_ = false;
};

struct TokenCounts {
  int output = 0;
  int total = 0;
};

const char* limit_that_cut(const ModelClient& model, std::optional<int> max_tokens, TokenCounts tokens,
                           const Options& options) {
  if (max_tokens == tokens.output) {
    if (options.max_tokens) return "--max-tokens";
    if (max_tokens == serving::kPlainPromptMaxTokens) return "the default of --max-tokens";
  }
  const std::optional<int> context = model.card().context_tokens;
  if (!context) return "the server's limit";
  return tokens.total >= *context ? "the end of the context" : "the model's max_new_tokens";
}

}  // namespace

Json prompt_input(const std::string& text) { return {{"prompt", text}}; }

Json chat_input(const std::optional<std::string>& system_prompt, Json messages, const Options& options) {
  if (system_prompt) messages.insert(messages.begin(), chat_message("system", *system_prompt));
  Json input = {{"messages", std::move(messages)}};
  // A model in this process has them already.
  const Json& variables = options.model.prompter.default_variables;
  if (options.url && !variables.empty()) input["chat_template_kwargs"] = variables;
  return input;
}

Json chat_message(const char* role, const std::string& text) { return {{"role", role}, {"content", text}}; }

std::optional<int> room_after(ModelClient& model, Json input) {
  std::optional<int> room = model.card().context_tokens;
  if (!room) return room;
  input["model"] = model.card().name;
  model.post("/tokenize", input, [&](const Json& reply) { *room -= reply_field(reply)["count"].as<int>(); });
  return room;
}

Answer print_answer(ModelClient& model, Json input, std::optional<int> max_tokens, const Options& options) {
  Json body = std::move(input);
  body.update(options.sampling);
  body.update(
      {{"model", model.card().name}, {"stream", true}, {"stream_options", {{"include_usage", true}}}});
  if (max_tokens) body["max_tokens"] = *max_tokens;
  if (options.seed && options.seed != -1) body["seed"] = *options.seed;

  Answer answer;
  AnswerPrinter printer;
  bool reached_limit = false;
  TokenCounts tokens;
  const auto print_chunk = [&](const Json& json) {
    const Field chunk = reply_field(json);
    chunk["usage"]["completion_tokens"].read_into(tokens.output);
    chunk["usage"]["total_tokens"].read_into(tokens.total);
    if (chunk["choices"].json().empty()) return;
    const Field choice = chunk["choices"].items().front();
    const Field delta = choice["delta"];
    const Field reasoning = delta[delta["reasoning"] ? "reasoning" : "reasoning_content"];
    printer.print(reasoning.value_or<std::string>(""), /*is_reasoning=*/true);
    const auto text = (delta ? delta["content"] : choice["text"]).value_or<std::string>("");
    printer.print(text, /*is_reasoning=*/false);
    answer.text += text;
    if (choice["finish_reason"] == "length") reached_limit = true;
    if (choice["finish_reason"] == "abort") answer.cut_by = "the server";
  };
  try {
    model.post(body.contains("messages") ? "/v1/chat/completions" : "/v1/completions", body, print_chunk);
  } catch (const Interrupted&) {
    answer.cut_by = "Ctrl-C";
  } catch (const ServerError&) {
    if (printer.has_begun()) printer.end_line();
    throw;
  }
  printer.end_line();
  if (reached_limit) answer.cut_by = limit_that_cut(model, max_tokens, tokens, options);
  return answer;
}

std::string without_controls(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string shown;
  while (!text.empty()) {
    const Utf8Start start = scan_utf8(text);
    const char32_t code =
        start.kind == Utf8Start::kWhole ? code_point(text.substr(0, start.size)) : U'\uFFFD';
    text.remove_prefix(start.size);
    if (code == '\r') continue;
    if (code < ' ' && code != '\n' && code != '\t') {
      append_utf8(shown, kControlPictures + code);
    } else {
      append_utf8(shown, code >= 0x7F && code < 0xA0 ? U'\uFFFD' : code);
    }
  }
  return shown;
}

std::string faint(std::string_view text, int stream) {
  const bool has_colours = isatty(stream) && environment("NO_COLOR").empty() && environment("TERM") != "dumb";
  return has_colours ? fmt::format("\033[2m{}\033[0m", text) : std::string(text);
}

}  // namespace quire::cli
