// spdlog starts with a logger on standard output, which belongs to the program that links the engine.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace quire {
namespace {

[[gnu::constructor]] void log_to_standard_error() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("quire"));
}

}  // namespace
}  // namespace quire
