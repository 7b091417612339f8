// Both of a token's reads are taken from S as it is before the token. With d for the decay,
//
//   delta = beta * (v - d * transpose(S) * k)
//   out   = d * transpose(S) * q + dot(q, k) * delta
//   S     = d * S + k * transpose(delta)
//
// so one sweep over S does the update for one token and the reads for the next, and a slice's last update is
// left out unless a save needs it.
#include "kernels/cpu/gated_delta.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/task_split.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gated_delta.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

#if HWY_ARCH_X86
#include <pmmintrin.h>
#endif

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kLineFloats = 16;
constexpr int kBlockColumns = 2 * kLanes;

// Heads lie end to end at any size, so their last vector may be a part of one.
HWY_INLINE Floats load_up_to(const float* from, int count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void store_up_to(Floats values, float* to, int count) {
  HWY_LIKELY(count >= kLanes) ? store(values, to) : hn::StoreN(values, kFloats, to, count);
}

// `count` is a multiple of kLanes.
HWY_INLINE float dot_product(const float* a, const float* b, int count) {
  Floats sum = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) sum = hn::MulAdd(load(a + i), load(b + i), sum);
  return hn::ReduceSum(kFloats, sum);
}

HWY_INLINE void prefetch_floats(const float* from, int count) {
  for (int i = 0; i < count; i += kLineFloats) prefetch_far(from + i);
}

// One value head's columns of a token's inputs, or of a tap of the convolution.
struct HeadInputs {
  const float* q;
  const float* k;
  const float* v;
  float b;
  float a;
};

// A token after the convolution. Its q and k keep their lengths, and the scales make up for that.
struct Convolved {
  float* q;
  float* k;
  float* v;  // What the token reads from S replaces it.
  float q_scale;
  float k_scale;
  float q_dot_k;
  float decay;
  float beta;
};

// Memory to prefetch, a step at a time.
struct Upcoming {
  // A little more than half of what a sweep takes between two steps, as a decode has two sweeps or more.
  static constexpr int kMostLines = kBlockColumns / kLineFloats + 1;

  const float* next = nullptr;
  const float* end = nullptr;
  int step_floats = 0;

  HWY_INLINE void step() {
    if (next >= end) return;
    HWY_UNROLL(3)
    for (int line = 0; line < kMostLines; ++line) prefetch_far(next + line * kLineFloats);
    next += step_floats;
  }
};

// Takes a block of S's columns through tokens.
class BlockSweeper {
 public:
  BlockSweeper(int rows, int column, Upcoming& upcoming)
      : rows_(rows), column_(column), upcoming_(&upcoming) {}

  // Updates S for `last`, which is the token that was read for last, and reads it for `next`. Even and odd
  // rows have sums of their own, to cover the latency of a multiply-add.
  template <bool kUpdates, bool kReads>
  HWY_INLINE void sweep(const float* from, float* to, const Convolved last, const Convolved next) {
    const Floats decay = splat(last.decay);
    const Floats zero = hn::Zero(kFloats);
    Floats by_k[2][2] = {{zero, zero}, {zero, zero}};
    Floats by_q[2][2] = {{zero, zero}, {zero, zero}};
    Upcoming upcoming = *upcoming_;
    for (int pair = 0; pair < rows_; pair += 2, from += 2 * kBlockColumns, to += 2 * kBlockColumns) {
      upcoming.step();
      HWY_UNROLL(2)
      for (int row = 0; row < 2; ++row) {
        const Floats last_k = splat(last.k[pair + row]);
        const Floats k = splat(next.k[pair + row]);
        const Floats q = splat(next.q[pair + row]);
        HWY_UNROLL(2)
        for (int half = 0; half < 2; ++half) {
          Floats s = load(from + row * kBlockColumns + half * kLanes);
          if constexpr (kUpdates) {
            s = hn::MulAdd(last_k, deltas_[half], hn::Mul(s, decay));
            store(s, to + row * kBlockColumns + half * kLanes);
          }
          if constexpr (kReads) {
            by_k[row][half] = hn::MulAdd(s, k, by_k[row][half]);
            by_q[row][half] = hn::MulAdd(s, q, by_q[row][half]);
          }
        }
      }
    }
    upcoming_->next = upcoming.next;
    if constexpr (kReads) {
      finish_reads(next, 0, hn::Add(by_k[0][0], by_k[1][0]), hn::Add(by_q[0][0], by_q[1][0]));
      finish_reads(next, 1, hn::Add(by_k[0][1], by_k[1][1]), hn::Add(by_q[0][1], by_q[1][1]));
    }
  }

