// Simulates NCCL between processes that each run the simulator. Like all work, it runs lazily.
#include <nccl.h>

#include <algorithm>

#include "machine.hpp"
#include "ranks/folder_exchange.hpp"

using namespace simulator;

struct ncclComm {
  int gpu = current_gpu();
  test::FolderExchange exchange{"nccl"};
};

namespace {

ncclResult_t launch(ncclComm_t member, cudaStream_t stream, Work work) {
  if (member->gpu != stream_at(stream).gpu())
    return refuse(ncclInvalidUsage, "the stream is not on the communicator's GPU");
  return enqueue(stream, std::move(work)) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

cudaDataType float_type(ncclDataType_t type) {
  if (type == ncclFloat64 || type == ncclFloat32)
    return type == ncclFloat64 ? CUDA_R_64F : CUDA_R_32F;
  return type == ncclFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->internal[0] = 'k';
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* member, int ranks, ncclUniqueId id, int rank) {
  *member = new ncclComm;
  std::vector<int> gpus(ranks);
  (*member)->exchange(&(*member)->gpu, gpus.data(), sizeof(int));
  const bool is_right = id.internal[0] == 'k' && rank == (*member)->exchange.rank &&
                        std::ranges::count(gpus, gpus[rank]) == 1;
  return is_right ? ncclSuccess : refuse(ncclInvalidUsage, "a wrong id or rank, or a shared GPU");
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclAllGather(const void* own, void* all, size_t count, ncclDataType_t type,
                           ncclComm_t member, cudaStream_t stream) {
  if (type != ncclUint8) return refuse(ncclInvalidArgument, "only bytes are simulated");
  return launch(member, stream,
                [=] { member->exchange(own, all, static_cast<std::int64_t>(count)); });
}

ncclResult_t ncclReduce(const void* own, void* sum, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t member, cudaStream_t stream) {
  if (op != ncclSum) return refuse(ncclInvalidArgument, "only sums are simulated");
  return launch(member, stream,
                [=, size = static_cast<std::int64_t>(count), real = float_type(type)] {
                  test::FolderExchange& exchange = member->exchange;
                  std::vector<char> all(size * size_of(real) * exchange.ranks);
                  exchange(own, all.data(), size * size_of(real));
                  for (std::int64_t i = 0; exchange.rank == root && i < size; ++i) {
                    double total = 0;
                    for (int rank = 0; rank < exchange.ranks; ++rank)
                      total += read_element(real, all.data(), rank * size + i);
                    write_element(real, sum, i, total);
                  }
                });
}
