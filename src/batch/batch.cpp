#include "batch/batch.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <exception>
#include <list>
#include <utility>

#include "api/endpoints.h"
#include "api/errors.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/stop_signal.h"
#include "batch/input.h"
#include "batch/output.h"
#include "batch/pooling_flags.h"
#include "batch/resume.h"
#include "batch/row_parser.h"
#include "batch/settings.h"
#include "serving/request.h"

namespace quire::batch {
namespace {

using namespace std::chrono_literals;

// Twice what the engine runs at once is kept open, so a freed slot is filled from the engine's own
// queue and never waits for this thread, which can therefore poll.
constexpr int kOpenRowsPerSequence = 2;
constexpr std::chrono::milliseconds kPollInterval(10);

struct Totals {
  std::int64_t answered = 0;
  std::int64_t failed = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::string first_error;
  std::int64_t put_off = 0;  // Rows that got no line, as their errors were transient.
};

std::optional<std::int64_t> count_rows_left(const BatchInput& input, Shard shard,
                                            const EarlierAnswers& earlier) {
  const std::optional<std::int64_t> rows = input.count_rows();
  if (!rows) return std::nullopt;
  return shard.share_of(*rows) - earlier.answered() - earlier.failed();
}

int count_most_open(const serving::Service& service) {
  int sequences = 0;
  for (const serving::ServedModel& model : service.models()) sequences += model.engine.info().max_num_seqs;
  return kOpenRowsPerSequence * sequences;
}

class Runner {
 public:
  Runner(const BatchOptions& options, serving::Service& service, BatchInput& input, BatchOutput& output,
         const EarlierAnswers& earlier, Json settings, std::optional<std::int64_t> rows_left)
      : service_(service),
        input_(input),
        output_(output),
        earlier_(earlier),
        settings_(std::move(settings)),
        parser_(
            options.rows, input.format(),
            {.plain_max_tokens = [this, &rows = options.rows](
                                     const std::string& prompt) { return plain_max_tokens(prompt, rows); },
             .task = [this](const Json& body) { return task_for(body); }}),
        progress_("Answering", Progress::Unit::kRows, rows_left) {}

  Totals run() {
    const StopSignal stop_signal;
    while (is_reading() || !open_.empty() || unterminated_) {
      // Bad and skipped rows open nothing, so a long run of them must not keep finished answers waiting.
      int started = 0;
      for (; started < most_open_ && has_room(); ++started) {
        std::optional<Row> row = next_row();
        if (!row) break;
        if (!earlier_.lacks(row->number)) continue;
        if (row->may_be_cut) {
          unterminated_ = std::move(row);
        } else {
          start(*row);
        }
      }
      if (unterminated_ && open_.empty()) start_unterminated();
      const std::size_t finished = collect_finished();
      heed_signals(started == 0 && finished == 0 ? kPollInterval : 0ms);
    }
    output_.finish();
    if (input_failure_) std::rethrow_exception(input_failure_);
    input_.check_unchanged();
    if (totals_.put_off > 0) fail("{} row(s) got no line, for lack of memory or threads", totals_.put_off);
    return totals_;
  }

 private:
  struct OpenRow {
    RowLabel label;
    std::unique_ptr<api::Reply> reply;

    int weight() const { return std::max(1, reply->account()->pooled_inputs); }
  };

  // However large a row is, the next waits in the engine's queue.
  bool has_room() const { return open_weight_ < most_open_ || open_.size() < 2; }

  Task task_for(const Json& body) const {
    return service_.model(Field(body, serving::refuse_request)["model"].optional<std::string>())
        .engine.info()
        .task;
  }

  int plain_max_tokens(const std::string& prompt, const RowDefaults& rows) const {
    const serving::ServedModel& model = service_.model(std::nullopt, serving::Need::kGenerate);
    serving::Input input = serving::plain_input(prompt, rows.chat);
    if (rows.chat && rows.system_prompt) {
      std::vector<chat::Message>& messages = std::get<chat::Conversation>(input).messages;
      messages.insert(messages.begin(), chat::Message{chat::Role::kSystem, *rows.system_prompt});
    }
    return serving::plain_max_tokens(input, model.prompter, model.engine.info().max_model_len);
  }

  bool is_reading() const { return !input_failure_ && !input_.ended(); }

  // The rows before a fault in the input are still answered.
  std::optional<Row> next_row() {
    if (!is_reading()) return std::nullopt;
    try {
      std::optional<Row> row = input_.next();
      if (row && row->cells && !std::exchange(has_described_table_, true))
        spdlog::info("{}", input_.table().description());
      return row;
    } catch (const std::runtime_error&) {
      input_failure_ = std::current_exception();
      return std::nullopt;
    }
  }

  // It runs alone, so that its line is the output's last, which a resumed job can take back.
  void start_unterminated() {
    heed_signals(0ms);  // Ctrl-C also ends whatever feeds a pipe.
    if (output_.is_resumable()) {
      spdlog::info(
          "Row {} has no line break. If it was cut short, --resume with the whole input answers it again",
          unterminated_->number);
    }
    start(*std::exchange(unterminated_, {}));
  }

  void heed_signals(std::chrono::milliseconds timeout) {
    if (!StopSignal::wait_for(timeout)) return;
    output_.sync();
    fail("stopped by a signal");
  }

