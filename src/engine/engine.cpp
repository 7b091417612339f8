// The public API, over the step loop.
#include "quire/engine.h"

#include "engine/request_checks.h"
#include "engine/step_loop.h"

namespace quire {

struct Generation::Impl {
  RequestHandle handle;
};

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Generation::Generation(Generation&&) noexcept = default;

Generation& Generation::operator=(Generation&&) noexcept = default;

Generation::~Generation() = default;

std::vector<Update> Generation::next(std::chrono::milliseconds timeout) {
  return impl_->handle.next(timeout);
}

void Generation::cancel(int choice) { impl_->handle.cancel(choice); }

bool Generation::done() const { return impl_->handle.done(); }

struct Engine::Impl {
  explicit Impl(const EngineOptions& options) : loop(load_model(options)) {}

  StepLoop loop;
};

Engine::Engine(const EngineOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Engine::~Engine() = default;

Generation Engine::submit(Request request) {
  check_request(request, {}, info());
  return Generation(std::make_unique<Generation::Impl>(impl_->loop.submit(std::move(request))));
}

Generation Engine::pool(PoolingRequest request) {
  check_pooling_request(request, info());
  return Generation(std::make_unique<Generation::Impl>(impl_->loop.pool(std::move(request))));
}

const EngineInfo& Engine::info() const { return impl_->loop.info(); }

EngineStats Engine::stats() const { return impl_->loop.stats(); }

}  // namespace quire
