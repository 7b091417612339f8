#include "backend/cuda/step_inputs.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/cuda/sampling.h"

namespace quire::cuda {
namespace {

constexpr std::size_t kAlignment = 16;
static_assert(kAlignment % sizeof(LogitAdjustment) == 0);
constexpr std::size_t kArrays = 12;  // The most that a step appends.

// A row lists a token at most once, so any row fits. With a vocabulary of 128,000, so do 256 rows that
// each penalize 8,000 distinct tokens.
constexpr std::size_t kWindowVocabularies = 16;

std::size_t bytes_before_window(const BackendSpec& spec, const AttentionResources& resources,
                                std::size_t plans) {
  const std::size_t row_bytes =
      3 * sizeof(std::int32_t) + sizeof(SampleRow) + sizeof(RowPlace) + plans * sizeof(AttentionMerge);
  const std::size_t table_bytes =
      ceil_div(spec.max_context, spec.attention.page_tokens) * sizeof(std::int32_t);
  return spec.max_step_rows * row_bytes + spec.max_step_slices * table_bytes +
         plans * max_attention_items(spec.attention, resources, spec.max_step_rows) * sizeof(AttentionItem) +
         kArrays * kAlignment;
}

}  // namespace

StepInputs::StepInputs(const BackendSpec& spec, Range own_tokens, const AttentionResources& resources,
                       cudaStream_t stream)
    : shape_(spec.attention),
      resources_(resources),
      vocab_size_(spec.vocab_size),
      own_tokens_(own_tokens),
      stream_(stream),
      kinds_(kinds_of(spec, resources)),
      window_size_(kWindowVocabularies * spec.vocab_size),
      capacity_bytes_(bytes_before_window(spec, resources, kinds_.size()) +
                      window_size_ * sizeof(LogitAdjustment)),
      host_(allocate_pinned(capacity_bytes_)),
      device_(allocate_device(capacity_bytes_, "a step's inputs")) {}

std::vector<StepInputs::LayerKind> StepInputs::kinds_of(const BackendSpec& spec,
                                                        const AttentionResources& resources) {
  std::vector<LayerKind> kinds;
  for (int layer = 0; layer < spec.layers; ++layer) {
    if (std::ranges::count(kinds, spec.window(layer), &LayerKind::sliding_window) > 0) continue;
    kinds.push_back({spec.window(layer), reserve_plan(spec.attention, resources, spec.max_step_rows)});
  }
  return kinds;
}

template <typename T>
std::span<T> StepInputs::append(std::span<const T> array, std::size_t least_size) {
  const std::size_t offset = (used_bytes_ + kAlignment - 1) / kAlignment * kAlignment;
  const std::span packed(reinterpret_cast<T*>(host_.get() + offset), std::max(array.size(), least_size));
  used_bytes_ = offset + packed.size_bytes();
  if (used_bytes_ > capacity_bytes_) fail("a step is larger than the CUDA backend was set up for");
  std::fill(std::ranges::copy(array, packed.begin()).out, packed.end(), T{});
  return packed;
}

template <typename T>
std::span<const T> StepInputs::on_device(std::span<T> packed) const {
  const std::ptrdiff_t offset = std::as_bytes(packed).data() - host_.get();
  return {reinterpret_cast<const T*>(device_.get() + offset), packed.size()};
}

template <typename T>
int StepInputs::index_in_memory(std::span<T> packed) const {
  return static_cast<int>(packed.data() - as<T>(host_));
}

bool StepInputs::can_pad(const Batch& batch) const {
  return batch.samples.size() == batch.tokens.size() &&
         std::ranges::all_of(batch.slices,
                             [&](const SequenceSlice& slice) { return is_narrow(shape_, slice); });
}

void StepInputs::pack(const Batch& batch, int padded_rows) {
  batch_ = &batch;
  used_bytes_ = 0;
  const auto tokens = append<std::int32_t>(batch.tokens, padded_rows);
  for (std::int32_t& token : tokens) token = own_tokens_.contains(token) ? token - own_tokens_.first : -1;
  arrays_.tokens = on_device(tokens);
  arrays_.output_rows = on_device(append<std::int32_t>(batch.output_rows, padded_rows));
  const auto samples = append<SampleRow>(batch.samples, padded_rows);
  const auto first_entries = append<std::int32_t>({}, samples.size());
  arrays_.samples = on_device(samples);
  arrays_.first_entries = on_device(first_entries);
  pack_attention(batch, padded_rows);

  window_offset_ = used_bytes_;
  const int window_index = index_in_memory(pack_window(0));
  arrays_.adjustments = as<LogitAdjustment>(device_);
  result_entries_ = 0;
  for (std::size_t row = 0; row < batch.samples.size(); ++row) {
    samples[row].first_adjustment += window_index;
    first_entries[row] = result_entries_;
    result_entries_ += result_entries_of(samples[row], vocab_size_);
  }
  for (std::size_t row = batch.samples.size(); row < samples.size(); ++row) {
    samples[row].given_token = 0;  // Which costs nothing.
    first_entries[row] = result_entries_ + static_cast<int>(row - batch.samples.size());
  }
}

void StepInputs::pack_attention(const Batch& batch, int padded_rows) {
  for (LayerKind& kind : kinds_) {
    plan_attention(shape_, resources_, kind.sliding_window, batch.slices, batch.page_ids, kind.plan);
    kind.sent.merges = on_device(append<AttentionMerge>(kind.plan.merges, padded_rows));
  }
  const AttentionPlan& any_plan = kinds_.front().plan;
  arrays_.places = on_device(append<RowPlace>(any_plan.places, padded_rows));
  const auto narrow =
      pack_narrow(padded_rows > 0 || !any_plan.lanes.empty() ? narrow_lanes(shape_, resources_) : 0);
  const int first_page = index_in_memory(append<std::int32_t>(batch.page_ids));
  for (AttentionItem& item : narrow) item.slice.first_page += first_page;
  for (LayerKind& kind : kinds_) {
    const auto wide = append<AttentionItem>(kind.plan.wide);
    for (AttentionItem& item : wide) item.slice.first_page += first_page;
    kind.sent.wide = on_device(wide);
    kind.sent.places = arrays_.places;
    kind.sent.multiprocessors = resources_.multiprocessors;
    kind.sent.page_ids = {as<std::int32_t>(device_), capacity_bytes_ / sizeof(std::int32_t)};
  }
}

// A graph holds the address of each plan's lanes, so the first items of all lanes come before any others.
std::span<AttentionItem> StepInputs::pack_narrow(int lanes) {
  std::size_t count = 0;
  for (const LayerKind& kind : kinds_) count += std::max<std::size_t>(kind.plan.narrow.size(), lanes);
  const auto packed = append<AttentionItem>({}, count);
  AttentionItem* firsts = packed.data();
  AttentionItem* others = firsts + kinds_.size() * lanes;
  for (LayerKind& kind : kinds_) {
    const int gap = static_cast<int>(others - firsts) - lanes;
    for (int index = 0; index < std::ssize(kind.plan.narrow); ++index) {
      AttentionItem& item = index < lanes ? firsts[index] : *others++;
      item = kind.plan.narrow[index];
      if (item.next != 0) item.next += gap;
    }
    kind.sent.narrow = on_device(std::span(firsts, lanes));
    firsts += lanes;
  }
  return packed;
}

const DeviceAttentionPlan& StepInputs::attention(int sliding_window) const {
  return std::ranges::find(kinds_, sliding_window, &LayerKind::sliding_window)->sent;
}

int StepInputs::prepare_samples(int first, int limit) {
  if (has_all_adjustments()) return limit;
  const auto is_in_window = [&](const SampleRow& row) {
    const int begin = row.first_adjustment - arrays_.first_adjustment;
    return row.adjustments == 0 || (begin >= 0 && std::cmp_less_equal(begin + row.adjustments, window_size_));
  };
  const auto rows = std::span(batch_->samples).subspan(first, limit);
  if (!is_in_window(rows.front())) {
    check(cudaStreamSynchronize(stream_), "run a step");
    pack_window(rows.front().first_adjustment);
    send_from(window_offset_);
    if (!is_in_window(rows.front())) fail("a row has more logit adjustments than there are tokens");
  }
  return static_cast<int>(std::ranges::find_if_not(rows, is_in_window) - rows.begin());
}

std::span<LogitAdjustment> StepInputs::pack_window(int first) {
  const auto rest = std::span(batch_->adjustments).subspan(first);
  used_bytes_ = window_offset_;
  arrays_.first_adjustment = first;
  return append(rest.first(std::min(rest.size(), window_size_)));
}

void StepInputs::send_from(std::size_t offset) {
  check(cudaMemcpyAsync(device_.get() + offset, host_.get() + offset, used_bytes_ - offset,
                        cudaMemcpyHostToDevice, stream_),
        "send a step's inputs");
}

}  // namespace quire::cuda
