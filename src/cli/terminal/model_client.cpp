#include "cli/terminal/model_client.h"

#include <array>
#include <nlohmann/json.hpp>

#include "api/endpoints.h"
#include "cli/terminal/interrupt.h"
#include "serving/service.h"

namespace quire::cli {
namespace {

class InProcessClient final : public ModelClient {
 public:
  explicit InProcessClient(const serving::ModelOptions& model)
      : service_(std::array{model}),
        card_{service_.model().name(), service_.model().engine.info().max_model_len} {}

  const Card& card() const override { return card_; }

  void post(const std::string& path, const Json& body, const Sink& sink) override {
    const std::unique_ptr<api::Reply> reply = api::post(service_, path, body);
    do {
      for (const Json& chunk : reply->next(kInterruptLatency)) sink(chunk);
      InterruptGuard::check();
    } while (!reply->done());
  }

 private:
  serving::Service service_;
  Card card_;
};

}  // namespace

std::unique_ptr<ModelClient> open_model(const Options& options) {
  if (options.url) return connect_to_server(options);
  serving::ModelOptions model = options.model;
  model.runner = serving::Runner::kGenerate;
  return std::make_unique<InProcessClient>(model);
}

}  // namespace quire::cli
