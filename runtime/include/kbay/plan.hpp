#pragma once

#include <initializer_list>
#include <kbay/graph.hpp>
#include <kbay/options.hpp>
#include <kbay/tensor.hpp>
#include <optional>

namespace kbay {

namespace detail {
struct PlanData;
class Execution;
}  // namespace detail

enum class CacheUse { off, hit, miss };

/// How a plan's engines were chosen.
struct PlanOrigin {
  CacheUse cache = CacheUse::off;  ///< `hit` if every tuning result came from the cache
  int races = 0;
  std::string replanned{};  ///< for a loaded plan, why it had to be replanned; else empty
  /// The number of rewrites made by each graph pass that changed anything.
  std::map<std::string, int> rewrites{};
};

class Context;

/// A compiled graph: a sequence of steps and a memory plan. It is immutable, so any number of
/// threads may run it, each with its own Context. Pass tensors in the order of inputs() and
/// outputs().
class KBAY_API Plan {
 public:
  [[nodiscard]] const std::vector<Port>& inputs() const;
  [[nodiscard]] const std::vector<Port>& outputs() const;
  [[nodiscard]] std::vector<StepInfo> steps() const;
  [[nodiscard]] std::int64_t workspace_bytes() const;
  [[nodiscard]] const PlanOrigin& origin() const;
  /// A copy of the graph that it was made from.
  [[nodiscard]] Graph graph() const;

  /// Writes the graph and the engine choices as JSON, for Backend::load_plan.
  void save(const std::string& path) const;

  /// Allocates the outputs. For an output that overwrites an input, that input is returned.
  [[nodiscard]] std::vector<Tensor> make_outputs(std::span<const Tensor> inputs) const;

  /// Prepacks the constants among `inputs`, and computes the values that depend only on constants.
  /// Without this call, the first run with those constants does that work.
  void prepare(Context& context, std::span<const Tensor> inputs) const;

  /// Enqueues the work on the context's stream. Once the constants are prepacked, it neither
  /// allocates nor blocks. Tensors that do not match the plan are rejected before anything is
  /// written. Keep the tensors alive until the work has finished.
  void run(Context& context, std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  void run(Context& context, std::initializer_list<Tensor> inputs,
           std::initializer_list<Tensor> outputs) const {
    run(context, std::span(inputs.begin(), inputs.end()),
        std::span(outputs.begin(), outputs.end()));
  }

  /// Runs the plan for about `budget` seconds, and returns the median time of one warm run by the
  /// device's own timer. Every run updates the inputs that the graph overwrites.
  [[nodiscard]] double median_seconds(std::span<const Tensor> inputs, double budget = 0.5) const;
  /// Runs the plan twice, and writes the time of each step of the second run as a Chrome trace.
  void save_profile(const std::string& path, std::span<const Tensor> inputs) const;

 private:
  friend struct detail::Access;
  Plan() = default;
  std::shared_ptr<const detail::PlanData> data_;
};

/// Prepacks the plans' constants one at a time, matching them to inputs by name. If the plans read
/// a constant only in packed form, its entry in `constants` is replaced by a handle without the
/// original data, which is freed unless another handle holds it. The new handle works with any plan
/// that reads the same packed forms. Any other use of its values is an error.
KBAY_API void pack_constants(const std::vector<Plan>& plans,
                             std::map<std::string, Tensor>& constants);

struct ContextOptions {
  /// The caller's stream, such as a cudaStream_t. By default, the backend's own.
  std::optional<void*> stream{};
  /// The caller's workspace: contiguous, on the plan's device, aligned to 256 bytes, and at least
  /// Plan::workspace_bytes() long. By default the context allocates one.
  Tensor workspace{};
};

/// The per-thread state for running one plan. The destructor waits for pending runs. The context
/// must outlive any CUDA graph that the caller captures from its runs.
class KBAY_API Context {
 public:
  explicit Context(const Plan& plan, const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Waits for all runs so far. Throws if a kernel reported bad data, such as an index out of
  /// range.
  void synchronize();
  /// Replaces the workspace, as in ContextOptions, so that contexts can take turns with one. An
  /// empty Tensor releases it, until another is given. Pending runs must have finished.
  void set_workspace(Tensor workspace);

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::Execution> data_;
};

}  // namespace kbay