 private:
  HWY_INLINE void finish_reads(const Convolved& token, int half, Floats by_k, Floats by_q) {
    float* const v = token.v + column_ + half * kLanes;
    const Floats error = hn::NegMulAdd(by_k, splat(token.decay * token.k_scale), load(v));
    deltas_[half] = hn::Mul(error, splat(token.beta * token.k_scale));
    const Floats read = hn::MulAdd(deltas_[half], splat(token.q_dot_k), hn::Mul(by_q, splat(token.decay)));
    store(hn::Mul(read, splat(token.q_scale)), v);
  }

  Floats deltas_[2] = {hn::Zero(kFloats), hn::Zero(kFloats)};
  int rows_;
  int column_;
  Upcoming* upcoming_;
};

class HeadTask {
 public:
  // `task` counts the heads of all slices.
  HeadTask(const GatedDelta& delta, int task, int part, float* scratch)
      : delta_(&delta),
        layout_(delta.layout),
        shape_(layout_.shape),
        head_(task % shape_.value_heads),
        key_column_(head_ / shape_.group() * shape_.key_dim),
        first_column_(cut(layout_.column_units(), delta.parts, part) * DeltaLayout::kColumnUnit),
        end_column_(cut(layout_.column_units(), delta.parts, part + 1) * DeltaLayout::kColumnUnit),
        slice_(delta.slices[task / shape_.value_heads]),
        states_(delta.states[task / shape_.value_heads]),
        scratch_(scratch),
        rate_(std::exp(delta.a_log[head_])),
        position_(states_.from.position) {
    if (delta.parts == 1 && task + 1 < delta.heads()) plan_prefetch(task + 1);
  }

  void run() {
    for (int tap = 0; tap < shape_.conv_taps; ++tap) {
      stage(columns_in(delta_->conv + tap * shape_.conv_columns()), scratch_row(tap));
    }
    if (states_.from.slot == StatePlace::kNoSlot) {
      state_ = scratch_;
      std::fill_n(scratch_, layout_.state_floats(), 0.0f);
    } else {
      state_ = state_in(states_.from.slot);
    }
    for (const StatePlace& save : saves()) {
      float* const saved = state_in(save.slot);
      advance(save.position, saved);
      const int rows = layout_.padded_keys();
      if (state_ != saved)
        std::copy(state_ + first_column_ * rows, state_ + end_column_ * rows, saved + first_column_ * rows);
    }
    advance(slice_.context(), scratch_);
    if (delta_->parts == 1) hold_inputs();
  }

  // Once all of a head's parts have run, and have left what they read in `out`.
  void join_parts() const {
    std::fill_n(scratch_, layout_.padded_values(), 0.0f);
    for (int row = slice_.first_row; row < slice_.first_row + slice_.tokens; ++row) {
      std::copy_n(out_of(row), shape_.value_dim, scratch_);
      write_output(row, scratch_);
    }
    hold_inputs();
  }

 private:
  std::span<const StatePlace> saves() const {
    return {states_.saves, std::ranges::find(states_.saves, StatePlace::kNoSlot, &StatePlace::slot)};
  }

  float* head_in(int slot, int head) const {
    return delta_->slots + slot * delta_->slot_stride + std::int64_t{head} * layout_.head_floats();
  }
  float* state_in(int slot) const { return head_in(slot, head_) + layout_.held_floats(); }
  float* held_row(int slot, int position) const {
    return head_in(slot, head_) + layout_.ring().row_of(position) * layout_.held_row_floats();
  }
  float* scratch_row(int row) const {
    return scratch_ + layout_.state_floats() + row * layout_.token_floats();
  }
  int row_of(int position) const { return slice_.first_row + position - slice_.first_position; }
  float* out_of(int row) const { return delta_->out[row] + head_ * shape_.value_dim; }
  int z_column() const { return shape_.conv_columns() + head_ * shape_.value_dim; }

  // The next task's state is spread evenly over this one's first run.
  void plan_prefetch(int task) {
    const int slot = delta_->states[task / shape_.value_heads].from.slot;
    if (slot == StatePlace::kNoSlot) return;
    const int tokens = std::min(slice_.context() - position_, DeltaLayout::kRunTokens);
    const int steps = (tokens + 1) * layout_.state_floats() / (2 * kBlockColumns);
    const float* const head = head_in(slot, task % shape_.value_heads);
    upcoming_ = {head, head + layout_.head_floats(),
                 std::clamp(layout_.head_floats() / steps, kLineFloats, Upcoming::kMostLines * kLineFloats)};
  }

  HeadInputs columns_in(const float* row) const {
    const float* const q = row + key_column_;
    return {q, q + shape_.key_columns(), row + 2 * shape_.key_columns() + head_ * shape_.value_dim};
  }

