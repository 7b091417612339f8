// The wgmma recipe, for Hopper: the steps of attention_recipe.cuh, with wgmma for both products.
//
// One block stays on each multiprocessor and works through its tasks. Its first warpgroup produces tiles,
// and runs ahead into the next task. Two warpgroups consume them. Wide and narrow items run the same
// instructions: a narrow one leaves most of the 64 rows empty, which is free while memory is the limit.
// This is FlashAttention-3's shape. It is compiled for sm_90a alone, whatever CMAKE_CUDA_ARCHITECTURES says.
#include "kernels/cuda/attention_producers.cuh"
#include "kernels/cuda/attention_tasks.cuh"
#include "kernels/cuda/attention_wgmma.h"
#include "kernels/cuda/quad_runs.cuh"
#include "kernels/cuda/scoring.cuh"

namespace quire::cuda {
namespace {

constexpr int kConsumers = 2;  // Warpgroups.
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
constexpr int kThreads = kWarpgroupThreads + kConsumerThreads;
constexpr int kConsumerRows = 64;

template <typename T, int kDim, bool kIsCoded>
struct BlockShape {
  static constexpr bool kCoded = kIsCoded;

  // The tiles of a coded cache are shorter, which leaves room for its codes on their way.
  using Tile = PanelTile<kDim, KeyTile<kDim>::kKeys*(kCoded ? 1 : 2)>;
  static_assert(kMaxTileKeys % Tile::kKeys == 0);

  // A thread has registers for sums of at most 128 columns. With more, the consumers take the same rows and
  // half of the columns each.
  static constexpr bool kSharesRows = kDim > 128;
  static constexpr int kColumns = kSharesRows ? kDim / kConsumers : kDim;
  static_assert(wide_rows(kDim) == (kSharesRows ? 1 : kConsumers) * kConsumerRows);

  // All threads start with 168 registers, and may trade them within that total.
  static constexpr int kProducerRegisters = kCoded ? 72 : 24;
  static constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / kConsumers;

  struct Memory {
    static constexpr int kSlots = ((kCoded ? 80 : 160) << 10) / Tile::kBytes;
    struct Nothing {};

    std::byte tiles[kSlots][Tile::kBytes];
    Pack<float, 4> parked[kColumns / 8][kConsumerThreads];  // See ParkedSums.
    std::uint64_t full[kSlots];
    std::uint64_t empty[kSlots];
    std::conditional_t<kCoded, CodeMemory<Tile, kSlots>, Nothing> coded;
  };
  static_assert(Tile::kPanelBytes % kSwizzlePeriod == 0 && sizeof(Memory) <= 227 << 10);

