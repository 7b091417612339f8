#include "backend/cuda/sampler.h"

#include <algorithm>

#include "backend/shard.h"

namespace quire::cuda {
namespace {

// A row lists a token at most once, so any row fits. With a vocabulary of 128,000, so do 256 rows that
// each penalize 8,000 distinct tokens.
constexpr int kVocabulariesOfAdjustments = 16;

// A step whose rows stay within the default --max-logprobs needs no second load for its top logprobs.
constexpr int kUsualTopLogprobs = 20;

std::int64_t entry_bytes(int entries) { return std::int64_t{entries} * sizeof(ResultEntry); }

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
      max_top_entries_(std::max(max_rows * kUsualTopLogprobs, kMaxTopLogprobs)),
      stream_(stream),
      copy_stream_(make_stream()),
      packet_(max_rows * (sizeof(SampleRow) + 2 * sizeof(std::int32_t)) +
                  max_adjustments_ * sizeof(LogitAdjustment) +
                  max_masks * sizeof(MaskWord) * mask_words(vocab_size) + 5 * Packet::kAlignment,
              "a step's penalties and masks"),
      device_entries_(allocate_device(entry_bytes(2 * max_rows), "a step's results")),
      host_entries_(allocate_pinned(entry_bytes(2 * max_rows))),
      device_top_entries_(allocate_device(entry_bytes(max_top_entries_), "a step's top logprobs")),
      host_top_entries_(allocate_pinned(entry_bytes(max_top_entries_))) {}

void Sampler::start(const Sampling& sampling) {
  rows_ = sampling.rows;
  first_entries_.clear();
  entry_count_ = 0;
  first_of_load_ = 0;
  first_top_entries_.clear();
  top_entry_count_ = 0;
  for (const SampleRow& row : rows_) {
    first_entries_.push_back(static_cast<std::int32_t>(entry_count_));
    entry_count_ += result_entries_of(row);
  }
}

int Sampler::end_of_load(int first) const {
  Needs needs;
  needs.add(rows_[first]);
  int top_entries = top_entries_of(rows_[first], vocab_size_);
  int end = first + 1;
  for (; end < std::ssize(rows_); ++end) {
    needs.add(rows_[end]);
    top_entries += top_entries_of(rows_[end], vocab_size_);
    if (needs.adjustments.count > max_adjustments_ || needs.masks.count > max_masks_ ||
        top_entries > max_top_entries_)
      break;
  }
  return end;
}

void Sampler::send(const Sampling& sampling, int first, int end) {
  if (first > 0) {
    fetch_top_tokens(copy_stream_.get());
    check(cudaStreamSynchronize(copy_stream_.get()), "fetch a step's top logprobs");
    unpack_top_tokens();
  }
  const auto rows = std::span(sampling.rows).subspan(first, end - first);
  Needs needs;
  first_top_entries_.clear();
  top_entry_count_ = 0;
  for (const SampleRow& row : rows) {
    needs.add(row);
    first_top_entries_.push_back(top_entry_count_);
    top_entry_count_ += top_entries_of(row, vocab_size_);
  }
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
      .results = entries().data(),
      .first_top_entries = pack(std::span<const std::int32_t>(first_top_entries_)).data(),
      .top_entries = as<ResultEntry>(device_top_entries_)};
  check(cudaStreamWaitEvent(stream_, packet_.send(copy_stream_.get())), "send a step's inputs");
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes through `spare`.
void Sampler::sample(int first, int rows, const float* logits, float* spare, Queue queue) {
  SamplingOperands operands = load_;
  operands.rows = load_.rows.subspan(first - first_of_load_, rows);
  operands.first_entries += first - first_of_load_;
  operands.first_top_entries += first - first_of_load_;
  operands.logits = logits;
  operands.adjusted = spare;
  check(cuda::sample(operands, queue), "sample");
}

void Sampler::fetch() {
  check(cudaMemcpyAsync(host_entries_.get(), device_entries_.get(), entries().size_bytes(),
                        cudaMemcpyDeviceToHost, stream_),
        "fetch a step's results");
  fetch_top_tokens(stream_);
}

void Sampler::fetch_top_tokens(cudaStream_t stream) {
  if (top_entry_count_ == 0) return;
  check(cudaMemcpyAsync(host_top_entries_.get(), device_top_entries_.get(), entry_bytes(top_entry_count_),
                        cudaMemcpyDeviceToHost, stream),
        "fetch a step's top logprobs");
}

void Sampler::unpack_top_tokens() {
  results_.resize(rows_.size());
  cuda::unpack_top_tokens(std::span(rows_).subspan(first_of_load_, first_top_entries_.size()), vocab_size_,
                          as<ResultEntry>(host_top_entries_), std::span(results_).subspan(first_of_load_));
}

std::span<const SampleResult> Sampler::unpack() {
  unpack_top_tokens();
  unpack_results(rows_, as<ResultEntry>(host_entries_), results_);
  return results_;
}

}  // namespace quire::cuda
