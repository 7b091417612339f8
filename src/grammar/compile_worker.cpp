#include "grammar/compile_worker.h"

#include <fmt/format.h>

#include <new>
#include <system_error>

#include "grammar/grammar.h"

// A worker is sent its threads and the tokens, and says "" when it is ready. Then it answers each tag with
// its refusal.

namespace quire {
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

}  // namespace

void run_grammar_worker() {
  const Link& link = link_to_parent();
  const std::optional<std::string> threads = link.receive();
  const std::optional<std::string> tokens = link.receive();
  if (!threads || !tokens) return;
  GrammarCompiler compiler(split(*tokens), std::stoi(*threads));
  link.send("");
  while (const std::optional<std::string> tag = link.receive()) {
    try {
      compiler.compile(*tag);
      link.send("");
    } catch (const std::bad_alloc&) {
      return;  // These two are not the tag's fault, and XGrammar would keep them as its result.
    } catch (const std::system_error&) {
      return;
    } catch (const std::exception& error) {
      link.send(fmt::format("{:.500}", error.what()));
    }
  }
}

CompileWorker::CompileWorker(const std::vector<std::string>& tokens, int threads) {
  process_.link().send(std::to_string(threads));
  process_.link().send(joined(tokens));
  if (!process_.link().receive()) throw WorkerLost();
}

void CompileWorker::start(const std::string& tag) {
  cpu_time_at_start_ = process_.cpu_time();
  process_.link().send(tag);
}

std::string CompileWorker::take_refusal() const {
  if (std::optional<std::string> refusal = process_.link().receive()) return *refusal;
  if (process_.has_crashed()) return "the compiler crashed on it";
  throw WorkerLost();
}

}  // namespace quire
