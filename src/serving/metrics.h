#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/step_loop.h"
#include "quire/engine.h"

namespace quire::serving {

// Prometheus metrics under vLLM's names. Each choice counts as a request. Any thread may call these.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  // Totals since the start.
  struct Latency {
    std::uint64_t count = 0;
    double seconds = 0;
  };

  // When a choice began its first step, and ended that which gave its first token and its last. From its
  // arrival.
  struct Timeline {
    Seconds started;
    Seconds first_token;
    Seconds last_token;
  };

  Metrics(const std::string& model_name, const EngineOptions& options, const EngineInfo& engine);
  ~Metrics();

  void started(Seconds since_arrival);
  void first_token(Seconds since_arrival);
  void later_token(Seconds since_previous);
  void finished(FinishReason reason, const Timeline& times, int prompt_tokens, int generated_tokens);
  void aborted(int choices);
  void http_response(int status);

  Latency first_token_latency() const;
  Latency later_token_latency() const;

  struct Reading {
    const Metrics* metrics;
    EngineStats stats;
    int adapter_slots = 0;
    StepLoop::AdapterUse adapters;
    std::vector<std::int64_t> drafts_by_accepted_tokens;
  };

  // The series of several models, with each family declared once.
  static std::string text(std::span<const Reading> models);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace quire::serving
