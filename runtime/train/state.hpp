#pragma once

#include "loader/job.hpp"
#include "train/batch_uploader.hpp"
#include "train/recipe.hpp"

namespace kbay::detail {

/// The tensors that a trainer keeps between steps. This class presents each as unsharded, with
/// floats as f32, however this rank stores it.
class TrainerState {
 public:
  enum class Spread {
    copies,
    pieces,
    terms,  ///< the full tensor is the sum over all ranks
  };

  struct Entry {
    Tensor held;
    TensorSpec whole;
    Spread spread = Spread::copies;
    const Weight* weight = nullptr;
    int kind = 0;  ///< distinguishes the state tensors of one weight
  };

  using Filter = std::function<bool(const std::string& name)>;

  /// Does not set the weights' values.
  TrainerState(Backend backend, const TrainerConfig& recipe);

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Set if there are other ranks to work with.
  [[nodiscard]] const std::optional<Job>& job() const { return job_; }

  void add_low_copy(const std::string& weight);
  void set(const std::string& name, const Tensor& whole);
  template <class T>
    requires std::is_arithmetic_v<T>
  void set(const std::string& name, T number) {
    set(name, Tensor::from<T>({number}, {}));
  }
  /// The range of a full tensor that this rank needs. `set_wanted` stores the values of that range.
  [[nodiscard]] ShardRange wanted_of(const std::string& name) const;
  void set_wanted(const std::string& name, const Tensor& values);

  /// Calls `use` with a device copy of each full tensor, keeping at most one unit's tensors in
  /// memory at a time. This is a collective call.
  void gather(const Filter& is_wanted,
              const std::function<void(const std::string&, const Tensor&)>& use) const;

  /// See BatchUploader::place.
  std::vector<Tensor> place(const std::vector<Tensor>& batch) { return uploader_.place(batch); }

 private:
  void add(const std::string& name, Entry entry, DType held_type);
  [[nodiscard]] std::vector<Tensor> gather_flat(const std::vector<std::string>& names) const;

  Backend backend_;
  const TrainerConfig& recipe_;
  std::optional<Job> job_;
  std::map<std::string, Entry> entries_;
  BatchUploader uploader_;
};

}  // namespace kbay::detail