  HeadInputs inputs_at(int position) const {
    if (position < slice_.first_position) {
      const float* const q = held_row(states_.from.slot, position);
      const float* const v = q + 2 * shape_.key_dim;
      return {q, q + shape_.key_dim, v, v[shape_.value_dim], v[shape_.value_dim + 1]};
    }
    HeadInputs inputs = columns_in(delta_->qkvz[row_of(position)]);
    inputs.b = delta_->ba[row_of(position)][head_];
    inputs.a = delta_->ba[row_of(position)][shape_.value_heads + head_];
    return inputs;
  }

  // A row's pieces are too short and too far from the next row's for the hardware to foresee them.
  HWY_INLINE void prefetch_row(int position) const {
    if (position < slice_.first_position || position >= slice_.context()) return;
    const float* const row = delta_->qkvz[row_of(position)];
    const HeadInputs inputs = columns_in(row);
    prefetch_floats(inputs.q, shape_.key_dim);
    prefetch_floats(inputs.k, shape_.key_dim);
    prefetch_floats(inputs.v, shape_.value_dim);
    prefetch_floats(row + z_column(), shape_.value_dim);
    prefetch_far(delta_->ba[row_of(position)] + head_);
    prefetch_far(delta_->ba[row_of(position)] + shape_.value_heads + head_);
    prefetch_floats(out_of(row_of(position)), shape_.value_dim);
  }

  // Heads in scratch are padded with zeros.
  HWY_INLINE void stage(const HeadInputs& inputs, float* to) const {
    const auto copy = [&](const float* from, int count, int padded) HWY_ATTR {
      int i = 0;
      for (; i < count; i += kLanes) store(load_up_to(from + i, count - i), to + i);
      for (; i < padded; i += kLanes) store(hn::Zero(kFloats), to + i);
      to += padded;
    };
    copy(inputs.q, shape_.key_dim, layout_.padded_keys());
    copy(inputs.k, shape_.key_dim, layout_.padded_keys());
    copy(inputs.v, shape_.value_dim, layout_.padded_values());
  }

  // Each token's result replaces its oldest input, which no later token needs.
  HWY_NOINLINE void convolve_run(Convolved* tokens, int count) {
    const int taps = shape_.conv_taps;
    const int keys = layout_.padded_keys();
    const int stride = layout_.token_floats();
    const float* const weights = scratch_row(0);
    for (int i = 1 - taps; i < count; ++i) {
      float* const row = scratch_row(2 * taps - 1 + i);
      if (position_ + i < 0) {
        std::fill_n(row, stride, 0.0f);
        continue;
      }
      const HeadInputs inputs = inputs_at(position_ + i);
      stage(inputs, row);
      if (i < 0) continue;
      const float step = inputs.a + delta_->dt_bias[head_];
      tokens[i].decay = std::exp(-rate_ * (step > 20 ? step : std::log1p(std::exp(step))));
      tokens[i].beta = 1 / (1 + std::exp(-inputs.b));
    }
    for (int i = 0; i < count; ++i) {
      float* const row = scratch_row(taps + i);
      for (int column = 0; column < stride; column += 2 * kLanes) {
        upcoming_.step();
        Floats first = hn::Zero(kFloats);
        Floats second = hn::Zero(kFloats);
        for (int at = column; at < taps * stride; at += stride) {
          first = hn::MulAdd(load(row + at), load(weights + at), first);
          second = hn::MulAdd(load(row + at + kLanes), load(weights + at + kLanes), second);
        }
        store(times_sigmoid(first, first), row + column);
        store(times_sigmoid(second, second), row + column + kLanes);
      }
      Convolved& token = tokens[i];
      token.q = row;
      token.k = row + keys;
      token.v = row + 2 * keys;
      token.q_scale = 1 / std::sqrt((dot_product(token.q, token.q, keys) + 1e-6f) * shape_.key_dim);
      token.k_scale = 1 / std::sqrt(dot_product(token.k, token.k, keys) + 1e-6f);
      token.q_dot_k = dot_product(token.q, token.k, keys);
    }
  }

  // Computes the tokens up to `stop`, and leaves S at `to`.
  void advance(int stop, float* to) {
    while (position_ < stop) {
      Convolved tokens[DeltaLayout::kRunTokens];
      const int count = std::min(stop - position_, DeltaLayout::kRunTokens);
      convolve_run(tokens, count);
      sweep_run(tokens, count, to, to != scratch_ || position_ + count < stop);
      for (int i = std::max(slice_.first_position - position_, 0); i < count; ++i) {
        const int row = row_of(position_ + i);
        if (delta_->parts == 1) {
          write_output(row, tokens[i].v);
        } else {
          std::copy(tokens[i].v + first_column_, tokens[i].v + std::min(end_column_, shape_.value_dim),
                    out_of(row) + first_column_);
        }
      }
      position_ += count;
      state_ = to;
    }
  }

