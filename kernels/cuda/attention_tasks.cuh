// How the blocks of the wgmma recipe divide a plan among them.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/common.cuh"

namespace quire::cuda {

// Walks through a block's tasks, each of which is an item for one KV head. The wide items and then the narrow
// lanes are numbered, for each head, and block b takes number b and every gridDim.x-th after it.
class Task {
 public:
  __device__ Task(const DeviceAttentionPlan& plan, int kv_heads) : number_(blockIdx.x) {
    seek(plan, kv_heads);
  }

  __device__ void advance(const DeviceAttentionPlan& plan, int kv_heads) {
    parity_ ^= 1;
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
  __device__ int parity() const { return parity_; }  // Of the block's tasks before it.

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
  int parity_ = 0;
};

}  // namespace quire::cuda
