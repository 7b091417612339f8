// One rank's link to the others, over NCCL. Every rank makes the same calls, each on its own thread.
//
// NCCL only moves bytes, by sends and receives between each pair. Its own reductions add in an order that
// follows the size of the message, so a row's bits would follow the batch.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/device.h"
#include "backend/cuda/nccl.h"
#include "backend/cuda/rank_threads.h"
#include "kernels/cuda/sampling.h"

namespace quire::cuda {

class Peers {
 public:
  // One for each rank. Rank i is on visible GPU i.
  static std::vector<std::unique_ptr<Peers>> create(RankThreads& threads);

  Peers(ncclComm* communicator, int rank, RankThreads& threads)
      : communicator_(communicator), rank_(rank), threads_(&threads) {}
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;

  // NCCL waits here for the end of every graph that has recorded these calls, so destroy them first. After a
  // failure, this releases the kernels that wait for another rank, and so must come before memory is freed.
  ~Peers();

  int rank() const { return rank_; }
  int ranks() const { return threads_->ranks(); }

  // Comes first. NCCL connects a pair at its first message, and takes memory for that.
  void connect();

  // These three only queue work, which a graph can record. Their arrays are on the device.

  // Each rank's `values` become the sums over all ranks, added in FP32 in rank order. They are a whole number
  // of 16-byte packs.
  void sum(std::span<float> values, float* scratch, cudaStream_t stream);
  static std::int64_t sum_scratch_floats(std::int64_t values);

  // Each rank has [rows][padded(its part of the vocabulary)] at the start of `parts`. The first rank gets
  // them side by side as `logits` [rows][padded(vocab_size)], and its `parts` needs as much room.
  void gather_logits(float* parts, int rows, int vocab_size, float* logits, cudaStream_t stream);

  // Every rank's `results` become the first rank's.
  void share_results(std::span<ResultEntry> results, cudaStream_t stream);

  // Must follow the launch of any kernel that waits for other ranks, as in a graph. A later call into CUDA
  // may wait for that kernel while it holds a lock of the whole process, and so keep them from launching
  // theirs.
  void await_launches() { threads_->meet(); }

  // Like cudaEventSynchronize, but throws if another rank fails meanwhile.
  void await_event(cudaEvent_t event);

 private:
  // Sends outgoing(peer) to each other rank, and receives incoming(peer). Both give spans, which may be
  // empty.
  template <typename Outgoing, typename Incoming>
  void exchange(const Outgoing& outgoing, const Incoming& incoming, cudaStream_t stream);

  const Nccl& nccl_ = nccl();
  ncclComm* communicator_;
  int rank_;
  RankThreads* threads_;
  DeviceMemory first_message_;  // Kept, since freeing it would hang if that message did.
};

}  // namespace quire::cuda
