// One block takes one row through all the stages, in a few passes over its logits. Which thread visits
// which tokens follows from the row alone, so each sum has one order.
#include <cfloat>
#include <cmath>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/sampling.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kPackTokens = 4;

// An integer that orders as `value` does, which is not NaN. Both zeros give the same one.
__device__ std::uint32_t order_of(float value) {
  const std::uint32_t bits = __float_as_uint(value + 0.0f);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ float value_of(std::uint32_t order) {
  return __uint_as_float(order >> 31 ? order ^ 1u << 31 : ~order);
}

// A value and its token as one integer: the larger value wins, then the lower token. 0 loses to all.
using Entry = unsigned long long;

__device__ Entry entry_of(float value, int token) {
  return Entry{order_of(value)} << 32 | ~static_cast<std::uint32_t>(token);
}
__device__ float entry_value(Entry entry) { return value_of(entry >> 32); }
__device__ int entry_token(Entry entry) { return static_cast<int>(~entry); }

__device__ Entry best_in_warp(Entry entry) {
  const auto order = static_cast<std::uint32_t>(entry >> 32);
  const std::uint32_t best_order = __reduce_max_sync(kWholeWarp, order);
  return Entry{best_order} << 32 |
         __reduce_max_sync(kWholeWarp, order == best_order ? static_cast<std::uint32_t>(entry) : 0);
}

// A row takes dozens of these, so they use the integer reductions that sm80 does in one instruction.
__device__ Entry best_in_block(Entry entry) {
  __shared__ Entry of_warp[kWarpThreads];
  static_assert(kThreads == kWarpThreads * kWarpThreads);
  entry = best_in_warp(entry);
  if (threadIdx.x % kWarpThreads == 0) of_warp[threadIdx.x / kWarpThreads] = entry;
  __syncthreads();
  entry = of_warp[threadIdx.x % kWarpThreads];
  __syncthreads();  // The next call writes of_warp again.
  return best_in_warp(entry);
}

// A row's logits, and this thread's share of them. At first a thread owns every kThreads-th pack.
struct Logits {
  const float* values;
  int size;
  int first_token = static_cast<int>(threadIdx.x) * kPackTokens;
  int stride_tokens = kThreads * kPackTokens;

  static __device__ float without_nan(float logit) { return fmaxf(logit, -INFINITY); }

  __device__ float operator[](int token) const { return without_nan(values[token]); }

  // Tokens past the end have minus infinity.
  __device__ Pack<float, kPackTokens> pack_at(int first) const {
    auto pack = Pack<float, kPackTokens>::load(values + first);
#pragma unroll
    for (int i = 0; i < kPackTokens; ++i) pack.set(i, first + i < size ? without_nan(pack[i]) : -INFINITY);
    return pack;
  }

  // Calls visit(logit, token) for this thread's tokens.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 2
    for (int first = first_token; first < size; first += stride_tokens) {
      const auto pack = pack_at(first);
#pragma unroll
      for (int i = 0; i < kPackTokens; ++i) visit(pack[i], first + i);
    }
  }

  // The one pass that every row needs, so it compares whole packs, with several loads in flight.
  __device__ Entry best_of_thread() const {
    if (first_token >= size) return 0;
    float largest = -INFINITY;
    int best_first = first_token;
    const auto consider = [&](const Pack<float, kPackTokens>& pack, int first) {
      const float of_pack = fmaxf(fmaxf(pack[0], pack[1]), fmaxf(pack[2], pack[3]));
      if (of_pack > largest) best_first = first;
      largest = fmaxf(largest, of_pack);
    };
    int first = first_token;
#pragma unroll 4
    for (; first + kPackTokens <= size; first += stride_tokens) {
      consider(Pack<float, kPackTokens>::load(values + first), first);
    }
    if (first < size) consider(pack_at(first), first);

    const auto pack = pack_at(best_first);
    Entry best = 0;
#pragma unroll
    for (int i = 0; i < kPackTokens; ++i) best = max(best, entry_of(pack[i], best_first + i));
    return best;
  }

  // Only the tokens that the threads with `is_wanted` own, dealt anew among all threads. There is at least
  // one such thread. A filter that drops a thread's best token drops all of its tokens, so after the first
  // pass most others need only a small part of the row.
  __device__ Logits of_owners(bool is_wanted) const {
    __shared__ int wanted_in_warp[kThreads / kWarpThreads];
    __shared__ int owners[kThreads];
    const int lane = threadIdx.x % kWarpThreads;
    const int warp = threadIdx.x / kWarpThreads;
    const unsigned votes = __ballot_sync(kWholeWarp, is_wanted);
    if (lane == 0) wanted_in_warp[warp] = __popc(votes);
    const int count = __syncthreads_count(is_wanted);
    const int before = __reduce_add_sync(kWholeWarp, lane < warp ? wanted_in_warp[lane] : 0);
    if (is_wanted) owners[before + __popc(votes & ((1u << lane) - 1))] = threadIdx.x;
    __syncthreads();

    const int sharers = kThreads / count;
    const int share = threadIdx.x / count;
    const int first = (share * kThreads + owners[threadIdx.x % count]) * kPackTokens;
    return {values, size, share < sharers ? first : size, sharers * kThreads * kPackTokens};
  }
};

