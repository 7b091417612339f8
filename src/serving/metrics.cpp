#include "serving/metrics.h"

#include <fmt/ranges.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/model_options.h"

namespace quire::serving {
namespace {

// 1, 2, 5, 10, 20, 50 and so on, from 10^first to 10^last.
std::vector<double> buckets(int first, int last) {
  std::vector<double> bounds;
  for (int exponent = first; exponent <= last; ++exponent) {
    // Dividing gives the double nearest to 0.005, say, which multiplying by 0.001 need not.
    const double scale = std::pow(10, std::abs(exponent));
    for (const double digit : {1, 2, 5}) bounds.push_back(exponent < 0 ? digit / scale : digit * scale);
  }
  bounds.resize(bounds.size() - 2);
  return bounds;
}

Metrics::Latency totals_of(const prometheus::Histogram& seconds) {
  const prometheus::ClientMetric::Histogram totals = seconds.Collect().histogram;
  return {.count = totals.sample_count, .seconds = totals.sample_sum};
}

std::vector<prometheus::MetricFamily> engine_families(const std::string& model_name,
                                                      const EngineStats& stats) {
  std::vector<prometheus::MetricFamily> families;
  const auto add = [&](prometheus::MetricType type, const char* name, const char* help, double value) {
    prometheus::ClientMetric sample;
    sample.label = {{"model_name", model_name}};
    sample.counter.value = sample.gauge.value = value;
    families.push_back({name, help, type, {sample}});
  };
  using enum prometheus::MetricType;
  add(Gauge, "vllm:num_requests_running", "Choices that hold KV pages.", stats.running_sequences);
  add(Gauge, "vllm:num_requests_waiting", "Choices in the queue.", stats.waiting_sequences);
  add(Gauge, "vllm:kv_cache_usage_perc", "Share of KV pages in use, from 0 to 1.", stats.kv_cache_usage);
  add(Gauge, "quire:step_seconds", "How long the step under way has taken so far.", stats.step_seconds);
  add(Counter, "vllm:prompt_tokens_total", "Prompt tokens, cached ones included.", stats.prompt_tokens);
  add(Counter, "vllm:generation_tokens_total", "Generated tokens.", stats.generated_tokens);
  add(Counter, "vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.",
      stats.prefix_cache_queried_tokens);
  add(Counter, "vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.",
      stats.prefix_cache_hit_tokens);
  add(Counter, "vllm:num_preemptions_total", "Times that a choice gave its pages back.", stats.preemptions);
  add(Counter, "vllm:spec_decode_num_draft_tokens_total", "Draft tokens that were checked.",
      stats.drafted_tokens);
  add(Counter, "vllm:spec_decode_num_verified_tokens_total", "The same, since all are checked.",
      stats.drafted_tokens);
  add(Counter, "vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were right.",
      stats.accepted_draft_tokens);
  return families;
}

std::vector<prometheus::MetricFamily> draft_families(const std::string& model_name,
                                                     const std::vector<std::int64_t>& by_accepted_tokens) {
  using enum prometheus::MetricType;
  std::int64_t drafts = std::reduce(by_accepted_tokens.begin(), by_accepted_tokens.end());
  prometheus::ClientMetric sample;
  sample.label = {{"model_name", model_name}};
  sample.counter.value = static_cast<double>(drafts);
  std::vector<prometheus::MetricFamily> families = {
      {"vllm:spec_decode_num_drafts_total", "Drafts that were checked.", Counter, {sample}}};
  if (by_accepted_tokens.empty()) return families;

  families.push_back({"vllm:spec_decode_num_accepted_tokens_per_pos_total",
                      "Draft tokens that were right, by their position in the draft.",
                      Counter,
                      {}});
  for (std::size_t position = 0; position + 1 < by_accepted_tokens.size(); ++position) {
    drafts -= by_accepted_tokens[position];
    sample.label = {{"model_name", model_name}, {"position", std::to_string(position)}};
    sample.counter.value = static_cast<double>(drafts);
    families.back().metric.push_back(sample);
  }
  return families;
}

// Routers take the series with the latest time for the present one, as vLLM keeps its old ones too.
prometheus::MetricFamily adapter_family(const std::string& model_name, int slots,
                                        const StepLoop::AdapterUse& use) {
  prometheus::ClientMetric sample;
  sample.label = {{"max_lora", std::to_string(slots)},
                  {"model_name", model_name},
                  {"running_lora_adapters", fmt::to_string(fmt::join(use.running, ","))},
                  {"waiting_lora_adapters", fmt::to_string(fmt::join(use.waiting, ","))}};
  sample.gauge.value = Metrics::Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return {"vllm:lora_requests_info",
          "The adapters that have requests, in its labels. Its value is the time.",
          prometheus::MetricType::Gauge,
          {sample}};
}

}  // namespace

struct Metrics::Series {
  prometheus::Histogram& histogram(const char* name, const char* help, const std::vector<double>& bounds) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(
        {{"model_name", model_name}}, bounds);
  }

  prometheus::Counter& finishes(const char* reason) {
    return prometheus::BuildCounter()
        .Name("vllm:request_success_total")
        .Help("Choices that have ended.")
        .Register(registry)
        .Add({{"model_name", model_name}, {"finished_reason", reason}});
  }

