#pragma once

#include <atomic>
#include <list>

#include "op.hpp"
#include "tracer.hpp"

namespace kbay::onnx {

/// Runs a Program as a sequence of cached segments and host ops. Thread-safe.
class Interpreter {
 public:
  Interpreter(Program read, Backend backend, ModelOptions options);
  static Model load(const Source& source, const Backend& backend, const ModelOptions& options);

  using Parts = std::vector<ModelPart>;
  /// Adds each plan that runs to `parts`, unless that is null.
  TypedTensors run(const Block& block, Frame frame, Parts* parts);

  const Program program;

 private:
  struct Entry {
    std::string key;
    std::mutex tracing;
    std::optional<Segment> segment;
    std::vector<Context> idle;
    std::int64_t bytes = 0;  ///< its share of cached_bytes_
  };
  using Recency = std::list<std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> entry_for(const Block& block, std::size_t position, const Frame& frame);
  void count_bytes(Entry& entry);
  Frame run_segment(Entry& entry, const Frame& frame, Parts* parts);
  void run_plan(Entry& entry, std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void run_host_op(const Instruction& instruction, Frame& frame, Parts* parts);
  [[nodiscard]] TypedTensor tensor_in(Slot slot, const Frame& frame) const;

  Backend backend_;
  ModelOptions options_;
  Weights weights_;
  std::int64_t cache_budget_;
  std::atomic<std::int64_t> next_seed_ = 0;

  std::mutex mutex_;
  /// Shared by all plans, so that memory grows with the largest plan and not with their number.
  std::vector<Tensor> workspaces_;
  Recency recency_;
  std::int64_t cached_bytes_ = 0;  ///< an estimate of what the cached plans take on the host
  std::unordered_map<std::string_view, Recency::iterator> entries_;
};

}  // namespace kbay::onnx
