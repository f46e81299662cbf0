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
  CacheUse cache = CacheUse::off;  ///< a hit if the cache had every answer
  int races = 0;
  std::string replanned{};  ///< for a loaded plan, why it departs from its file; or empty
  std::map<std::string, int> rewrites{};  ///< for each graph pass that changed anything, how often
};

class Context;

/// A graph cut into steps, with one memory layout. Immutable: any number of threads may run it,
/// each with a Context of its own. Tensors are passed in the order of inputs() and outputs().
class KBAY_API Plan {
 public:
  [[nodiscard]] const std::vector<Port>& inputs() const;
  [[nodiscard]] const std::vector<Port>& outputs() const;
  [[nodiscard]] std::vector<StepInfo> steps() const;
  [[nodiscard]] std::int64_t workspace_bytes() const;
  [[nodiscard]] const PlanOrigin& origin() const;
  /// A copy of the graph that it was made from.
  [[nodiscard]] Graph graph() const;

  /// Writes the graph and the choices as JSON, for Backend::load_plan.
  void save(const std::string& path) const;

  /// New tensors for the outputs. One that overwrites an input is that input.
  [[nodiscard]] std::vector<Tensor> make_outputs(std::span<const Tensor> inputs) const;

  /// Packs the constants among `inputs`, and computes what depends on them alone. Otherwise the
  /// first run that meets them does so.
  void prepare(Context& context, std::span<const Tensor> inputs) const;

  /// Puts the work on the context's stream. Once the constants are packed it neither allocates nor
  /// waits. A bad binding is refused before anything is written. Keep the tensors until the work
  /// is complete.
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

/// Packs the constants that the plans take, matched by their inputs' names, one at a time. A handle
/// that they read only in packed forms is replaced by one without the original, which frees that
/// unless another handle holds it. The new one serves plans that read the same forms, and any other
/// use of its values is an error.
KBAY_API void pack_constants(const std::vector<Plan>& plans,
                             std::map<std::string, Tensor>& constants);

struct ContextOptions {
  /// The caller's stream, such as a cudaStream_t. By default, the backend's own.
  std::optional<void*> stream{};
  /// The caller's workspace: dense, on the plan's device, aligned to 256 bytes, and at least
  /// Plan::workspace_bytes() long. By default the context allocates one.
  Tensor workspace{};
};

/// What one thread needs to run one plan. Its destructor waits for its work. It has to outlive
/// any CUDA graph that the caller captures from its runs.
class KBAY_API Context {
 public:
  explicit Context(const Plan& plan, const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Waits for the runs so far, and raises any fault that they met in their data.
  void synchronize();

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::Execution> data_;
};

}  // namespace kbay
