#pragma once

#include "loader/job.hpp"
#include "train/batch_uploader.hpp"
#include "train/recipe.hpp"

namespace kbay::detail {

/// The tensors that a trainer keeps from step to step. Outside, each is whole and floats are f32,
/// whatever this rank holds of it.
class TrainerState {
 public:
  enum class Spread {
    copies,
    pieces,
    terms,  ///< the whole is the sum of what the ranks hold
  };

  struct Entry {
    Tensor held;
    TensorSpec whole;
    Spread spread = Spread::copies;
    const Weight* weight = nullptr;
    int kind = 0;  ///< tells the tensors of one weight apart
  };

  using Filter = std::function<bool(const std::string& name)>;

  /// Without the weights' values.
  TrainerState(Backend backend, const Recipe& recipe);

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
  /// The elements of a whole tensor that this rank needs, and how it takes them.
  [[nodiscard]] Piece wanted_of(const std::string& name) const;
  void set_wanted(const std::string& name, const Tensor& values);

  /// Gives `use` a copy on the device of each whole tensor, with no more than one unit's in memory
  /// at a time. All ranks call it together.
  void gather(const Filter& is_wanted,
              const std::function<void(const std::string&, const Tensor&)>& use) const;

  /// As in Feeder.
  std::vector<Tensor> place(const std::vector<Tensor>& batch) { return uploader_.place(batch); }

 private:
  void add(const std::string& name, Entry entry, DType held_type);
  [[nodiscard]] std::vector<Tensor> gather_flat(const std::vector<std::string>& names) const;

  Backend backend_;
  const Recipe& recipe_;
  std::optional<Job> job_;
  std::map<std::string, Entry> entries_;
  BatchUploader uploader_;
};

}  // namespace kbay::detail