  std::string model_name;
  prometheus::Registry registry{};
  prometheus::Counter& stops = finishes("stop");
  prometheus::Counter& lengths = finishes("length");
  prometheus::Counter& aborts = finishes("abort");
  prometheus::Family<prometheus::Counter>& responses = prometheus::BuildCounter()
                                                           .Name("quire:http_requests_total")
                                                           .Help("Requests that have ended, as in the log.")
                                                           .Labels({{"model_name", model_name}})
                                                           .Register(registry);
  prometheus::Histogram& queue_seconds =
      histogram("vllm:request_queue_time_seconds", "From arrival to the first step.", buckets(-3, 3));
  prometheus::Histogram& first_token_seconds =
      histogram("vllm:time_to_first_token_seconds", "From arrival to the first token.", buckets(-3, 3));
  prometheus::Histogram& inter_token_seconds =
      histogram("vllm:inter_token_latency_seconds", "From one token to the next.", buckets(-3, 2));
  prometheus::Histogram& request_seconds =
      histogram("vllm:e2e_request_latency_seconds", "From arrival to the last token.", buckets(-2, 4));
  prometheus::Histogram& prefill_seconds = histogram(
      "vllm:request_prefill_time_seconds", "From the first step to the first token.", buckets(-3, 3));
  prometheus::Histogram& decode_seconds =
      histogram("vllm:request_decode_time_seconds", "From the first token to the last.", buckets(-2, 4));
  prometheus::Histogram& inference_seconds = histogram(
      "vllm:request_inference_time_seconds", "From the first step to the last token.", buckets(-2, 4));
  prometheus::Histogram& seconds_per_token =
      histogram("vllm:request_time_per_output_token_seconds",
                "A choice's mean time from one token to the next.", buckets(-3, 2));
  prometheus::Histogram& prompt_tokens =
      histogram("vllm:request_prompt_tokens", "Prompt tokens of a finished choice.", buckets(0, 6));
  prometheus::Histogram& generated_tokens =
      histogram("vllm:request_generation_tokens", "Generated tokens of a finished choice.", buckets(0, 6));
};

Metrics::Metrics(const std::string& model_name, const EngineOptions& options, const EngineInfo& engine)
    : series_(new Series{.model_name = model_name}) {
  // A series that began at 1 would hide its first rise from rate().
  for (const char* status : {"200", "400", "401", "429", "499", "500", "503"})
    series_->responses.Add({{"status", status}});
  if (engine.kv_cache_pages == 0) return;
  prometheus::BuildGauge()
      .Name("vllm:cache_config_info")
      .Help("The KV cache, in its labels.")
      .Register(series_->registry)
      .Add({{"model_name", model_name},
            {"block_size", std::to_string(engine.block_size)},
            {"num_gpu_blocks", std::to_string(engine.kv_cache_pages)},
            {"cache_dtype", name_of(format_of(options.kv_cache_dtype))},
            {"enable_prefix_caching", options.enable_prefix_caching ? "True" : "False"}})
      .Set(1);
}

Metrics::~Metrics() = default;

void Metrics::started(Seconds since_arrival) { series_->queue_seconds.Observe(since_arrival.count()); }

void Metrics::first_token(Seconds since_arrival) {
  series_->first_token_seconds.Observe(since_arrival.count());
}

void Metrics::later_token(Seconds since_previous) {
  series_->inter_token_seconds.Observe(since_previous.count());
}

void Metrics::finished(FinishReason reason, const Timeline& times, int prompt_tokens, int generated_tokens) {
  if (reason == FinishReason::kAbort) return aborted(1);
  (reason == FinishReason::kStop ? series_->stops : series_->lengths).Increment();
  const Seconds decoding = times.last_token - times.first_token;
  series_->request_seconds.Observe(times.last_token.count());
  series_->prefill_seconds.Observe((times.first_token - times.started).count());
  series_->decode_seconds.Observe(decoding.count());
  series_->inference_seconds.Observe((times.last_token - times.started).count());
  if (generated_tokens > 1) series_->seconds_per_token.Observe(decoding.count() / (generated_tokens - 1));
  series_->prompt_tokens.Observe(prompt_tokens);
  series_->generated_tokens.Observe(generated_tokens);
}

void Metrics::aborted(int choices) { series_->aborts.Increment(choices); }

void Metrics::http_response(int status) {
  series_->responses.Add({{"status", std::to_string(status)}}).Increment();
}

Metrics::Latency Metrics::first_token_latency() const { return totals_of(series_->first_token_seconds); }

Metrics::Latency Metrics::later_token_latency() const { return totals_of(series_->inter_token_seconds); }

std::string Metrics::text(std::span<const Reading> models) {
  std::vector<prometheus::MetricFamily> families;
  const auto merge = [&](const std::vector<prometheus::MetricFamily>& more) {
    for (const prometheus::MetricFamily& family : more) {
      const auto known = std::ranges::find(families, family.name, &prometheus::MetricFamily::name);
      if (known == families.end()) {
        families.push_back(family);
      } else {
        known->metric.insert(known->metric.end(), family.metric.begin(), family.metric.end());
      }
    }
  };
  for (const auto& [metrics, stats, adapter_slots, adapters, drafts] : models) {
    const std::string& name = metrics->series_->model_name;
    merge(metrics->series_->registry.Collect());
    merge(engine_families(name, stats));
    merge(draft_families(name, drafts));
    if (adapter_slots > 0) merge({adapter_family(name, adapter_slots, adapters)});
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace quire::serving
