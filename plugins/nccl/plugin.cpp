// nccl/collectives. The runtime makes the GPU current around every call.
#include <nccl.h>

#include <map>
#include <mutex>
#include <ops/collectives.hpp>

namespace kbay::nccl {
namespace {

using collectives::Segment;

struct Member {
  ncclComm_t communicator;
  int rank;
};

/// The communicators, by GPU. They are never destroyed, because that waits for the other ranks.
struct Members {
  std::mutex mutex;
  std::map<int, Member> by_gpu;
};

Members& members() {
  static auto* const all = new Members;
  return *all;
}

void check(ncclResult_t status, const char* call) {
  if (status != ncclSuccess)
    throw sdk::Failure(KBAY_FAILED, std::string(call) + ": " + ncclGetErrorString(status) + ": " +
                                        ncclGetLastError(nullptr));
}

template <class T>
std::vector<T> exchanged(const kbay_job& job, const T& own) {
  std::vector<T> all(job.ranks);
  kbay_error error{sizeof error, ""};
  if (const kbay_status status = job.exchange(job.context, &own, all.data(), sizeof own, &error);
      status != KBAY_OK)
    throw sdk::Failure(status, error.message);
  return all;
}

void connect(const kbay_job& job, int gpu) {
  const std::scoped_lock lock(members().mutex);
  const std::vector<int> known = exchanged<int>(job, members().by_gpu.contains(gpu) ? 1 : 0);
  if (std::ranges::count(known, 0) == 0) return;
  ncclUniqueId id{};
  if (job.rank == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  Member member{nullptr, job.rank};
  check(ncclCommInitRank(&member.communicator, job.ranks, exchanged(job, id)[0], job.rank),
        "ncclCommInitRank, which needs a GPU for each rank");
  members().by_gpu[gpu] = member;
}

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(const kbay_step& step) : work_(step) {
    const std::scoped_lock lock(members().mutex);
    member_ = members().by_gpu.at(step.target->device->index);
  }

  void run(const kbay_run& run) const override {
    const std::scoped_lock lock(members().mutex);  // a communicator is not thread-safe
    auto* const stream = static_cast<cudaStream_t>(run.stream);
    work_.gathers ? gather(run, stream) : reduce(run, stream);
  }

 private:
  // An in-place all-gather. The operands may be in host memory.
  void gather(const kbay_run& run, cudaStream_t stream) const {
    char* const own = work_.result(run, member_.rank * work_.part);
    for (const Segment& segment : work_.segments) {
      const cudaError_t status =
          cudaMemcpyAsync(own + segment.place * work_.element, work_.source(run, segment),
                          segment.count * work_.element, cudaMemcpyDefault, stream);
      if (status != cudaSuccess)
        throw sdk::Failure(
            KBAY_FAILED, std::string("cudaMemcpyAsync: ") + cudaGetErrorString(cudaGetLastError()));
    }
    check(ncclAllGather(own, work_.result(run, 0), work_.part * work_.element, ncclUint8,
                        member_.communicator, stream),
          "ncclAllGather");
  }

  // One ncclReduce per segment, because ncclReduceScatter would need a contiguous copy of the
  // gradients.
  void reduce(const kbay_run& run, cudaStream_t stream) const {
    constexpr ncclDataType_t kTypes[] = {ncclFloat64, ncclFloat32, ncclFloat16, ncclBfloat16};
    check(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t status = ncclSuccess;
    for (const Segment& segment : work_.segments) {
      if (status != ncclSuccess) break;
      status = ncclReduce(work_.source(run, segment), work_.result(run, segment.place),
                          segment.count, kTypes[work_.dtype - KBAY_F64], ncclSum, segment.owner,
                          member_.communicator, stream);
    }
    const ncclResult_t of_group = ncclGroupEnd();
    check(status, "ncclReduce");
    check(of_group, "ncclGroupEnd");
  }

  collectives::Collective work_;
  Member member_{};
};

constexpr sdk::Engine kCollectives{
    "collectives", [](const sdk::Proposal& proposal) { collectives::propose(proposal, 1); },
    sdk::build<Kernel>};

constexpr kbay_ranks_api kRanks{
    sizeof kRanks, nullptr,
    [](const kbay_job* job, const kbay_device_info* device, kbay_error* error) {
      return sdk::guarded(error, [&] { connect(*job, device->index); });
    }};

}  // namespace
}  // namespace kbay::nccl

const kbay_plugin* kbay_plugin_entry() {
  return kbay::sdk::plugin<kbay::nccl::kCollectives>(
      "nccl", KBAY_VERSION, "cuda", [](const char* name) -> const void* {
        return std::string_view(name) == KBAY_RANKS_EXTENSION ? &kbay::nccl::kRanks : nullptr;
      });
}
