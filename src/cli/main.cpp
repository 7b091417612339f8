#include <fcntl.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "batch/batch.h"
#include "cli/commands.h"
#include "cli/terminal/answer.h"

namespace quire::cli {
namespace {

// The next file to be opened would take a closed stream's number, and the log or the answers would go into
// it. What takes it instead can be neither read nor written, as /dev/null could.
void occupy_closed_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(number, F_GETFD) < 0) open("/", O_PATH);
  }
}

void run(const Invocation& invocation) {
  // Standard output holds results alone.
  spdlog::set_default_logger(spdlog::stderr_color_mt("quire"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S %^%l%$: %v");

  const Options& options = invocation.options;
  for (const std::string& note : options.notes) spdlog::info("{}", note);
  // The hub's client is configured by its standard variables alone. No other thread runs yet.
  if (options.download_dir) setenv("HF_HUB_CACHE", options.download_dir->c_str(), 1);
  if (options.hf_token) setenv("HF_TOKEN", options.hf_token->c_str(), 1);

  std::vector<serving::ModelOptions> models = options.extra_models;
  models.insert(models.begin(), options.model);

  switch (invocation.command) {
    case Command::kServe:
      for (serving::ModelOptions& model : models)
        model.seed = options.seed == -1 ? std::nullopt : options.seed;
      server::serve(models, options.server);
      break;
    case Command::kGenerate:
      generate(options);
      break;
    case Command::kChat:
      chat(options);
      break;
    case Command::kBatch: {
      batch::BatchOptions job = options.batch;
      job.rows.max_tokens = options.max_tokens;
      job.rows.sampling = options.sampling;
      job.rows.seed = options.seed.value_or(0);
      job.rows.chat = options.chat;
      job.rows.system_prompt = options.system_prompt;
      batch::run(models, job);
      break;
    }
    case Command::kBench:
      bench(options);
      break;
  }
}

}  // namespace
}  // namespace quire::cli

int main(int argc, char** argv) {
  quire::cli::occupy_closed_streams();
  try {
    const quire::cli::Words arguments(argv + std::min(argc, 1), argv + argc);
    if (const auto invocation = quire::cli::parse_command_line(arguments)) quire::cli::run(*invocation);
    return 0;
  } catch (const std::bad_alloc&) {
    std::fputs("quire: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::string line = error.what();  // It may quote a path or an argument that has line breaks.
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
    std::fputs(("quire: " + quire::cli::without_controls(line) + '\n').c_str(), stderr);
  }
  return 1;
}
