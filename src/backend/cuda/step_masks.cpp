#include "backend/cuda/step_masks.h"

#include <algorithm>
#include <span>

namespace quire::cuda {

StepMasks::StepMasks(int most_rows, int vocab_size, cudaStream_t stream)
    : words_(mask_words(vocab_size)),
      stream_(stream),
      host_(allocate_pinned(most_rows * words_ * sizeof(MaskWord))),
      device_(allocate_device(most_rows * words_ * sizeof(MaskWord), "a step's masks")) {}

int StepMasks::send(const Batch& batch, int first, int rows) {
  const auto samples = std::span(batch.samples).subspan(first, rows);
  const auto is_masked = [](const SampleRow& row) { return row.mask != SampleRow::kNoMask; };
  const std::size_t words = std::ranges::count_if(samples, is_masked) * words_;
  if (words == 0) return 0;

  const int first_mask = std::ranges::find_if(samples, is_masked)->mask;
  if (first_mask > 0) check(cudaStreamSynchronize(stream_), "run a step");
  std::copy_n(&batch.masks[first_mask * words_], words, as<MaskWord>(host_));
  check(
      cudaMemcpyAsync(device_.get(), host_.get(), words * sizeof(MaskWord), cudaMemcpyHostToDevice, stream_),
      "send a step's masks");
  return first_mask;
}

}  // namespace quire::cuda
