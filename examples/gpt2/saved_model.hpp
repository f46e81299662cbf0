// The Hugging Face folder that training writes.
#pragma once

#include <map>

#include "common/files.hpp"

namespace example::gpt2 {

/// The folder may hold another model. That stays whole until all files of the first save have been
/// written beside it.
class SavedModel {
 public:
  /// Takes the configuration and the tokenizer of `source`. It fails now if the folder is unfit.
  SavedModel(const Path& source, Path folder);
  SavedModel(const SavedModel&) = delete;
  SavedModel& operator=(const SavedModel&) = delete;
  ~SavedModel();

  /// Where the next save has to write its weights.
  [[nodiscard]] const Path& destination() const { return is_started_ ? folder_ : stage_; }
  /// Call it once they are written.
  void commit();

 private:
  Path folder_;
  Path stage_;
  std::map<std::string, std::string> texts_;  // the files beside the weights
  bool is_started_ = false;
};

}  // namespace example::gpt2