  HWY_NOINLINE void sweep_run(const Convolved* tokens, int count, float* state, bool updates_for_last) {
    const int rows = layout_.padded_keys();
    for (int column = first_column_; column < end_column_; column += kBlockColumns) {
      const float* from = state_ + column * rows;
      float* const to = state + column * rows;
      BlockSweeper block(rows, column, upcoming_);
      block.sweep<false, true>(from, to, tokens[0], tokens[0]);
      for (int i = 1; i < count; ++i, from = to) {
        if (column == first_column_) prefetch_row(position_ + count + i - 1);
        block.sweep<true, true>(from, to, tokens[i - 1], tokens[i]);
      }
      if (updates_for_last) block.sweep<true, false>(from, to, tokens[count - 1], tokens[count - 1]);
    }
  }

  void write_output(int row, const float* read) const {
    const int size = shape_.value_dim;
    const float* const z = delta_->qkvz[row] + z_column();
    float* const out = out_of(row);
    const Floats scale =
        splat(1 / std::sqrt(dot_product(read, read, layout_.padded_values()) / size + delta_->epsilon));
    for (int i = 0; i < size; i += kLanes) {
      const Floats normed = hn::Mul(hn::Mul(load(read + i), scale), load_up_to(delta_->norm + i, size - i));
      const Floats gate = load_up_to(z + i, size - i);
      store_up_to(hn::Mul(normed, times_sigmoid(gate, gate)), out + i, size - i);
    }
  }

  void hold_inputs() const {
    const HeldRing ring = layout_.ring();
    for (const StatePlace& save : saves()) {
      const int end = ring.end_to_write(slice_, save);
      for (int position = ring.first_to_write(slice_, states_.from, save); position < end; ++position) {
        const HeadInputs inputs = inputs_at(position);
        float* to = std::copy_n(inputs.q, shape_.key_dim, held_row(save.slot, position));
        to = std::copy_n(inputs.k, shape_.key_dim, to);
        to = std::copy_n(inputs.v, shape_.value_dim, to);
        to[0] = inputs.b;
        to[1] = inputs.a;
      }
    }
  }

  const GatedDelta* delta_;
  DeltaLayout layout_;
  GatedDeltaShape shape_;
  int head_;
  int key_column_;
  int first_column_;  // Of the values, and so of S.
  int end_column_;
  SequenceSlice slice_;
  StateSlice states_;
  float* scratch_;
  float rate_;  // Of decay.
  Upcoming upcoming_;

  // S as it is before this position.
  int position_;
  const float* state_ = nullptr;
};

void run_part(const GatedDelta& delta, int task, float* scratch) {
  HeadTask(delta, task / delta.parts, task % delta.parts, scratch).run();
}

void join_head(const GatedDelta& delta, int task, float* scratch) {
  HeadTask(delta, task, 0, scratch).join_parts();
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(run_part);
HWY_EXPORT(join_head);

int count_delta_parts(const DeltaLayout& layout, std::span<const SequenceSlice> slices, int threads) {
  constexpr int kLongSlice = 16;        // Shorter ones are soon done, however few threads have them.
  constexpr int kRepeatedColumns = 32;  // Each part convolves all inputs, which costs as much as this many.
  const int heads = layout.shape.value_heads *
                    static_cast<int>(std::ranges::count_if(
                        slices, [](const SequenceSlice& slice) { return slice.tokens >= kLongSlice; }));
  const auto time = [&](int parts) {
    return ceil_div(heads * parts, threads) *
           (ceil_div(layout.column_units(), parts) * DeltaLayout::kColumnUnit + kRepeatedColumns);
  };
  int best = 1;
  for (int parts = 2; parts <= layout.column_units(); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

void run_gated_delta(const GatedDelta& delta, float* scratch, ThreadPool& pool) {
  // S decays towards zero, and on x86 each denormal on the way can cost a hundred cycles, so they are
  // flushed.
  const auto run = [&](int tasks, auto kernel) {
    pool.for_each(tasks, [&](int task, int thread) {
#if HWY_ARCH_X86
      const unsigned mode = _mm_getcsr();
      _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
      kernel(delta, task, scratch + std::ptrdiff_t{thread} * delta.layout.scratch_floats());
#if HWY_ARCH_X86
      _mm_setcsr(mode);
#endif
    });
  };
  run(delta.heads() * delta.parts, HWY_DYNAMIC_POINTER(run_part));
  if (delta.parts > 1) run(delta.heads(), HWY_DYNAMIC_POINTER(join_head));
}

}  // namespace quire::cpu
#endif
