#pragma once

#include "batch/options.h"
#include "serving/service.h"

namespace quire::batch {

// Answers the rows of the input, or those that a resumed output lacks. Returns only if each has its line.
void run(std::span<const serving::ModelOptions> models, const BatchOptions& options);

}  // namespace quire::batch
