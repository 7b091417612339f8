#include "backend/cuda/sampler.h"

#include <algorithm>

#include "backend/shard.h"

namespace quire::cuda {
namespace {

// A row lists a token at most once, so any row fits. With a vocabulary of 128,000, so do 256 rows that
// each penalize 8,000 distinct tokens.
constexpr int kVocabulariesOfAdjustments = 16;

std::int64_t entry_bytes(int rows) {
  return std::int64_t{rows} * (1 + kMaxTopLogprobs) * sizeof(ResultEntry);
}

// The adjustments and the masks that some rows use.
struct Needs {
  Range adjustments;
  Range masks;

  void add(const SampleRow& row) {
    const auto extend = [](Range& range, int first, int count) {
      if (range.count == 0) range.first = first;
      range.count = first + count - range.first;
    };
    if (row.adjustments > 0) extend(adjustments, row.first_adjustment, row.adjustments);
    if (row.mask != SampleRow::kNoMask) extend(masks, row.mask, 1);
  }
};

}  // namespace

Sampler::Sampler(int vocab_size, int max_rows, int max_masks, cudaStream_t stream)
    : vocab_size_(vocab_size),
      max_masks_(max_masks),
      max_adjustments_(kVocabulariesOfAdjustments * vocab_size),
      stream_(stream),
      copy_stream_(make_stream()),
      packet_(max_rows * (sizeof(SampleRow) + sizeof(std::int32_t)) +
                  max_adjustments_ * sizeof(LogitAdjustment) +
                  max_masks * sizeof(MaskWord) * mask_words(vocab_size) + 4 * Packet::kAlignment,
              "a step's penalties and masks"),
      device_entries_(allocate_device(entry_bytes(max_rows), "a step's results")),
      host_entries_(allocate_pinned(entry_bytes(max_rows))) {}

void Sampler::start(const Sampling& sampling) {
  rows_ = sampling.rows;
  first_entries_.clear();
  entry_count_ = 0;
  for (const SampleRow& row : rows_) {
    first_entries_.push_back(static_cast<std::int32_t>(entry_count_));
    entry_count_ += result_entries_of(row, vocab_size_);
  }
}

int Sampler::end_of_load(int first) const {
  Needs needs;
  needs.add(rows_[first]);
  int end = first + 1;
  for (; end < std::ssize(rows_); ++end) {
    needs.add(rows_[end]);
    if (needs.adjustments.count > max_adjustments_ || needs.masks.count > max_masks_) break;
  }
  return end;
}

void Sampler::send(const Sampling& sampling, int first, int end) {
  const auto rows = std::span(sampling.rows).subspan(first, end - first);
  Needs needs;
  for (const SampleRow& row : rows) needs.add(row);
  const std::size_t words = mask_words(vocab_size_);
  const auto pack = [&](auto array) { return packet_.on_device(packet_.append(array)); };

  packet_.clear();
  first_of_load_ = first;
  load_ = {
      .rows = pack(rows),
      .vocab_size = vocab_size_,
      .adjustments =
          pack(std::span(sampling.adjustments).subspan(needs.adjustments.first, needs.adjustments.count))
              .data(),
      .first_adjustment = needs.adjustments.first,
      .masks = pack(std::span(sampling.masks).subspan(needs.masks.first * words, needs.masks.count * words))
                   .data(),
      .first_mask = needs.masks.first,
      .first_entries = pack(first_entries().subspan(first, rows.size())).data(),
      .results = entries().data()};
  check(cudaStreamWaitEvent(stream_, packet_.send(copy_stream_.get())), "send a step's inputs");
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes through `spare`.
void Sampler::sample(int first, int rows, const float* logits, float* spare, Queue queue) {
  SamplingOperands operands = load_;
  operands.rows = load_.rows.subspan(first - first_of_load_, rows);
  operands.first_entries += first - first_of_load_;
  operands.logits = logits;
  operands.adjusted = spare;
  check(cuda::sample(operands, queue), "sample");
}

void Sampler::fetch() {
  check(cudaMemcpyAsync(host_entries_.get(), device_entries_.get(), entries().size_bytes(),
                        cudaMemcpyDeviceToHost, stream_),
        "fetch a step's results");
}

std::span<const SampleResult> Sampler::unpack() {
  results_.resize(rows_.size());
  unpack_results(rows_, vocab_size_, as<ResultEntry>(host_entries_), results_);
  return results_;
}

}  // namespace quire::cuda
