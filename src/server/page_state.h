#pragma once

#include "base/json.h"
#include "serving/service.h"

namespace quire::server {

// What the web page's live view polls for. It is no API, and changes with the page.
Json page_state(const serving::Service& service);

}  // namespace quire::server
