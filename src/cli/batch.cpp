#include <spdlog/spdlog.h>

#include <list>
#include <thread>

#include "base/progress.h"
#include "cli/batch_input.h"
#include "cli/batch_output.h"
#include "cli/batch_row.h"
#include "cli/commands.h"

namespace quire::cli {
namespace {

using api::Json;

// Twice what the engine runs at once is kept open, so a freed place is filled from the engine's own
// queue and never waits for this thread, which can therefore poll.
constexpr int kOpenRowsPerSequence = 2;
constexpr std::chrono::milliseconds kPollInterval(10);

struct Totals {
  std::int64_t answered = 0;
  std::int64_t failed = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::string first_error;
};

class Job {
 public:
  Job(const Options& options, api::Service& service, BatchInput& input, BatchOutput& output)
      : service_(service),
        input_(input),
        output_(output),
        parser_(options, input.format(),
                [&](const std::string& prompt) { return body_for_prompt(service, prompt, options); }),
        progress_("Answering", Progress::Unit::kRows, input.total_rows()) {}

  Totals run() {
    const int most_open = kOpenRowsPerSequence * service_.engine().info().max_num_seqs;
    while (!input_.ended() || !open_.empty()) {
      // Bad rows open nothing, so a long run of them must not keep finished answers waiting.
      int started = 0;
      for (; started < most_open && std::ssize(open_) < most_open; ++started) {
        const std::optional<Row> row = input_.next();
        if (!row) break;
        start(*row);
      }
      const std::size_t finished = open_.remove_if([&](const OpenRow& row) { return collect(row); });
      if (started == 0 && finished == 0) std::this_thread::sleep_for(kPollInterval);
    }
    return totals_;
  }

 private:
  struct OpenRow {
    RowLabel label;
    std::unique_ptr<api::Reply> reply;
  };

  void start(const Row& row) {
    RowLabel label = label_of(row);
    try {
      const RowRequest request = parser_.parse(row, label.custom_id);
      open_.push_back({label, service_.post(request.path, request.body)});
    } catch (const std::exception& error) {
      write_error(label, error);
    }
  }

  // Returns whether the row has ended.
  bool collect(const OpenRow& row) {
    std::vector<Json> bodies;
    try {
      bodies = row.reply->next({});
    } catch (const std::exception& error) {
      write_error(row.label, error);
      return true;
    }
    if (bodies.empty()) return false;
    const Json& usage = bodies.front().at("usage");
    const bool is_response = usage.contains("input_tokens");
    totals_.prompt_tokens += usage.at(is_response ? "input_tokens" : "prompt_tokens").get<std::int64_t>();
    totals_.completion_tokens +=
        usage.at(is_response ? "output_tokens" : "completion_tokens").get<std::int64_t>();
    ++totals_.answered;
    output_.write(output_line(row.label, 200, std::move(bodies.front())));
    progress_.advance(1);
    return true;
  }

  void write_error(const RowLabel& label, const std::exception& error) {
    // That is no fault of the row's, which must stay unanswered.
    if (api::status_of(error) == 500 && service_.engine().stats().failed) fail("{}", error.what());
    if (totals_.failed++ == 0) {
      totals_.first_error = fmt::format("{:.80?}: {:.300?}", label.custom_id, std::string_view(error.what()));
    }
    output_.write(output_line(label, api::status_of(error), api::body_of(error)));
    progress_.advance(1);
  }

  api::Service& service_;
  BatchInput& input_;
  BatchOutput& output_;
  RowParser parser_;
  Progress progress_;
  std::list<OpenRow> open_;
  Totals totals_;
};

}  // namespace

void batch(const Options& options) {
  if (!options.input || !options.output) fail("batch needs -i INPUT and -o OUTPUT");
  // A mistake in either file shows before the model is loaded, and one in the model destroys no output.
  BatchInput input(*options.input, options.input_format);
  BatchOutput output(*options.output, options.overwrite, input.file());
  api::Service service(options.service);
  output.start();

  const auto start = std::chrono::steady_clock::now();
  const Totals totals = Job(options, service, input, output).run();
  output.finish();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  spdlog::info("{} answered and {} failed in {:.1f} s: {} prompt tokens, {} output tokens ({:.1f} a second)",
               totals.answered, totals.failed, seconds, totals.prompt_tokens, totals.completion_tokens,
               totals.completion_tokens / seconds);
  if (totals.failed > 0 && totals.answered == 0)
    fail("every row failed; the first was {}", totals.first_error);
  if (totals.failed > 0) spdlog::warn("The first to fail was {}", totals.first_error);
}

}  // namespace quire::cli
