// The Hugging Face folder that training writes.
#pragma once

#include <map>

#include "common/files.hpp"

namespace example::gpt2 {

/// The folder may already hold another model. That stays intact until all files of the first save
/// have been written to a staging folder.
class SavedModel {
 public:
  /// Copies the configuration and the tokenizer of `source`. Fails early if `folder` is not
  /// writable.
  SavedModel(const Path& source, Path folder);
  SavedModel(const SavedModel&) = delete;
  SavedModel& operator=(const SavedModel&) = delete;
  ~SavedModel();

  /// Where the next save has to write its weights.
  [[nodiscard]] const Path& destination() const { return is_started_ ? folder_ : stage_; }
  /// Call this after writing the weights.
  void commit();

 private:
  Path folder_;
  Path stage_;
  std::map<std::string, std::string> texts_;  // the config and tokenizer files, by name
  bool is_started_ = false;
};

}  // namespace example::gpt2