// Each thread offers its best token. When one is taken, the whole block finds that thread's next best.
template <typename Logprob>
__device__ void list_top_tokens(const Logits& logits, Entry offer, Logprob logprob, int count,
                                ResultEntry* top) {
  for (int rank = 0; rank < count; ++rank) {
    const Entry taken = best_in_block(offer);
    if (threadIdx.x == 0) top[rank] = {entry_token(taken), logprob(entry_value(taken))};
    const int owner = entry_token(taken) / kPackTokens % kThreads;
    Entry next = 0;
    for (int index = threadIdx.x;; index += kThreads) {
      const int token = (index / kPackTokens * kThreads + owner) * kPackTokens + index % kPackTokens;
      if (token >= logits.size) break;
      const Entry entry = entry_of(logits[token], token);
      if (entry < taken) next = max(next, entry);
    }
    next = best_in_block(next);
    if (threadIdx.x == owner) offer = next;
  }
}

// Whether this thread may own one of the k largest logits: it cannot if k other threads offer more.
__device__ bool may_own_top_token(Entry offer, int k) {
  const auto order = static_cast<std::uint32_t>(offer >> 32);
  std::uint32_t bound = 0;  // The leading bits of the k-th best offer.
  for (std::uint32_t bit = 1u << 31; bit >= 1u << 14; bit /= 2) {
    if (__syncthreads_count(order >= (bound | bit)) >= k) bound |= bit;
  }
  return order >= bound;
}

// The sum of counts[digit] over the digits above this thread's, for the first kDigits threads.
template <int kDigits>
__device__ int count_above(const int (&counts)[kDigits]) {
  const int lane = threadIdx.x % kWarpThreads;
  int in_later_warps = 0;
  for (int digit = threadIdx.x + kWarpThreads; digit < kDigits; digit += kWarpThreads)
    in_later_warps += counts[digit];
  int from_here = counts[threadIdx.x];
  for (int step = 1; step < kWarpThreads; step *= 2) {
    const int later = __shfl_down_sync(kWholeWarp, from_here, step);
    if (lane + step < kWarpThreads) from_here += later;
  }
  return from_here - counts[threadIdx.x] + __reduce_add_sync(kWholeWarp, in_later_warps);
}

// The k-th largest logit, found a byte at a time from counts, which add up the same in any order.
__device__ float kth_largest(const Logits& logits, int k) {
  constexpr int kDigits = 256;
  __shared__ int counts[kDigits];
  std::uint32_t found = 0;
  std::uint32_t found_mask = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
    __syncthreads();
    logits.for_each([&](float logit, int) {
      const std::uint32_t order = order_of(logit);
      if ((order & found_mask) == found) atomicAdd(&counts[(order >> shift) % kDigits], 1);
    });
    __syncthreads();

    // The wanted digit is the highest that k logits reach. Its entry carries the count above it.
    Entry entry = 0;
    if (threadIdx.x < kDigits) {
      const int above = count_above(counts);
      if (above + counts[threadIdx.x] >= k) entry = Entry{threadIdx.x} << 32 | above;
    }
    entry = best_in_block(entry);
    k -= static_cast<int>(entry);
    found |= static_cast<std::uint32_t>(entry >> 32) << shift;
    found_mask |= (kDigits - 1u) << shift;
  }
  return value_of(found);
}

// A row's softmax, at a temperature and over the tokens that the filters so far have kept.
struct Distribution {
  Logits logits;
  Entry offer;  // This thread's best token.
  Entry best;
  float sharpness = 1;
  float least_scaled = -INFINITY;
  float least_logit = -INFINITY;

