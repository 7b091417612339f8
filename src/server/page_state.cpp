#include "server/page_state.h"

#include <nlohmann/json.hpp>

#include "cache/page_map.h"
#include "engine/option_ranges.h"

namespace quire::server {
namespace {

constexpr int kMaxBins = 768;  // As many cells as can be told apart on a phone.

Json latency_json(const serving::Metrics::Latency& latency) {
  return {{"count", latency.count}, {"seconds", latency.seconds}};
}

// Totals and a clock, never rates: each viewer takes its own differences, and the server keeps no history.
Json model_state(const serving::ServedModel& model) {
  const serving::Metrics::Seconds now = std::chrono::steady_clock::now().time_since_epoch();
  const StepLoop& engine = model.engine;
  const EngineStats stats = engine.stats();
  const PageMap map = engine.info().kv_cache_pages > 0 ? engine.page_map(kMaxBins) : PageMap();
  std::vector<std::string> adapters = model.all_names();
  adapters.erase(adapters.begin(), adapters.begin() + std::ssize(model.names));
  return {{"model", model.name()},
          {"adapters", adapters},
          {"task", kTaskNames[static_cast<int>(engine.info().task)]},
          {"max_model_len", engine.info().max_model_len},
          {"max_num_seqs", engine.info().max_num_seqs},
          {"clock_seconds", now.count()},
          {"running", stats.running_sequences},
          {"waiting", stats.waiting_sequences},
          {"preemptions", stats.preemptions},
          {"prompt_tokens", stats.prompt_tokens},
          {"generated_tokens", stats.generated_tokens},
          {"queried_tokens", stats.prefix_cache_queried_tokens},
          {"hit_tokens", stats.prefix_cache_hit_tokens},
          {"first_token", latency_json(model.metrics.first_token_latency())},
          {"later_token", latency_json(model.metrics.later_token_latency())},
          {"page_tokens", engine.info().block_size},
          {"pages_per_bin", map.pages_per_bin},
          {"bins", map.bins}};
}

}  // namespace

Json page_state(const serving::Service& service) {
  Json models = Json::array();
  for (const serving::ServedModel& model : service.models()) models.push_back(model_state(model));
  return models;
}

}  // namespace quire::server
