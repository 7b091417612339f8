// The wgmma recipe, for Hopper: the steps of attention_recipe.cuh, with wgmma for both products.
//
// One block stays on each multiprocessor and works through its tasks. Its first warp produces tiles
// by TMA, and runs ahead into the next task. Two warpgroups consume them. Wide and narrow items run the same
// instructions: a narrow one leaves most of the 64 rows empty, which is free while memory is the limit.
#include "kernels/cuda/attention_rows.cuh"
#include "kernels/cuda/attention_wgmma.h"
#include "kernels/cuda/cache_layout.cuh"
#include "kernels/cuda/scoring.cuh"
#include "kernels/cuda/tile_ring.cuh"

namespace quire::cuda {
namespace {

constexpr int kConsumers = 2;  // Warpgroups. The producer has a third, as registers move by warpgroup.
constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;
constexpr int kConsumerRows = 64;

// All threads start with 168 registers, and may trade them within that total.
constexpr int kProducerRegisters = 24;
constexpr int kConsumerRegisters = 240;

template <int kDim>
struct BlockShape {
  using Tile = PanelTile<kDim>;
  using Ring = TileRing<Tile, kConsumers * kWarpgroupWarps>;

  // A thread has registers for two sets of sums of at most 128 columns. With more, the consumers take the
  // same rows and half of the columns each.
  static constexpr bool kSharesRows = kDim > 128;
  static constexpr int kColumns = kSharesRows ? kDim / kConsumers : kDim;
  static_assert(wide_rows(kDim) == (kSharesRows ? 1 : kConsumers) * kConsumerRows);
};

// Walks through a block's tasks, each of which is an item for one KV head. The wide items and then the narrow
// lanes are numbered, for each head, and block b takes number b and every gridDim.x-th after it.
class Task {
 public:
  __device__ Task(const DeviceAttentionPlan& plan, int kv_heads) : number_(blockIdx.x) {
    seek(plan, kv_heads);
  }

  __device__ void advance(const DeviceAttentionPlan& plan, int kv_heads) {
    if (const int next = uniform(item_->next)) {
      item_ = plan.narrow.data() + next;
    } else {
      number_ += gridDim.x;
      seek(plan, kv_heads);
    }
  }

  __device__ bool exists() const { return item_ != nullptr; }
  __device__ const AttentionItem& item() const { return *item_; }
  __device__ int kv_head() const { return kv_head_; }

 private:
  __device__ void seek(const DeviceAttentionPlan& plan, unsigned kv_heads) {
    const unsigned wide = plan.wide.size();
    const unsigned lanes = plan.narrow.size();
    for (; number_ < (wide + lanes) * kv_heads; number_ += gridDim.x) {
      if (number_ < wide * kv_heads) {
        choose_wide(plan.wide.data(), wide, kv_heads);
      } else {
        item_ = plan.narrow.data() + (number_ / kv_heads - wide);
        kv_head_ = number_ % kv_heads;
      }
      if (uniform(load_ahead(&item_->end_key)) > 0) return;
    }
    item_ = nullptr;
  }

  // Wide items are taken for a few heads at a time, so that blocks find each other's keys in L2. Those heads
  // still make three rounds of the blocks or more. The items are sorted by length, so dealing every second
  // round backwards gives all blocks nearly the same load.
  __device__ void choose_wide(const AttentionItem* items, unsigned count, unsigned kv_heads) {
    unsigned heads = kv_heads;
    while (heads % 2 == 0 && count * (heads / 2) >= 3 * gridDim.x) heads /= 2;
    const unsigned tasks = count * heads;
    unsigned place = number_ % tasks;
    const unsigned round = place / gridDim.x;
    if (round % 2 == 1) place = min(tasks, (round + 1) * gridDim.x) - 1 - place % gridDim.x;
    item_ = items + place / heads;
    kv_head_ = number_ / tasks * heads + place % heads;
  }

  unsigned number_;
  const AttentionItem* item_ = nullptr;
  int kv_head_ = 0;
};

template <typename Block>
__device__ void produce(const AttentionShape& shape, const CUtensorMap& cache,
                        const DeviceAttentionPlan& plan, typename Block::Ring ring) {
  for (Task task(plan, shape.kv_heads); task.exists(); task.advance(plan, shape.kv_heads)) {
    const std::int32_t* page_table = plan.page_ids.data() + uniform(task.item().slice.first_page);
    const int end_key = uniform(task.item().end_key);
    for (int key = uniform(task.item().begin_key); key < end_key; key += Block::Tile::kKeys) {
      ring.fill(cache, shape, page_table, task.kv_head(), key, end_key);
      ring.advance();
    }
  }
}

// One thread of a consumer warpgroup.
template <typename T, typename Block>
class Consumer {
  using Tile = Block::Tile;
  using Ring = Block::Ring;
  using Sums = WarpSums<Block::kColumns>;
  using Scores = float[Tile::kKeys / 8][4];
  using Probabilities = std::uint32_t[Tile::kKeys / 16][4];