  void start(const Row& row) {
    RowLabel label = label_of(row);
    bool is_at_other_rows = false;  // Then a failure is the job's, and not this row's.
    serving::Origin origin{.check_wanted = [&] {
      is_at_other_rows = true;
      collect_finished();
      heed_signals(0ms);
      is_at_other_rows = false;
    }};
    try {
      const RowRequest request = parser_.parse(row, label);
      origin.default_seed = request.default_seed;
      open_.push_back({label, api::post(service_, request.path, request.body, origin)});
      open_weight_ += open_.back().weight();
    } catch (const std::exception& error) {
      if (is_at_other_rows) throw;
      write_error(label, error);
    }
  }

  std::size_t collect_finished() {
    const std::size_t finished = open_.remove_if([&](const OpenRow& row) {
      const bool has_ended = collect(row);
      if (has_ended) open_weight_ -= row.weight();
      return has_ended;
    });
    output_.sync_if_due();
    return finished;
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
    const serving::Usage& usage = row.reply->account()->usage;
    totals_.prompt_tokens += usage.prompt_tokens;
    totals_.completion_tokens += usage.completion_tokens;
    ++totals_.answered;
    output_.write(output_line(row.label, 200, std::move(bodies.front()), settings_));
    progress_.advance(1);
    return true;
  }

  void write_error(const RowLabel& label, const std::exception& error) {
    // These two are no fault of the row's, which must stay unanswered.
    if (api::status_of(error) == 500 && service_.has_failed()) fail("{}", error.what());
    if (is_transient(error)) {
      if (totals_.put_off++ == 0) spdlog::warn("{} gets no line: {}", label.id, error.what());
      return;
    }
    if (totals_.failed++ == 0) {
      totals_.first_error = fmt::format("{:.80?}: {:.300?}", label.custom_id, std::string_view(error.what()));
    }
    output_.write(output_line(label, api::status_of(error), api::body_of(error), settings_));
    progress_.advance(1);
  }

  serving::Service& service_;
  BatchInput& input_;
  BatchOutput& output_;
  const EarlierAnswers& earlier_;
  Json settings_;
  RowParser parser_;
  Progress progress_;
  int most_open_ = count_most_open(service_);
  std::list<OpenRow> open_;
  int open_weight_ = 0;
  std::optional<Row> unterminated_;
  std::exception_ptr input_failure_;
  bool has_described_table_ = false;
  Totals totals_;
};

BatchOutput::Existing choose_existing(const BatchOptions& options) {
  using enum BatchOutput::Existing;
  if (!options.resume && !options.force_resume) return options.overwrite ? kOverwrite : kRefuse;
  if (options.overwrite) fail("give either --resume or --overwrite, not both");
  return kResume;
}

// Rows must keep their numbers, so a job that began by reading lines goes on so.
void keep_format(const BatchOptions& options, const EarlierAnswers& earlier, BatchInput& input) {
  const bool is_detected = options.input_format == InputFormat::kAuto && !options.prompt_column;
  if (!is_detected || input.format() != InputFormat::kTable || !earlier.are_of_lines()) return;
  spdlog::warn(
      "{} looks like a table, but this job began with each line as a prompt; --overwrite starts again",
      input.file().path().string());
  input.read_as_text();
}

void report(const Totals& totals, const EarlierAnswers& earlier, double seconds) {
  const bool has_generated = totals.completion_tokens > 0;
  spdlog::info("{} answered and {} failed in {:.1f} s: {} prompt tokens{} ({:.1f} a second)", totals.answered,
               totals.failed, seconds, totals.prompt_tokens,
               has_generated ? fmt::format(", {} output tokens", totals.completion_tokens) : "",
               (has_generated ? totals.completion_tokens : totals.prompt_tokens) / seconds);
  // A resumed job ends as an unbroken one would.
  if (totals.failed + earlier.failed() > 0 && totals.answered + earlier.answered() == 0) {
    if (earlier.failed() > 0) fail("every row failed; the output has the errors");
    fail("every row failed; the first was {}", totals.first_error);
  }
  if (totals.failed > 0) spdlog::warn("The first to fail was {}", totals.first_error);
}

}  // namespace

void run(std::span<const serving::ModelOptions> models, const BatchOptions& options) {
  if (!options.input || !options.output) fail("batch needs -i INPUT and -o OUTPUT");
  if (options.rows.prompt_name && options.rows.prompt_text)
    fail("give either --prompt-name or --prompt-text, not both");
  const BatchOutput::Existing existing = choose_existing(options);
  // A limit on a file's size and a pipe that nobody reads are then failed writes, which the log can bear.
  for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);

  // A mistake in either file shows before the model is loaded, and no byte changes until all is checked.
  BatchInput input(*options.input, options.input_format, options.prompt_column);
  BatchOutput output(*options.output, existing, input.file());
  EarlierAnswers earlier = existing == BatchOutput::Existing::kResume
                               ? EarlierAnswers(*options.output, options.shard)
                               : EarlierAnswers(options.shard);
  keep_format(options, earlier, input);
  earlier.check_input(input);
  const std::optional<std::int64_t> rows_left = count_rows_left(input, options.shard, earlier);
  serving::Service service(models);
  check_pooling_flags(options.rows, service);
  const Json settings = settings_of(service, options.rows, input.format());
  earlier.check_settings(settings, options.force_resume);
  if (earlier.answered() + earlier.failed() > 0) {
    spdlog::info("Resuming after {} answered and {} failed", earlier.answered(), earlier.failed());
  }
  output.start(earlier.sound_bytes());

  const auto start = std::chrono::steady_clock::now();
  Totals totals;
  try {
    totals = Runner(options, service, input, output, earlier, settings, rows_left).run();
  } catch (const std::runtime_error& error) {
    if (!output.is_resumable()) throw;
    fail("{}; --resume goes on from the answers that the output has", error.what());
  }
  report(totals, earlier, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace quire::batch
