#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>
#include <thread>

#include "base/descriptor.h"
#include "cli/bench_limits.h"
#include "cli/commands.h"
#include "engine/model_options.h"

namespace quire::cli {
namespace {

using Prompts = std::vector<std::vector<Token>>;
using Timeline = std::vector<std::vector<double>>;  // [prompt][token]: seconds since the submission.

// Updates carry their own times, so this thread can keep off the cores that are being measured.
constexpr std::chrono::milliseconds kStatsInterval(100);
constexpr int kWarmUpTokens = 8;

struct Samples {
  std::vector<double> rates;      // Tokens per second, one for each round.
  std::vector<double> latencies;  // Seconds.
  Profile profile;
};

Prompts random_prompts(std::mt19937& random, int count, int length, int vocab_size) {
  Prompts prompts(count, std::vector<Token>(length));
  for (auto& prompt : prompts) std::ranges::generate(prompt, [&] { return random() % vocab_size; });
  return prompts;
}

void wait_until_idle(const Engine& engine) {
  const auto busy = [](const EngineStats& stats) {
    return !stats.failed && stats.running_sequences + stats.waiting_sequences > 0;
  };
  while (busy(engine.stats())) std::this_thread::sleep_for(kStatsInterval);
}

// A request for each adapter, or one for the model itself. Prompt i is choice i / size of request i % size.
std::vector<Request> deal(const Prompts& prompts, const EngineOptions& options) {
  std::vector<Request> requests;
  requests.reserve(options.lora_modules.size());
  for (const auto& [name, place] : options.lora_modules) requests.push_back({.adapter = name});
  requests.resize(std::clamp<std::size_t>(requests.size(), 1, prompts.size()));
  for (std::size_t i = 0; i < prompts.size(); ++i)
    requests[i % requests.size()].prompts.push_back(prompts[i]);
  return requests;
}

// For a model that embeds or classifies, the result stands for the first token.
Generation submit(Engine& engine, Request request, int tokens) {
  if (engine.info().task == Task::kGenerate) {
    request.sampling.temperature = 0;
    request.max_tokens = tokens;
    request.ignore_eos = true;
    return engine.submit(std::move(request));
  }
  PoolingRequest pooling{.adapter = request.adapter};
  for (const std::vector<Token>& prompt : request.prompts) pooling.inputs.push_back({.tokens = prompt});
  return engine.pool(std::move(pooling));
}

// `waiting` stand in the queue behind `prompts`, and are cancelled when those are done. They are of the same
// requests, as another would be given its fair share of the slots.
Timeline run(Engine& engine, const EngineOptions& options, Prompts prompts, int tokens,
             const Prompts& waiting = {}) {
  Timeline timeline(prompts.size());
  prompts.insert(prompts.end(), waiting.begin(), waiting.end());
  const int updates = engine.info().task == Task::kGenerate ? tokens : 1;
  const auto is_whole = [&](const std::vector<double>& times) { return std::ssize(times) == updates; };
  const auto start = std::chrono::steady_clock::now();
  std::vector<Generation> generations;
  for (Request& request : deal(prompts, options))
    generations.push_back(submit(engine, std::move(request), tokens));
  while (!std::ranges::all_of(timeline, is_whole)) {
    std::this_thread::sleep_for(kStatsInterval);
    for (std::size_t request = 0; request < generations.size(); ++request) {
      for (const Update& update : generations[request].next({})) {
        const std::size_t prompt = update.choice * generations.size() + request;
        if (prompt < timeline.size())
          timeline[prompt].push_back(std::chrono::duration<double>(update.time - start).count());
      }
    }
  }
  generations.clear();
  wait_until_idle(engine);
  return timeline;
}

void add_prefill(const Timeline& timeline, int input_len, Samples& samples) {
  double end = 0;
  for (const auto& times : timeline) {
    samples.latencies.push_back(times.front());
    end = std::max(end, times.front());
  }
  samples.rates.push_back(static_cast<double>(input_len) * timeline.size() / end);
}

// Only the time after every prompt has its first token counts, so that no prefill is in it.
void add_decode(const Timeline& timeline, Samples& samples) {
  double start = 0;
  double end = 0;
  for (const auto& times : timeline) {
    start = std::max(start, times.front());
    end = std::max(end, times.back());
  }
  const std::size_t earlier = samples.latencies.size();
  for (const auto& times : timeline) {
    for (std::size_t i = 1; i < times.size(); ++i) {
      if (times[i - 1] >= start) samples.latencies.push_back(times[i] - times[i - 1]);
    }
  }
  samples.rates.push_back((samples.latencies.size() - earlier) / (end - start));
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[std::min<std::size_t>(share * values.size(), values.size() - 1)];
}

std::string report(const char* phase, const Samples& samples, const char* latency) {
  return fmt::format("{:<8}{:>10.1f} tokens/s ({:.1f} to {:.1f})   {}: median {:.2f} ms, p99 {:.2f} ms\n",
                     phase, quantile(samples.rates, 0.5), quantile(samples.rates, 0),
                     quantile(samples.rates, 1), latency, 1e3 * quantile(samples.latencies, 0.5),
                     1e3 * quantile(samples.latencies, 0.99));
}

int choose_input_len(const Options& options, const EngineInfo& info) {
  constexpr int kUsual = 512;
  return options.input_len.value_or(info.task == Task::kGenerate ? kUsual
                                                                 : std::min(kUsual, info.max_model_len));
}

void check_load(const Options& options, int input_len, const EngineInfo& info) {
  if (info.task != Task::kGenerate) {
    if (input_len <= info.max_model_len) return;
    fail("--input-len is {}, but the model takes at most {} tokens", input_len, info.max_model_len);
  }
  if (input_len + options.output_len > info.max_model_len) {
    fail("--input-len {} and --output-len {} do not fit in the context of {} tokens", input_len,
         options.output_len, info.max_model_len);
  }
  if (options.concurrency > info.max_num_seqs) {
    fail("--concurrency {} is above --max-num-seqs, which is {}", options.concurrency, info.max_num_seqs);
  }
  if (options.waiting > 0 && options.concurrency < info.max_num_seqs) {
    fail("the --waiting prompts would run at once: set --max-num-seqs to {}", options.concurrency);
  }
}

struct Phases {
  Samples prefill;
  Samples decode;
  int input_len = 0;
  bool generates = true;  // If not, there is only prefill.
};

Phases measure(const Options& options, bool profile) {
  std::optional<Profiler> profiler;
  if (profile) profiler.emplace();
  EngineOptions without_tokenizer = options.model.engine;
  without_tokenizer.end_of_turn_tokens.emplace();
  // The greedy reply to random tokens repeats itself, so lookup would flatter the rates.
  without_tokenizer.num_speculative_tokens = options.model.engine.num_speculative_tokens.value_or(0);
  Engine engine(without_tokenizer);
  const int input_len = choose_input_len(options, engine.info());
  check_load(options, input_len, engine.info());

  std::mt19937 random(0);
  const auto draw = [&](int count, int length) {
    return random_prompts(random, count, length, engine.info().vocab_size);
  };
  Phases phases{.input_len = input_len, .generates = engine.info().task == Task::kGenerate};
  run(engine, without_tokenizer, draw(1, std::min(input_len, kWarmUpTokens)), 2);

  // A round's second run finds its prompts in the prefix cache, so all its sequences decode together.
  for (int round = 0; round < options.rounds; ++round) {
    const Prompts prompts = draw(options.concurrency, input_len);
    if (profiler) profiler->record(phases.prefill.profile, Profiler::Steps::kAll);
    add_prefill(run(engine, without_tokenizer, prompts, 1), input_len, phases.prefill);
    if (!phases.generates) continue;
    if (profiler) profiler->record(phases.decode.profile, Profiler::Steps::kDecodes);
    add_decode(run(engine, without_tokenizer, prompts, options.output_len, draw(options.waiting, input_len)),
               phases.decode);
  }
  if (engine.stats().preemptions > 0) {
    spdlog::warn("The KV cache did not hold all sequences at once; raise --kv-cache-memory-bytes");
  }
  return phases;
}

std::string summary(const Options& options, const Phases& phases) {
  const std::string load =
      fmt::format("{}: {} x {} tokens in", options.model.engine.model, options.concurrency, phases.input_len);
  if (!phases.generates) {
    return fmt::format("{}; rounds: {}\n", load, options.rounds) +
           report("prefill", phases.prefill, "time to the result");
  }
  return fmt::format("{}, {} out; rounds: {}\n", load, options.output_len, options.rounds) +
         report("prefill", phases.prefill, "time to first token") +
         report("decode", phases.decode, "time between tokens");
}

}  // namespace

void bench(const Options& options) {
  const EngineOptions& engine = options.model.engine;
  const Descriptor output = Descriptor::duplicate(STDOUT_FILENO, "standard output");
  if (options.limits) {
    output.write_all(limits_report(engine));
    return;
  }
  if (options.profile && engine.tensor_parallel_size > 1) {
    fail("--profile times one GPU, but --tensor-parallel-size is {}", engine.tensor_parallel_size);
  }

  // On a GPU the profiler slows the steps down, so it gets a run of its own.
  const bool profiles_apart = options.profile && runs_on_cuda(engine);
  Phases phases = measure(options, options.profile && !profiles_apart);
  output.write_all(summary(options, phases));
  if (profiles_apart) phases = measure(options, true);
  if (options.profile)
    output.write_all(
        profile_report(engine, phases.prefill.profile, phases.generates ? &phases.decode.profile : nullptr));
}

}  // namespace quire::cli
