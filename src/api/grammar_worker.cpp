#include "api/grammar_worker.h"

#include <fmt/format.h>

#include <new>
#include <system_error>

#include "api/service.h"
#include "grammar/grammar.h"

// A worker is sent its threads and the tokens, and says "" when it is ready. Then it answers each format with
// its refusal.

namespace quire::api {
namespace {

// The tokens go in one message, each as its size, a space and its bytes.
std::string joined(const std::vector<std::string>& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += fmt::format("{} {}", token.size(), token);
  return text;
}

std::vector<std::string> split(std::string_view text) {
  std::vector<std::string> tokens;
  while (!text.empty()) {
    const std::size_t start = text.find(' ') + 1;
    const std::size_t size = std::stoul(std::string(text.substr(0, start)));
    tokens.emplace_back(text.substr(start, size));
    text.remove_prefix(start + size);
  }
  return tokens;
}

StatusError worker_lost() {
  return {503, "The process that compiles grammars was killed, or ran out of memory. Try again later."};
}

}  // namespace

void run_grammar_worker() {
  const Link& link = link_to_parent();
  const std::optional<std::string> threads = link.receive();
  const std::optional<std::string> tokens = link.receive();
  if (!threads || !tokens) return;
  GrammarCompiler compiler(split(*tokens), std::stoi(*threads));
  link.send("");
  while (const std::optional<std::string> format = link.receive()) {
    try {
      compiler.compile(*format);
      link.send("");
    } catch (const std::bad_alloc&) {
      return;  // These two are not the format's fault, and XGrammar would keep them as its result.
    } catch (const std::system_error&) {
      return;
    } catch (const std::exception& error) {
      link.send(fmt::format("{:.500}", error.what()));
    }
  }
}

GrammarWorker::GrammarWorker(const std::vector<std::string>& tokens, int threads) {
  process_.link().send(std::to_string(threads));
  process_.link().send(joined(tokens));
  if (!process_.link().receive()) throw worker_lost();
}

void GrammarWorker::start(const std::string& format) {
  cpu_time_at_start_ = process_.cpu_time();
  process_.link().send(format);
}

std::string GrammarWorker::take_refusal() const {
  if (std::optional<std::string> refusal = process_.link().receive()) return *refusal;
  if (process_.has_crashed()) return "the compiler crashed on it";
  throw worker_lost();
}

}  // namespace quire::api
