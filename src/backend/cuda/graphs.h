// CUDA graphs, which turn the hundreds of launches of a decode step into one.
#pragma once

#include <functional>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device.h"

namespace quire::cuda {

// The row counts that get a graph, ascending. A step is padded to the next.
std::vector<int> graph_buckets(const BackendOptions& options);

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using ReadyGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// The work that `queue_work` puts on `stream`, which is not run.
Graph record_graph(cudaStream_t stream, const std::function<void()>& queue_work);

// Also uploads it, so that its first launch needs no more memory or time than later ones.
ReadyGraph make_ready(const Graph& graph, cudaStream_t stream);

}  // namespace quire::cuda
