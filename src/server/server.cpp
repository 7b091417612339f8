#include "server/server.h"

#include <fmt/ranges.h>
#include <spdlog/async.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/stop_signal.h"
#include "server/listener.h"
#include "server/routes.h"
#include "serving/service.h"

namespace quire::server {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr auto kWatchInterval = 100ms;
constexpr auto kFarewellTimeout = 2s;  // For open requests to hear why they end.
constexpr auto kExitTimeout = 2s;

// While it lives, a log that no one reads loses its oldest lines instead of holding requests up. No other
// thread may log while it is made or destroyed.
class BackgroundLog {
 public:
  BackgroundLog() {
    spdlog::set_default_logger(std::make_shared<spdlog::async_logger>(
        direct_->name(), direct_->sinks().begin(), direct_->sinks().end(), writer_,
        spdlog::async_overflow_policy::overrun_oldest));
  }
  BackgroundLog(const BackgroundLog&) = delete;
  BackgroundLog& operator=(const BackgroundLog&) = delete;
  ~BackgroundLog() { spdlog::set_default_logger(direct_); }

 private:
  static constexpr std::size_t kLines = 8192;

  std::shared_ptr<spdlog::logger> direct_ = spdlog::default_logger();
  std::shared_ptr<spdlog::details::thread_pool> writer_ =
      std::make_shared<spdlog::details::thread_pool>(kLines, 1);
};

void check_admin_options(const ServerOptions& options) {
  if (options.admin_root && !options.admin_key) fail("--admin-root needs --admin-key, or QUIRE_ADMIN_KEY");
  if (options.admin_root && !is_directory(*options.admin_root)) {
    fail("--admin-root {} is not a folder", options.admin_root->string());
  }
  if (std::ranges::count(options.api_keys, options.admin_key) > 0)
    fail("--admin-key must differ from every --api-key");
}

// Returns the signal's number, or nothing if an engine or the listener has failed.
std::optional<int> watch(const serving::Service& service, Listener& listener, const Routes& routes) {
  for (bool was_stalled = false; !service.has_failed() && !listener.has_failed();) {
    if (const auto signal = StopSignal::wait_for(kWatchInterval)) return signal;
    listener.end_overdue_connections();
    const bool stalled = routes.engine_is_stalled();
    if (stalled && !was_stalled)
      spdlog::error("A step has passed --step-timeout, so requests and /health fail");
    if (was_stalled && !stalled) spdlog::info("The step has ended, and requests are served again");
    was_stalled = stalled;
  }
  return std::nullopt;
}

bool is_running(const serving::ServedModel& model) {
  return !model.control.is_paused() && !model.control.is_sleeping();
}

// A signal ends the wait.
void wait_for_requests(const Admission& admission, Seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (admission.open_tickets() > 0 && std::chrono::steady_clock::now() < deadline) {
    if (StopSignal::wait_for(10ms)) return;
  }
}

// Ends the process if it is not destroyed soon after start(): a step or a write to the log cannot be
// interrupted, and there is nothing to save. Its thread is made early, while the system has one to give.
class ExitDeadline {
 public:
  void start(int status) {
    const std::scoped_lock lock(mutex_);
    status_ = status;
    started_.notify_one();
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    started_.wait(lock, stop, [&] { return status_.has_value(); });
    started_.wait_for(lock, stop, kExitTimeout, [] { return false; });
    if (status_ && !stop.stop_requested()) std::_Exit(*status_);
  }

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::optional<int> status_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace

void serve(std::span<const serving::ModelOptions> models, const ServerOptions& options) {
  check_admin_options(options);
  exit_at_stop_signal();
  ExitDeadline exit_deadline;  // It outlives the rest.
  std::optional<BackgroundLog> log;
  Listener listener(options);
  serving::Service service(models);
  Routes routes(service, options, listener.is_on_loopback());
  log.emplace();  // Only now, as progress bars go to standard error directly.
  const StopSignal stop_signal;
  listener.start(routes);
  std::vector<std::string> names;
  for (const serving::ServedModel& model : service.models()) names.push_back(model.name());
  spdlog::info("Serving {} at {}", fmt::join(names, ", "), listener.url());

  const std::optional<int> signal = watch(service, listener, routes);
  routes.refuse_new_requests();
  spdlog::info("Shutting down, with {} request(s) open", routes.admission().open_tickets());
  if (signal == SIGTERM && std::ranges::any_of(service.models(), is_running))
    wait_for_requests(routes.admission(), Seconds(options.shutdown_timeout_seconds));

  const bool engine_failed = service.has_failed();
  routes.end_open_requests();
  wait_for_requests(routes.admission(), kFarewellTimeout);
  exit_deadline.start(signal && !engine_failed ? 0 : 1);
  listener.stop();
  if (engine_failed) fail("the server has stopped because the engine has failed: see the log above");
  if (!signal) fail("cannot accept connections at {} any more", listener.url());
}

}  // namespace quire::server