 public:
  __device__ Consumer(const AttentionOperands& operands, const Scoring& scoring, const Ring& ring, int number)
      : operands_(operands), scoring_(scoring), ring_(ring), number_(number) {}

  __device__ void run(const DeviceAttentionPlan& plan) {
    Task task(plan, operands_.shape.kv_heads);
    if (!task.exists()) return;
    load_queries(task);
    if (number_ == 1) end_turn();
    while (task.exists()) {
      Sums rows;
      if (has_rows(task.item(), number_)) {
        attend(task, rows);
      } else {
        skip(task.item());
      }
      const Task done = task;
      task.advance(plan, operands_.shape.kv_heads);
      if (task.exists()) load_queries(task);  // They arrive while the sums leave.
      store(done, rows);
    }
    if (number_ == 0) wait_for_turn();  // Leaves no barrier half passed.
  }

 private:
  static __device__ int first_row(int consumer) { return Block::kSharesRows ? 0 : consumer * kConsumerRows; }
  __device__ int first_column() const { return Block::kSharesRows ? number_ * Block::kColumns : 0; }

  static __device__ bool has_rows(const AttentionItem& item, int consumer) {
    return uniform(item.end_packed_row - item.begin_packed_row) > first_row(consumer);
  }

  __device__ int packed_row(const AttentionItem& item, int half) const {
    const int warp = threadIdx.x / kWarpThreads % kWarpgroupWarps;
    return item.begin_packed_row + first_row(number_) + warp * 16 + half * 8 + threadIdx.x % kWarpThreads / 4;
  }

  __device__ Query query(const Task& task, int half) const {
    return Query(operands_.shape, task.item(), task.kv_head(), packed_row(task.item(), half));
  }

  // The consumers start their products in turn, so that one's softmax runs during the other's products.
  __device__ void wait_for_turn() const {
    wait_at_named_barrier(1 + number_, kConsumers * kWarpgroupThreads);
  }
  __device__ void end_turn() const { pass_named_barrier(2 - number_, kConsumers * kWarpgroupThreads); }

  __device__ void load_queries(const Task& task) {
    const AttentionItem& item = task.item();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query row = query(task, half);
      positions_[half] = row.position;
#pragma unroll
      for (int step = 0; step < Tile::kDim / 16; ++step) queries_[step][half] = queries_[step][half + 2] = 0;
      if (packed_row(item, half) < item.end_packed_row) load_query<T>(operands_, item, row, half, queries_);
    }
  }

  __device__ void store(const Task& task, const Sums& rows) const {
    const AttentionItem& item = task.item();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (packed_row(item, half) >= item.end_packed_row) continue;
      store_sums<T>(operands_, item, query(task, half), half, first_column(), rows);
    }
  }

  __device__ void start_scores(Scores& scores) {
    const std::uint64_t keys = Tile::describe(ring_.keys());
    pin(queries_);
    pin(scores);
    start_products();
    multiply_async<T, false, false>(scores, queries_[0], keys);
#pragma unroll
    for (int step = 1; step < Tile::kDim / 16; ++step) {
      multiply_async<T, true, false>(scores, queries_[step], keys + Tile::step(0, step * 16));
    }
    commit_products();
  }

  __device__ void start_values(const Ring& stage, Probabilities& probabilities, Sums& split) const {
    const std::uint64_t values = Tile::describe(stage.values()) + Tile::step(0, first_column());
    pin(probabilities);
    pin(split.values);
    start_products();
#pragma unroll
    for (int step = 0; step < Tile::kKeys / 16; ++step) {
      multiply_async<T, true, true>(split.values, probabilities[step], values + Tile::step(step * 16, 0));
    }
    commit_products();
  }

  static __device__ void finish_values(const Ring& stage, Probabilities& probabilities, Sums& split) {
    wait_for_products<0>();
    pin(probabilities);
    pin(split.values);
    stage.release();
  }

  // Waits for the scores of the tile at `key`, but not for kPending later groups, and exponentiates them.
  template <int kPending>
  __device__ Shrink finish_scores(const Task& task, Scores& scores, int key,
                                  Normalizer (&normalizers)[2]) const {
    wait_for_products<kPending>();
    pin(scores);
    if (scoring_.has_bias()) scoring_.add_bias(scores, {query(task, 0), query(task, 1)}, key);
    mask_unseen(scoring_, positions_, key, scores);
    return exponentiate(scores, scoring_.scale, normalizers);
  }

  static __device__ void round(const Scores& scores, Probabilities& probabilities) {
#pragma unroll
    for (int step = 0; step < Tile::kKeys / 16; ++step) round_step<T>(scores, step, probabilities[step]);
  }

