// Measures structured output on the maskbench data of guidance-ai/jsonschemabench.
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "grammar/compile.h"
#include "grammar/matcher.h"
#include "text/tokenizer.h"
#include "tools/maskbench/cases.h"
#include "tools/maskbench/member_order.h"

namespace quire::maskbench {
namespace {

constexpr const char* kUsage =
    "usage: maskbench DATA TOKENIZER [STRIDE] [--quick] [--open] [--failures]\n"
    "DATA is maskbench's folder of cases, or one of them. TOKENIZER is a folder.\n"
    "STRIDE takes only every so many cases. --quick feeds the tokens and makes no masks.\n"
    "--open allows members that a schema neither lists nor forbids, as disable_additional_properties: false "
    "does.\n"
    "--failures lists each failure, with its cause and the text up to the token that was shut out.";
constexpr std::size_t kQuotedTokens = 40;

struct Options {
  std::filesystem::path data;
  std::filesystem::path tokenizer;
  int stride = 1;
  bool is_quick = false;
  bool is_open = false;
  bool lists_failures = false;
};

class Timings {
 public:
  // Of this thread's CPU, so that other programs do not count.
  auto measure(const auto& work) {
    const double start = now_ms();
    auto result = work();
    ms_.push_back(now_ms() - start);
    return result;
  }

  std::string summary() {
    if (ms_.empty()) return "not measured";
    std::ranges::sort(ms_);
    return fmt::format("{:.3f} / {:.3f} / {:.1f} ms, of {}", ms_[ms_.size() / 2], ms_[ms_.size() * 99 / 100],
                       ms_.back(), ms_.size());
  }

 private:
  static double now_ms() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return 1e3 * static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_nsec);
  }

  std::vector<double> ms_;
};

struct Share {
  int count = 0;
  int total = 0;

  void add(bool counts) {
    count += counts;
    ++total;
  }
  std::string summary() const {
    return fmt::format("{} of {} ({:.2f}%)", count, total, 100.0 * count / std::max(total, 1));
  }
};

struct Outcome {
  enum Kind { kPassed, kShutOut, kError };

  Kind kind = kPassed;
  std::string cause;
};

std::shared_ptr<const grammar::Vocabulary> vocabulary_of(const Tokenizer& tokenizer) {
  std::vector<std::string> tokens(tokenizer.vocab_size());
  for (Token token = 0; token < tokenizer.vocab_size(); ++token) {
    if (!tokenizer.is_special(token)) tokens[token] = tokenizer.bytes_of(token);
  }
  return std::make_shared<const grammar::Vocabulary>(std::move(tokens));
}

class Bench {
 public:
  explicit Bench(const Options& options)
      : options_(options),
        tokenizer_(load_tokenizer(options.tokenizer)),
        vocabulary_(vocabulary_of(*tokenizer_)),
        mask_(mask_words(vocabulary_->size())) {}

  void run(const std::filesystem::path& file) {
    name_ = file.stem();
    const Case test_case(read_file(file));
    const std::shared_ptr<const Grammar> compiled = compile(test_case.schema());
    accepted_.add(compiled != nullptr);
    if (compiled == nullptr) return;

    for (int index = 0; const Json& test : test_case.tests()) {
      name_ = fmt::format("{}:{}", file.stem().string(), index++);
      const Json& data = test.at("data");
      const bool is_valid = test.at("valid");
      const std::string written = test_case.text_of(data);
      const std::string ordered = test_case.text_of(in_schema_order(data, compiled->schemas.front().formula));
      const Outcome in_order = feed(*compiled, ordered, is_valid ? mask_times_ : other_mask_times_);
      const Outcome as_written = written == ordered ? in_order : feed(*compiled, written, other_mask_times_);
      count(is_valid, in_order, as_written);
    }
  }

  void print_table() {
    const auto row = [](std::string_view name, const std::string& value) {
      fmt::print("| {} | {} |\n", name, value);
    };
    fmt::print("| | Quire |\n| --- | --- |\n");
    row("Schemas accepted", accepted_.summary());
    row("Invalid instances let through", let_through_.summary());
    row("Valid instances shut out, as written", shut_out_as_written_.summary());
    row("Valid instances shut out, members in the schema's order", shut_out_in_order_.summary());
    row("Instances that ended in an error", errors_.summary());
    row(fmt::format("Mask time with {} tokens, median / p99 / max", vocabulary_->size()),
        mask_times_.summary());
    row("Compile time, median / p99 / max", compile_times_.summary());
  }

 private:
  // Null if it is refused.
  std::shared_ptr<const Grammar> compile(const Json& schema) {
    grammar::Constraint constraint;
    using enum grammar::Source::Notation;
    constraint.start = constraint.add({options_.is_open ? kOpenSchema : kSchema, schema.dump(), "schema"});
    return compile_times_.measure([&]() -> std::shared_ptr<const Grammar> {
      try {
        return grammar::compile(constraint, vocabulary_);
      } catch (const grammar::Refusal& refusal) {
        list("refused", refusal.what());
        return nullptr;
      }
    });
  }