  static __device__ Distribution of(const Logits& logits) {
    const Entry offer = logits.best_of_thread();
    return {logits, offer, best_in_block(offer)};
  }

  __device__ float largest() const { return entry_value(best); }
  __device__ float scaled(float logit) const { return (logit - largest()) * sharpness; }
  __device__ bool keeps(float logit) const { return logit >= least_logit && scaled(logit) >= least_scaled; }

  // Stages 3 to 5.
  __device__ void filter(const SampleRow& row) {
    sharpness = fminf(1 / row.temperature, FLT_MAX);
    least_scaled = logf(row.min_p);
    if (row.top_k > 0 && row.top_k < logits.size)
      least_logit = kth_largest(logits.of_owners(may_own_top_token(offer, row.top_k)), row.top_k);
  }

  // `floor` is below the largest logit.
  template <typename Visit>
  __device__ void for_each_kept_above(float floor, Visit visit) const {
    const auto is_wanted = [&](float logit) { return logit > floor && keeps(logit); };
    logits.of_owners(offer != 0 && is_wanted(entry_value(offer))).for_each([&](float logit, int token) {
      if (is_wanted(logit)) visit(logit, token);
    });
  }

  __device__ float mass_above(float floor) const {
    float mass = 0;
    for_each_kept_above(floor, [&](float logit, int) { mass += __expf(scaled(logit)); });
    return sum_block<kThreads>(mass);
  }

