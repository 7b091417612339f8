#pragma once

#include "api/metrics.h"
#include "api/service.h"

namespace quire::api {

// What the web page's live view polls for. It is no API, and changes with the page.
Json page_state(const std::string& model_name, const StepLoop& engine, const Metrics& metrics);

}  // namespace quire::api