  // An error is a matcher over its limit, or an invalid text that only the last check has stopped.
  Outcome feed(const Grammar& compiled, const std::string& text, Timings& timings) {
    using enum GrammarMatcher::Progress;
    const std::vector<Token> tokens = tokenizer_->encode(text, false);
    std::span<const Token> output;
    const auto failure = [&](Outcome::Kind kind, std::string_view cause) {
      const std::span<const Token> tail = output.last(std::min(output.size(), kQuotedTokens));
      return Outcome{kind, fmt::format("{}\t{}", cause, tokenizer_->decode(tail, false))};
    };
    try {
      GrammarMatcher matcher(compiled);
      for (const Token token : tokens) {
        const bool is_allowed = options_.is_quick || is_in_mask(token, matcher, output, timings);
        output = std::span(tokens).first(output.size() + 1);
        if (is_allowed && !options_.is_quick) continue;  // The next mask's time includes taking the token.
        if (matcher.follow(output) == kImpossible) return failure(Outcome::kShutOut, "at the last token of");
        if (!is_allowed) return failure(Outcome::kError, "the mask lacks a token that the matcher takes");
      }
      const GrammarMatcher::Progress progress = matcher.follow(output);
      if (progress == kImpossible)
        return failure(Outcome::kError, "the mask has a token that the matcher rejects");
      return failure(progress == kComplete ? Outcome::kPassed : Outcome::kShutOut, "at the end of");
    } catch (const std::runtime_error& error) {
      return failure(Outcome::kError, error.what());
    }
  }

  bool is_in_mask(Token token, GrammarMatcher& matcher, std::span<const Token> output, Timings& timings) {
    timings.measure([&] { return matcher.fill_mask(output, {}, mask_); });
    if (allows_none(mask_)) fail("the mask is empty");
    return allows(mask_.data(), token);
  }

  void count(bool is_valid, const Outcome& in_order, const Outcome& as_written) {
    const Outcome& worst = as_written.kind == Outcome::kError ? as_written : in_order;
    errors_.add(worst.kind == Outcome::kError);
    if (worst.kind == Outcome::kError) list("error", worst.cause);
    if (is_valid) {
      shut_out_as_written_.add(as_written.kind != Outcome::kPassed);
      shut_out_in_order_.add(in_order.kind != Outcome::kPassed);
      if (in_order.kind == Outcome::kShutOut) list("shut out", in_order.cause);
      if (in_order.kind == Outcome::kPassed && as_written.kind == Outcome::kShutOut)
        list("out of order", as_written.cause);
    } else {
      // In either order, so that the order alone cannot be what stops it.
      const bool has_passed = in_order.kind == Outcome::kPassed || as_written.kind == Outcome::kPassed;
      let_through_.add(has_passed);
      if (has_passed) list("let through", (in_order.kind == Outcome::kPassed ? in_order : as_written).cause);
    }
  }

  void list(std::string_view failure, std::string_view cause) const {
    if (!options_.lists_failures) return;
    fmt::print("{}\t{}\t{}\n", failure, name_, cause);
    std::fflush(stdout);
  }

  Options options_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::shared_ptr<const grammar::Vocabulary> vocabulary_;
  std::vector<MaskWord> mask_;
  std::string name_;  // Of the current case, or instance.

  Share accepted_;
  Share let_through_;
  Share shut_out_as_written_;
  Share shut_out_in_order_;
  Share errors_;
  Timings compile_times_;
  Timings mask_times_;        // For valid instances in the schema's order, as a model would write them.
  Timings other_mask_times_;  // They are not reported.
};

Options parse_options(std::vector<std::string> arguments) {
  Options options;
  options.is_quick = std::erase(arguments, "--quick") > 0;
  options.is_open = std::erase(arguments, "--open") > 0;
  options.lists_failures = std::erase(arguments, "--failures") > 0;
  if (arguments.size() < 2 || arguments.size() > 3) fail("{}", kUsage);
  options.data = arguments[0];
  options.tokenizer = arguments[1];
  if (arguments.size() == 3) {
    const char* const end = arguments[2].data() + arguments[2].size();
    const auto [stop, error] = std::from_chars(arguments[2].data(), end, options.stride);
    if (stop != end || error != std::errc() || options.stride < 1)
      fail("{:?} is not a stride\n{}", arguments[2], kUsage);
  }
  return options;
}

std::vector<std::filesystem::path> cases_in(const std::filesystem::path& data) {
  if (std::filesystem::is_regular_file(data)) return {data};
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(data)) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  if (files.empty()) fail("{} has no .json file", data.string());
  std::ranges::sort(files);
  return files;
}

void run(const Options& options) {
  const std::vector<std::filesystem::path> files = cases_in(options.data);
  Bench bench(options);
  for (std::size_t i = 0; i < files.size(); i += options.stride) {
    try {
      bench.run(files[i]);
    } catch (const std::exception& error) {
      fail("{}: {}", files[i].string(), error.what());
    }
  }
  bench.print_table();
}

}  // namespace
}  // namespace quire::maskbench

int main(int argc, char** argv) {
  try {
    quire::maskbench::run(quire::maskbench::parse_options({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "maskbench: %s\n", error.what());
    return 1;
  }
}
