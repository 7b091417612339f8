// The few functions of NCCL 2 that Quire calls, as nccl.h declares them. The CUDA toolkit has neither that
// header nor the library, and one GPU needs neither.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

struct ncclComm;

namespace quire::cuda {

struct Nccl {
  static constexpr int kSuccess = 0;  // Of ncclResult_t, which each returns.
  static constexpr int kFloat32 = 7;  // Of ncclDataType_t.

  int (*init_all)(ncclComm** communicators, int ranks, const int* devices);
  int (*destroy)(ncclComm*);
  int (*abort)(ncclComm*);
  int (*async_error)(ncclComm*, int* status);
  int (*group_start)();
  int (*group_end)();
  int (*send)(const void* from, std::size_t count, int type, int peer, ncclComm*, cudaStream_t);
  int (*receive)(void* to, std::size_t count, int type, int peer, ncclComm*, cudaStream_t);
  const char* (*error_text)(int status);
};

// The first call loads the library, or fails with the cause.
const Nccl& nccl();

}  // namespace quire::cuda