  // Stage 6, for logprobs, which need the whole nucleus: a bisection among all floats.
  __device__ void keep_nucleus(float top_p) {
    const float nucleus_mass = top_p * mass_above(-INFINITY);
    std::uint32_t low = order_of(least_logit);
    std::uint32_t high = order_of(largest());
    while (low < high) {
      const std::uint32_t middle = low + (high - low) / 2;
      if (value_of(middle) >= largest() || mass_above(value_of(middle)) < nucleus_mass) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    least_logit = value_of(high);
  }
};

// Stages 6 and 7. The noise of a token is fixed, so top_p needs no threshold: draw among all, and while the
// winner is outside the nucleus, draw again among the likelier tokens. That takes 1 + ln(1 / top_p) rounds
// on average at most, and ends with the token that a draw within the nucleus would give.
__device__ int draw(const Distribution& kept, float top_p, std::uint64_t noise_key) {
  const auto score = [&](float logit, float uniform) { return kept.scaled(logit) - logf(-log1pf(-uniform)); };
  const float nucleus_mass = top_p < 1 ? top_p * kept.mass_above(-INFINITY) : 0;
  const float score_of_best = score(kept.largest(), uniform_noise(noise_key, entry_token(kept.best)));
  for (float floor = -INFINITY;;) {
    Entry winner = entry_of(score_of_best, entry_token(kept.best));
    kept.for_each_kept_above(floor, [&](float logit, int token) {
      // The noise is below -log(u), so the quick logarithm, with a margin, rules out nearly every token.
      const float uniform = uniform_noise(noise_key, token);
      if (kept.scaled(logit) - __logf(uniform) + 0.01f < score_of_best) return;
      winner = max(winner, entry_of(score(logit, uniform), token));
    });
    const int token = entry_token(best_in_block(winner));
    floor = kept.logits[token];
    if (top_p >= 1 || floor == kept.largest() || kept.mass_above(floor) < nucleus_mass) return token;
  }
}

__device__ void report_logprobs(const Distribution& kept, int token, int top_count, ResultEntry* result,
                                ResultEntry* top) {
  const float own = kept.logits[token];
  float total = 0;
  float ahead = 0;  // A count, which a float holds exactly.
  kept.logits.for_each([&](float logit, int other) {
    if (kept.keeps(logit)) total += __expf(kept.scaled(logit));
    if (logit > own || (logit == own && other < token)) ++ahead;
  });
  const float log_total = logf(sum_block<kThreads>(total));
  const int rank = static_cast<int>(sum_block<kThreads>(ahead)) + 1;
  const auto logprob = [&](float logit) {
    return kept.keeps(logit) ? __fsub_rn(kept.scaled(logit), log_total) : -INFINITY;
  };
  if (threadIdx.x == 0) {
    result[0] = {token, logprob(own)};
    result[1] = {rank};
  }
  list_top_tokens(kept.logits, kept.offer, logprob, top_count, top);
}

// Stage 2. It works on a copy, as raw logprobs come from the logits as they were. Processed ones cover the
// whole vocabulary, with its padding.
__device__ Logits adjust(const Logits& logits, const SampleRow& row, const SamplingOperands& operands,
                         float* copy) {
  const int size = row.is_processed ? logits.size : min(logits.size, row.drawable_tokens);
  const bool is_masked = row.mask != SampleRow::kNoMask;
  if (row.adjustments == 0 && !is_masked && size <= row.drawable_tokens) return {logits.values, size};

  const MaskWord* mask =
      is_masked ? operands.masks + (row.mask - operands.first_mask) * mask_words(logits.size) : nullptr;
  // A pack that passes the vocabulary's end is still within the mask's last word.
  logits.for_each([&](float logit, int token) {
    copy[token] = token < row.drawable_tokens && (!mask || allows(mask, token)) ? logit : -INFINITY;
  });
  __syncthreads();
  const LogitAdjustment* adjustments =
      operands.adjustments + (row.first_adjustment - operands.first_adjustment);
  for (int i = threadIdx.x; i < row.adjustments; i += kThreads) {
    const LogitAdjustment adjustment = adjustments[i];
    copy[adjustment.token] = adjustment.apply(copy[adjustment.token]);
  }
  __syncthreads();
  return {copy, size};
}

__global__ void __launch_bounds__(kThreads) sample_rows(const SamplingOperands operands) {
  wait_for_previous_kernel();
  const SampleRow row = operands.rows[blockIdx.x];
  const std::int64_t start = std::int64_t{blockIdx.x} * padded(operands.vocab_size);
  const Logits logits{operands.logits + start, operands.vocab_size};
  ResultEntry* result = operands.results + operands.first_entries[blockIdx.x];
  if (!isfinite(logits.values[0])) {
    if (threadIdx.x == 0) *result = {SampleResult::kBroken};
    return;
  }
  const bool draws = row.given_token == SampleRow::kDraw;
  const bool is_adjusted = draws || row.is_processed;
  Distribution kept =
      Distribution::of(is_adjusted ? adjust(logits, row, operands, operands.adjusted + start) : logits);
  int token = draws ? entry_token(kept.best) : row.given_token;
  if (is_adjusted && row.temperature > 0 && !isinf(kept.largest())) {
    kept.filter(row);
    // The draw then uses that very nucleus, so its token has a finite logprob however the sums are rounded.
    if (row.is_processed && row.top_p < 1) kept.keep_nucleus(row.top_p);
    if (draws) token = draw(kept, row.is_processed ? 1 : row.top_p, row.noise_key);
  }
  if (row.top_logprobs == SampleRow::kNoLogprobs) {
    if (threadIdx.x == 0) *result = {token};
    return;
  }
  if (!row.is_processed) {
    const bool has_same_logits = kept.logits.values == logits.values && kept.logits.size == logits.size;
    kept = has_same_logits ? Distribution{logits, kept.offer, kept.best} : Distribution::of(logits);
  }
  report_logprobs(kept, token, min(row.top_logprobs, logits.size), result,
                  operands.top_entries + operands.first_top_entries[blockIdx.x]);
}

}  // namespace

void unpack_results(std::span<const SampleRow> rows, const ResultEntry* entries,
                    std::span<SampleResult> results) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::span own(entries, result_entries_of(rows[row]));
    results[row].token = own[0].token;
    results[row].logprob = own[0].logprob;
    results[row].rank = own.size() > 1 && own[0].token != SampleResult::kBroken ? own[1].token : 0;
    entries += own.size();
  }
}

void unpack_top_tokens(std::span<const SampleRow> rows, int vocab_size, const ResultEntry* entries,
                       std::span<SampleResult> results) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const int count = top_entries_of(rows[row], vocab_size);
    SampleResult& result = results[row];
    result.top_tokens = std::vector<std::int32_t>(count);
    result.top_logprobs = std::vector<float>(count);
    for (int rank = 0; rank < count; ++rank, ++entries) {
      result.top_tokens[rank] = entries->token;
      result.top_logprobs[rank] = entries->logprob;
    }
  }
}

cudaError_t sample(const SamplingOperands& operands, Queue queue) {
  return launch(sample_rows, {dim3(operands.rows.size()), kThreads, queue}, operands);
}

}  // namespace quire::cuda