  // A tile's softmax runs during the product with the values of the tile before.
  __device__ void attend(const Task& task, Sums& rows) {
    const AttentionItem& item = task.item();
    const int begin_key = uniform(item.begin_key);
    const int end_key = uniform(item.end_key);
    const bool takes_turns = has_rows(item, 1);
    Sums split;
    Scores scores;  // The first product overwrites them.
    Probabilities probabilities;

    ring_.wait_until_full();
    start_scores(scores);
    finish_scores<0>(task, scores, begin_key, split.normalizers);
    round(scores, probabilities);
    for (int key = begin_key + Tile::kKeys; key < end_key; key += Tile::kKeys) {
      const Ring before = ring_;
      ring_.advance();
      ring_.wait_until_full();
      if (takes_turns) wait_for_turn();
      start_scores(scores);
      start_values(before, probabilities, split);
      if (takes_turns) end_turn();

      const bool starts_split = key % kSplitKeys == 0;
      Normalizer normalizers[2] = {split.normalizers[0], split.normalizers[1]};
      if (starts_split) normalizers[0] = normalizers[1] = {};
      const Shrink shrink = finish_scores<1>(task, scores, key, normalizers);
      pin(scores);
      if (starts_split) {  // Each branch waits by itself, or ptxas would wait before the softmax.
        finish_values(before, probabilities, split);
        end_split(split, rows);
      } else {
        finish_values(before, probabilities, split);
        shrink.apply(split);
      }
      pin(scores);  // Only now may the probabilities change: the product was reading them.
      for (int half = 0; half < 2; ++half) split.normalizers[half] = normalizers[half];
      round(scores, probabilities);
    }
    start_values(ring_, probabilities, split);
    finish_values(ring_, probabilities, split);
    ring_.advance();
    end_split(split, rows);
  }

  // A consumer with no rows still has to hand each stage back.
  __device__ void skip(const AttentionItem& item) {
    for (int key = uniform(item.begin_key); key < uniform(item.end_key); key += Tile::kKeys) {
      ring_.wait_until_full();
      ring_.release();
      ring_.advance();
    }
  }

  const AttentionOperands& operands_;
  const Scoring& scoring_;
  Ring ring_;
  int number_;
  std::uint32_t queries_[Tile::kDim / 16][4];
  int positions_[2];
};

template <typename T, typename Block>
__global__ void __launch_bounds__(kThreads, 1)
    attend_tasks(const __grid_constant__ CUtensorMap cache,
                 const __grid_constant__ AttentionOperands operands,
                 const __grid_constant__ DeviceAttentionPlan plan, const __grid_constant__ Scoring scoring) {
  extern __shared__ unsigned char shared[];
  let_next_kernel_start();
  if (leaves_at_once(Task(plan, operands.shape.kv_heads).exists())) return;
  const typename Block::Ring ring(shared);
  wait_for_previous_kernel();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  if (warp < kWarpgroupWarps) {
    give_up_registers<kProducerRegisters>();
    if (warp == 0) produce<Block>(operands.shape, cache, plan, ring);
  } else {
    take_registers<kConsumerRegisters>();
    Consumer<T, Block>(operands, scoring, ring, warp / kWarpgroupWarps - 1).run(plan);
  }
}

template <typename T, int kDim>
cudaError_t launch_tasks(const AttentionOperands& operands, const DeviceAttentionPlan& plan, Queue queue) {
  using Block = BlockShape<kDim>;
  CUtensorMap cache;
  int device = 0;
  int multiprocessors = 0;
  cudaError_t status = map_cache<typename Block::Tile>(operands, cache);
  if (status == cudaSuccess) status = cudaGetDevice(&device);
  if (status == cudaSuccess)
    status = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  if (status != cudaSuccess) return status;
  const int tasks = (plan.wide.size() + plan.narrow.size()) * operands.shape.kv_heads;
  return launch(attend_tasks<T, Block>,
                {dim3(std::min(tasks, multiprocessors)), kThreads, queue, Block::Ring::kSharedBytes}, cache,
                operands, plan, Scoring(operands));
}

}  // namespace

cudaError_t attend_items_by_wgmma(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                                  Queue queue) {
  return with_half_type(operands.type, [&]<typename T>(T) {
    const int head_dim = operands.shape.head_dim;
    if (head_dim <= 64) return launch_tasks<T, 64>(operands, plan, queue);
    if (head_dim <= 96) return launch_tasks<T, 96>(operands, plan, queue);
    if (head_dim <= 128) return launch_tasks<T, 128>(operands, plan, queue);
    return launch_tasks<T, kMaxHeadDim>(operands, plan, queue);
  });
}

}  // namespace quire::cuda
