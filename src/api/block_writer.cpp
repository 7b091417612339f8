#include "api/block_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "serving/errors.h"

namespace quire::api {

void BlockWriter::add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) {
  if (delta.finish == FinishReason::kAbort) throw serving::aborted();
  see(delta, so_far);
  start_once(so_far, chunks);
  for (const Part& part : delta.parts) {
    if (!block_ || !part.continues(*block_)) {
      if (block_) close(*block_, /*cut_off=*/false, chunks);
      open(block_.emplace(Part{.kind = part.kind, .name = part.name}), chunks);
    }
    block_->text += part.text;
    if (!part.text.empty()) grow(*block_, part.text, chunks);
  }
  if (!delta.finish || !block_) return;
  close(*block_, delta.finish == FinishReason::kLength, chunks);
  block_.reset();
}

bool BlockWriter::start_once(const Usage& so_far, Events& events) {
  if (std::exchange(started_, true)) return false;
  start(so_far, events);
  return true;
}

Json BlockWriter::whole(const std::vector<Delta>& choices, const Usage& usage) {
  Events dropped;
  add_chunks(choices.front(), usage, dropped);
  return answer(usage);
}

}  // namespace quire::api