  using Ring = TileRing<Memory>;
  using Loader = std::conditional_t<kCoded, CodeLoader<T, Tile, Memory>, BoxLoader<Tile, Memory>>;
};

// Asks L2 for the task's first pages while the append still runs. A thread takes a page. It is a mere hint,
// so it cannot give stale data.
__device__ void prefetch_pages_ahead(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                                     const Task& task) {
  const AttentionShape& shape = operands.shape;
  const AttentionItem item = load_ahead(&task.item());
  const int key = item.begin_key + threadIdx.x * shape.page_tokens;
  if (key >= min(min(item.end_key, item.slice.first_position), item.begin_key + kSplitKeys)) return;
  const int page = load_ahead(plan.page_ids.data() + item.slice.first_page + key / shape.page_tokens);
  const int head_bytes = page_bytes(
      {.kv_heads = 1, .head_dim = shape.head_dim, .page_tokens = shape.page_tokens}, operands.cache_format);
  prefetch_to_l2(cache_page<std::byte>(operands, page) + task.kv_head() * head_bytes, head_bytes);
}

// The queries of a long prompt have left L2 since the append. A thread takes a row.
template <typename T, typename Tile>
__device__ void prefetch_queries(const AttentionOperands& operands, const Task& task) {
  const AttentionItem& item = task.item();
  const Query row(operands.shape, item, task.kv_head(), item.begin_packed_row + threadIdx.x);
  const T* elements = query_head<T>(operands, item.slice.first_row + row.token, row.head);
#pragma unroll
  for (int column = 0; column < Tile::kDim; column += 64) {
    if (column < operands.shape.head_dim) prefetch_line(elements + column);
  }
}

template <typename T, typename Block>
__device__ void produce(const AttentionOperands& operands, const DeviceAttentionPlan& plan, Task task,
                        typename Block::Loader loader) {
  constexpr int kKeys = Block::Tile::kKeys;
  for (; task.exists(); task.advance(plan, operands.shape.kv_heads)) {
    prefetch_queries<T, typename Block::Tile>(operands, task);
    const AttentionItem& item = task.item();
    const HeadKeys keys{plan.page_ids.data() + uniform(item.slice.first_page), task.kv_head(),
                        uniform(item.end_key)};
    const int begin_key = uniform(item.begin_key);
#pragma unroll 1
    for (int key = begin_key; key < keys.end + kKeys; key += kKeys) {
      if (key < keys.end) loader.bring(keys, CachePart::kKeys, key);
      if (key > begin_key) loader.bring(keys, CachePart::kValues, key - kKeys);
    }
  }
  loader.finish();
}

// A thread's sums over an item's earlier splits. The values wait in shared memory, which frees the registers
// for tiles of 128 keys. No other thread touches them.
template <typename Block>
class ParkedSums {
  using Sums = WarpSums<Block::kColumns>;

 public:
  // As end_split, but the caller gives the split its next normalizers.
  __device__ void add(Sums& split) {
    merge<true>(split);
    // Shorter than ptxas's way to assign zeros. It leaves only their signs, which finish() drops, and the NaN
    // of a row that has it for good.
    Shrink{}.apply(split);
    has_values_ = true;
  }

  // Turns the last split's sums into those of the whole item.
  __device__ void add_to_last(Sums& split) {
    merge<false>(split);
    for (int half = 0; half < 2; ++half) split.normalizers[half] = normalizers_[half];
  }

 private:
  template <bool kParks>
  __device__ void merge(Sums& split) {
    for (Normalizer& normalizer : split.normalizers) normalizer.total = sum_of_row(normalizer.total);
    const Merger merges[2] = {{normalizers_[0], split.normalizers[0]},
                              {normalizers_[1], split.normalizers[1]}};
#pragma unroll
    for (int block = 0; block < Block::kColumns / 8; ++block) {
      auto& place = shared_as<typename Block::Memory>().parked[block][threadIdx.x - kWarpgroupThreads];
      Pack<float, 4> sums = has_values_ ? place : Pack<float, 4>{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        (kParks ? sums.elements[i] : split.values[block][i]) = merges[i / 2](sums[i], split.values[block][i]);
      }
      if (kParks) place = sums;
    }
  }

  Normalizer normalizers_[2];
  bool has_values_ = false;
};

// One thread of a consumer warpgroup.
template <typename T, typename Block>
class Consumer {
  using Tile = Block::Tile;
  using Ring = Block::Ring;
  using Sums = WarpSums<Block::kColumns>;
  using Scores = float[Tile::kKeys / 8][4];
  using Probabilities = std::uint32_t[Tile::kKeys / 16][4];

 public:
  __device__ Consumer(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                      const Scoring& scoring, int number)
      : operands_(operands), plan_(plan), scoring_(scoring), number_(number) {}

  __device__ void run(Task task) {
    if (number_ == 1) end_turn();
    while (task.exists()) {
      load_queries(task);
      while (takes_part(task)) attend(task);
      if (!task.exists()) break;
      skip(task.item());
      task.advance(plan_, operands_.shape.kv_heads);
    }
    if (number_ == 0) wait_for_turn();  // Leaves no barrier half passed.
  }

