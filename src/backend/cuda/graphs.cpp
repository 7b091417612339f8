#include "backend/cuda/graphs.h"

#include <algorithm>

namespace quire::cuda {

// Tensor cores take rows 8 or 16 at a time, so finer buckets would save next to nothing.
std::vector<int> graph_buckets(const BackendOptions& options) {
  // A larger step keeps the GPU busy for longer than the host takes to launch its kernels.
  constexpr int kMaxGraphRows = 512;
  if (options.enforce_eager || options.times) return {};
  const int max_rows = std::min(options.max_step_slices, kMaxGraphRows);
  std::vector<int> buckets;
  for (int rows = 1; rows < max_rows; rows += rows < 64 ? std::min(rows, 8) : 16) buckets.push_back(rows);
  buckets.push_back(max_rows);
  return buckets;
}

Graph record_graph(cudaStream_t stream, const std::function<void()>& queue_work) {
  // The relaxed mode lets cuBLAS set itself up in its first GEMM.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "record a graph");
  cudaGraph_t graph = nullptr;
  try {
    queue_work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "record a graph (--enforce-eager turns graphs off)");
  return Graph(graph);
}

ReadyGraph make_ready(const Graph& graph, cudaStream_t stream) {
  constexpr std::string_view kAction = "prepare a graph (--enforce-eager turns graphs off)";
  cudaGraphExec_t handle = nullptr;
  check(cudaGraphInstantiate(&handle, graph.get()), kAction);
  ReadyGraph ready(handle);
  check(cudaGraphUpload(handle, stream), kAction);
  return ready;
}

}  // namespace quire::cuda
