#pragma once

#include "base/json.h"
#include "batch/options.h"
#include "serving/service.h"

namespace quire::batch {

// All that decides an answer besides its row: a flat object, mostly of digests, which each output line has.
// It reads the tokenizer's files again.
Json settings_of(const serving::Service& service, const RowDefaults& rows, InputFormat format);

}  // namespace quire::batch
