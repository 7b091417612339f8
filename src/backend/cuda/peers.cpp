#include "backend/cuda/peers.h"

#include <dlfcn.h>

#include <algorithm>

#include "backend/shard.h"
#include "base/error.h"
#include "kernels/cuda/layers.h"

namespace quire::cuda {
namespace {

// What NVLink moves in about the time that one more exchange would take to start. An estimate.
constexpr std::int64_t kFloatsWorthAnExchange = (512 << 10) / sizeof(float);

constexpr std::size_t kPackFloats = 4;

// The library is never closed.
Nccl load_nccl() {
  void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
    if (!function) fail("--tensor-parallel-size needs NCCL 2, which did not load: {}", dlerror());
  };
  Nccl functions{};
  find(functions.init_all, "ncclCommInitAll");
  find(functions.destroy, "ncclCommDestroy");
  find(functions.abort, "ncclCommAbort");
  find(functions.async_error, "ncclCommGetAsyncError");
  find(functions.group_start, "ncclGroupStart");
  find(functions.group_end, "ncclGroupEnd");
  find(functions.send, "ncclSend");
  find(functions.receive, "ncclRecv");
  find(functions.error_text, "ncclGetErrorString");
  return functions;
}

void check_nccl(int status, std::string_view action) {
  if (status != Nccl::kSuccess) fail("NCCL failed to {}: {}", action, nccl().error_text(status));
}

// In one exchange a rank receives (ranks - 1) * values. In two, it receives 2 / ranks of that.
bool needs_two_exchanges(std::int64_t values, int ranks) {
  return values * (ranks - 1) * (ranks - 2) / ranks > kFloatsWorthAnExchange;
}

}  // namespace

const Nccl& nccl() {
  static const Nccl functions = load_nccl();
  return functions;
}

std::vector<std::unique_ptr<Peers>> Peers::create(RankThreads& threads) {
  std::vector<ncclComm*> communicators(threads.ranks());
  check_nccl(nccl().init_all(communicators.data(), threads.ranks(), nullptr), "start");
  std::vector<std::unique_ptr<Peers>> peers(communicators.size());
  for (int rank = 0; rank < threads.ranks(); ++rank) {
    peers[rank] = std::make_unique<Peers>(communicators[rank], rank, threads);
  }
  return peers;
}

Peers::~Peers() { (threads_->failed() ? nccl_.abort : nccl_.destroy)(communicator_); }

template <typename Outgoing, typename Incoming>
void Peers::exchange(const Outgoing& outgoing, const Incoming& incoming, cudaStream_t stream) {
  constexpr std::string_view kAction = "exchange data between the GPUs";
  check_nccl(nccl_.group_start(), kAction);
  int status = Nccl::kSuccess;
  const auto queue = [&](auto transfer, std::span<float> floats, int peer) {
    if (floats.empty() || status != Nccl::kSuccess) return;
    status = transfer(floats.data(), floats.size(), Nccl::kFloat32, peer, communicator_, stream);
  };
  for (int peer = 0; peer < ranks(); ++peer) {
    if (peer == rank_) continue;
    queue(nccl_.send, outgoing(peer), peer);
    queue(nccl_.receive, incoming(peer), peer);
  }
  // Even after an error: an open group would hold back the abort.
  const int group_status = nccl_.group_end();
  check_nccl(status, kAction);
  check_nccl(group_status, kAction);
  await_launches();
}

void Peers::connect() {
  const Stream stream = make_stream();
  const Event summed = make_event();
  const std::size_t bytes = ranks() * kPackFloats * sizeof(float);
  first_message_ = allocate_device(bytes, "a first message");
  check(cudaMemsetAsync(first_message_.get(), 0, bytes, stream.get()), "clear a buffer");
  threads_->meet();  // NCCL would wait for ever for a rank that has not come this far.
  sum({as<float>(first_message_), kPackFloats}, as<float>(first_message_) + kPackFloats, stream.get());
  check(cudaEventRecord(summed.get(), stream.get()), "record an event");
  await_event(summed.get());
}

// With few values, every rank adds all of them. With many, each adds one slice and hands out its sums. Either
// way a value goes through the same additions.
void Peers::sum(std::span<float> values, float* scratch, cudaStream_t stream) {
  if (values.empty()) return;
  const bool is_sliced = needs_two_exchanges(std::ssize(values), ranks());
  const auto slice_of = [&](int rank) {
    if (!is_sliced) return values;
    const auto start = [&](int of) { return values.size() / kPackFloats * of / ranks() * kPackFloats; };
    return values.subspan(start(rank), start(rank + 1) - start(rank));
  };
  const std::span<float> own = slice_of(rank_);
  const auto share_from = [&](int peer) {
    return std::span(scratch + (peer > rank_ ? peer - 1 : peer) * own.size(), own.size());
  };
  exchange(slice_of, share_from, stream);
  check(sum_in_rank_order(own, scratch, rank_, ranks(), stream), "add the GPUs' results");
  if (is_sliced) exchange([&](int) { return own; }, slice_of, stream);
}

// Of the rank counts that ever take two exchanges, 3 receives the most before it does.
std::int64_t Peers::sum_scratch_floats(std::int64_t values) {
  return std::max(values, 3 * kFloatsWorthAnExchange + std::int64_t{kPackFloats});
}

void Peers::gather_logits(float* parts, int rows, int vocab_size, float* logits, cudaStream_t stream) {
  const auto tokens_of = [&](int rank) { return Shard{rank, ranks()}.vocabulary(vocab_size); };
  const auto floats_of = [&](int rank) { return std::size_t{1} * rows * padded(tokens_of(rank).count); };
  const auto gathered = [&](int rank) { return parts + std::size_t{1} * rows * tokens_of(rank).first; };
  exchange(
      [&](int peer) { return std::span(parts, peer == 0 ? floats_of(rank_) : 0); },
      [&](int peer) { return rank_ == 0 ? std::span(gathered(peer), floats_of(peer)) : std::span<float>(); },
      stream);
  if (rank_ != 0) return;
  for (int rank = 0; rank < ranks(); ++rank) {
    const std::size_t row_bytes = padded(tokens_of(rank).count) * sizeof(float);
    check(cudaMemcpy2DAsync(logits + tokens_of(rank).first, padded(vocab_size) * sizeof(float),
                            gathered(rank), row_bytes, row_bytes, rows, cudaMemcpyDeviceToDevice, stream),
          "gather the logits");
  }
}

void Peers::share_results(std::span<ResultEntry> results, cudaStream_t stream) {
  const std::span words(reinterpret_cast<float*>(results.data()), results.size_bytes() / sizeof(float));
  exchange([&](int) { return rank_ == 0 ? words : std::span<float>(); },
           [&](int peer) { return peer == 0 ? words : std::span<float>(); }, stream);
}

void Peers::await_event(cudaEvent_t event) {
  cudaError_t status = cudaSuccess;
  while ((status = cudaEventQuery(event)) == cudaErrorNotReady) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    threads_->check();
    int transfers = Nccl::kSuccess;
    check_nccl(nccl_.async_error(communicator_, &transfers), "report on its transfers");
    check_nccl(transfers, "exchange data between the GPUs");
    std::this_thread::yield();
  }
  check(status, "run a step");
}

}  // namespace quire::cuda
