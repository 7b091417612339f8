#pragma once

#include "batch/options.h"
#include "serving/service.h"

namespace quire::batch {

// Fails if no model of the job could honour --truncate, --dimensions, --prompt-name or --prompt-text, which
// would otherwise fail every row or change nothing.
void check_pooling_flags(const RowDefaults& defaults, const serving::Service& service);

}  // namespace quire::batch