 private:
  __device__ int first_column() const { return Block::kSharesRows ? number_ * Block::kColumns : 0; }

  static __device__ bool needs_both(const AttentionItem& item) {
    return Block::kSharesRows || uniform(item.end_packed_row - item.begin_packed_row) > kConsumerRows;
  }

  // The consumers take the other tasks in turn. Starting and ending one takes longer than memory needs for a
  // few hundred keys.
  __device__ bool takes_part(const Task& task) const {
    return task.exists() && (needs_both(task.item()) || task.parity() == number_);
  }

  __device__ int packed_row(const AttentionItem& item, int half) const {
    const int warp = threadIdx.x / kWarpThreads % kWarpgroupWarps;
    const bool is_second = !Block::kSharesRows && item.end_packed_row - item.begin_packed_row > kConsumerRows;
    return item.begin_packed_row + (is_second ? number_ * kConsumerRows : 0) + warp * 16 + half * 8 +
           threadIdx.x % kWarpThreads / 4;
  }

  __device__ Query query(const Task& task, int half) const {
    return Query(operands_.shape, task.item(), task.kv_head(), packed_row(task.item(), half));
  }

  // The consumers start their products in turn, so that one's softmax runs during the other's products.
  __device__ void wait_for_turn() const { wait_at_named_barrier(1 + number_, kConsumerThreads); }
  __device__ void end_turn() const { pass_named_barrier(2 - number_, kConsumerThreads); }

  // All of the item is read first, since those loads would wait behind the queries'.
  __device__ void load_queries(const Task& task) {
#pragma unroll
    for (int i = 0; i < 2 * Tile::kDim / kRunColumns; ++i) query_runs_[i % 2][i / 2] = {};
    if (!takes_part(task)) return;
    const AttentionItem item = task.item();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query row(operands_.shape, item, task.kv_head(), packed_row(item, half));
      positions_[half] = row.position;
      if (packed_row(item, half) >= item.end_packed_row) continue;
      load_runs(query_head<T>(operands_, item.slice.first_row + row.token, row.head),
                operands_.shape.head_dim, query_runs_[half]);
    }
    __syncwarp();  // Without this and the one in store(), ptxas keeps no descriptor in uniform registers.
  }

  __device__ void arrange_queries() {
#pragma unroll
    for (int i = 0; i < 2 * Tile::kDim / kRunColumns; ++i) {
      const Run run = transposed(query_runs_[i % 2][i / 2]);
#pragma unroll
      for (int block = 0; block < 4; ++block)
        queries_[i / 2 * 2 + block / 2][block % 2 * 2 + i % 2] = run.elements[block];
    }
  }

  __device__ void store(const Task& task, const Sums& sums) const {
    const AttentionItem item = task.item();
    const bool is_partial = uniform(item.first_partial) != AttentionItem::kNoPartial;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool exists = packed_row(item, half) < item.end_packed_row;
      if (!__any_sync(kWholeWarp, exists)) break;
      const Query row(operands_.shape, item, task.kv_head(), packed_row(item, half));
      if (is_partial) {
        if (exists) store_partial(operands_, item, row, half, first_column(), sums);
        continue;
      }
      const float inverse_total = inverse_total_of(operands_, row.head, sums.normalizers[half]);
      Run runs[Block::kColumns / kRunColumns];
#pragma unroll
      for (int block = 0; block < Block::kColumns / 8; ++block) {
        runs[block / 4].elements[block % 4] =
            finish_pair<T>(sums.values[block][2 * half], sums.values[block][2 * half + 1], inverse_total);
        if (block % 4 == 3) runs[block / 4] = transposed(runs[block / 4]);
      }
      if (!exists) continue;
      store_runs(runs, first_column(), operands_.shape.head_dim,
                 out_head<T>(operands_, item.slice.first_row + row.token, row.head));
    }
    __syncwarp();
  }

  __device__ void start_scores(Scores& scores) {
    const std::uint64_t keys = Tile::describe(ring_.tile());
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

  __device__ void start_values(Probabilities& probabilities, Sums& split) const {
    ring_.wait_until_full();
    const std::uint64_t values = Tile::describe(ring_.tile()) + Tile::step(0, first_column());
    pin(probabilities);
    pin(split.values);
    start_products();
#pragma unroll
    for (int step = 0; step < Tile::kKeys / 16; ++step) {
      multiply_async<T, true, true>(split.values, probabilities[step], values + Tile::step(step * 16, 0));
    }
    commit_products();
  }

  __device__ void finish_values(Probabilities& probabilities, Sums& split) {
    wait_for_products<0>();
    pin(probabilities);
    pin(split.values);
    ring_.release();
    ring_.advance();
  }

  // Waits for the scores of the tile at `key`, but not for kPending later groups, and exponentiates them.
  template <int kPending>
  __device__ Shrink finish_scores(const Task& task, const Ring& keys, int key, Scores& scores,
                                  Normalizer (&normalizers)[2]) const {
    wait_for_products<kPending>();
    pin(scores);
    if constexpr (Block::kCoded) {
      scale_keys(scores, factors(keys, CachePart::kKeys));
    } else {
      keys.release();
    }
    if (scoring_.has_bias()) scoring_.add_bias(scores, {query(task, 0), query(task, 1)}, key);
    mask_unseen(scoring_, positions_, key, scores);
    const Shrink shrink = exponentiate(scores, scoring_.scale, normalizers);
    if constexpr (Block::kCoded) {
      scale_keys(scores, factors(keys, CachePart::kValues));
      keys.release();
    }
    return shrink;
  }

  static __device__ const float* factors(const Ring& keys, CachePart part) {
    return shared_as<typename Block::Memory>().coded.factors[keys.slot()][static_cast<int>(part)];
  }

  static __device__ void round(const Scores& scores, Probabilities& probabilities) {
#pragma unroll
    for (int step = 0; step < Tile::kKeys / 16; ++step) round_step<T>(scores, step, probabilities[step]);
  }

  // A tile's softmax runs during the product with the values of the tile before. During the last such
  // product, `task` becomes the next one, whose queries then arrive while the sums leave.
  __device__ void attend(Task& task) {
    const AttentionItem& item = task.item();
    const int begin_key = uniform(item.begin_key);
    const int end_key = uniform(item.end_key);
    const bool takes_turns = needs_both(item);
    int split_end = scoring_.splits.end_of(begin_key);
    ParkedSums<Block> earlier;
    Sums split;
    Scores scores;  // The first product overwrites them.
    Probabilities probabilities;

    arrange_queries();
    ring_.wait_until_full();
    start_scores(scores);
    finish_scores<0>(task, ring_, begin_key, scores, split.normalizers);
    ring_.advance();
    round(scores, probabilities);
    for (int key = begin_key + Tile::kKeys; key < end_key; key += Tile::kKeys) {
      const Ring keys = ring_;
      ring_.wait_until_full();
      if (takes_turns) wait_for_turn();
      start_scores(scores);
      ring_.advance();
      start_values(probabilities, split);
      if (takes_turns) end_turn();

      const bool starts_split = key == split_end;
      Normalizer normalizers[2] = {split.normalizers[0], split.normalizers[1]};
      if (starts_split) normalizers[0] = normalizers[1] = {};
      const Shrink shrink = finish_scores<1>(task, keys, key, scores, normalizers);
      pin(scores);
      if (starts_split) {  // Each branch waits by itself, or ptxas would wait before the softmax.
        finish_values(probabilities, split);
        earlier.add(split);
        split_end = scoring_.splits.end_of(key);
      } else {
        finish_values(probabilities, split);
        shrink.apply(split);
      }
      pin(scores);  // Only now may the probabilities change: the product was reading them.
      for (int half = 0; half < 2; ++half) split.normalizers[half] = normalizers[half];
      round(scores, probabilities);
    }
    start_values(probabilities, split);
    const Task done = task;
    task.advance(plan_, operands_.shape.kv_heads);
    load_queries(task);
    finish_values(probabilities, split);
    earlier.add_to_last(split);
    store(done, split);
  }

  // A consumer that has no part in an item still has to hand each slot back.
  __device__ void skip(const AttentionItem& item) {
    const int tiles = ceil_div(uniform(item.end_key - item.begin_key), Tile::kKeys);
#pragma unroll 1
    for (int slot = 0; slot < 2 * tiles; ++slot) {
      ring_.wait_until_full();
      ring_.release();
      ring_.advance();
    }
  }

  const AttentionOperands& operands_;
  const DeviceAttentionPlan& plan_;
  const Scoring& scoring_;
  Ring ring_;
  int number_;
  Run query_runs_[2][Tile::kDim / kRunColumns];  // As they arrive.
  std::uint32_t queries_[Tile::kDim / 16][4];
  int positions_[2];
};

template <typename T, typename Block>
__global__ void __launch_bounds__(kThreads, 1)
    attend_tasks(const __grid_constant__ CUtensorMap cache,
                 const __grid_constant__ AttentionOperands operands,
                 const __grid_constant__ DeviceAttentionPlan plan, const __grid_constant__ Scoring scoring) {
  let_next_kernel_start();
  const Task first(plan, operands.shape.kv_heads);
  if (leaves_at_once(first.exists())) return;
  if (first.exists()) prefetch_pages_ahead(operands, plan, first);
  if (!Block::kCoded && threadIdx.x == 0) prefetch_map_ahead(cache);
  Block::Ring::set_up(kConsumers * kWarpgroupWarps);
  wait_for_previous_kernel();

  const int warp = uniform(threadIdx.x / kWarpThreads);
  if (warp < kWarpgroupWarps) {
    give_up_registers<Block::kProducerRegisters>();
    produce<T, Block>(operands, plan, first, {operands, cache, warp});
  } else {
    take_registers<Block::kConsumerRegisters>();
    Consumer<T, Block>(operands, plan, scoring, warp / kWarpgroupWarps - 1).run(first);
  }
}

template <typename T, int kDim, bool kCoded = false>
cudaError_t launch_tasks(const AttentionOperands& operands, const DeviceAttentionPlan& plan, Queue queue) {
  using Block = BlockShape<T, kDim, kCoded>;
  CUtensorMap cache{};
  if constexpr (!kCoded) {
    if (const cudaError_t status = Block::Loader::map_cache(operands, cache)) return status;
  }
  const int tasks = (plan.wide.size() + plan.narrow.size()) * operands.shape.kv_heads;
  return launch(
      attend_tasks<T, Block>,
      {dim3(std::min(tasks, plan.multiprocessors)), kThreads, queue, sizeof(typename Block::Memory)}, cache,
      operands, plan, Scoring(operands));
}

}  // namespace

cudaError_t attend_items_by_wgmma(const AttentionOperands& operands, const DeviceAttentionPlan& plan,
                                  Queue queue) {
  return with_half_type(operands.type, [&]<typename T>(T) {
    const int head_dim = operands.shape.head_dim;
    if (is_coded(operands.cache_format)) {
      if (head_dim <= 64) return launch_tasks<T, 64, true>(operands, plan, queue);
      if (head_dim <= 128) return launch_tasks<T, 128, true>(operands, plan, queue);
      return launch_tasks<T, kMaxWgmmaHeadDim, true>(operands, plan, queue);
    }
    if (head_dim <= 64) return launch_tasks<T, 64>(operands, plan, queue);
    if (head_dim <= 96) return launch_tasks<T, 96>(operands, plan, queue);
    if (head_dim <= 128) return launch_tasks<T, 128>(operands, plan, queue);
    return launch_tasks<T, kMaxWgmmaHeadDim>(operands, plan, queue);
  });
}

}  // namespace quire::cuda
